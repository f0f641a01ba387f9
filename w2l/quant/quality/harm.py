"""How far an error in each value of a model reaches its output, from one backward pass.

A range should spend its codes where errors do harm, and not where values are large. In wav2vec2's
first layers, nearly all the harm is in the quietest frames, which a norm later makes as loud as the
others. Clipping the loud frames costs little, and gives those far finer steps.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import keras
import numpy as np

from w2l.quant.layers import tracing
from w2l.quant.layers.fake_quant import FakeQuant
from w2l.quant.layers.weighted import WeightedLayer
from w2l.quant.quality.slopes import slopes

SIZES = 2.0 ** -np.arange(16)  # of values, as shares of their channel's peak
MOST_VALUES = 200_000  # of one tensor in one batch
DOUBT = 0.01  # a slope tells only of these examples, so every value counts for this much more
SURE = 5  # values of one size, from which on their own slopes count more than the tensor's mean


class Harm:
    """For one tensor: the squared slopes, and the count, by channel, sign and size of value."""

    def __init__(self, peaks: np.ndarray) -> None:
        self.peaks = np.maximum(peaks, np.float32(1e-20))
        self._sums = np.zeros((2, len(peaks), 2, len(SIZES)))

    def add(self, values: np.ndarray, slope: np.ndarray) -> None:
        channels, step = len(self.peaks), values.size // MOST_VALUES | 1
        values, slope = (x.reshape(-1, channels)[::step] for x in (values, slope))
        size = (-np.frexp(values / self.peaks)[1]).clip(0, len(SIZES) - 1)
        bins = ((2 * np.arange(channels) + (values > 0)) * len(SIZES) + size).ravel()
        rounded = (values != 0).ravel() * float(step)  # zero is exact
        for sums, weights in zip(
            self._sums, (np.square(slope, dtype=float).ravel(), 1), strict=True
        ):
            sums += np.bincount(bins, weights * rounded, sums.size).reshape(sums.shape)

    @property
    def by_channel(self) -> np.ndarray:
        return self._sums[0].sum(axis=(1, 2))

    def divide(self, factor: np.ndarray) -> None:
        """Follow a change of the channels' scales."""
        self.peaks = self.peaks / factor
        self._sums[0] *= np.square(factor, dtype=float)[:, None, None]

    def weights(self, sizes: np.ndarray, positive: bool) -> np.ndarray:
        """How much an error counts in values of these sizes, where 1 is the tensor's mean."""
        (harm, counts), mean = (
            self._sums[:, :, int(positive)],
            self._sums[0].sum() / (self._sums[1].sum() + 1e-30),
        )
        if not mean > 0:
            return np.ones_like(sizes)
        octaves = np.rint(np.log2(0.7 * self.peaks[:, None] * SIZES)).astype(int).ravel()
        harm, counts = (
            np.bincount(octaves - octaves.min(), x.ravel()) for x in (harm / mean, counts)
        )
        seen = np.flatnonzero(counts)
        if not len(seen):
            return np.ones_like(sizes)
        ratios = (harm[seen] + SURE) / (counts[seen] + SURE)
        return DOUBT + np.interp(np.log2(sizes + 1e-38), seen + octaves.min(), ratios)


class Harms:
    """Of each quantized tensor. With it, the variance of each channel that a kernel reads."""

    def __init__(
        self, model: keras.Layer, peaks: Mapping[FakeQuant, np.ndarray], batches: Iterable[Any]
    ) -> None:
        self.of = {quantizer: Harm(each) for quantizer, each in peaks.items()}
        moments: dict[WeightedLayer, Any] = defaultdict(float)

        def wanted(call: tracing.Call) -> bool:
            if isinstance(call.layer, WeightedLayer) and not call.layer.in_float:
                x = call.inputs[0].numpy().reshape(-1, call.inputs[0].shape[-1])
                x = x[:: x.size // MOST_VALUES | 1].astype(float)
                moments[call.layer] += np.stack(
                    [np.full(x.shape[1], len(x)), x.sum(0), (x * x).sum(0)]
                )
            return call.layer in self.of

        for seed, batch in enumerate(batches):
            for call, slope in slopes(model, batch, wanted, seed):
                self.of[call.layer].add(call.output.numpy(), slope)
        self.variances = {layer: b / n - (a / n) ** 2 for layer, (n, a, b) in moments.items()}

    def noisiest(self) -> list[str]:
        """By the rounding noise that reaches the output, on the grids that they now have."""
        noise = {q.name: float(q.grid.scale) ** 2 * x.by_channel.sum() for q, x in self.of.items()}
        return sorted(noise, key=lambda name: -noise[name])
