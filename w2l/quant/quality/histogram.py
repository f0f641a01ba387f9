"""The range that suits a tensor best on fresh examples, from the values that it had so far."""

import functools
from collections.abc import Callable

import numpy as np

from w2l.quant.quality.harm import Harm

# A value's bin is the top of its float32 bits: 64 bins to an octave, and no need to know the ends.
SHIFT = 17
BINS = 2 ** (32 - SHIFT)
SAMPLE = 100_000  # values of a tensor in one batch
SHRINKS = 0.95 ** np.arange(100)  # the ends to try, as shares of the furthest

FURTHER = np.arange(0.5, 10)  # in gaps
GUESS = 0.25  # of the largest peak: a gap to assume, which counts as much as one that was seen
LEAST_GAP = 0.03  # of the same
THINNING = 1.25  # the tails of most tensors fall a little faster than an exponential
FEW = 5  # examples, which never show that headroom can be spared
MOST_GAIN = 4


class Side:
    """The values on one side of zero, as sizes, with the peak that each example had there.

    The next example may go further than any so far, and the more likely so the fewer there were.
    Peaks thin out about exponentially: of as many fresh examples, `e**-t` go `t` gaps further.
    A gap is the mean by which the top peaks exceed the next one. That gives the range its headroom.
    """

    def __init__(
        self,
        sizes: np.ndarray,
        counts: np.ndarray,
        peaks: np.ndarray,
        cap: float,
        weigh: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        top = np.sort(peaks)[::-1][: min(max(len(peaks) // 4, 3), 16) + 1]
        self.peak, order = max(top[0], 0.0), np.argsort(sizes)
        gap = (np.sum(top - top[-1]) + GUESS * np.abs(top).max()) / len(top)
        is_bound = len(top) > 1 and top[0] == top[1]  # as after a ReLU, or for pixels
        gap = 0.0 if is_bound else max(gap, LEAST_GAP * self.peak)
        self.further = np.clip(top[0] + FURTHER * gap, 0, max(cap, self.peak))
        self._doubt = min((FEW / len(peaks)) ** 2, 1)
        self._sizes = np.append(sizes[order].clip(0, self.peak), self.peak)
        self._weights = weigh(self._sizes)
        powers = np.append(counts[order], 1) * self._weights * self._sizes ** np.arange(3)[:, None]
        self._above = np.pad(np.cumsum(powers[:, ::-1], axis=1)[:, ::-1], [(0, 0), (0, 1)])

    def _beyond(self, ends: np.ndarray) -> np.ndarray:
        count, total, squares = self._above[:, np.searchsorted(self._sizes, ends)]
        return np.maximum(squares - 2 * ends * total + ends**2 * count, 0)

    def clipping(self, ends: np.ndarray, caution: float) -> np.ndarray:
        """The squared error to expect for each of these ends. `caution` weighs what was seen."""
        gains = (self.further / (self.peak or np.inf)).clip(1, MOST_GAIN)[:, None]
        alone = self._weights[-1] * np.maximum(self.further[:, None] - ends, 0) ** 2
        seen, louder = self._beyond(ends), gains**2 * self._beyond(ends / gains)
        fresh = np.exp(-THINNING * FURTHER) @ np.maximum(np.maximum(louder, alone) - seen, 0)
        return caution * seen + max(caution, self._doubt) * fresh

    def rounding(self, steps: np.ndarray) -> np.ndarray:
        """A value that rounds to zero loses only itself."""
        count, _, squares = self._above[:, np.searchsorted(self._sizes, steps / 12**0.5)]
        return count * steps**2 / 12 + self._above[2, 0] - squares


class Histogram:
    """`cap` is a value that the tensor cannot exceed."""

    def __init__(self, cap: float | None = None) -> None:
        self._counts, self._cap = np.zeros(BINS), cap or np.inf
        self._ends: list[np.ndarray] = []  # the least and the largest value of each example

    @property
    def is_empty(self) -> bool:
        return not self._ends

    @property
    def extremes(self) -> tuple[float, float]:
        lows, highs = np.hstack(self._ends)
        return float(lows.min()), float(highs.max())

    def add(self, values: np.ndarray) -> None:
        rows = values.reshape(len(values), -1)
        self._ends.append(np.stack([rows.min(axis=1), rows.max(axis=1)]))
        # A step of one more than a multiple of the channels visits all of them.
        step = values.size // SAMPLE // values.shape[-1] * values.shape[-1] + 1
        step = step if step > 1 else values.size // SAMPLE | 1
        bits = np.ascontiguousarray(values, np.float32).ravel()[::step].view(np.uint32)
        self._counts += step * np.bincount(bits >> SHIFT, minlength=BINS)

    def best_range(self, bits: int, harm: Harm | None, caution: float) -> tuple[float, float]:
        """The one with the least squared error, or with `harm` the least at the output."""
        used, (lows, highs) = np.flatnonzero(self._counts), np.hstack(self._ends).astype(float)
        values = ((used << SHIFT) + 2 ** (SHIFT - 1)).astype(np.uint32).view(np.float32)

        def side(sign: int, peaks: np.ndarray, cap: float) -> Side:
            sizes = sign * values.astype(float)
            weigh = functools.partial(harm.weights, positive=sign > 0) if harm else np.ones_like
            return Side(sizes[sizes > 0], self._counts[used][sizes > 0], peaks, cap, weigh)

        sides = side(-1, -lows, np.inf), side(1, highs, self._cap)
        below, above = (np.append(each.further[-1] * SHRINKS, each.peak) for each in sides)
        steps = (below[:, None] + above) / (2**bits - 1)
        errors = sides[0].clipping(below, caution)[:, None] + sides[1].clipping(above, caution)
        errors += sides[0].rounding(steps) + sides[1].rounding(steps)
        low, high = np.unravel_index(np.argmin(errors), errors.shape)
        return -float(below[low]), float(above[high])
