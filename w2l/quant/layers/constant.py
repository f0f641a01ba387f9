"""A stored tensor, to add to or multiply with, such as a table of positions."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l.graph import kernels, ops
from w2l.graph.records import Op, Tensor, floats, integers
from w2l.graph.sizes import require
from w2l.quant.layers.base import OneInputLayer, Shape


@keras.saving.register_keras_serializable("w2l")
class QuantConstant(OneInputLayer):
    """Gives its `kernel`, of `shape`, for each example of its input, whose values it never reads.

    With `fitted`, the kernel is cut to the input's size on each axis, so that a table with a row
    for each frame serves any length up to its own. A constant for each channel is cheaper as a
    `QuantRescaling`.
    """

    def __init__(self, shape: Sequence[int], fitted: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.shape, self.fitted = tuple(shape), fitted

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.kernel = self.add_weight(self.shape, "zeros", trainable=False, name="kernel")

    @property
    def stored(self) -> dict[str, keras.Variable]:
        return {"kernel": self.kernel}

    def forward(self, inputs: tf.Tensor) -> tuple[tf.Tensor, None]:
        sizes, values = tf.shape(inputs), self.kernel.value
        if self.fitted:
            longest = f"{self.name} holds positions for {list(self.shape)} at most; cut the input"
            tf.debugging.assert_less_equal(sizes[1:], self.shape, longest)
            values = tf.slice(values, tf.zeros_like(sizes[1:]), sizes[1:])
        y = tf.repeat(values[None], sizes[0], axis=0)
        y.set_shape(self.compute_output_shape(tuple(inputs.shape)))
        return y, None

    def lower(self, inputs: Sequence[Tensor]) -> list[Op]:
        output, shape = self.output_record(), (1,) * (4 - len(self.shape)) + self.shape
        table = floats(f"{self.name}.values", self.kernel.numpy().reshape(shape))
        if not self.in_float:
            codes = (np.rint(table.data / output.scale) + output.zero_point).clip(0, 255)
            table = output.but(name=table.name, shape=shape, data=codes, real=table.data)
        if not self.fitted:
            op = ops.reshape(table, output.name, shape)
            return [op.but(output=output.but(shape=shape))]
        x, sizes = inputs[0], Tensor(f"{self.name}.sizes", (4,), dtype="int32")
        for size, most in zip(x.shape, shape, strict=True):
            require(size <= most, f"{self.name} holds positions for {list(self.shape)} at most")
        parts = table, integers(f"{self.name}.start", [0] * 4), sizes
        return [
            Op(kernels.SHAPE, (x,), sizes, {"outType": 2}),
            Op(kernels.SLICE, parts, output.but(shape=x.shape)),
        ]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return tuple(input_shape) if self.fitted else (input_shape[0], *self.shape)

    def get_config(self) -> dict[str, Any]:
        return self.config_with("shape", "fitted")
