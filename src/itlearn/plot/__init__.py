"""Pictures. Each function draws on the Matplotlib axis it is given, and returns it."""

from itlearn.plot._clustering import cluster_embedding, cluster_scores, clusters
from itlearn.plot._constellation import constellation
from itlearn.plot._diagnostics import (
    normal_quantiles,
    residuals_against_fitted,
    residuals_against_leverage,
    scale_location,
)
from itlearn.plot._filters import impulse_response, learning_curve
from itlearn.plot._forecasts import forecasts
from itlearn.plot._imaging import bias_field, motion_parameters, overlay
from itlearn.plot._kernels import (
    codebook,
    density,
    mixture_components,
    mixture_scores,
    topographic_map,
)
from itlearn.plot._measures import information_bars, information_map
from itlearn.plot._projection import loading_bars, projected_classes
from itlearn.plot._regression import (
    error_densities,
    fitted_curves,
    fitted_lines,
    observed_against_fitted,
)
from itlearn.plot._selection import network_graph, selection_gains
from itlearn.plot._separation import (
    equalised_values,
    mixing_map,
    pursued_view,
    stacked_signals,
    stacked_spectrograms,
)

__all__ = [
    "bias_field",
    "cluster_embedding",
    "cluster_scores",
    "clusters",
    "codebook",
    "constellation",
    "density",
    "equalised_values",
    "error_densities",
    "fitted_curves",
    "fitted_lines",
    "forecasts",
    "impulse_response",
    "information_bars",
    "information_map",
    "learning_curve",
    "loading_bars",
    "mixing_map",
    "mixture_components",
    "mixture_scores",
    "motion_parameters",
    "network_graph",
    "normal_quantiles",
    "observed_against_fitted",
    "overlay",
    "projected_classes",
    "pursued_view",
    "residuals_against_fitted",
    "residuals_against_leverage",
    "scale_location",
    "selection_gains",
    "stacked_signals",
    "stacked_spectrograms",
    "topographic_map",
]
