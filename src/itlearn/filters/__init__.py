"""Adaptive filters for streaming signals."""

from itlearn.filters._adaptive import AdaptiveFilter, FilterResult
from itlearn.filters._configuration import configure_filter, estimate_delay
from itlearn.filters._learning_curve import LearningCurve

__all__ = ["AdaptiveFilter", "FilterResult", "LearningCurve", "configure_filter", "estimate_delay"]
