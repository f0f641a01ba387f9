"""Round a kernel so that its weights make up for each other's errors.

This is GPTQ (Frantar and others, 2022). A layer's inputs are correlated, so when one weight has
been rounded, those of the other inputs can take over most of what it lost.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l.quant.layers import tracing
from w2l.quant.layers.fake_quant import Mode
from w2l.quant.layers.weighted import WeightedLayer
from w2l.quant.learning.control import use_mode

DAMPING = 0.01  # of the mean variance, for inputs that the examples hardly move


def round_kernels(
    model: keras.layers.Layer, layers: Sequence[WeightedLayer], batches: Iterable[Any]
) -> None:
    """Put these layers' kernels on their calibrated grids. None may be depthwise."""
    moments: dict[WeightedLayer, Any] = dict.fromkeys(layers, 0.0)
    for batch in batches:
        with use_mode(model, Mode.FLOAT), tracing.recording() as calls:
            model(batch)
        for call in (call for call in calls if call.layer in moments):
            size = call.layer.kernel.shape[0]
            # With the identity for a kernel, a layer gives the inputs that each of its sums reads.
            rows = tf.reshape(call.layer.products(call.inputs[0], tf.eye(size)), [-1, size])
            rows = tf.pad(rows, [[0, 0], [0, 1]], constant_values=1)  # the bias's input
            moments[call.layer] += tf.matmul(rows, rows, transpose_a=True).numpy().astype(float)
    for layer, products in moments.items():
        mean = products[-1, :-1] / products[-1, -1]
        covariance = products[:-1, :-1] / products[-1, -1] - np.outer(mean, mean)
        grid, kernel = layer.weight_quant.grid, layer.kernel.numpy()
        scale, zero = grid.scale.numpy(), grid.zero_point.numpy()
        limits = grid.first_code - zero, grid.last_code - zero
        rounded = scale * _whole_steps(kernel / scale, covariance, limits)
        layer.kernel.assign(rounded)
        if layer.use_bias:
            layer.bias.assign_add(mean @ (kernel - rounded))


def _whole_steps(steps: np.ndarray, covariance: np.ndarray, limits: tuple[Any, Any]) -> np.ndarray:
    variances = covariance.diagonal()
    order = np.argsort(-variances)  # the strongest inputs first, while most others can still help
    damped = covariance[np.ix_(order, order)] + np.eye(len(order)) * (
        DAMPING * variances.mean() + 1e-12
    )
    shares = np.linalg.cholesky(np.linalg.inv(damped))
    steps = steps[order].astype(float)
    for row, exact in enumerate(steps):
        error = exact - np.rint(exact).clip(*limits)
        steps[row:] -= np.outer(shares[row:, row] / shares[row, row], error)
    return np.rint(steps[np.argsort(order)])
