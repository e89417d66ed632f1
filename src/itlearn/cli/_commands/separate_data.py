"""Input and output of `itlearn separate`: WAV files or a table."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from itlearn import ConvolutiveICA
from itlearn.cli._errors import format_names
from itlearn.cli._io.column_selection import (
    drop_identifier_columns,
    is_time_column,
    select_feature_columns,
)
from itlearn.cli._io.table import Table, open_table
from itlearn.cli._io.table_writer import get_delimiter, open_table_writer
from itlearn.cli._io.wav import (
    WavFile,
    check_same_rate_and_length,
    get_wav_template,
    is_wav,
    open_wav,
    open_wav_writer,
)
from itlearn.cli._typing import Floats

_PEAK_AMPLITUDE = 0.9
_MAX_EXCERPT_FRAMES, _MAX_EXCERPT_VALUES = 2**20, 2**25
_MIN_TIME_COLUMN_ROWS = 20  # a shorter column may be increasing by chance


class WavChannels:
    """The channels of several WAV files side by side. A slice reads those frames."""

    def __init__(self, recordings: list[WavFile]) -> None:
        check_same_rate_and_length(recordings)
        self._recordings = recordings

    def __len__(self) -> int:
        return self._recordings[0].n_frames

    def __getitem__(self, frames: slice) -> Floats:
        return np.hstack([wav.read_frames(frames.start, frames.stop) for wav in self._recordings])


@dataclass(frozen=True)
class Channels:
    """The mixed signals, of shape (n_samples, n_channels), and their metadata."""

    names: list[str]
    values: Floats | WavChannels
    excerpt: Floats  # the rows to fit: all of a table, or a bounded part of a recording
    excerpt_indices: NDArray[np.intp]
    time_columns: dict[str, Floats]  # of a table; copied to the output
    recording: WavFile | None = None  # the first input file, if it is a WAV file


@contextmanager
def open_channels(
    paths: Sequence[Path],
    features: Sequence[str],
    ignore: Sequence[str],
    decimal: str | None,
    encoding: str | None,
) -> Iterator[Channels]:
    """Open two or more channels: one table, or WAV files of equal rate and length."""
    with ExitStack() as stack:
        if len(paths) == 1 and not is_wav(paths[0]):
            with open_table(paths[0], decimal, encoding) as table:
                channels = _read_table_channels(
                    table, table.resolve_columns(features), table.resolve_columns(ignore)
                )
        elif features or ignore:
            raise ValueError("--features and --ignore choose the columns of one table")
        else:
            channels = _read_wav_channels([stack.enter_context(open_wav(path)) for path in paths])
        if len(channels.names) < 2:
            raise ValueError(f"separation needs two or more channels; {paths[0]} gives fewer")
        yield channels


def _read_table_channels(table: Table, features: list[str], ignore: list[str]) -> Channels:
    names = select_feature_columns(table, features, ignore)
    time_columns = {
        name: column
        for name in ([] if features else names)
        if len(column := table.read_unchecked(name)) >= _MIN_TIME_COLUMN_ROWS
        and is_time_column(column)
    }
    names = [name for name in names if name not in time_columns]
    names = names if features else drop_identifier_columns(table, names, keep_trends=True)
    values = table.read_numbers(names) if names else np.empty((0, 0))
    return Channels(names, values, values, np.arange(len(values)), time_columns)


def _read_wav_channels(recordings: list[WavFile]) -> Channels:
    values = WavChannels(recordings)
    names = [wav.get_channel_name(k) for wav in recordings for k in range(wav.n_channels)]
    max_frames = min(_MAX_EXCERPT_FRAMES, _MAX_EXCERPT_VALUES // len(names))
    segments = ConvolutiveICA.select_excerpt(values, max_frames)
    excerpt = np.concatenate([values[segment] for segment in segments])
    # A short recording is read only once, which also suits encodings that cannot seek.
    rows = excerpt if len(excerpt) == len(values) else values
    return Channels(names, rows, excerpt, np.r_[*segments], {}, recordings[0])


def write_sources(
    blocks: Iterable[tuple[slice, Floats]],
    peaks: dict[str, float],
    channels: Channels,
    output: Path,
    temporary_paths: list[Path],
) -> None:
    """Write blocks of rows in the format of `output`, dividing audio among `temporary_paths`.

    `peaks` maps the name of each source to its largest magnitude.
    """
    if not (template := get_wav_template(output, channels.recording)):
        times = channels.time_columns
        if duplicate_names := [name for name in times if name in peaks]:
            raise ValueError(f"cannot keep {format_names(duplicate_names)}: a source has that name")
        with open_table_writer(
            [*times, *peaks], temporary_paths[0], get_delimiter(output)
        ) as write:
            for rows, sources in blocks:
                write(*(column[rows] for column in times.values()), *sources.T)
        return
    gains = _PEAK_AMPLITUDE / np.array([peak or 1 for peak in peaks.values()])
    with ExitStack() as stack:
        writers = [
            stack.enter_context(open_wav_writer(path, template, len(peaks) // len(temporary_paths)))
            for path in temporary_paths
        ]
        for _, sources in blocks:
            for writer, audio in zip(
                writers, np.hsplit(sources * gains, len(writers)), strict=True
            ):
                writer(audio)
