import numpy as np
import pytest

from itlearn._stats.tails import Core, TailModel


def flag_outliers(residuals):
    model = TailModel.from_samples(residuals, np.ones(len(residuals)))
    return model.compute_inlier_weights(residuals) < 0.5


@pytest.mark.parametrize(
    "distribution", ["normal", "uniform", "exponential", "lognormal", "gumbel"]
)
def test_distant_values_are_outliers_but_skewed_tails_are_not(rng, distribution):
    residuals = getattr(rng, distribution)(size=3000)
    assert flag_outliers(residuals).sum() <= 1
    residuals[:300] = 1e4 + rng.normal(size=300)
    assert flag_outliers(residuals)[:300].all()


@pytest.mark.parametrize("n_samples", [300, 30_000])
def test_continuous_heavy_tails_are_kept(rng, n_samples):
    shape = 20, n_samples
    for samples in rng.lognormal(0, 2, shape), rng.pareto(1.5, shape), rng.standard_t(2, shape):
        assert np.mean([flag_outliers(residuals).any() for residuals in samples]) <= 0.2


def test_gap_marks_outliers_in_a_small_sample(rng):
    for residuals in rng.laplace(0, 0.15, (200, 30)):
        residuals[:9] = rng.uniform(3, 10, 9)
        assert flag_outliers(residuals)[:9].all()


def test_dip_marks_outliers_that_overlap_a_heavy_tail(rng):
    residuals = rng.lognormal(0, 1.2, 5000)
    expected = residuals.mean()
    residuals[:250] *= 100
    assert residuals[~flag_outliers(residuals)].mean() == pytest.approx(expected, rel=0.25)


def test_histograms_of_chunks_add_up(rng):
    residuals, counts = rng.standard_t(3, 1000), rng.uniform(size=1000)
    core = Core.from_samples(residuals, counts)
    parts = (core.count_values(residuals[rows], counts[rows]) for rows in np.s_[:400, 400:])
    np.testing.assert_allclose(sum(parts), core.count_values(residuals, counts))


@pytest.mark.parametrize(("n_samples", "is_pure_noise"), [(40, True), (200, False)])
def test_many_near_outliers_do_not_mask_themselves(rng, n_samples, is_pure_noise):
    counts, n_outliers, flagged = np.ones(n_samples), 3 * n_samples // 10, []
    for residuals in rng.laplace(0, 0.15, (50, n_samples)):
        residuals[:n_outliers] += rng.uniform(1, 6, n_outliers)
        model = TailModel.from_samples(residuals, counts, 3, is_pure_noise=is_pure_noise)
        flagged.append(np.mean(model.compute_inlier_weights(residuals[:n_outliers]) < 0.5))
    assert np.mean(np.greater(flagged, 0.7)) > 0.95


def test_weights_are_finite_with_fewer_values_than_parameters_on_one_side():
    residuals = np.concatenate([-np.linspace(0, 1, 20), [0.9, 30, 40]])
    model = TailModel.from_samples(residuals - 0.01, np.ones(23), n_params=20)
    assert np.isfinite(model.inlier_weights).all()
