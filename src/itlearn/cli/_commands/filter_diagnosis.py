"""Why `itlearn filter` removed little."""

import numpy as np

from itlearn.cli._io.filter_signals import FilterSignals
from itlearn.cli._report.filter import format_delay
from itlearn.filters import AdaptiveFilter, LearningCurve, estimate_delay

_SMALL_REDUCTION_DB = 10
_BEST_PASSAGES_QUANTILE = 0.95
_MIN_SAMPLES_PER_TAP, _MIN_EXTRA_SAMPLES = 5, 200  # that convergence needs
_TAIL_FRACTION, _MAX_TAIL_ENERGY = 0.25, 0.05  # the end of a response that has not decayed


def explain_failure(
    model: AdaptiveFilter, curve: LearningCurve, signals: FilterSignals
) -> str | None:
    """Return a cause of a small reduction that the user can remove, if there is one."""
    if max(*curve.reductions()) >= _SMALL_REDUCTION_DB and model.weights_.any():
        return None
    x, d = signals.read_excerpt()
    inputs, desired = ", ".join(signals.input_names), signals.desired_name
    for name, samples in (inputs, x), (desired, d):
        if (samples == samples[0]).all():
            return f"{name} is constant or silent"
    if model.n_samples_seen_ < _MIN_SAMPLES_PER_TAP * model.taps + _MIN_EXTRA_SAMPLES:
        return f"{model.n_samples_seen_:,} samples are too few for {model.taps:,} taps"
    if signals.n_input_samples < curve.samples // 2:
        return f"{inputs} ends after {signals.n_input_samples:,} of {curve.samples:,} samples"
    lag, last_lag = estimate_delay(x, d, len(d) // 2), model.delay + model.taps - 1
    if lag is not None and lag < 0:
        return (
            f"{desired} leads {inputs} by {format_delay(-lag, signals.sample_rate)}; swap them, "
            "or cut that much from the start of the input"
        )
    if lag is not None and not model.delay <= lag <= last_lag:
        return (
            f"the delay is {format_delay(lag, signals.sample_rate)}, but the filter covers "
            f"{model.delay:,} to {last_lag:,}; pass --delay {max(lag - model.taps // 8, 0)}"
        )
    if not model.weights_.any() or (lag is None and _compute_best_reduction_db(curve) < 3):
        return f"{inputs} does not predict {desired}; check that they were recorded together"
    tail = model.weights_[int((1 - _TAIL_FRACTION) * model.taps) :]
    is_truncated = np.sum(tail**2) > _MAX_TAIL_ENERGY * np.sum(model.weights_**2)
    if (
        is_truncated
        and signals.wav_file
        and _compute_best_reduction_db(curve) < _SMALL_REDUCTION_DB
    ):
        return f"the response has not decayed within {model.taps:,} taps; raise --taps"
    return None


def explain_remainder(curve: LearningCurve, signals: FilterSignals) -> str | None:
    """Describe the error if the reduction is small although the filter suits the signals."""
    if not max(*curve.reductions()) < _SMALL_REDUCTION_DB:
        return None
    best_db = _compute_best_reduction_db(curve)
    if signals.wav_file and best_db >= _SMALL_REDUCTION_DB:
        return (
            f"the reduction reaches {best_db:.0f} dB in some passages, so the rest is probably "
            "sound that the input does not explain, such as a near talker"
        )
    causes = "noise, a nonlinear or changing system"
    if signals.wav_file:
        causes = "noise or a near talker, distortion, a moving microphone, or two sample clocks"
    return (
        f"most of {signals.desired_name} is no fixed linear function of the input; "
        f"the usual causes are {causes}"
    )


def _compute_best_reduction_db(curve: LearningCurve) -> float:
    _, desired, error = curve.points()
    ratios = np.divide(desired, error, out=np.ones_like(error), where=desired * error > 0)
    return float(20 * np.log10(np.quantile(ratios, _BEST_PASSAGES_QUANTILE)))
