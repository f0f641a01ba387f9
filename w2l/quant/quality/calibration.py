"""Fit each range to its float tensor over many examples, in memory that does not grow with them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np

from w2l.quant.grids import ranges
from w2l.quant.layers.attention import NEGLIGIBLE, without_negligible_logits
from w2l.quant.layers.base import QuantLayer
from w2l.quant.layers.fake_quant import FakeQuant
from w2l.quant.layers.weighted import WeightedLayer
from w2l.quant.lowering.wiring import Stage, Wiring

# A value's bin is the top of its float32 bits: 64 bins to an octave, and no need to know the ends.
SHIFT = 17
BINS = 2 ** (32 - SHIFT)
SAMPLE = 200_000  # values of a tensor in one batch
SHRINKS = 0.97 ** np.arange(160)


def quantizer_of(stage: Stage) -> FakeQuant | None:
    layer = stage.layer
    return layer if isinstance(layer, FakeQuant) else getattr(layer, "output_quant", None)


class Histogram:
    def __init__(self) -> None:
        self.counts, self.low, self.high = np.zeros(BINS), 0.0, 0.0

    def add(self, values: np.ndarray) -> None:
        self.low, self.high = min(self.low, values.min()), max(self.high, values.max())
        # A step of one more than a multiple of the channels visits all of them.
        step = values.size // SAMPLE // values.shape[-1] * values.shape[-1] + 1
        step = step if step > 1 else values.size // SAMPLE | 1
        bits = np.ascontiguousarray(values, np.float32).ravel()[::step].view(np.uint32)
        np.add.at(self.counts, bits >> SHIFT, float(step))

    def best_range(self, bits: int, caution: float) -> tuple[float, float]:
        """The one with the least squared error, where clipping counts `caution` times over."""
        used = np.flatnonzero(self.counts)
        values = ((used << SHIFT) + 2 ** (SHIFT - 1)).astype(np.uint32).view(np.float32)
        values = np.append(values.clip(self.low, self.high), [self.low, self.high]).astype(float)
        counts = np.append(self.counts[used], [1, 1])

        def error(low: Any, high: Any) -> np.ndarray:
            low, high = (np.reshape(end, (-1, 1)) for end in (low, high))
            rounding = np.minimum(((high - low) / (2**bits - 1)) ** 2 / 12, values**2)
            return (rounding + caution * (values - values.clip(low, high)) ** 2) @ counts

        low, high = self.low, self.high
        for _ in range(1 if bits > 5 else 3):
            high = self.high * SHRINKS[error(low, self.high * SHRINKS).argmin()]
            low = self.low * SHRINKS[error(self.low * SHRINKS, high).argmin()]
        return float(low), float(high)


class Survey:
    """What the float tensors of a model hold. `kept` quantizers have a range that is to stay."""

    def __init__(self, wiring: Wiring, batches: Iterable[Any], kept: Collection[str] = ()) -> None:
        self.wiring, self._readers = wiring, wiring.readers
        self.histograms: dict[FakeQuant, Histogram] = defaultdict(Histogram)
        self.peaks: dict[Stage, Any] = defaultdict(float)  # of each channel
        self.means: dict[Stage, Any] = {}  # of each channel, in the first batch
        views = {stage: self._views(stage) for stage in wiring.stages if quantizer_of(stage)}

        def note(tensors: dict[Stage, Any]) -> None:
            for stage in views:
                values, quantizer = np.asarray(tensors[stage]), quantizer_of(stage)
                rows = values.reshape(-1, stage.output.shape[-1] or 1)
                ends = np.stack([rows.min(axis=0), rows.max(axis=0)])
                if quantizer and not (quantizer.pinned or quantizer.name in kept):
                    for view in views[stage]:
                        self.histograms[quantizer].add(view(values))
                if stage not in self.means:
                    self.means[stage] = rows.mean(axis=0)
                self.peaks[stage] = np.maximum(self.peaks[stage], np.abs(ends).max(axis=0))

        for batch in batches:
            note(wiring.run(batch))

    def _views(self, stage: Stage) -> list[Callable[[np.ndarray], np.ndarray]]:
        """What each reader of a tensor can tell apart. A sigmoid cannot tell 20 from 200."""
        views: list[Any] = [np.asarray] * (stage in self.wiring.outputs)
        for reader in self._readers[stage]:
            if reader.keeps_channels:
                views += self._views(reader)
            elif reader.layer is None and reader.output.op.type == "Softmax":
                views.append(without_negligible_logits)
            elif getattr(type(reader.layer), "what_matters", None) in (
                None,
                QuantLayer.what_matters,
            ):
                views.append(np.asarray)
            else:
                views.append(reader.layer.what_matters)
        return [np.asarray] if np.asarray in views else views

    def set_ranges(self, caution: float = 1.0) -> None:
        for quantizer, histogram in self.histograms.items():
            quantizer.set_range(*histogram.best_range(quantizer.bits, caution))
        for stage in self.wiring.stages:
            if isinstance(stage.layer, WeightedLayer) and not stage.layer.in_float:
                _tame_bias(stage.layer, self._views(stage))


def _tame_bias(layer: WeightedLayer, views: list[Any]) -> None:
    """A bias of -1,000,000 shuts a channel no better than one of -100, and costs all its weights
    their precision, since it is counted in their steps."""
    bias, grid = layer.bias.numpy(), layer.input_quants[0].grid
    if np.max(layer.weight_quant.least_scale()) < np.abs(layer.kernel.numpy()).max() / 1e4:
        return
    reach = np.abs(layer.kernel.numpy()).sum(axis=0) * float(max(-grid.low, grid.high))
    if layer.activation:
        layer.correct(layer.kernel.value, np.maximum(bias, -reach))
    elif np.asarray not in views:  # so a softmax or a gate follows
        floor = min((bias - reach).max(), 0) - reach - 2 * NEGLIGIBLE
        layer.correct(layer.kernel.value, np.maximum(bias, floor))


def fit_weights(layers: Iterable[WeightedLayer]) -> None:
    for layer in layers:
        quantizer, kernel = layer.weight_quant, layer.kernel.value
        # At 8 bits, the few weights of one channel have no tail that is worth cutting.
        whole = quantizer.per_channel and quantizer.bits == 8
        quantizer.set_range(
            *(ranges.extremes(kernel, True) if whole else quantizer.best_fit(kernel))
        )
