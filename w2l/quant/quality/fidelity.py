"""How near a model's outputs are to the float model's: their signal to error ratio, in dB.

An error of a hundredth of the signal is 40 dB, and one of a tenth is 20. Each bit is worth 6 dB.
"""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l.quant.charts.statistics import MAX_SNR_DB
from w2l.quant.examples import Examples
from w2l.quant.layers.fake_quant import Mode
from w2l.quant.learning.control import use_mode

POOR_DB = 20.0
LOUD = 4  # no example counts for more than so many typical ones


def energies(expected: Any, found: Any) -> np.ndarray:
    """The signal and the error of a batch, as [examples, outputs, 2]."""
    columns = []
    for wanted, got in zip(tf.nest.flatten(expected), tf.nest.flatten(found), strict=True):
        signal = np.asarray(wanted, np.float64).reshape(len(wanted), -1)
        error = np.asarray(got, np.float64).reshape(signal.shape) - signal
        columns.append([np.square(part).sum(axis=1) for part in (signal, error)])
    return np.transpose(columns, (2, 0, 1))


def snr_db(batches: Iterable[np.ndarray]) -> float:
    """Of the worst output, from the `energies` of each batch."""
    signal, error = np.moveaxis(np.concatenate(list(batches)), -1, 0) + 1e-30
    weights = np.minimum(LOUD * np.median(signal, axis=0) / signal, 1) if len(signal) > 2 else 1.0
    ratios = (weights * signal).sum(axis=0) / (weights * error).sum(axis=0)
    return float(np.nan_to_num(min(10 * np.log10(ratios.min()), MAX_SNR_DB), nan=-MAX_SNR_DB))


def for_many_calls(model: keras.Layer, examples: Examples) -> Callable[[Any], Any]:
    """A trace pays for itself after a few batches."""
    if len(list(itertools.islice(examples, 4))) < 4:
        return model
    return tf.function(lambda x: model(x), input_signature=[examples.specs], autograph=False)


class Judge:
    """Holds the float outputs for some examples. By default those are the model's own, with its
    quantizers off."""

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
