"""Fit each range to its float tensor over many examples, in memory that does not grow with them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np

from w2l.errors import InputError
from w2l.quant.grids import ranges
from w2l.quant.layers.attention import NEGLIGIBLE, without_negligible_logits
from w2l.quant.layers.base import QuantLayer
from w2l.quant.layers.fake_quant import FakeQuant
from w2l.quant.layers.weighted import WeightedLayer
from w2l.quant.lowering.wiring import Stage, Wiring
from w2l.quant.quality.harm import Harms
from w2l.quant.quality.histogram import Histogram


class NotFinite(InputError):
    """A float tensor holds NaN or infinities, which no range can."""


def quantizer_of(stage: Stage) -> FakeQuant | None:
    layer = stage.layer
    return layer if isinstance(layer, FakeQuant) else getattr(layer, "output_quant", None)


class Survey:
    """What the float tensors of a model hold. `kept` quantizers have a range that is to stay.

    `also` gets the tensors of each batch too.
    """

    def __init__(
        self,
        wiring: Wiring,
        batches: Iterable[Any],
        kept: Collection[str] = (),
        also: Callable[[dict[Stage, Any]], None] = lambda tensors: None,
        only_peaks: bool = False,
    ) -> None:
        self.wiring, self._readers = wiring, wiring.readers
        self.peaks: dict[Stage, Any] = defaultdict(float)  # of each channel
        self.means: dict[Stage, Any] = {}  # of each channel, in the first batch
        ranged = {stage: quantizer for stage in wiring.stages if (quantizer := quantizer_of(stage))}
        self.histograms = {
            quantizer: Histogram(getattr(stage.layer, "max_value", None))
            for stage, quantizer in ranged.items()
            if not (only_peaks or quantizer.pinned or quantizer.name in kept)
        }
        views = {stage: self._views(stage) for stage in ranged}
        for batch in batches:
            also(tensors := wiring.run(batch))
            for stage, quantizer in ranged.items():
                if not (values := np.asarray(tensors[stage])).size:
                    continue  # such as padding that this length does not need
                rows = values.reshape(-1, stage.output.shape[-1] or 1)
                if only_peaks:
                    self.means.setdefault(stage, rows.mean(axis=0))
                    self.peaks[stage] = np.maximum(self.peaks[stage], np.abs(rows).max(axis=0))
                if not np.isfinite([values.min(), values.max()]).all():
                    raise NotFinite(
                        f"{quantizer.name} holds NaN or infinite values; keep it in float"
                    )
                if quantizer in self.histograms:
                    seen = [view(values) for view in views[stage]]
                    self.histograms[quantizer].add(
                        np.concatenate(seen, -1) if seen[1:] else seen[0]
                    )

    @property
    def peaks_by_quantizer(self) -> dict[Any, np.ndarray]:
        return {quantizer_of(stage): peaks for stage, peaks in self.peaks.items()}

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
        return [np.asarray] if np.asarray in views or not views else views

    def set_ranges(self, harms: Harms | None = None, caution: float = 1.0) -> None:
        for quantizer, histogram in self.histograms.items():
            if histogram.is_empty:
                raise InputError(
                    f"{quantizer.name} is empty for every example; pass some of other lengths"
                )
            harm = harms.of.get(quantizer) if harms else None
            quantizer.set_range(*histogram.best_range(quantizer.bits, harm, caution))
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
