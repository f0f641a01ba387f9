"""Round a kernel so that its weights make up for each other's errors, and its bias for the rest.

The first is GPTQ (Frantar and others, 2022). A layer's inputs are correlated, so when one weight
has been rounded, those of the other inputs can take over most of what it lost. The second is bias
correction: inputs have a mean, so rounded weights shift each output by a constant that is known.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import tensorflow as tf

from w2l.quant.grids import ranges
from w2l.quant.layers.recurrent import FloatRecurrent
from w2l.quant.layers.weighted import WeightedLayer

DAMPING = 0.01  # of the mean variance, for inputs that the examples hardly move
MOST_ROWS = 4096  # of one batch
ENOUGH_ROWS = 100  # for each input of a sum
MOST_PRODUCTS = 2**24 + 2**14  # in a layer's covariance; a wider layer gets only its bias corrected
BLOCK = 128
WIDER = (1.0, 1.12, 1.25)  # steps to try: compensation spreads the weights, and needs room
SWEEPS = 3
TURNS = 8  # in which a layer's filters are rounded
FILTER_DAMPING = 0.1  # of each filter's own harm

Limits = tuple[int, int]  # the least and the most steps


class Rounded(NamedTuple):
    """Weights for a layer, with the range of its kernel."""

    kernel: np.ndarray
    bias: np.ndarray
    low: np.ndarray
    high: np.ndarray
    near: np.ndarray | None = None  # a kernel that rounds to the same codes, and is not on them

    @classmethod
    def of(cls, layer: WeightedLayer) -> "Rounded":
        ends = layer.weight_quant.range_min, layer.weight_quant.range_max
        return cls(*(each.numpy() for each in (layer.kernel, layer.bias, *ends)))

    def give_to(self, layer: WeightedLayer) -> None:
        layer.correct(self.kernel if self.near is None else self.near, self.bias)
        layer.weight_quant.set_range(self.low, self.high)


class Moments:
    """Of the values that each of a layer's sums reads, for each group of channels.

    Inside, a kernel is [groups, inputs, filters], and a covariance [groups, inputs, inputs].
    """

    def __init__(self, layer: WeightedLayer) -> None:
        self.layer, self.count = layer, 0
        self.sums: Any = 0.0
        self.products: Any = 0.0
        self._residual_sums: Any = 0.0
        self._residual_products: Any = 0.0
        self._shift: Any = None  # a first guess at the mean, so that float32 keeps the variance

    @property
    def has_enough(self) -> bool:
        return bool(self.count) and self.count > max(
            ENOUGH_ROWS * self.sums.shape[1], 2 * MOST_ROWS
        )

    def add(self, x: tf.Tensor, residual: tf.Tensor | None = None) -> None:
        """`residual`: the float sums minus the current ones, which the layer is to make up."""
        if not x.shape.num_elements():
            return
        channels, image = x.shape[-1], self.layer.as_image(x)
        window, groups = self.layer.geometry(channels)[0], self.layer.group_count(channels)
        if window.size != (1, 1) or window.strides != (1, 1):
            sizes = ([1, *pair, 1] for pair in (window.size, window.strides, window.dilation))
            image = tf.image.extract_patches(image, *sizes, window.padding)
        rows = image.numpy().reshape(-1, image.shape[-1] // channels, groups, channels // groups)
        count, every = len(rows), len(rows) // MOST_ROWS | 1
        rows = rows[::every].transpose(2, 0, 1, 3).reshape(groups, -(-count // every), -1)
        self._shift = rows.mean(axis=1, keepdims=True) if self._shift is None else self._shift
        rows = np.subtract(rows, self._shift, order="C")
        self.count, self.sums = self.count + rows.shape[1], self.sums + rows.sum(axis=1)
        if groups * rows.shape[2] ** 2 <= MOST_PRODUCTS:
            self.products += tf.matmul(rows, rows, transpose_a=True).numpy()
        if residual is not None:
            short = residual.numpy().reshape(count, groups, -1)[::every].swapaxes(0, 1)
            self._residual_sums += short.sum(axis=1)
            self._residual_products += tf.matmul(rows, short, transpose_a=True).numpy()

    def rounded(self, compensate: bool) -> Rounded:
        """Each weight stays where it was when its turn came, a better start to train from."""
        kernel, scale, limits = self._on_its_grid()
        steps = kernel / scale
        if compensate and np.ndim(self.products):
            steps = compensated(steps, self._covariance(), limits)
        whole = np.rint(steps).clip(*limits)
        near = whole + (steps - whole).clip(-0.49, 0.49) if compensate else steps
        return self._result(whole * scale)._replace(near=self._as_matrix(near * scale))

    def refitted(self, curvature: np.ndarray | None) -> Rounded:
        """With more care, for few bits: make up the residual, and choose each filter's step too.

        `curvature` [filters, filters] says how errors in the layer's sums add up in the model's
        output. With it, the filters take turns, and later ones make up for the earlier ones.
        """
        if not np.ndim(self.products):
            return self.rounded(compensate=False)
        (kernel, first, limits), covariance = self._on_its_grid(), self._covariance()
        mean, residual = self.sums / self.count, self._residual_sums / self.count
        together = self._residual_products / self.count - mean[:, :, None] * residual[:, None]
        kernel = (kernel + np.linalg.solve(covariance, together)).astype(np.float32)
        free = self.layer.weight_quant.per_channel
        codes, scale = np.zeros_like(kernel), first.copy()
        for now, shares in _turns(curvature if len(kernel) == 1 else None, kernel.shape[2]):
            found = _searched(kernel[..., now], covariance, first[..., now], limits, free)
            codes[..., now], scale[..., now] = found
            if shares is not None:
                kernel += (kernel - codes * scale)[..., now] @ shares
        result, wider = (
            self._result(codes * scale, residual),
            (scale / first).ravel() if free else 1,
        )
        # Where each weight would go if it alone were free, so that the doubtful ones learn first.
        pull = covariance @ (kernel / scale - codes) / covariance.diagonal(0, 1, 2)[..., None]
        near = self._as_matrix((codes + pull.clip(-0.49, 0.49)) * scale)
        return result._replace(low=result.low * wider, high=result.high * wider, near=near)

    def _on_its_grid(self) -> tuple[np.ndarray, np.ndarray, Limits]:
        grid, kernel = self.layer.weight_quant.grid, self.layer.kernel.numpy()
        zero, groups = int(np.ravel(grid.zero_point)[0]), len(self.sums)
        scale = np.broadcast_to(grid.scale, kernel.shape[1:]).reshape(groups, 1, -1)
        grouped = kernel.reshape(len(kernel), groups, -1).swapaxes(0, 1)
        return grouped, scale, (grid.first_code - zero, grid.last_code - zero)

    def _covariance(self) -> np.ndarray:
        mean = self.sums / self.count
        return damped(self.products / self.count - mean[:, :, None] * mean[:, None], self.count)

    def _as_matrix(self, kernel: np.ndarray) -> np.ndarray:
        return kernel.swapaxes(0, 1).reshape(self.layer.kernel.shape).astype(np.float32)

    def _result(self, kernel: np.ndarray, residual: Any = 0.0) -> Rounded:
        """With the bias that keeps the mean of each sum."""
        mean, before = self.sums / self.count + self._shift[:, 0], Rounded.of(self.layer)
        shift = np.einsum("gk,gkf->gf", mean, self._on_its_grid()[0] - kernel) + residual
        bias = (before.bias + shift.ravel()).astype(np.float32)
        return before._replace(kernel=self._as_matrix(kernel), bias=bias)


def damped(covariance: np.ndarray, count: int) -> np.ndarray:
    """With few rows for each input, much of what looks like correlation is chance."""
    found, size = covariance.astype(float), covariance.shape[1]
    damping = (DAMPING + 0.05 * size / count) * found.trace(axis1=1, axis2=2) / size
    found[:, range(size), range(size)] += damping[:, None] + 1e-12
    return found


def _turns(curvature: np.ndarray | None, filters: int) -> Iterator[tuple[Any, np.ndarray | None]]:
    """Some filters, the most harmful first, and the share of their errors that each other takes."""
    if curvature is None:
        yield slice(None), None
        return
    own = curvature.diagonal().astype(float)
    curvature = curvature + np.diag(FILTER_DAMPING * own + 1e-3 * own.mean() + 1e-30)
    later = np.argsort(-own)
    for now in np.array_split(later, min(TURNS, filters)):
        later, shares = later[len(now) :], np.zeros((len(now), filters), np.float32)
        together = curvature[np.ix_(later, later)], curvature[np.ix_(later, now)]
        shares[:, later] = np.linalg.solve(*together).T
        yield now, shares


def _searched(
    kernel: np.ndarray, covariance: np.ndarray, scale: np.ndarray, limits: Limits, free: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Codes and scales: the best of a few starts by GPTQ, and then each code again in its turn,
    given all the others. A scale that is `free` follows its filter's codes."""
    products = covariance.astype(np.float32)

    def dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return (left * (products @ right)).sum(axis=1, keepdims=True)

    scales = np.stack([scale * wider for wider in (WIDER if free else WIDER[:1])])
    tries = np.rint([compensated(kernel / s, covariance, limits) for s in scales]).clip(*limits)
    best = np.argmin([dot(error, error) for error in kernel - tries * scales], axis=0)
    codes, scale = np.choose(best, tries), np.choose(best, scales)
    for _ in range(SWEEPS):
        if free:
            fitted = dot(kernel, codes) / (dot(codes, codes) + 1e-30)
            scale = np.where(fitted > 0, fitted, scale)
        error = kernel / scale - codes
        for row in range(codes.shape[1]):
            pull = (products[:, row, None] @ error)[:, 0] / products[:, row, row, None]
            moved = np.rint(codes[:, row] + pull).clip(*limits) - codes[:, row]
            codes[:, row] += moved
            error[:, row] -= moved
    return codes, scale


