"""Input and output of `itlearn filter`: columns of a table, or channels of WAV files."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from itlearn.cli._errors import format_names
from itlearn.cli._io.table import Table, open_table
from itlearn.cli._io.table_writer import get_delimiter, open_table_writer
from itlearn.cli._io.wav import (
    WavFile,
    check_same_rate,
    get_wav_template,
    is_wav,
    open_wav,
    open_wav_writer,
)
from itlearn.cli._typing import Floats
from itlearn.filters import FilterResult

ResultWriter = Callable[[FilterResult], None]

_BLOCK_SIZE = 2**15
_EXCERPT_SECONDS, _MAX_EXCERPT_SAMPLES = 15, 2**20
_TABLE_EXCERPT_ROWS = 2**16


@dataclass(frozen=True)
class FilterSignals:
    """The input signals and the desired signal."""

    input_names: list[str]
    desired_name: str
    #: Starts a pass over blocks of shapes (n_samples, n_inputs) and (n_samples,).
    iter_blocks: Callable[[], Iterator[tuple[Floats, Floats]]]
    wav_file: WavFile | None = None  # that of the desired signal
    n_input_samples: float = math.inf  # after which the inputs are padded with zeros

    @property
    def sample_rate(self) -> int | None:
        return self.wav_file.sample_rate if self.wav_file else None

    def read_excerpt(self) -> tuple[Floats, Floats]:
        """Return the start of a table, or the passage of sound with the most active input."""
        blocks, n_samples = self.iter_blocks(), _TABLE_EXCERPT_ROWS
        if self.sample_rate:
            n_samples = min(_EXCERPT_SECONDS * self.sample_rate, _MAX_EXCERPT_SAMPLES)
        n_blocks = math.ceil(n_samples / _BLOCK_SIZE)
        window = deque(islice(blocks, n_blocks), n_blocks)
        activities = deque((_measure_activity(x) for x, _ in window), n_blocks)
        best_blocks, best_activity = list(window), sum(activities)
        for block in blocks if self.wav_file else ():
            window.append(block)
            activities.append(_measure_activity(block[0]))
            if sum(activities) > best_activity:
                best_blocks, best_activity = list(window), sum(activities)
        inputs, desired = zip(*best_blocks, strict=True)
        return np.vstack(inputs), np.concatenate(desired)


def _measure_activity(x: Floats) -> float:
    """Return a sum that grows slowly with the level, so that one loud block does not dominate."""
    return float(len(x) * np.sqrt(x.std(axis=0)).sum())


@contextmanager
def open_filter_signals(
    paths: Sequence[Path],
    input_names: Sequence[str],
    desired_name: str | None,
    decimal: str | None,
    encoding: str | None,
) -> Iterator[FilterSignals]:
    """Open a table or WAV files. Each name is that of a column, or a 1-based channel number."""
    with ExitStack() as stack:
        if len(paths) == 1 and not is_wav(paths[0]):
            table = stack.enter_context(open_table(paths[0], decimal, encoding))
            yield _select_columns(table, input_names, desired_name)
        else:
            wav_files = [stack.enter_context(open_wav(path)) for path in paths]
            channels = [channel.strip() for name in input_names for channel in name.split(",")]
            yield _select_channels(wav_files, channels, desired_name)


@contextmanager
def open_result_writer(
    output_path: Path | None, temporary_path: Path | None, signals: FilterSignals
) -> Iterator[ResultWriter]:
    """Open `temporary_path` for writing, in the format that the suffix of `output_path` names."""
    if not (output_path and temporary_path):
        yield lambda result: None
    elif template := get_wav_template(output_path, signals.wav_file):
        with open_wav_writer(temporary_path, template) as write_frames:
            yield lambda result: write_frames(result.error)
    else:
        delimiter = get_delimiter(output_path)
        with open_table_writer(FilterResult._fields, temporary_path, delimiter) as write_rows:
            yield lambda result: write_rows(*result)


def _select_columns(
    table: Table, input_names: Sequence[str], desired_name: str | None
) -> FilterSignals:
    if not input_names or desired_name is None:
        raise ValueError(
            f"name two columns with --input and --desired; "
            f"{table.path} has {format_names(table.columns)}"
        )
    inputs, desired = table.resolve_columns(input_names), table.resolve_column(desired_name)
    if desired in inputs:
        raise ValueError(f"{desired!r} cannot be both the input and the desired signal")

    def iter_blocks() -> Iterator[tuple[Floats, Floats]]:
        for block in table.iter_blocks([*inputs, desired], _BLOCK_SIZE):
            yield block[:, :-1], block[:, -1]

    return FilterSignals(inputs, desired, iter_blocks)


def _select_channels(
    wav_files: list[WavFile], input_channels: list[str], desired_channel: str | None
) -> FilterSignals:
    """Select the inputs from the first file and the desired signal from the last."""
    input_file, desired_file = wav_files[0], wav_files[-1]
    if input_file is desired_file and input_file.n_channels == 1:
        raise ValueError(f"{input_file.path} has one channel; add the desired signal's WAV file")
    if input_file is desired_file and input_file.n_channels == 2:
        desired_channel = desired_channel or ("1" if input_channels == ["2"] else "2")
    check_same_rate(wav_files)
    desired_index = _parse_channel_index(desired_file, desired_channel, "--desired")
    indices = [_parse_channel_index(input_file, name, "--input") for name in input_channels]
    indices = list(dict.fromkeys(indices)) or [
        index
        for index in range(input_file.n_channels)
        if input_file is not desired_file or index != desired_index
    ]
    desired_name = desired_file.get_channel_name(desired_index)
    if desired_index in indices and input_file.path.samefile(desired_file.path):
        raise ValueError(f"{desired_name} cannot be both the input and the desired signal")

    def iter_blocks() -> Iterator[tuple[Floats, Floats]]:
        input_blocks = input_file.iter_blocks(_BLOCK_SIZE)
        for frames in desired_file.iter_blocks(_BLOCK_SIZE):
            inputs = frames
            if input_file is not desired_file:
                inputs = next(input_blocks, np.zeros((0, input_file.n_channels)))[: len(frames)]
            padding = (0, len(frames) - len(inputs)), (0, 0)
            yield np.pad(inputs[:, indices], padding), frames[:, desired_index]

    input_names = [input_file.get_channel_name(index) for index in indices]
    return FilterSignals(input_names, desired_name, iter_blocks, desired_file, input_file.n_frames)


def _parse_channel_index(wav_file: WavFile, channel: str | None, option_name: str) -> int:
    """Convert a 1-based channel number to an index. It may be None for a mono file."""
    channels = [str(index + 1) for index in range(wav_file.n_channels)]
    if channel is None and len(channels) == 1:
        return 0
    if channel not in channels:
        raise ValueError(
            f"{option_name} must be a channel of {wav_file.path}, from 1 to {len(channels)}"
        )
    return channels.index(channel)
