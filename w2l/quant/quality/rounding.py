"""Round a kernel so that its weights make up for each other's errors, and its bias for the rest.

The first is GPTQ (Frantar and others, 2022). A layer's inputs are correlated, so when one weight
has been rounded, those of the other inputs can take over most of what it lost. The second is bias
correction: inputs have a mean, so rounded weights shift each output by a constant that is known.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np
import scipy.linalg
import tensorflow as tf

from w2l.quant.examples import shapes_of
from w2l.quant.layers.weighted import WeightedLayer
from w2l.quant.lowering.wiring import Stage, Wiring, trace

DAMPING = 0.01  # of the mean variance, for inputs that the examples hardly move
MOST_ROWS = 4096  # of one batch
MOST_PRODUCTS = 2**24 + 2**14  # in a layer's covariance; a wider layer gets only its bias corrected
BLOCK = 128


class Moments:
    """Of the values that each of a layer's sums reads, for each group of channels."""

    def __init__(self, layer: WeightedLayer) -> None:
        self.layer, self.count = layer, 0
        self.sums: Any = 0.0
        self.products: Any = 0.0
        self._shift: Any = None  # a first guess at the mean, so that float32 keeps the variance

    def add(self, x: tf.Tensor) -> None:
        channels, image = x.shape[-1], self.layer.as_image(x)
        window, groups = self.layer.geometry(channels)[0], self.layer.group_count(channels)
        if window.size != (1, 1) or window.strides != (1, 1):
            sizes = ([1, *pair, 1] for pair in (window.size, window.strides, window.dilation))
            image = tf.image.extract_patches(image, *sizes, window.padding)
        rows = image.numpy().reshape(-1, image.shape[-1] // channels, groups, channels // groups)
        rows = rows[:: len(rows) // MOST_ROWS | 1]
        rows = rows.transpose(2, 0, 1, 3).reshape(groups, len(rows), -1)
        self._shift = rows.mean(axis=1, keepdims=True) if self._shift is None else self._shift
        rows = np.subtract(rows, self._shift, order="C")
        self.count, self.sums = self.count + rows.shape[1], self.sums + rows.sum(axis=1)
        if groups * rows.shape[2] ** 2 <= MOST_PRODUCTS:
            self.products += tf.matmul(rows, rows, transpose_a=True).numpy()

    def rounded(self, compensate: bool, snap: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """A kernel and a bias for the layer. Without `snap`, each weight stays where it was when
        its turn came, which gives the same codes and is a better start to train from."""
        grid, kernel = self.layer.weight_quant.grid, self.layer.kernel.numpy()
        scale, zero = grid.scale.numpy(), int(np.ravel(grid.zero_point)[0])
        limits, groups = (grid.first_code - zero, grid.last_code - zero), len(self.sums)
        steps = (kernel / scale).reshape(len(kernel), groups, -1).swapaxes(0, 1)
        offset = self.sums / self.count
        if compensate and np.ndim(self.products):
            covariance = self.products / self.count - offset[:, :, None] * offset[:, None]
            steps = _compensated(steps, covariance.astype(float), limits, self.count)
        whole = np.rint(steps).clip(*limits)
        near = whole if snap else whole + (steps - whole).clip(-0.49, 0.49) if compensate else steps
        whole, near = (x.swapaxes(0, 1).reshape(kernel.shape) * scale for x in (whole, near))
        lost = (kernel - whole).reshape(len(kernel), groups, -1)
        shift = np.einsum("gk,kgf->gf", offset + self._shift[:, 0], lost).ravel()
        return near.astype(np.float32), (self.layer.bias.numpy() + shift).astype(np.float32)


def measure(
    wiring: Wiring, layers: Sequence[WeightedLayer], batches: Iterable[Any]
) -> list[Moments]:
    moments = {layer: Moments(layer) for layer in layers}

    def note(tensors: dict[Stage, tf.Tensor]) -> None:
        for stage in wiring.stages:
            if stage.layer in moments:
                moments[stage.layer].add(tensors[stage.inputs[0]])

    for batch in batches:
        note(wiring.run(batch))
    return list(moments.values())


def round_kernels(
    model: keras.layers.Layer, layers: Sequence[WeightedLayer], batches: Iterable[Any]
) -> None:
    """Put these layers' kernels on their calibrated grids."""
    given = [tf.constant(batch, tf.float32) for batch in batches]
    wiring = trace(model, shapes_of(given, given[0].shape.rank)[0])
    for moments in measure(wiring, layers, given):
        moments.layer.correct(*moments.rounded(compensate=True, snap=True))


def _compensated(
    steps: np.ndarray, covariance: np.ndarray, limits: tuple[int, int], count: int
) -> np.ndarray:
    """`steps` is [groups, inputs, filters], and `covariance` [groups, inputs, inputs]."""
    size, variances = steps.shape[1], covariance.diagonal(axis1=1, axis2=2)
    order = np.argsort(-variances.sum(axis=0))  # the strongest first, while others can still help
    # With few rows for each input, much of what looks like correlation is chance.
    damping = (DAMPING + 0.05 * size / count) * variances.mean(axis=1) + 1e-12
    backwards = (
        covariance[:, order[::-1]][:, :, order[::-1]] + np.eye(size) * damping[:, None, None]
    )
    roots = np.linalg.cholesky(backwards)[:, ::-1, ::-1]
    shares = np.stack([scipy.linalg.lapack.dtrtri(root)[0].T for root in roots])
    shares = (shares / shares.diagonal(axis1=1, axis2=2)[:, None]).astype(np.float32)
    steps = steps[:, order].astype(np.float32)
    for start in range(0, size, BLOCK):
        stop = min(start + BLOCK, size)
        errors = np.zeros_like(steps[:, start:stop])
        for row in range(start, stop):
            steps[:, row] -= (shares[:, row : row + 1, start:stop] @ errors)[:, 0]
            errors[:, row - start] = steps[:, row] - np.rint(steps[:, row]).clip(*limits)
        steps[:, stop:] -= tf.matmul(shares[:, stop:, start:stop], errors).numpy()
    return steps[:, np.argsort(order)]
