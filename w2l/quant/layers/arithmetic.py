"""The quantized addition, for residual connections."""

import functools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l.graph.records import Op, Tensor
from w2l.quant.grids.fusing import fusable
from w2l.quant.grids.grid import Grid, rounding_to
from w2l.quant.layers.base import Position, QuantLayer, Shape
from w2l.quant.layers.fake_quant import FakeQuant


@fusable
def _fixed_point_sum(inputs: list[tf.Tensor], scales: list[tf.Tensor], output: Grid) -> tf.Tensor:
    """XNNPACK's ADD: multipliers of up to 21 bits, then a right shift that rounds halves up."""
    ratios = tf.stack(scales) / output.scale
    exponent = tf.bitwise.right_shift(tf.bitcast(tf.reduce_max(ratios), tf.int32), 23) - 127
    shift = tf.clip_by_value(20 - exponent, 1, 30)
    one = tf.bitwise.left_shift(1, shift)
    multipliers = tf.cast(tf.round(ratios * tf.cast(one, tf.float32)), tf.int32)
    total = 0
    for index, x in enumerate(inputs):
        total += tf.cast(tf.round(x / scales[index]), tf.int32) * multipliers[index]
    nearest = tf.cast(tf.bitwise.right_shift(total + one // 2, shift), tf.float32)
    return rounding_to(nearest, tf.cast(total, tf.float32) / tf.cast(one, tf.float32))


@keras.saving.register_keras_serializable("w2l")
class QuantAdd(QuantLayer):
    """Adds two tensors of one shape, each on its own grid."""

    def __init__(
        self,
        *,
        input_quants: Sequence[FakeQuant],
        output_quant: FakeQuant,
        activation: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(input_quants, output_quant, activation, **kwargs)

    def forward(self, inputs: Sequence[tf.Tensor]) -> tuple[tf.Tensor, Position | None]:
        left, right = inputs
        if not self.is_integer():
            return left + right, None
        scales = [quant.grid.scale for quant in self.input_quants]
        return left + right, functools.partial(_fixed_point_sum, [left, right], scales)

    def lower(self, inputs: Sequence[Tensor]) -> list[Op]:
        left, right = inputs
        shape, free = np.broadcast_shapes(left.shape, right.shape), left.free | right.free

        def add(output: Tensor, fused: str) -> Op:
            options = {"fusedActivationFunction": fused, "potScaleInt16": False}
            return Op("ADD", (left, right), output.but(shape=shape, free=free), options)

        return self.with_activation(add)

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        return tuple(right if left == 1 else left for left, right in zip(*input_shape, strict=True))

    def get_config(self) -> dict[str, Any]:
        return self.config_with("activation", "input_quants")
