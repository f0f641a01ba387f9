"""The one front end, for training and for the device: samples to frames of features."""

import functools
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import soxr
from numpy.typing import ArrayLike, NDArray

from w2l.errors import InputError
from w2l.runtime.audio.reading import Samples, check_sample_rate, to_mono_float
from w2l.schema import Between, added

Frames = NDArray[np.float32]  # [time, channels]
Value = Annotated[float, Between(-1e6, 1e6)]
Weight = Annotated[float, Between(0, 1e6)]
PerBand = Annotated[tuple[Value, ...], Between(1, 768)]

FRAMES_PER_PASS = 64  # keeps the spectra in the CPU's cache
LEAST_DEVIATION = 1e-3  # the deltas of digital silence are all zero, but for rounding


@dataclass(frozen=True)
class MelBand:
    first_bin: Annotated[int, Between(0, 4096)]
    weights: Annotated[tuple[Weight, ...], Between(1, 4097)]  # for consecutive FFT bins


@dataclass(frozen=True)
class FrontEnd:
    """Every number that the features depend on. It travels in the model file.

    No step goes through BLAS, whose sums depend on the size of the batch: a frame must come out
    the same to the bit, however the audio was cut into chunks.
    """

    sample_rate: Annotated[int, Between(4_000, 48_000)]
    hop: Annotated[int, Between(16, 8192)]  # samples from one frame to the next
    fft_size: Annotated[int, Between(16, 8192)]
    window: Annotated[tuple[Value, ...], Between(16, 8192)]
    mel_bands: Annotated[tuple[MelBand, ...], Between(0, 256)]
    floor: Annotated[float, Between(1e-20, 1)]  # added before the log
    dct: Annotated[tuple[PerBand, ...], Between(0, 256)]  # [cepstra][bands]; empty for log-mel
    mean: PerBand  # over the training set
    deviation: Annotated[tuple[Annotated[float, Between(1e-6, 1e6)], ...], Between(1, 768)]
    padding: Annotated[int, Between(0, 4096)] = added(0)  # zero samples before and after the audio
    decibels: bool = added(False)  # 10 log10(max(energy, floor)), in place of ln(energy + floor)
    top_db: Annotated[float, Between(1, 400)] | None = added(None)  # below the utterance's peak
    deltas: Annotated[tuple[PerBand, ...], Between(0, 2)] = added(())  # a filter over time for each
    # The features fall into this many equal groups, each normalised over the utterance.
    utterance_groups: Annotated[int, Between(0, 768)] = added(0)
    waveform: bool = added(False, 3)  # a frame is its `hop` samples themselves, and has no bands
    emphasis: Annotated[float, Between(0, 1)] = added(
        0.0, 4
    )  # each sample loses so much of the last
    end_padding: Annotated[int, Between(0, 4096)] | None = added(None, 4)  # if it is not `padding`
    # An utterance's deviation is sqrt(squares / (count - a) + b) + c, for these three numbers.
    deviation_terms: Annotated[tuple[Weight, ...], Between(0, 3)] = added((), 4)

    def __post_init__(self) -> None:
        if self.waveform == bool(self.mel_bands) or self.waveform and self.hop != len(self.window):
            raise InputError("the front end needs mel bands, or else a waveform in whole hops")
        last_bin = max((b.first_bin + len(b.weights) - 1 for b in self.mel_bands), default=0)
        if not self.hop <= len(self.window) <= self.fft_size or last_bin > self.fft_size // 2:
            raise InputError("the front end needs hop <= window <= FFT, and bands within the FFT")
        size = (len(self.dct) or self.bands) * (1 + len(self.deltas))
        fits = size == len(self.mean) == len(self.deviation) and not size % (
            self.utterance_groups or 1
        )
        if self.deviation_terms and (
            len(self.deviation_terms) < 3 or not any(self.deviation_terms[1:])
        ):
            raise InputError("the front end's deviation needs three terms, and cannot be zero")
        odd = all(len(taps) % 2 for taps in self.deltas)
        if not (fits and odd) or any(len(row) != len(self.mel_bands) for row in self.dct):
            raise InputError("the front end's tables disagree on the number of features")

    @property
    def size(self) -> int:
        return len(self.mean)

    @property
    def bands(self) -> int:
        """The width of `energies`."""
        return len(self.mel_bands) or self.hop

    @property
    def frame_seconds(self) -> float:
        return self.hop / self.sample_rate

    @property
    def needs_whole_utterance(self) -> bool:
        return bool(self.top_db or self.deltas or self.utterance_groups)

    @property
    def paddings(self) -> tuple[int, int]:
        return self.padding, self.padding if self.end_padding is None else self.end_padding

    def emphasised(self, samples: Samples, before: float = 0.0) -> Samples:
        if not self.emphasis:
            return samples
        return samples - np.float32(self.emphasis) * np.append(np.float32(before), samples)[:-1]

    def padded(self, samples: Samples) -> Samples:
        """A whole utterance, ready for `energies`."""
        samples = self.emphasised(samples)
        return np.pad(samples, self.paddings) if self.padding else samples

    def frame_count(self, samples: int) -> int:
        return max((samples - len(self.window)) // self.hop + 1, 0)

    def energies(self, samples: Samples) -> Frames:
        """Mel energies of each whole window in `samples`, which are at `sample_rate`."""
        count = self.frame_count(len(samples))
        if self.waveform:
            return samples[: count * self.hop].reshape(count, self.hop)
        tables = self._tables
        shape, strides = (count, len(self.window)), (self.hop * samples.itemsize, samples.itemsize)
        windows = np.ndarray(shape, np.float32, samples, strides=strides)
        energies = np.empty((count, len(self.mel_bands)), np.float32)
        padded = np.zeros((min(count, FRAMES_PER_PASS), self.fft_size))
        for start in range(0, count, FRAMES_PER_PASS):
            part = windows[start : start + FRAMES_PER_PASS]
            np.multiply(part, tables["window"], out=padded[: len(part), : len(self.window)])
            spectrum = np.fft.rfft(padded[: len(part)]).view(np.float64)
            spectrum *= spectrum
            weighted = (spectrum[:, ::2] + spectrum[:, 1::2]).take(tables["bins"], 1, mode="clip")
            weighted *= tables["weights"]
            energies[start : start + len(part)] = np.add.reduceat(weighted, tables["starts"], 1)
        return energies

    def from_energies(self, energies: NDArray[np.floating]) -> Frames:
        tables = self._tables
        if not len(energies):
            return np.zeros((0, self.size), np.float32)
        values = energies.astype(np.float64)
        if self.decibels:
            values = 10 * np.log10(np.maximum(values, self.floor))
        elif not self.waveform:
            values = np.log(values + self.floor)
        if self.top_db:
            values = np.maximum(values, values.max() - self.top_db)
        if self.dct:
            values = np.einsum("tb,cb->tc", values, tables["dct"])
        if self.deltas:
            values = np.hstack([values, *(_filtered(values, taps) for taps in self.deltas)])
        if self.utterance_groups:
            groups = values.reshape(len(values), self.utterance_groups, -1)
            groups = groups - groups.mean(axis=(0, 2), keepdims=True)
            spread = np.maximum(groups.std(axis=(0, 2), keepdims=True), LEAST_DEVIATION)
            if self.deviation_terms:
                (lost, inside, outside), count = self.deviation_terms, groups[:, 0].size
                squares = np.square(groups).sum(axis=(0, 2), keepdims=True)
                spread = np.sqrt(squares / max(count - lost, 1) + inside) + outside
            values = (groups / spread).reshape(values.shape)
        return ((values - tables["mean"]) / tables["deviation"]).astype(np.float32)

    def resample(self, samples: Samples, sample_rate: float) -> Samples:
        if sample_rate == self.sample_rate:
            return samples
        return soxr.resample(samples, sample_rate, self.sample_rate)

    @functools.cached_property
    def _tables(self) -> dict[str, NDArray[Any]]:
        bands = self.mel_bands or (MelBand(0, (0.0,)),)
        return {
            "window": np.array(self.window),
            "bins": np.concatenate([b.first_bin + np.arange(len(b.weights)) for b in bands]),
            "weights": np.concatenate([band.weights for band in bands]),
            "starts": np.cumsum([0] + [len(band.weights) for band in bands[:-1]]),
            "dct": np.array(self.dct),
            "mean": np.array(self.mean),
            "deviation": np.array(self.deviation),
        }


def _filtered(values: NDArray[np.float64], taps: tuple[float, ...]) -> NDArray[np.float64]:
    """As librosa's delta: frames too near an end take the value of the nearest whole window."""
    frames, half = len(values), len(taps) // 2
    values = np.pad(values, [(0, max(len(taps) - frames, 0)), (0, 0)], "edge")
    windows = np.lib.stride_tricks.sliding_window_view(values, len(taps), axis=0)
    return np.pad(np.einsum("tcw,w->tc", windows, taps), [(half, half), (0, 0)], "edge")[:frames]


class FeatureStream:
    """Features of audio that arrives in chunks of any size, at any sample rate.

    A front end that needs the whole utterance gives them all with the last chunk.
    """

    def __init__(self, front_end: FrontEnd, sample_rate: float) -> None:
        check_sample_rate(sample_rate)
        self.front_end = front_end
        self._pending = np.zeros(front_end.padding, np.float32)
        self._held: list[Frames] = []
        self._last = 0.0
        self._resampler = None
        if sample_rate != front_end.sample_rate:
            self._resampler = soxr.ResampleStream(sample_rate, front_end.sample_rate, 1)

    def feed(self, samples: ArrayLike, last: bool = False) -> Frames:
        mono = to_mono_float(samples)
        if self._resampler:
            mono = self._resampler.resample_chunk(mono, last)
        before, self._last = self._last, mono[-1] if len(mono) else self._last
        mono = self.front_end.emphasised(mono, before)
        ending = np.zeros(self.front_end.paddings[1] if last else 0, np.float32)
        pending = np.concatenate([self._pending, mono, ending])
        energies = self.front_end.energies(pending)
        self._pending = pending[len(energies) * self.front_end.hop :]
        if self.front_end.needs_whole_utterance:
            self._held.append(energies)
            energies = np.concatenate(self._held) if last else energies[:0]
        return self.front_end.from_energies(energies)


def with_flush(features: Frames, look_ahead: int) -> Frames:
    """Append the zero frames that let a causal network catch up with the end of the audio."""
    return np.concatenate([features, np.zeros((look_ahead, features.shape[1]), np.float32)])
