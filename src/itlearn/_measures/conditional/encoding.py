"""Numeric encodings of columns. All arrays have the samples on their last axis."""

import math
from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from itlearn._data.columns import Column
from itlearn._measures.conditional.ridge import Singles
from itlearn._stats.discrete import encode_by_appearance
from itlearn._utils.arrays import Floats

_COMPRESSION_SCALE = 4.0  # in robust standard deviations; tails beyond it grow logarithmically
_DECILE_RANGE = 2.563  # of the standard normal distribution


def is_nominal(column: Column) -> bool:
    """Return whether the values have no order that a regression could use."""
    if column.levels is not None or column.discrete:
        return True
    values = column.values
    return len(set(values[:8].tolist())) <= 2 and len(np.unique(values)) <= 2


def compute_ranks(values: Floats) -> Floats:
    """Return the midranks of a vector, as fractions between 0 and 1."""
    order, ranks = values.argsort(), np.empty(len(values))
    ordered, positions = values[order], np.arange(0.5, len(values))
    if not (is_change := ordered[1:] != ordered[:-1]).all():
        edges = np.concatenate([[0], np.flatnonzero(is_change) + 1, [len(values)]])
        positions = np.repeat((edges[:-1] + edges[1:]) / 2, np.diff(edges))
    ranks[order] = positions / len(values)
    return ranks


def standardize(values: Floats) -> Floats:
    """Scale each row to mean 0 and variance 1; a constant row becomes 0."""
    n_samples = values.shape[-1]
    centered = values - np.add.reduce(values, -1, keepdims=True) / n_samples
    centered *= ((np.vecdot(centered, centered) / n_samples + 1e-300) ** -0.5)[..., None]
    return np.asarray(centered)


def compress_tails(values: Floats) -> Floats:
    """Standardise each row by a function that is nearly linear, except in its far tails."""
    n_samples = values.shape[1]
    ordered, margin = np.sort(values), n_samples // 10
    centered = values - ordered[:, n_samples // 2, None]
    scales = (ordered[:, -1 - margin] - ordered[:, margin]) / _DECILE_RANGE
    scales = np.where(scales > 0, scales, np.abs(centered).sum(axis=1) / n_samples)
    return standardize(np.arcsinh(centered / (_COMPRESSION_SCALE * scales[:, None])))


def convert_to_normal_scores(ranks: Floats) -> Floats:
    return standardize(ndtri(ranks))


def compute_harmonics(ranks: Floats, n_harmonics: int) -> Singles:
    """Return cos(k pi ranks) for k from 1 to `n_harmonics`, with k on a new first axis."""
    frequencies = np.arange(1, n_harmonics + 1, dtype=np.float32) * np.float32(np.pi)
    return np.asarray(np.cos(np.multiply.outer(frequencies, ranks.astype(np.float32))))


def encode_labels(column: Column, max_features: int) -> Floats:
    """Return contrasts of the labels or, for more than `max_features`, a random projection."""
    codes = encode_by_appearance(column.values)  # so that the names of the labels do not matter
    n_labels = int(codes.max()) + 1
    if n_labels - 1 > max_features:
        return standardize(np.random.default_rng(0).normal(size=(max_features, n_labels))[:, codes])
    contrasts = compute_harmonics((np.arange(n_labels) + 0.5) / n_labels, n_labels - 1)
    return standardize(contrasts.astype(float)[:, codes])


def limit_features(features: Floats, max_features: int) -> Floats:
    """Return `features` or, if there are more than `max_features`, a random projection."""
    if len(features) <= max_features:
        return features
    projection = draw_normal_matrix(max_features, len(features))
    return np.asarray(projection @ features / math.sqrt(len(features)))


@lru_cache(32)
def draw_normal_matrix(n_rows: int, n_columns: int) -> Floats:
    """Return standard normal values from a fixed seed. Do not write to the result."""
    return np.random.default_rng(0).normal(size=(n_rows, n_columns))
