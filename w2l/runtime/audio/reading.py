"""Audio files and arrays in, mono float32 samples out."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np
import soundfile
from numpy.typing import ArrayLike, NDArray

from w2l.errors import InputError
from w2l.runtime.audio import containers

Samples = NDArray[np.float32]
Seconds = float

MIN_SAMPLE_RATE = 1_000
MAX_SAMPLE_RATE = 384_000
MAX_CHANNELS = 32
BLOCK_SECONDS = 10
MIXED_BLOCK = 1000  # samples
LOUDEST = 32  # times full scale; beyond that, the samples were never scaled


def check_sample_rate(sample_rate: float) -> None:
    if not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE:
        raise InputError(
            f"a sample rate of {sample_rate} Hz is outside {MIN_SAMPLE_RATE:,} to "
            f"{MAX_SAMPLE_RATE:,} Hz; resample to 16,000 Hz"
        )


def to_mono_float(samples: ArrayLike, mixer: "Mixer | None" = None) -> Samples:
    """Scale integers by their type and average the channels of [samples, channels]."""
    if isinstance(samples, bytes | bytearray | memoryview):
        raise InputError("bytes have no sample type; pass numpy.frombuffer(data, 'int16')")
    array = np.asarray(samples)
    if array.ndim == 2 and array.shape[0] <= 2 and array.shape[1] > MAX_CHANNELS:
        array = array.T  # [channels, samples], as librosa and torchaudio give it
    if array.ndim not in (1, 2) or (array.ndim == 2 and not 0 < array.shape[1] <= MAX_CHANNELS):
        raise InputError(
            f"audio of shape {array.shape} is not usable; "
            f"pass [samples] or [samples, channels] with at most {MAX_CHANNELS} channels"
        )
    if array.dtype.kind in "iu" and array.itemsize <= 4:
        half = 2.0 ** (8 * array.itemsize - 1)
        array = (array - half) / half if array.dtype.kind == "u" else array / half
    elif array.dtype.kind != "f":
        raise InputError(f"{array.dtype} samples have no known scale; pass int16 or float32")
    if array.ndim == 2:
        array = array[:, 0] if array.shape[1] == 1 else (mixer or Mixer(len(array))).mixed(array)
    if array.size and not -LOUDEST < array.min() <= array.max() < LOUDEST:
        if not np.isfinite(array).all():
            raise InputError("the samples hold NaN or infinite values; export the audio again")
        raise InputError(
            f"float samples have a full scale of 1, and these reach {np.abs(array).max():,.0f}; "
            "divide 16-bit values by 32768, or pass them as int16"
        )
    return np.ascontiguousarray(array, np.float32)


def from_file(block: NDArray[np.float32]) -> Samples:
    """As `to_mono_float`, with advice that suits a file."""
    if LOUDEST <= (peak := np.abs(block).max(initial=0)) < np.inf:
        raise InputError(
            f"float samples have a full scale of 1, and these reach {peak:,.0f}; convert it with: "
            f"ffmpeg -i INPUT -af volume=1/{2**15 if peak <= 2**15 else 2**31} output.wav"
        )
    return to_mono_float(block)


class Mixer:
    """The mean of the channels, or the loudest where they cancel, as they do when one was wired
    the wrong way round. A stream's mixer chooses after each block, however the chunks are cut."""

    def __init__(self, whole: int = 0) -> None:
        """`whole` is the length of an array that is all there is, and is then judged first."""
        self._whole = whole >= MIXED_BLOCK
        self._channel: int | None = None
        self._block: list[Any] = []

    def mixed(self, channels: NDArray[np.floating]) -> NDArray[np.floating]:
        if (self._channel or 0) >= channels.shape[1]:
            self._channel = None
        if self._whole:
            self._judge(channels)
            return self._mix(channels)
        parts, room = [], MIXED_BLOCK - sum(map(len, self._block))
        for part in np.split(channels, range(room, len(channels) + 1, MIXED_BLOCK)):
            parts.append(self._mix(part))
            self._block = [x for x in self._block if x.shape[1] == part.shape[1]] + [part.copy()]
            if sum(map(len, self._block)) == MIXED_BLOCK:
                self._judge(np.concatenate(self._block))
                self._block = []
        return np.concatenate(parts)

    def _mix(self, channels: NDArray[np.floating]) -> NDArray[np.floating]:
        with np.errstate(all="ignore"):  # samples that are no numbers are refused later
            return channels.mean(axis=1) if self._channel is None else channels[:, self._channel]

    def _judge(self, channels: NDArray[np.floating]) -> None:
        with np.errstate(all="ignore"):
            each, mean = np.square(channels).mean(axis=0), np.square(channels.mean(axis=1)).mean()
        if self._channel is None and 100 * mean < each.mean():
            self._channel = int(each.argmax())
        elif self._channel is not None and mean > 2 * each[self._channel]:
            self._channel = None


class AudioFile:
    """An audio file read in blocks, so that its length does not matter. Use it in `with`."""

    def __init__(
        self, path: str | Path, source: IO[bytes] | None = None, channel: int | None = None
    ) -> None:
        """`source` stands in for the file. `channel` counts from 0, and None mixes them all."""
        self.path, self._channel = Path(path), channel
        try:
            with ExitStack() as stack:
                file = stack.enter_context(source or self.path.open("rb"))
                self._decoder = containers.open_decoder(file, stack)
                check_sample_rate(self._decoder.samplerate)
                if self._decoder.channels > MAX_CHANNELS:
                    raise InputError(f"more than {MAX_CHANNELS} channels; mix it down to one")
                if (channel or 0) >= self._decoder.channels:
                    raise InputError(f"there is no channel {channel}, counting from 0; correct it")
                self._open_files = stack.pop_all()
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}; check the path") from error
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        self.sample_rate: int = self._decoder.samplerate

    @property
    def seconds(self) -> Seconds | None:
        """The length that the header gives, if it gives one."""
        frames = self._decoder.frames
        return frames / self.sample_rate if self._decoder.seekable() else None

    def blocks(self, offset: Seconds = 0.0, duration: Seconds | None = None) -> Iterator[Samples]:
        decoder = self._decoder
        position, start = 0, round(offset * self.sample_rate)
        end = decoder.frames if duration is None else start + round(duration * self.sample_rate)
        end = min(end, decoder.frames)
        try:
            if start and decoder.seekable():
                position = decoder.seek(min(start, end))
            while position < end:
                wanted = min(end - position, BLOCK_SECONDS * self.sample_rate // decoder.channels)
                block = decoder.read(wanted, dtype="float32", always_2d=True)
                if not len(block):
                    break
                if self._channel is not None:
                    block = block[:, self._channel]
                yield from_file(block[max(start - position, 0) :])
                position += len(block)
            if position < end and decoder.seekable() and decoder.length_is_exact:
                raise InputError(containers.TRUNCATED)
        except soundfile.LibsndfileError as error:
            raise InputError(f"{self.path}: damaged or truncated; copy it again") from error
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from error
        if position == 0:
            raise InputError(f"{self.path}: the file holds no samples; record or copy it again")

    def __enter__(self) -> "AudioFile":
        return self

    def __exit__(self, *_: object) -> None:
        self._open_files.close()


def read_audio(
    path: str | Path,
    offset: Seconds = 0.0,
    duration: Seconds | None = None,
    channel: int | None = None,
) -> tuple[Samples, int]:
    """The mono samples of a file, or of a part of it, and their sample rate."""
    with AudioFile(path, channel=channel) as audio:
        blocks = [np.zeros(0, np.float32), *audio.blocks(offset, duration)]
        return np.concatenate(blocks), audio.sample_rate
