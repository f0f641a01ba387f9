"""Spend a tensor's codes where errors reach the model's output, and not where its values are large.

In wav2vec2's first layers, nearly all the harm is in a few channels of the quietest frames, which a
layer norm later makes as loud as the others. Clipping those channels in loud frames costs little,
and gives them far finer steps.
"""

from collections.abc import Iterable
from typing import Any

import keras
import numpy as np

from w2l.quant.layers.fake_quant import FakeQuant
from w2l.quant.quality.calibration import Survey, quantizer_of
from w2l.quant.quality.channels import Group
from w2l.quant.quality.slopes import slopes

SIZES = 2 ** (-np.arange(32) / 2)  # of values, as shares of their channel's peak
MOST_ROWS = 4000  # of one batch
LEAST_SHARE = 0.02  # of all the harm, for a tensor to be changed


class Harm:
    """For one tensor: the squared slopes, and the count, by channel, sign and size of value."""

    def __init__(self, quantizer: FakeQuant, peaks: np.ndarray) -> None:
        self.quantizer, self.peaks = quantizer, np.maximum(peaks, 1e-20)
        self._sums = np.zeros((2, len(peaks), 2, len(SIZES)))

    def add(self, values: np.ndarray, slope: np.ndarray) -> None:
        channels = len(self.peaks)
        step = values.size // channels // MOST_ROWS + 1
        values, slope = (x.reshape(-1, channels)[::step] for x in (values, slope))
        size = np.rint(-2 * np.log2(np.abs(values) / self.peaks + 1e-9)).clip(0, len(SIZES) - 1)
        bins = ((2 * np.arange(channels) + (values > 0)) * len(SIZES) + size.astype(int)).ravel()
        for sums, weights in zip(self._sums, (np.square(slope).ravel(), None), strict=True):
            sums += np.bincount(bins, weights, sums.size).reshape(sums.shape)

    def _errors(self, low: Any, high: Any, values: np.ndarray, doubt: float) -> np.ndarray:
        """For each channel. A slope tells only of small errors, and only of these examples, so
        every value also counts for a share of the mean, `doubt`."""
        harm, counts = self._sums
        weights = harm + doubt * harm.sum() / max(counts.sum(), 1) * counts
        step = (high - low) / (2**self.quantizer.bits - 1)
        errors = np.minimum(step**2 / 12, values**2) + (values - values.clip(low, high)) ** 2
        return (errors * weights).sum(axis=(-2, -1))

    def _values(self, factor: Any) -> np.ndarray:
        return (self.peaks / factor)[:, None, None] * np.outer([-1, 1], SIZES)

    def at_present(self) -> float:
        low, high = float(self.quantizer.grid.low), float(self.quantizer.grid.high)
        return float(self._errors(low, high, self._values(1.0).clip(low, high), 0).sum())

    def best_range(self, factor: Any, doubt: float) -> tuple[float, float]:
        """Once each channel has been divided by its `factor`."""
        values = self._values(factor)
        ends = np.abs(values).max() * np.append(2 ** (-np.arange(48) / 4), 0)
        low = min(-ends, key=lambda x: self._errors(x, ends[0], values, doubt).sum())
        high = min(ends[:-1], key=lambda x: self._errors(low, x, values, doubt).sum())
        return min(-ends, key=lambda x: self._errors(x, high, values, doubt).sum()), high

    def best_factor(self, doubt: float) -> np.ndarray:
        (low, high), values = self.best_range(1.0, doubt), self._values(1.0)
        tried = 2 ** (np.arange(-10, 7) / 2)
        errors = np.array([self._errors(low * x, high * x, values, doubt) for x in tried])
        return tried[(errors * (1 + 0.01 * np.abs(np.log(tried)))[:, None]).argmin(axis=0)]


class HarmSurvey:
    def __init__(self, model: keras.Layer, survey: Survey, batches: Iterable[Any]) -> None:
        self._harms = {
            quantizer: Harm(quantizer, peaks)
            for stage, peaks in survey.peaks.items()
            if (quantizer := quantizer_of(stage)) and quantizer in survey.histograms
        }
        for seed, batch in enumerate(batches):
            for call, slope in slopes(model, batch, lambda call: call.layer in self._harms, seed):
                self._harms[call.layer].add(call.output.numpy(), slope)
        # A few examples say too little of the others to be worth a change.
        now = {quantizer: harm.at_present() for quantizer, harm in self._harms.items()}
        least = LEAST_SHARE * sum(now.values())
        self._harms = {each: harm for each, harm in self._harms.items() if now[each] > least}
        self._factors: dict[Group, np.ndarray] = {}

    def undo(self) -> None:
        while self._factors:
            group, factor = self._factors.popitem()
            group.divide(1 / factor)

    def apply(self, groups: list[Group], doubt: float) -> None:
        """Only channels whose scale is free are moved: those between a product and a float gain."""
        self.undo()
        moved: dict[Any, np.ndarray] = {}
        for group in groups:
            harm = self._harms.get(quantizer_of(group.tensors[0]))  # type: ignore[arg-type]
            if harm and len(group.tensors) == 1 and group.is_free:
                self._factors[group] = moved[harm] = harm.best_factor(doubt)
                group.divide(moved[harm])
        for quantizer, harm in self._harms.items():
            quantizer.set_range(*harm.best_range(moved.get(harm, 1.0), doubt))