def compensated(steps: np.ndarray, covariance: np.ndarray, limits: Limits) -> np.ndarray:
    size, variances = steps.shape[1], covariance.diagonal(axis1=1, axis2=2)
    order = np.argsort(-variances.sum(axis=0))  # the strongest first, while others can still help
    backwards = covariance[:, order[::-1]][:, :, order[::-1]]
    roots = np.linalg.cholesky(backwards)[:, ::-1, ::-1]
    many = len(roots) > 1  # small ones, as of a depthwise kernel
    shares = (np.linalg.inv(roots) if many else scipy.linalg.lapack.dtrtri(roots[0])[0][None]).mT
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


def round_loop(layer: FloatRecurrent, states: np.ndarray) -> None:
    """Its kernel reads its own outputs, which come first in `states` [frames, values]."""
    kernel, quantizer = (layer.kernel + layer.undo).numpy(), layer.weight_quant
    assert quantizer is not None
    whole = quantizer.bits == 8
    quantizer.set_range(*(ranges.extremes(kernel, True) if whole else quantizer.best_fit(kernel)))
    grid, rows = quantizer.grid, states[:, : len(kernel)].astype(float)
    zero, scale = int(grid.zero_point[0]), grid.scale.numpy()
    limits, products = (grid.first_code - zero, grid.last_code - zero), rows.T @ rows / len(rows)
    steps = compensated((kernel / scale)[None], damped(products[None], len(rows)), limits)[0]
    codes = np.rint(steps).clip(*limits)
    layer.kernel.assign((codes + (steps - codes).clip(-0.49, 0.49)) * scale)
    layer.undo.assign(kernel - layer.kernel)
