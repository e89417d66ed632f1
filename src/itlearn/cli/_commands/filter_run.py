"""The steps of `itlearn filter`: create or load a filter, and stream the signals through it."""

import warnings
from pathlib import Path
from typing import Any

import itlearn
from itlearn.cli._commands.filter_diagnosis import explain_failure, explain_remainder
from itlearn.cli._io.filter_signals import FilterSignals, ResultWriter
from itlearn.cli._report.filter import FilterReport
from itlearn.filters import AdaptiveFilter, LearningCurve, configure_filter
from itlearn.utils import show_progress


def make_filter(signals: FilterSignals, params: dict[str, Any]) -> AdaptiveFilter:
    """Create a filter from `params`, with a delay and a length that suit an excerpt."""
    with show_progress("Selecting the delay and the length"):
        return configure_filter(*signals.read_excerpt(), rate=signals.sample_rate, **params)


def load_filter(path: Path, signals: FilterSignals, params: dict[str, Any]) -> AdaptiveFilter:
    """Load a saved filter and apply `params`, which must not change the shape of its state."""
    model = itlearn.load(path)
    if not isinstance(model, AdaptiveFilter):
        raise ValueError(f"{path} holds a {type(model).__name__}, not an AdaptiveFilter")
    if model.weights_.dtype.kind == "c":
        raise ValueError(f"{path} holds a complex filter, and files hold real signals")
    if model.n_features_in_ != len(signals.input_names):
        raise ValueError(
            f"{path} has {model.n_features_in_} input(s), not {len(signals.input_names)}"
        )
    for name in "taps", "delay", "recursive":
        if params.get(name, saved_value := getattr(model, name)) != saved_value:
            raise ValueError(f"{path} has {name}={saved_value}, which cannot change")
    model.set_params(**params)
    return model


def run_filter(
    model: AdaptiveFilter, signals: FilterSignals, write_result: ResultWriter
) -> FilterReport:
    """Stream `signals` through `model`, and pass the result of each block to `write_result`."""
    curve, wav_file = LearningCurve(), signals.wav_file
    verbose, model.verbose = model.verbose, False
    with show_progress("Filtering") as report_progress:
        for x, d in signals.iter_blocks():
            result = model.process(x, d)
            write_result(result)
            n_samples = curve.add(result).samples
            report_progress(
                f"{n_samples / wav_file.n_frames:.0%}" if wav_file else f"{n_samples:,} rows"
            )
    model.verbose = verbose
    if explanation := explain_failure(model, curve, signals):
        outcome = "little was removed" if model.weights_.any() else "nothing was learned"
        warnings.warn(f"{outcome}: {explanation}", stacklevel=2)
    return FilterReport(
        model,
        curve,
        signals.input_names,
        signals.desired_name,
        signals.sample_rate,
        explanation or explain_remainder(curve, signals),
    )
