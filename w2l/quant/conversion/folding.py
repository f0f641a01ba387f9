"""Fold into a layer what follows it, wherever one integer op can do both."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from w2l.quant.conversion.graph import Graph, Node
from w2l.quant.layers.activations import QuantReLU
from w2l.quant.layers.base import QuantLayer
from w2l.quant.layers.penalties import Unfolded
from w2l.quant.layers.rescaling import QuantRescaling
from w2l.quant.layers.weighted import WeightedLayer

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


def fold(graph: Graph) -> Graph:
    """Batch norm and other constant gains, ReLU, and a user's quantizer."""

    def change(node: Node, old: Node) -> Node:
        below = node.inputs[0] if len(node.inputs) == 1 else None
        alone = below and below.is_a(QuantLayer) and len(graph.readers[old.inputs[0]]) == 1
        if below and alone and (merged := _absorbed(below, node)):
            node = merged.but(origin=(*below.origin, *node.origin))
        return node.inputs[0] if _changes_nothing(node) else node

    return graph.rewrite(change)


def _absorbed(node: Node, later: Node) -> Node | None:
    if node.placed:
        return None
    if later.placed:
        return node.but(placed=later.placed)
    if node.options.get("activation"):
        return None
    if later.op is QuantReLU and node.op.takes_activation:
        return node.but(options={**node.options, "activation": "relu", **later.options})
    if later.folds and node.is_a(WeightedLayer):
        gain, offset = later.weights["kernel"][0], later.weights["bias"]
        kernel, bias = node.weights["kernel"] * gain, node.weights["bias"] * gain + offset
        options = {**node.options, "use_bias": True}
        for name, shift in (("kernel_regularizer", 0.0), ("bias_regularizer", offset)):
            if options.get(name):
                options[name] = Unfolded.after(options[name], gain, shift)
        return node.but(options=options, weights={"kernel": kernel, "bias": bias})
    return None


def _changes_nothing(node: Node) -> bool:
    """As where a GELU was spelt out as twice itself, and then halved. Batch norm may yet learn."""
    idle = node.op is QuantRescaling and node.folds and not (node.placed or "learn" in node.options)
    plain = idle and not node.options.get("activation")
    return plain and bool((node.weights["kernel"] == 1).all() and not node.weights["bias"].any())
