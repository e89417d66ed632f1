"""Every public call, as a function of the data in `everything`, and its usual peer."""

from functools import partial
from operator import methodcaller

import numpy as np
from scipy import optimize, stats
from sklearn import (
    cluster,
    decomposition,
    discriminant_analysis,
    feature_selection,
    linear_model,
    mixture,
    neural_network,
)

import itlearn as itl


def compute_sine(x, a, b):
    return a * np.sin(x / b)


def compute_chi_square(ratio):
    return (ratio - 1) ** 2


def make_cases(name, call, peer=None, **variants):
    """Make one case for each value of the one keyword in `variants`; the first has the peer."""
    if not variants:
        return [(name, call, peer)]
    ((key, values),) = variants.items()
    return [
        (f"{name}, {key}={value}", partial(call, **{key: value}), None if i else peer)
        for i, value in enumerate(values.split())
    ]


CRITERIA = "entropy renyi fisher correntropy mse"
CASES = [
    *make_cases(
        "gauss_sum",
        lambda d, **k: itl.gauss_sum(d.X[:, :2], 0.2, **k),
        method="auto fgt neighbours direct",
    ),
    *make_cases("gauss_sum, 4-D", lambda d, **k: itl.gauss_sum(d.X, 40, **k), method="auto ifgt"),
    *make_cases(
        "ParzenDensity, 2-D",
        lambda d, **k: itl.ParzenDensity(**k).fit(d.X[:, :2]).score(d.X[:, :2]),
        bandwidth="auto silverman least_squares",
    ),
    *make_cases(
        "ParzenDensity, variable",
        lambda d: itl.ParzenDensity(variable=True).fit(d.X[:, :2]).score(d.X[:, :2]),
    ),
    *make_cases(
        "entropy, 1-D",
        lambda d, **k: itl.entropy(d.x, **k),
        lambda d: stats.differential_entropy(d.x),
        method="auto parzen spacing knn mst gaussian mixture spectral discrete",
    ),
    *make_cases(
        "entropy, 4-D", lambda d, **k: itl.entropy(d.X, **k), method="auto parzen knn mst mixture"
    ),
    *make_cases("entropy, 1-D, SciPy's gamma", lambda d: itl.entropy(d.x, method=stats.gamma)),
    *make_cases("conditional_entropy", lambda d: itl.conditional_entropy(d.y, d.X[:, :2])),
    *make_cases(
        "entropy_rate", lambda d, **k: itl.entropy_rate(d.echo, **k), method="auto spectral"
    ),
    *make_cases(
        "mutual_information, 1 + 1",
        lambda d, **k: itl.mutual_information(d.x, d.y, **k),
        lambda d: feature_selection.mutual_info_regression(d.X[:, :1], d.y),
        method="auto knn parzen gaussian mixture",
    ),
    *make_cases(
        "mutual_information, 4 + 1",
        lambda d, **k: itl.mutual_information(d.X, d.y, **k),
        kind="shannon renyi euclidean cauchy_schwarz",
    ),
    *make_cases(
        "mutual_information, given", lambda d: itl.mutual_information(d.x, d.y, given=d.X[:, 1])
    ),
    *make_cases("mutual_information, labels", lambda d: itl.mutual_information(d.labels, d.y > 0)),
    *make_cases("mutual_information, 4 + labels", lambda d: itl.mutual_information(d.X, d.labels)),
    *make_cases(
        "transfer_entropy",
        lambda d, **k: itl.transfer_entropy(d.signal, d.echo, **k),
        method="auto knn",
    ),
    *make_cases(
        "divergence, 2-D",
        lambda d, **k: itl.divergence(d.X[:, :2], d.X[::2, :2] + 1, **k),
        kind="kl symmetric_kl renyi jensen_shannon norm euclidean cauchy_schwarz",
    ),
    *make_cases(
        "divergence, 2-D, kind=csiszar",
        lambda d: itl.divergence(
            d.X[:, :2], d.X[::2, :2] + 1, kind="csiszar", function=compute_chi_square
        ),
    ),
    *make_cases(
        "divergence, 2-D",
        lambda d, **k: itl.divergence(d.X[:, :2], d.X[::2, :2] + 1, **k),
        method="knn parzen gaussian mixture",
    ),
    *make_cases("divergence, labels", lambda d: itl.divergence(d.labels, d.labels[::2] // 2)),
    *make_cases("fisher_information", lambda d: itl.fisher_information(d.x)),
    *make_cases("correntropy", lambda d: itl.correntropy(d.x, d.y)),
    *make_cases("independence_test", lambda d: itl.independence_test(d.x, d.y)),
    *make_cases(
        "mutual_information_scores",
        lambda d: itl.mutual_information_scores(d.X, d.labels),
        lambda d: feature_selection.mutual_info_classif(d.X, d.labels),
    ),
    *make_cases(
        "mutual_information_matrix, DataFrame", lambda d: itl.mutual_information_matrix(d.frame)
    ),
    *make_cases(
        "LinearRegressor",
        lambda d, **k: itl.LinearRegressor(**k).fit(d.X, d.y),
        lambda d: linear_model.HuberRegressor().fit(d.X, d.y),
        criterion=CRITERIA,
    ),
    *make_cases(
        "LinearRegressor, DataFrame",
        lambda d: itl.LinearRegressor().fit(d.frame[list("abcd")], d.frame["y"]),
    ),
    *make_cases(
        "NetworkRegressor",
        lambda d, **k: itl.NetworkRegressor(random_state=0, **k).fit(d.X, d.y),
        lambda d: neural_network.MLPRegressor(hidden_layer_sizes=16, solver="lbfgs").fit(d.X, d.y),
        criterion=CRITERIA,
    ),
    *make_cases(
        "TimeDelayRegressor",
        lambda d: itl.TimeDelayRegressor(4, random_state=0).fit(d.echo, d.signal),
    ),
    *make_cases(
        "curve_fit",
        lambda d: itl.curve_fit(compute_sine, d.x, d.y, [1, 4]),
        lambda d: optimize.curve_fit(compute_sine, d.x, d.y, [1, 4], method="trf", loss="soft_l1"),
    ),
    *make_cases(
        "AdaptiveFilter",
        lambda d, **k: itl.AdaptiveFilter(32, **k).process(d.signal, d.echo),
        criterion="entropy renyi correntropy mse",
    ),
    *make_cases(
        "AdaptiveFilter, 4,096 taps",
        lambda d: itl.AdaptiveFilter(4096).process(d.signal, d.echo),
    ),
    *make_cases(
        "AdaptiveFilter, complex",
        lambda d: itl.AdaptiveFilter(16).process(d.signal + 1j * d.echo, d.echo),
    ),
    *make_cases("configure_filter", lambda d: itl.filters.configure_filter(d.signal, d.echo)),
    *make_cases("estimate_delay", lambda d: itl.filters.estimate_delay(d.signal, d.echo, 500)),
    *make_cases(
        "AdaptiveFilter, recursive",
        lambda d: itl.AdaptiveFilter(32, recursive=True).process(d.signal, d.echo),
    ),
    *make_cases(
        "ICA",
        lambda d, **k: itl.ICA(**k).fit(d.mixed),
        lambda d: decomposition.FastICA().fit(d.mixed),
        method="parzen msmi mrmi msmi-sig mrmi-sig infomax extended-infomax",
    ),
    *make_cases("ICA, post-nonlinear", lambda d: itl.ICA(post_nonlinear=True).fit(d.mixed)),
    *make_cases("ICA.partial_fit", lambda d: itl.ICA(method="msmi-sig").partial_fit(d.mixed)),
    *make_cases("ConvolutiveICA", lambda d: itl.ConvolutiveICA().fit_transform(d.mixed)),
    *make_cases("envelope_correlation", lambda d: itl.envelope_correlation(d.mixed)),
    *make_cases("mne.fit_ica", lambda d: itl.mne.fit_ica(d.raw, verbose="error")),
    *make_cases("signal_to_interference", lambda d: itl.signal_to_interference(np.eye(4), d.X[:4])),
    *make_cases(
        "ProjectionPursuit",
        lambda d, **k: itl.ProjectionPursuit(2, **k).fit(d.X),
        entropy="least greatest",
    ),
    *make_cases("BlindDeconvolution", lambda d: itl.BlindDeconvolution().fit(d.echo)),
    *make_cases(
        "BlindDeconvolution, complex",
        lambda d: itl.BlindDeconvolution(15).fit(d.echo + 1j * d.echo[::-1]),
    ),
    *make_cases(
        "DiscriminantProjection",
        lambda d, **k: itl.DiscriminantProjection(random_state=0, **k).fit(d.X, d.labels),
        lambda d: discriminant_analysis.LinearDiscriminantAnalysis().fit(d.X, d.labels),
        criterion="shannon mermaid euclidean cauchy_schwarz",
    ),
    *make_cases(
        "DiscriminantProjection, stochastic",
        lambda d: itl.DiscriminantProjection(solver="stochastic").fit(d.X, d.labels),
    ),
    *make_cases(
        "DiscriminantProjection, network",
        lambda d: itl.DiscriminantProjection(hidden_layer_sizes=8).fit(d.X, d.labels),
    ),
    *make_cases(
        "DivergenceClustering",
        lambda d, **k: itl.DivergenceClustering(**k).fit(d.X),
        lambda d: cluster.HDBSCAN(copy=True).fit(d.X),
        criterion="cauchy_schwarz symmetric_kl",
    ),
    *make_cases(
        "AutoMixture",
        lambda d, **k: itl.AutoMixture(**k).fit(d.X),
        lambda d: [mixture.GaussianMixture(k).fit(d.X) for k in range(1, 9)],
        criterion="auto bic icl nec li_barron",
    ),
    *make_cases("TopographicMap", lambda d: itl.TopographicMap().fit(d.X)),
    *make_cases(
        "VectorQuantizer",
        lambda d, **k: itl.VectorQuantizer(32, **k).fit(d.X),
        lambda d: cluster.KMeans(32).fit(d.X),
        criterion="cauchy_schwarz kl",
    ),
    *make_cases(
        "register, 4 pixels a row",
        lambda d, **k: itl.register(d.image, d.moved, **k),
        transform="rigid translation similarity affine",
    ),
    *make_cases(
        "register, 4 pixels a row",
        lambda d, **k: itl.register(d.image, d.moved, **k),
        features="intensity edges",
    ),
    *make_cases(
        "register, 4 pixels a row",
        lambda d, **k: itl.register(d.image, d.moved, **k),
        metric="mutual_information",
    ),
    *make_cases(
        "correct_motion, 3 frames of 4 pixels a row",
        lambda d: itl.correct_motion([np.roll(d.image, shift, 0) for shift in range(3)]),
    ),
    *make_cases(
        "apply_transform, 4 pixels a row",
        lambda d, **k: itl.apply_transform(d.moved, np.diag([0.9, 0.9, 1]), d.image, **k),
        interpolation="linear cubic",
    ),
    *make_cases(
        "correct_bias, 4 pixels a row",
        lambda d: itl.correct_bias(d.image * np.linspace(0.8, 1.2, len(d.image))),
    ),
    *make_cases(
        "torch.EntropyLoss",
        lambda d: itl.torch.EntropyLoss()(d.tensor[:, 0], d.tensor[:, 1]).backward(),
    ),
    *make_cases(
        "torch.FisherLoss",
        lambda d: itl.torch.FisherLoss()(d.tensor[:, 0], d.tensor[:, 1]).backward(),
    ),
    *make_cases(
        "torch.CorrentropyLoss",
        lambda d: itl.torch.CorrentropyLoss()(d.tensor[:, 0], d.tensor[:, 1]).backward(),
    ),
    *make_cases("torch.entropy", lambda d: itl.torch.entropy(d.tensor[:, :2]).backward()),
    *make_cases(
        "torch.divergence",
        lambda d: itl.torch.divergence(d.tensor[:, :2], d.tensor[:, 2:]).backward(),
    ),
    *make_cases(
        "torch.mutual_information",
        lambda d: itl.torch.mutual_information(d.tensor[:, 0], d.tensor[:, 1]).backward(),
    ),
    *make_cases("save and load, ParzenDensity", lambda d: d.save_and_load()),
    *make_cases("Dask: gauss_sum", lambda d: itl.gauss_sum(d.lazy_X[:, :2], 0.2).compute()),
    *make_cases(
        "Dask: ParzenDensity",
        lambda d: itl.ParzenDensity().fit(d.lazy_y[:, None]).score_samples(d.y[:, None]),
    ),
    *make_cases("Dask: entropy", lambda d: itl.entropy(d.lazy_X[:, :2])),
    *make_cases(
        "Dask: conditional_entropy", lambda d: itl.conditional_entropy(d.lazy_y, d.lazy_X[:, 0])
    ),
    *make_cases(
        "Dask: divergence", lambda d: itl.divergence(d.lazy_X[:, :2], d.lazy_X[::2, :2] + 1)
    ),
    *make_cases(
        "Dask: mutual_information", lambda d: itl.mutual_information(d.lazy_X[:, 0], d.lazy_y)
    ),
    *make_cases(
        "Dask: mutual_information_scores",
        lambda d: itl.mutual_information_scores(d.lazy_X, d.lazy_y),
    ),
    *make_cases(
        "Dask: mutual_information_matrix", lambda d: itl.mutual_information_matrix(d.lazy_X)
    ),
    *make_cases("Dask: NetworkRegressor", lambda d: itl.NetworkRegressor().fit(d.lazy_X, d.lazy_y)),
    *make_cases("Dask: LinearRegressor", lambda d: itl.LinearRegressor().fit(d.lazy_X, d.lazy_y)),
    *make_cases("Dask: ICA", lambda d: itl.ICA().fit(d.lazy_X)),
    *(
        (f"itlearn {text}", methodcaller("run_command", text), None)
        for text in (
            "fit t.csv -t y",
            "fit t.parquet -t y --report r.html",
            "predict m.itl t.csv -o p.csv",
            "measure t.csv",
            "filter t.csv --input a --desired y --taps 32",
            "separate t.csv --features a,b,c,d -o s.csv",
            "project t.csv -t label -o p.csv",
            "cluster t.csv --features a,b,c,d -o c.csv",
            "cluster t.csv --features a,b,c,d -m map --report r.html",
            "fit t.csv -t y --hidden 8",
            "fit t.csv -t y --features a --lags 2",
            "fit parts -t y",
            "separate mixed.wav -o s.wav",
            "filter mixed.wav --input 1 --desired 2 -o e.wav",
            "register fixed.tif moving.tif",
            "apply-transform t.tfm moving.tif -r fixed.tif",
            "correct-motion fixed.tif moving.tif",
            "correct-bias fixed.tif",
            "demo",
        )
    ),
]
