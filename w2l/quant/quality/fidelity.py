"""How near a model's outputs are to the float model's: their signal to error ratio, in dB.

An error of a hundredth of the signal is 40 dB, and one of a tenth is 20. Each bit is worth 6 dB.
The signal is what varies: each channel's mean is taken away first.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from w2l.quant.charts.statistics import MAX_SNR_DB
from w2l.quant.examples import Examples
from w2l.quant.layers.fake_quant import Mode
from w2l.quant.learning.control import use_mode

POOR_DB = 20.0
DROWNED_DB = 6.0  # of one channel: its error is half its signal
LOUD = 4  # no example counts for more than so many typical ones
# Examples may miss the hard inputs, so the error of n counts 1 + SCATTER / sqrt(n) times.
# That is most for a classifier, whose error lies in the few inputs that it is unsure of.
SCATTER = {"probabilities": 6.5, "": 3.0, "frames": 0.5}
FEW = 8  # examples
FAINT = 1e-3  # a probability that stays under this is no answer


class Energy(NamedTuple):
    """Of one output for one example: `sums` has its values, their squares and the squared errors,
    by channel."""

    rows: int
    sums: np.ndarray
    kind: str  # "log", "probabilities" or ""
    active: np.ndarray  # by channel, how many values are not zero


def _energy(wanted: np.ndarray, found: np.ndarray) -> Energy:
    signal = np.asarray(wanted, np.float64).reshape(-1, (*np.shape(wanted), 1)[np.ndim(wanted) - 1])
    got, kind = np.asarray(found, np.float64).reshape(signal.shape), ""
    if signal.min() < -0.5 and signal.max() <= 1e-6 and np.allclose(np.exp(signal).sum(1), 1, 0.02):
        signal, got, kind = np.exp(signal), np.exp(got), "log"
    elif signal.min() >= 0 and signal.max() <= 1:
        kind = "probabilities"
    sums = np.stack([x.sum(axis=0) for x in (signal, signal**2, (got - signal) ** 2)])
    return Energy(len(signal), sums, kind, np.count_nonzero(signal, axis=0))


def energies(expected: Any, found: Any) -> list[list[Energy]]:
    """Of a batch, by example and then by output."""
    pairs = zip(tf.nest.flatten(expected), tf.nest.flatten(found), strict=True)
    columns = [map(_energy, np.asarray(wanted), np.asarray(got)) for wanted, got in pairs]
    return [list(row) for row in zip(*columns, strict=True)]


def _by_channel(examples: Sequence[Energy]) -> np.ndarray:
    """The signal and the error."""
    rows, sums = np.array([each.rows for each in examples], float), [x.sums for x in examples]
    if len({each.shape for each in sums}) > 1 or rows.sum() == 1:  # the last axis is no channels
        rows = rows * [each.shape[1] for each in sums]
        sums = [each.sum(axis=1, keepdims=True) for each in sums]
    weights, size = np.ones(len(rows)), np.sum(sums, axis=2)[:, 1] / rows + 1e-30
    if len(rows) > 2 and not all(each.kind for each in examples):
        weights = np.minimum(LOUD * np.median(size) / size, 1)
    count, (total, squares, error) = weights @ rows, np.tensordot(weights, sums, 1)
    signal = (squares - total**2 / count) * count / max(count - 1, 1) if count > 1 else squares
    return np.stack([np.maximum(signal, 0), error])


def _decibels(signal: Any, error: Any) -> Any:
    ratio = np.nan_to_num(10 * np.log10((signal + 1e-30) / (error + 1e-40)), nan=-MAX_SNR_DB)
    return np.clip(ratio, -MAX_SNR_DB, MAX_SNR_DB)


def snr_db(batches: Iterable[list[list[Energy]]]) -> float:
    """Of the worst output, from the `energies` of each batch."""
    outputs = zip(*itertools.chain(*batches), strict=True)
    return float(min(_decibels(*_by_channel(each).sum(axis=1)) for each in outputs))


@dataclass(frozen=True)
class Figure:
    snr_db: float  # of the worst output
    examples: int  # that it was measured on
    margin_db: float = 0.0  # by which a figure from so few examples may be too kind
    remarks: tuple[str, ...] = ()  # on how to read it
    drowned: tuple[str, ...] = ()  # channels that are lost, though the whole is not

    @classmethod
    def of(cls, expected: Sequence[Any], found: Sequence[Any], names: Sequence[str]) -> "Figure":
        """For each example, the first two hold a list with an array for each output."""
        rows = [list(map(_energy, *pair)) for pair in zip(expected, found, strict=True)]
        remarks, drowned = [], []
        for place, name in enumerate(names):
            column = [row[place] for row in rows]
            if all(each.kind == "log" for each in column):
                floor, least = (min(np.min(x[place]) for x in each) for each in (found, expected))
                cut = f", and in the file they stop at {floor:.0f}" * bool(least < floor - 1 < -12)
                remarks.append(f"{name} holds logarithms, which are judged as probabilities{cut}")
            elif (peak := max(np.abs(x[place]).max() for x in expected)) < FAINT and column[0].kind:
                remarks.append(f"{name} stays under {peak:.1g}; add examples that make it answer")
            elif not all(each.kind for each in column):
                drowned += [f"channel {number} of {name}" for number in _drowned(column)]
        kinds = [x.kind and "probabilities" if x.rows == 1 else "frames" for x in rows[0]]
        margin = 20 * np.log10(1 + max(SCATTER[kind] for kind in kinds) / len(rows) ** 0.5)
        if len(rows) < FEW:
            remarks.append("so few examples say little, and the figure errs low; pass 100 or more")
        return cls(snr_db([rows]), len(rows), float(margin), tuple(remarks), tuple(drowned))

    @property
    def safe_db(self) -> float:
        """What to expect of fresh inputs at the least."""
        return self.snr_db - self.margin_db

    @property
    def is_poor(self) -> bool:
        return self.safe_db < POOR_DB or bool(self.drowned)


def _drowned(examples: Sequence[Energy]) -> Iterable[int]:
    """As a probability does beside a pitch in Hz. A channel that is mostly zero says too little."""
    signal, error = _by_channel(examples)
    rows = sum(each.rows for each in examples)
    if len(signal) == 1 or rows < 4 or _decibels(signal.sum(), error.sum()) < POOR_DB:
        return []
    busy = (sum(each.active for each in examples) > 0.9 * rows) & (signal > 1e-12 * signal.max())
    small = signal < signal.max() / 1000
    return np.flatnonzero(busy & small & (_decibels(signal, error) < DROWNED_DB)).tolist()


def for_many_calls(model: keras.Layer, examples: Examples) -> Callable[[Any], Any]:
    """A trace pays for itself after a few batches."""
    if len(list(itertools.islice(examples, 4))) < 4:
        return model
    return tf.function(lambda x: model(x), input_signature=[examples.specs], autograph=False)


class Judge:
    """Holds the float outputs for some examples, to score a Keras model while it is changed. By
    default those are the model's own, with its quantizers off."""

    def __init__(
        self, model: keras.Layer, examples: Examples, reference: Callable[[Any], Any] | None = None
    ) -> None:
        self.model, self.batches = model, list(examples)
        with use_mode(model, Mode.FLOAT):
            self.targets = [(reference or model)(batch) for batch in self.batches]
        self._run = for_many_calls(model, examples)

    def __call__(self) -> float:
        """With every quantizer on."""
        return self.score(self._run)

    def score(self, run: Callable[[Any], Any]) -> float:
        return snr_db(map(energies, self.targets, map(run, self.batches)))
