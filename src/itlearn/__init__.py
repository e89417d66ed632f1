"""Information theoretic learning in linear time, with nothing to tune."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from itlearn._version import __version__ as __version__

if TYPE_CHECKING:
    from itlearn._cluster import AutoMixture as AutoMixture
    from itlearn._cluster import DivergenceClustering as DivergenceClustering
    from itlearn._cluster import TopographicMap as TopographicMap
    from itlearn._cluster import VectorQuantizer as VectorQuantizer
    from itlearn._data.formula import Formula as Formula
    from itlearn._density.parzen import ParzenDensity as ParzenDensity
    from itlearn._gauss import gauss_sum as gauss_sum
    from itlearn._measures.divergences import divergence as divergence
    from itlearn._measures.entropies import conditional_entropy as conditional_entropy
    from itlearn._measures.entropies import entropy as entropy
    from itlearn._measures.estimate import Estimate as Estimate
    from itlearn._measures.estimate import SaturationWarning as SaturationWarning
    from itlearn._measures.independence import independence_test as independence_test
    from itlearn._measures.information import mutual_information as mutual_information
    from itlearn._measures.pairwise import TableMeasures as TableMeasures
    from itlearn._measures.pairwise import mutual_information_matrix as mutual_information_matrix
    from itlearn._measures.pairwise import mutual_information_scores as mutual_information_scores
    from itlearn._measures.series import TransferEntropy as TransferEntropy
    from itlearn._measures.series import entropy_rate as entropy_rate
    from itlearn._measures.series import transfer_entropy as transfer_entropy
    from itlearn._measures.signals import correntropy as correntropy
    from itlearn._measures.signals import fisher_information as fisher_information
    from itlearn._persistence import load as load
    from itlearn._persistence import save as save
    from itlearn._projection import DiscriminantProjection as DiscriminantProjection
    from itlearn._regression import LinearRegressor as LinearRegressor
    from itlearn._regression import NetworkRegressor as NetworkRegressor
    from itlearn._regression import TimeDelayRegressor as TimeDelayRegressor
    from itlearn._regression import curve_fit as curve_fit
    from itlearn._regression import fit_formula as fit_formula
    from itlearn._selection import InformationSelector as InformationSelector
    from itlearn._selection import infer_network as infer_network
    from itlearn._separation import ICA as ICA
    from itlearn._separation import BlindDeconvolution as BlindDeconvolution
    from itlearn._separation import ConvolutiveICA as ConvolutiveICA
    from itlearn._separation import ProjectionPursuit as ProjectionPursuit
    from itlearn._separation import envelope_correlation as envelope_correlation
    from itlearn._separation import signal_to_interference as signal_to_interference
    from itlearn.filters import AdaptiveFilter as AdaptiveFilter
    from itlearn.imaging import apply_transform as apply_transform
    from itlearn.imaging import correct_bias as correct_bias
    from itlearn.imaging import correct_motion as correct_motion
    from itlearn.imaging import register as register

# Names load on first use, so that `itlearn --help` waits for neither Numba nor scikit-learn.
_MODULE_BY_NAME = {
    "DivergenceClustering": "_cluster",
    "AutoMixture": "_cluster",
    "TopographicMap": "_cluster",
    "VectorQuantizer": "_cluster",
    "AdaptiveFilter": "filters",
    "gauss_sum": "_gauss",
    "apply_transform": "imaging",
    "correct_bias": "imaging",
    "correct_motion": "imaging",
    "register": "imaging",
    "ParzenDensity": "_density.parzen",
    "entropy": "_measures.entropies",
    "conditional_entropy": "_measures.entropies",
    "divergence": "_measures.divergences",
    "mutual_information": "_measures.information",
    "mutual_information_matrix": "_measures.pairwise",
    "mutual_information_scores": "_measures.pairwise",
    "independence_test": "_measures.independence",
    "entropy_rate": "_measures.series",
    "transfer_entropy": "_measures.series",
    "TransferEntropy": "_measures.series",
    "correntropy": "_measures.signals",
    "fisher_information": "_measures.signals",
    "TableMeasures": "_measures.pairwise",
    "Estimate": "_measures.estimate",
    "SaturationWarning": "_measures.estimate",
    "LinearRegressor": "_regression",
    "NetworkRegressor": "_regression",
    "TimeDelayRegressor": "_regression",
    "curve_fit": "_regression",
    "fit_formula": "_regression",
    "Formula": "_data.formula",
    "DiscriminantProjection": "_projection",
    "InformationSelector": "_selection",
    "infer_network": "_selection",
    "ICA": "_separation",
    "ConvolutiveICA": "_separation",
    "envelope_correlation": "_separation",
    "ProjectionPursuit": "_separation",
    "BlindDeconvolution": "_separation",
    "signal_to_interference": "_separation",
    "load": "_persistence",
    "save": "_persistence",
}
_SUBPACKAGES = (
    "causal",
    "criteria",
    "filters",
    "imaging",
    "mne",
    "plot",
    "torch",
    "training",
    "utils",
)
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"itlearn.{name}")
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'itlearn' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"itlearn.{_MODULE_BY_NAME[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*_MODULE_BY_NAME, *_SUBPACKAGES]
