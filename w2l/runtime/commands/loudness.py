"""How loud the audio is at each output frame, which tells the user from voices further away."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from w2l.runtime.audio.reading import Samples
from w2l.runtime.model.file import Metadata

SILENCE = -100.0  # dB
AROUND = 6  # frames on each side, since a letter is not marked at its loudest moment
AHEAD = 30  # frames that the model has heard and not yet answered for
BANG = 4  # so many frames may be louder without counting as a voice

Levels = NDArray[np.float64]  # for each frame, in dB: around it, and in the speech that follows


class Loudness:
    def __init__(self, metadata: Metadata, sample_rate: float) -> None:
        self._size = metadata.stride * metadata.front_end.frame_seconds * sample_rate
        self._delay = metadata.look_ahead // metadata.stride
        self._samples = np.zeros(0, np.float32)
        self._measured = 0
        self._levels = np.full(self._delay + AROUND, SILENCE)  # from the next frame's first

    def feed(self, samples: Samples, frames: int) -> Levels | None:
        """For the next `frames` output frames. None if the model does not look far enough ahead."""
        if self._delay < AROUND + 2:
            return None
        self._measure(samples)
        span = AROUND + min(AHEAD, self._delay - 2)
        levels = np.append(self._levels, np.full(frames + span, SILENCE))
        windows, self._levels = sliding_window_view(levels, span)[:frames], self._levels[frames:]
        ahead = np.sort(windows[:, AROUND:])[:, -1 - BANG]
        return np.stack([windows[:, : 2 * AROUND - 1].max(axis=1), ahead], axis=1)

    def _measure(self, samples: Samples) -> None:
        samples = np.append(self._samples, samples)
        numbers = self._measured + np.arange(len(samples) / self._size + 1)
        edges = (numbers * self._size + 0.5).astype(int)
        edges = edges[edges - edges[0] <= len(samples)] - edges[0]
        if len(edges) > 1:
            power = np.add.reduceat(np.square(samples[: edges[-1]]), edges[:-1]) / self._size
            self._levels = np.append(self._levels, 10 * np.log10(power + 10 ** (SILENCE / 10)))
        self._samples, self._measured = samples[edges[-1] :], self._measured + len(edges) - 1
