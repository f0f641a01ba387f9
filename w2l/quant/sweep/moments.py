"""The mean and the covariance of what a layer reads."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from w2l.quant.quality.rounding import damped

ENOUGH_FRAMES = 8  # for each of a layer's inputs, in their covariance


class Inputs(NamedTuple):
    """Of a layer."""

    mean: np.ndarray
    covariance: np.ndarray


class Moments:
    def __init__(self) -> None:
        self.count = 0
        self.shift: Any = None  # a first guess at the mean, so that float32 keeps the variance
        self.sums: Any = 0.0
        self.products: Any = 0.0

    def add(self, rows: np.ndarray) -> None:
        if self.count >= ENOUGH_FRAMES * max(rows.shape[1], 1024):
            return
        self.shift = rows.mean(axis=0) if self.shift is None else self.shift
        rows = rows - self.shift
        self.count, self.sums = self.count + len(rows), self.sums + rows.sum(axis=0)
        self.products += tf.matmul(rows, rows, transpose_a=True)

    def result(self) -> Inputs:
        mean = self.sums / self.count
        covariance = np.asarray(self.products) / self.count - np.outer(mean, mean)
        return Inputs(mean + self.shift, damped(covariance[None], self.count)[0])
