"""Sums, differences and products of two tensors. Axes of size 1 are broadcast."""

from collections.abc import Sequence
from typing import Any, ClassVar

import keras
import tensorflow as tf

from w2l.graph import kernels, ops
from w2l.graph.records import Kernel, Op, Tensor
from w2l.quant.grids.fusing import fusable
from w2l.quant.grids.grid import Grid, rounding_to
from w2l.quant.layers.base import Position, QuantLayer, Shape


class Arithmetic(QuantLayer):
    """Call it on a list of two tensors with equally many axes, each on its own grid."""

    takes_activation = True
    builtin: ClassVar[Kernel]
    options: ClassVar[dict[str, Any]] = {}

    def operands(self, inputs: Sequence[Tensor], scale: Any) -> tuple[list[Op], list[Tensor]]:
        """The inputs as the kernel gets them, after any ops that it takes to make them so."""
        limited = [self.within_ratios(x, scale) for x in inputs]
        return [op for steps, _ in limited for op in steps], [x for _, x in limited]

    def lower(self, inputs: Sequence[Tensor]) -> list[Op]:
        steps, operands = self.operands(inputs, self.output_record().scale)

        def compute(output: Tensor, fused: str) -> Op:
            options = self.options | {"fusedActivationFunction": fused}
            return ops.pointwise(self.builtin, operands, output, **options)

        return [*steps, *self.with_activation(compute)]

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        if len(input_shape[0]) != len(input_shape[1]):
            raise ValueError(f"{self.name} got {input_shape}; give both equally many axes")
        return tuple(right if left == 1 else left for left, right in zip(*input_shape, strict=True))

    def get_config(self) -> dict[str, Any]:
        return self.config_with("activation", "input_quants")


@fusable
def _fixed_point_sum(
    inputs: list[tf.Tensor], scales: list[tf.Tensor], ratios: tf.Tensor
) -> tf.Tensor:
    """XNNPACK's ADD: multipliers of up to 21 bits, then a right shift that rounds halves up."""
    largest = tf.bitcast(tf.reduce_max(tf.abs(ratios)), tf.int32)
    shift = tf.clip_by_value(20 - (tf.bitwise.right_shift(largest, 23) - 127), 1, 30)
    one = tf.bitwise.left_shift(1, shift)
    multipliers = tf.cast(tf.round(ratios * tf.cast(one, tf.float32)), tf.int32)
    total = 0
    for index, x in enumerate(inputs):
        total += tf.cast(tf.round(x / scales[index]), tf.int32) * multipliers[index]
    nearest = tf.cast(tf.bitwise.right_shift(total + one // 2, shift), tf.float32)
    return rounding_to(nearest, tf.cast(total, tf.float32) / tf.cast(one, tf.float32))


@keras.saving.register_keras_serializable("w2l")
class QuantAdd(Arithmetic):
    """`left + right`, as in a residual connection."""

    builtin, options = kernels.ADD, {"potScaleInt16": False}
    scale_ratios = 2.0**-10, 2.0**8
    signs = 1.0, 1.0

    def combine(self, left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
        return left + right

    def forward(self, inputs: Sequence[tf.Tensor]) -> tuple[tf.Tensor, Position | None]:
        def position(grid: Grid) -> tf.Tensor:
            scales = [quant.grid.scale for quant in self.input_quants]
            ratios = self.scale_for_kernel(tf.stack(scales), grid.scale) / grid.scale
            return _fixed_point_sum(list(inputs), scales, ratios * self.signs)

        return self.combine(*inputs), position if self.is_integer() else None

    def inputs_that_scale(self) -> Sequence[int]:
        return () if self.max_value else (0, 1)


@keras.saving.register_keras_serializable("w2l")
class QuantSubtract(QuantAdd):
    """`left - right`."""

    builtin = kernels.SUB
    signs = 1.0, -1.0

    def combine(self, left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
        return left - right


@keras.saving.register_keras_serializable("w2l")
class QuantMultiply(Arithmetic):
    """`left * right`, as where a gate opens and shuts.

    With 3 steps of 0.5 and 4 steps of 0.25, the kernel gets 12, and that times 0.5 * 0.25 / the
    output's scale is the place on the output's grid.
    """

    builtin = kernels.MUL
    scale_ratios = 2.0**-16, 2.0**8  # of the product of both scales

    def forward(self, inputs: Sequence[tf.Tensor]) -> tuple[tf.Tensor, Position | None]:
        def position(grid: Grid) -> tf.Tensor:
            first, second = (quant.grid.scale for quant in self.input_quants)
            product = tf.round(left / first) * tf.round(right / second)
            return product * (
                first * self.scale_for_kernel(second, grid.scale / first) / grid.scale
            )

        left, right = inputs
        return left * right, position if self.is_integer() else None

    def operands(self, inputs: Sequence[Tensor], scale: Any) -> tuple[list[Op], list[Tensor]]:
        steps, right = self.within_ratios(inputs[1], scale and scale / inputs[0].scale)
        return steps, [inputs[0], right]

    def inputs_that_scale(self) -> Sequence[int]:
        gate_is_first = not self.in_float and self.input_quants[0].pinned
        return () if self.max_value else (int(gate_is_first),)


@keras.saving.register_keras_serializable("w2l")
class FloatDivide(Arithmetic):
    """`left / right`."""

    has_integer_kernel = False
    builtin = kernels.DIV

    def forward(self, inputs: Sequence[tf.Tensor]) -> tuple[tf.Tensor, None]:
        return inputs[0] / inputs[1], None
