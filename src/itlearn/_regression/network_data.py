"""The standardised training data of a network, and the outlier screen of its residuals."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from itlearn._regression.pipeline import compute_min_bandwidth
from itlearn._regression.screening import (
    Observations,
    Screening,
    TargetTies,
    WeightedFit,
    screen_outliers,
)
from itlearn._utils.arrays import Floats, Integers
from itlearn.training import Network, NetworkMapper, TrainingResult
from itlearn.training._bandwidth import estimate_residual_scale
from itlearn.training._network import append_bias_input

_EXACT_FIT_TOLERANCE = 1e-7  # relative to the targets
_MAX_OUTPUT_WEIGHT = 30.0


@dataclass(frozen=True)
class NetworkData:
    mapper: NetworkMapper  # its targets are what the linear path leaves
    targets: Floats  # (n_outputs, n_rows)
    weights: Floats  # 1 for a typical row
    ties: list[TargetTies]  # for each output

    @classmethod
    def from_arrays(
        cls, network: Network, x: Floats, y: Floats, linear: Floats, weights: Floats, zeros: Floats
    ) -> Self:
        """Wrap standardised data; `linear` is the output of the linear path."""
        targets = np.ascontiguousarray(y.T)
        remainders = targets - linear.T
        mapper = NetworkMapper(network, append_bias_input(x), remainders, np.ones_like(targets))
        pairs = zip(targets, zeros, strict=True)
        ties = [TargetTies.from_samples(row, weights, zero) for row, zero in pairs]
        return cls(mapper, targets, weights, ties)

    @property
    def tiled_weights(self) -> Floats:
        """The sample weights, repeated for each output."""
        return np.tile(self.weights, len(self.ties))

    @property
    def rounding_width(self) -> float:
        """The size of residuals that reflect rounding, in the units of the mapper's."""
        steps = np.array([ties.step / 2 for ties in self.ties]) + _EXACT_FIT_TOLERANCE
        return float((steps * self.mapper.gain[:, 0]).max())

    def compute_min_bandwidth(self, residuals: Floats) -> float:
        scale = estimate_residual_scale(residuals, self.tiled_weights)
        limits = (compute_min_bandwidth(ties._replace(step=0), scale, 0) for ties in self.ties)
        return max(self.rounding_width, *limits)

    def take_rows(self, indices: Integers) -> "NetworkData":
        mapper, targets = self.mapper.take_rows(indices), self.targets[:, indices]
        return NetworkData(mapper, targets, self.weights[indices], self.ties)

    def compute_residuals(self, params: Floats) -> Floats:
        return self.mapper.compute_residuals(params)

    def equalize_output_scales(self, params: Floats) -> "NetworkData":
        """Weight the outputs to equal residual scales, so that one bandwidth suits all."""
        if len(self.ties) == 1:
            return self
        residuals = self.compute_residuals(params)
        scales = np.array([estimate_residual_scale(row, self.weights) for row in residuals])
        scales += _EXACT_FIT_TOLERANCE
        factors = self.mapper.gain * np.minimum(scales.max() / scales, _MAX_OUTPUT_WEIGHT)[:, None]
        return replace(self, mapper=replace(self.mapper, gain=factors))

    def screen_outputs(self, fit: TrainingResult) -> list[Screening]:
        """Screen the residuals of each output."""
        n_params = min(fit.prior.n_effective_params if fit.prior else 0, self.weights.sum() / 2)
        fitted = self.targets - self.compute_residuals(fit.params) / self.mapper.gain
        covariates = np.ascontiguousarray(self.mapper.inputs[:-1].T)
        return [
            screen_outliers(
                Observations(covariates, targets, self.weights, ties, _EXACT_FIT_TOLERANCE),
                *(WeightedFit(fit.params, values), n_params),
            )
            for targets, values, ties in zip(self.targets, fitted, self.ties, strict=True)
        ]

    def keep_inliers(self, screenings: list[Screening]) -> "NetworkData":
        weights = self.weights * np.min([s.inlier_weights for s in screenings], axis=0)
        inliers = np.flatnonzero(weights)
        return replace(self, weights=weights).take_rows(inliers) if len(inliers) > 1 else self
