"""Fold into a layer what follows it, wherever one integer op can do both."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from w2l.quant.conversion.plan import Node, Plan
from w2l.quant.layers.activations import QuantReLU
from w2l.quant.layers.base import QuantLayer
from w2l.quant.layers.norm import FloatNorm
from w2l.quant.layers.rescaling import QuantRescaling

Array = NDArray[np.float32]


def fold_batch_norm(kernel: Array, bias: Array, norm: Any) -> tuple[Array, Array]:
    """The kernel and bias that give what `norm` makes of a layer's output, at inference.

    `norm` is a built `keras.layers.BatchNormalization`, or has the same attributes. The kernel's
    last axis is the output's channels.

    >>> import keras
    >>> norm = keras.layers.BatchNormalization(epsilon=3.0)
    >>> norm.build((None, 1))
    >>> fold_batch_norm(np.float32([[4]]), np.float32([1]), norm)
    (array([[2.]], dtype=float32), array([0.5], dtype=float32))
    """
    gamma = 1 if norm.gamma is None else np.asarray(norm.gamma)
    beta = 0 if norm.beta is None else np.asarray(norm.beta)
    gain = gamma / np.sqrt(np.asarray(norm.moving_variance) + np.float32(norm.epsilon))
    return kernel * gain, (bias - np.asarray(norm.moving_mean)) * gain + beta


def fused(plan: Plan) -> Plan:
    """A ReLU, a norm's gain and a user's quantizer each become part of the layer before."""

    def change(node: Node, old: Node) -> Node:
        below = node.inputs[0] if len(node.inputs) == 1 else None
        alone = below and below.is_a(QuantLayer) and len(plan.readers[old.inputs[0]]) == 1
        if below and alone and (merged := _absorbed(below, node)):
            return merged.but(origin=(*below.origin, *node.origin))
        return node

    return plan.rewrite(change)


def _absorbed(node: Node, later: Node) -> Node | None:
    if node.placed or (node.shared and not later.name.startswith(node.name)):
        return None
    if later.placed:
        return node.but(placed=later.placed)
    if node.options.get("activation"):
        return None
    if later.op is QuantReLU and node.op.takes_activation:
        return node.but(options={**node.options, "activation": "relu", **later.options})
    if later.op is QuantRescaling and node.op is FloatNorm and node.weights["kernel"].size == 1:
        gain, offset = later.weights["kernel"], later.weights["bias"]
        weights = {
            "kernel": node.weights["kernel"] * gain,
            "bias": node.weights["bias"] * gain[0] + offset,
        }
        return node.but(weights=weights)
    return None
