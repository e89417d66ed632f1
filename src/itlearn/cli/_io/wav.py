"""Read and write WAV files block by block, as frames x channels with full scale at 1."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from itlearn.cli._typing import Floats
from itlearn.utils import import_extra

_BYTES_PER_SAMPLE = {"PCM_16": 2, "PCM_24": 3, "PCM_32": 4, "FLOAT": 4, "DOUBLE": 8}
_MAX_RIFF_BYTES = 2**32 - 2**16
_MAX_METADATA_BYTES = 2**24
_TRUNCATION_LOG_LINE = re.compile(r"data.*should be|\*\*\* Calculated frame count")  # RIFF, RF64


def is_wav(path: Path) -> bool:
    """Return whether `path` has the suffix .wav or a WAV signature."""
    if path.suffix.lower() == ".wav" or not path.is_file():
        return path.suffix.lower() == ".wav"
    with path.open("rb") as file:
        head = file.read(12)
    return head[:4] in (b"RIFF", b"RIFX", b"RF64") and head[8:] == b"WAVE"


class WavFile:
    """An open WAV file."""

    def __init__(self, path: Path, sound_file: Any) -> None:
        self.path = path
        self.sample_rate: int = sound_file.samplerate
        self.n_channels: int = sound_file.channels
        self.n_frames: int = sound_file.frames
        #: The encoding for output files: that of this file, unless it has under 16 bits.
        self.encoding: str = (
            sound_file.subtype if sound_file.subtype in _BYTES_PER_SAMPLE else "PCM_16"
        )
        self._sound_file, self._position = sound_file, 0

    def get_channel_name(self, channel: int) -> str:
        """Return the display name of the zero-based `channel`."""
        return self.path.name + (f" channel {channel + 1}" if self.n_channels > 1 else "")

    def iter_blocks(self, block_size: int) -> Iterator[Floats]:
        """Yield arrays of `block_size` frames, from the start of the file."""
        self._sound_file.seek(0)
        for start in range(0, self.n_frames, block_size):
            yield self.read_frames(start, start + block_size)

    def read_frames(self, start: int, stop: int) -> Floats:
        """Return the frames from `start` up to `stop` or the end of the file."""
        n_requested = min(stop, self.n_frames) - start
        with _convert_errors(f"cannot read {self.path}"):
            if start != self._position:
                self._sound_file.seek(start)
            block: Floats = self._sound_file.read(n_requested, always_2d=True)
        self._position = start + len(block)
        if len(block) < n_requested:
            raise ValueError(f"{self.path} is corrupt after sample {self._position:,}")
        if not np.isfinite(block).all():
            frame, channel = np.argwhere(~np.isfinite(block))[0] + (start + 1, 1)
            raise ValueError(f"{self.path}: sample {frame:,} of channel {channel} is not finite")
        return block


@contextmanager
def open_wav(path: Path) -> Iterator[WavFile]:
    """Open a WAV file that holds at least one sample."""
    path.stat()  # raises the operating system's error for a missing file
    if not path.is_file():
        raise ValueError(f"{path} is not a regular file")
    with _convert_errors(f"cannot read {path} as a WAV file"):
        sound_file = import_extra("soundfile", "audio").SoundFile(path)
    with sound_file:
        if not sound_file.frames:
            raise ValueError(f"{path} has no samples")
        # libsndfile reports a truncated file only in its log.
        log = sound_file.extra_info.splitlines()
        if any(map(_TRUNCATION_LOG_LINE.match, log)):
            warnings.warn(f"{path} is shorter than its header says", stacklevel=3)
        frame_bytes = sound_file.channels * _BYTES_PER_SAMPLE.get(sound_file.subtype, 1)
        n_read_bytes, n_bytes = sound_file.frames * frame_bytes, path.stat().st_size
        if n_bytes > 2**32 and n_bytes - n_read_bytes > _MAX_METADATA_BYTES:
            raise ValueError(
                f"{path} has {n_bytes:,} bytes, but its header covers {n_read_bytes:,}: "
                "the size fields of WAV overflow at 4 GiB; convert it to RF64"
            )
        yield WavFile(path, sound_file)


def check_same_rate(wav_files: Sequence[WavFile]) -> None:
    """Raise ValueError unless all `wav_files` have the same sample rate."""
    _check_equal(wav_files, "sample_rate", "Hz")


def check_same_rate_and_length(wav_files: Sequence[WavFile]) -> None:
    """Raise ValueError unless all `wav_files` have the same sample rate and length."""
    check_same_rate(wav_files)
    _check_equal(wav_files, "n_frames", "samples")


def _check_equal(wav_files: Sequence[WavFile], attribute: str, unit: str) -> None:
    for first, second in pairwise(wav_files):
        expected, actual = getattr(first, attribute), getattr(second, attribute)
        if expected != actual:
            raise ValueError(
                f"{first.path} has {expected:,} {unit}, but {second.path} has {actual:,}"
            )


def get_wav_template(output: Path, wav_file: WavFile | None) -> WavFile | None:
    """Return `wav_file`, whose format to copy, if `output` is a .wav; None if it is a table."""
    suffix = output.suffix.lower()
    if suffix not in (".csv", ".tsv") and not (suffix == ".wav" and wav_file):
        raise ValueError(f"cannot write {output}: name a .csv, a .tsv or, from WAV input, a .wav")
    return wav_file if suffix == ".wav" else None


@contextmanager
def open_wav_writer(
    path: Path, template: WavFile, n_channels: int = 1
) -> Iterator[Callable[[Floats], None]]:
    """Yield a function that appends samples, with the rate and encoding of `template`."""
    needs_rf64 = (
        template.n_frames * n_channels * _BYTES_PER_SAMPLE[template.encoding] > _MAX_RIFF_BYTES
    )
    n_clipped = 0

    def write_block(block: Floats) -> None:
        nonlocal n_clipped
        if template.encoding.startswith("PCM"):
            n_clipped += int(np.count_nonzero(np.abs(block) > 1))
        sound_file.write(block)

    container = "RF64" if needs_rf64 else "WAV"
    with (
        _convert_errors("cannot write the WAV file"),
        import_extra("soundfile", "audio").SoundFile(
            path, "w", template.sample_rate, n_channels, template.encoding, format=container
        ) as sound_file,
    ):
        yield write_block
    if n_clipped:
        warnings.warn(f"{n_clipped:,} samples of the output were clipped", stacklevel=3)


@contextmanager
def _convert_errors(context: str) -> Iterator[None]:
    """Convert a libsndfile error to a ValueError whose message starts with `context`."""
    soundfile = import_extra("soundfile", "audio")
    try:
        yield
    except soundfile.LibsndfileError as error:
        raise ValueError(f"{context}: {error.error_string}") from None
