"""What a layer starts to learn from: the moments of its inputs, and a first range."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from w2l.quant.quality.rounding import damped

REACH = {2: 1.55, 4: 2.6}  # deviations from the mean, that suit weights with a normal distribution
WIDER = (1.0, 1.2, 1.5, 2.2, 100.0)  # for those with long tails
SAMPLE = 1024  # rows of a kernel, to choose its first ranges by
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


def first_range(kernel: np.ndarray, variances: np.ndarray, bits: int) -> np.ndarray:
    """For each filter, the best of a few ranges around its mean."""
    mean, deviation = kernel.mean(axis=0), kernel.std(axis=0)
    least, most = np.minimum(kernel.min(axis=0), -1e-8), np.maximum(kernel.max(axis=0), 1e-8)
    rows = np.argsort(-variances)[:SAMPLE]
    few, weights, tried, errors = kernel[rows], variances[rows].astype(np.float32), [], []
    for reach in (REACH[bits] * wider * deviation for wider in WIDER):
        low, high = np.clip(mean - reach, least, -1e-8), np.clip(mean + reach, 1e-8, most)
        at = (few - low) / (step := (high - low) / (2**bits - 1))
        errors.append(weights @ np.square(np.rint(at).clip(0, 2**bits - 1) - at) * step**2)
        tried.append([low, high])
    return np.choose(np.argmin(errors, axis=0), tried).astype(np.float32)
