"""From samples to logits, for audio of any length that arrives in chunks of any size."""

import numpy as np
import soxr
from numpy.typing import NDArray

from w2l.runtime.alphabet import Alphabet
from w2l.runtime.audio.features import FeatureStream, Frames, with_flush
from w2l.runtime.audio.reading import Samples, Seconds, check_sample_rate
from w2l.runtime.decoding.pauses import word_break
from w2l.runtime.model.network import Network

WINDOW_SECONDS = 30
WAVEFORM_WINDOW_SECONDS = 20  # such a model's first layers are very wide
OVERLAP_SECONDS = 3
LEVEL_SECONDS = 0.1  # loudness is measured over blocks of this length
LOWEST_HZ = 200  # below this there is hum, which would hide where speech starts and ends
FLAT_DB, SOFTER_DB, SILENT_DB = 8, 10, 35


class Causal:
    """For a model that streams: each output frame comes as soon as its input has."""

    def __init__(self, network: Network, sample_rate: float) -> None:
        self._network, self._session = network, network.session()
        self._features = FeatureStream(network.metadata.front_end, sample_rate)
        self.frames = 0  # of features, so far

    def feed(self, samples: Samples, last: bool) -> Frames:
        network, features = self._network, self._features.feed(samples, last)
        self.frames += len(features)
        if last:
            features = with_flush(features, network.metadata.look_ahead)
        return network.dequantize(self._session.feed(network.quantize(features), last))


class Windowed:
    """For a model that needs a whole utterance. Longer audio is heard in overlapping windows.

    With `pause`, an utterance also ends when the sound has died down for that long, so that live
    audio need not wait for a full window.
    """

    def __init__(self, network: Network, sample_rate: float, pause: Seconds | None = None) -> None:
        check_sample_rate(sample_rate)
        metadata, front_end = network.metadata, network.metadata.front_end
        self._network, self._resampler = network, None
        if sample_rate != front_end.sample_rate:
            self._resampler = soxr.ResampleStream(sample_rate, front_end.sample_rate, 1)
        # All lengths count output frames, so that the frames of two windows line up.
        self._step = front_end.hop * metadata.stride
        rate = front_end.sample_rate / self._step
        window = rate * (WAVEFORM_WINDOW_SECONDS if front_end.waveform else WINDOW_SECONDS)
        self._window = int(min(window, (metadata.max_frames or np.inf) / metadata.stride - 1))
        self._delay = metadata.look_ahead // metadata.stride
        overlap = OVERLAP_SECONDS * rate + (metadata.trim + metadata.look_ahead) / metadata.stride
        self._overlap = int(min(overlap, self._window / 2))
        self._block = max(round(LEVEL_SECONDS * rate), 1)
        self._pause = pause and int(np.ceil(pause * rate / self._block)) + 1
        self._samples, self._count = np.zeros(0, np.float32), 0
        self._levels: list[float] = []  # of the blocks in `_samples`, in dB
        self._early, self._break = 0, word_break(Alphabet(metadata.alphabet, metadata.pieces))
        self._unsure: Frames | None = None  # the last window's logits for the overlap

    @property
    def frames(self) -> int:
        front_end = self._network.metadata.front_end
        return front_end.frame_count(self._count + sum(front_end.paddings))

    def feed(self, samples: Samples, last: bool) -> Frames:
        if self._resampler:
            samples = self._resampler.resample_chunk(samples, last)
        self._samples, self._count = np.append(self._samples, samples), self._count + len(samples)
        parts = [self._blanks(0)]
        while (part := self._next_part()) is not None:
            parts.append(part)
        if last:
            parts.append(self._joined(self._samples)[self._early :])
        return np.concatenate(parts)

    def _next_part(self) -> Frames | None:
        size = self._block * self._step
        while self._pause and (done := len(self._levels)) < self._window // self._block:
            if len(block := self._samples[done * size : (done + 1) * size]) < size:
                return None
            self._levels.append(_level(block, self._network.metadata.front_end.sample_rate))
            if done < self._pause:
                continue
            if np.ptp(self._levels) < FLAT_DB and self._unsure is None:  # nobody speaks
                return self._take(self._blanks(0), self._block)
            recent, peak = self._levels[-self._pause :], max(self._levels)
            if max(recent) < peak - (SOFTER_DB if np.ptp(recent) < FLAT_DB else SILENT_DB):
                logits = self._joined(self._samples[: (done + 1) * size])
                part = self._take(logits, (done + 1) * self._block, self._delay)
                return np.concatenate([part[:-1], self._break])  # no word goes on past a pause
        if len(self._samples) <= self._window * self._step:
            return None
        logits = self._joined(self._samples[: self._window * self._step])
        sure = max((self._window - self._overlap) // self._block, 1) * self._block
        self._unsure = logits[sure:]
        return self._take(logits, sure)

    def _take(self, logits: Frames, frames: int, early: int = 0) -> Frames:
        """Exactly so many frames, so that the time of each later one stays right. A model that
        looks ahead gives an utterance's end in `early` more, which later parts then leave out."""
        self._samples = self._samples[frames * self._step :]
        del self._levels[: frames // self._block]
        given, self._early = self._early, max(self._early - frames, early)
        return np.concatenate([logits, self._blanks(frames + early)])[given : frames + early]

    def _blanks(self, count: int) -> Frames:
        logits = np.full((count, self._network.metadata.classes), -20, np.float32)
        logits[:, -1] = 0
        return logits

    def _joined(self, samples: Samples) -> Frames:
        network = self._network
        logits = Causal(network, network.metadata.front_end.sample_rate).feed(samples, last=True)
        if self._count > len(samples) and not samples.any():  # a norm would make noise of it
            logits = self._blanks(len(logits))
        before, self._unsure = self._unsure, None
        if before is None:
            return logits
        cut = place_to_join(before.argmax(axis=1), logits.argmax(axis=1), self._delay)
        return np.concatenate([before[:cut], logits[cut:]])


def _level(block: Samples, sample_rate: int) -> float:
    spectrum = np.fft.rfft((block - block.mean()) * np.hanning(len(block)), norm="forward")
    speech = spectrum[int(LOWEST_HZ * len(block) / sample_rate) :]
    return float(10 * np.log10(np.square(np.abs(speech)).sum() + 1e-12))


def place_to_join(before: NDArray[np.intp], after: NDArray[np.intp], delay: int = 0) -> int:
    """The frame at which to change from one window's classes to the next one's.

    Two windows may put a letter in neighbouring frames, and a cut between those would lose it or
    double it. So cut in the middle of a stretch on which they agree, far from either's edge.

    >>> place_to_join(np.array([0, 0, 0, 0, 0, 7, 0, 0, 0]), np.array([0, 0, 0, 0, 7, 0, 0, 0, 0]))
    2
    """
    size = min(len(before), len(after))
    places = np.arange(min(delay, size), size + 1)
    differ = np.flatnonzero(before[:size] != after[:size]) + 0.5
    clear = np.abs(places[:, None] - [places[0], *differ, size]).min(axis=1)
    from_edge = np.minimum(places - places[0], size - places)
    return int(places[(np.minimum(clear, 8) * np.sqrt(from_edge)).argmax()])
