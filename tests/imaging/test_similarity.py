import numpy as np
import pytest
from head_phantom import make_affine, make_tissue_labels, simulate_scan
from sklearn.metrics import mutual_info_score

from itlearn.imaging._level import Level
from itlearn.imaging._similarity import (
    METRICS,
    BatchEvaluator,
    HistogramMetric,
    bin_samples,
    compute_similarity,
)
from itlearn.imaging._transforms import build_generators, compute_matrix_exponential

VOLUME = make_tissue_labels((48, 52, 44))


def test_metrics_of_known_histograms(rng):
    related, independent = np.eye(5)[rng.permutation(5)] * 7, np.outer([1, 2, 3, 4, 5], [3] * 5)
    counts = np.array([related, independent, rng.integers(0, 9, (5, 5))], float)
    assert compute_similarity(counts, METRICS[0])[0][:2] == pytest.approx([2, 1])
    expected = [mutual_info_score(None, None, contingency=table) for table in counts]
    assert compute_similarity(counts, METRICS[1])[0] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("n_regions_per_axis", [1, 2])
@pytest.mark.parametrize("metric_name", METRICS)
def test_gradient_matches_finite_differences(metric_name, n_regions_per_axis, rng):
    source, target = (
        Level(simulate_scan(VOLUME, modality).astype(np.float32), np.eye(4))
        for modality in ("t1", "t2")
    )
    points = rng.uniform(8, 36, (20_000, 3))
    samples = bin_samples(points, source.interpolate(points)[0], source, 16, n_regions_per_axis)
    metric = HistogramMetric(samples, target, metric_name)
    evaluator = BatchEvaluator(metric, 1)
    poses, indices = make_affine(VOLUME.shape, 3, 0.4)[None], np.arange(1)
    gradient = evaluator.evaluate(poses, indices)[1][0]
    for generator in build_generators("affine", 3):
        step_size = 1e-2 if generator[:, 3].any() else 3e-4  # above the rounding of float32
        forward, backward = (
            evaluator.evaluate(poses @ compute_matrix_exponential(step * generator), indices)[0][0]
            for step in (step_size, -step_size)
        )
        expected = (forward - backward) / (2 * step_size)
        assert (gradient * generator).sum() == pytest.approx(expected, rel=0.01, abs=1e-4)
