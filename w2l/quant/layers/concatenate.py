"""The quantized concatenation."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from w2l.graph import ops
from w2l.graph.records import Op, Tensor
from w2l.quant.grids.grid import Grid
from w2l.quant.layers.activations import moved
from w2l.quant.layers.base import Position, QuantLayer, Shape


@keras.saving.register_keras_serializable("w2l")
class QuantConcatenate(QuantLayer):
    """Moves each input to the output's grid, since TFLite joins only tensors that share one."""

    def __init__(self, axis: int = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = axis

    def build(self, input_shape: Sequence[Shape]) -> None:
        super().build(input_shape)
        self._from_end = self.axis % len(input_shape[0]) - len(input_shape[0])

    def forward(self, inputs: Sequence[tf.Tensor]) -> tuple[tf.Tensor, Position | None]:
        def position(grid: Grid) -> tf.Tensor:
            pairs = zip(inputs, self.input_quants, strict=True)
            return tf.concat([moved(x, quantizer)(grid) for x, quantizer in pairs], self.axis)

        return tf.concat(list(inputs), self.axis), position if self.is_integer() else None

    def lower(self, inputs: Sequence[Tensor]) -> list[Op]:
        output = self.output_record()
        if self.in_float:
            return [ops.join(inputs, output.name, 4 + self._from_end)]
        parts = [
            ops.average(x, output.but(name=f"{output.name}.part{number}"), ops.Window())
            for number, x in enumerate(inputs)
        ]
        return [*parts, ops.join([op.output for op in parts], output.name, 4 + self._from_end)]

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        shape, sizes = list(input_shape[0]), [each[self.axis] for each in input_shape]
        shape[self.axis] = None if None in sizes else sum(size or 0 for size in sizes)
        return tuple(shape)

    def get_config(self) -> dict[str, Any]:
        return self.config_with("axis", "input_quants")
