"""Average pooling. Max pooling picks values and stays on its grid, so Keras's own layers serve."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l.graph import ops
from w2l.graph.ops import Window
from w2l.graph.records import Op, Tensor
from w2l.quant.grids.grid import Grid
from w2l.quant.layers.base import OneInputLayer, Position, Shape
from w2l.quant.layers.conv2d import pair, shape_after


def _position_of_mean(sums: tf.Tensor, count: int, source: Grid) -> Position:
    """As `ops.average` computes it."""
    return lambda grid: sums * (source.scale * np.float32(1 / count) / grid.scale)


@keras.saving.register_keras_serializable("w2l")
class QuantAveragePooling(OneInputLayer):
    """Over time for [batch, time, channels], and over height and width for four axes."""

    def __init__(
        self, pool_size: Any, strides: Any = None, padding: str = "valid", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.pool_size, self.strides, self.padding = pool_size, strides or pool_size, padding

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        size, strides = (
            pair(value) if len(input_shape) == 4 else (1, int(np.squeeze(value)))
            for value in (self.pool_size, self.strides)
        )
        self.window = Window(size, strides, self.padding.upper())

    def _mean(self, x: tf.Tensor) -> tf.Tensor:
        if x.shape.rank == 3:
            return tf.squeeze(self._mean(tf.expand_dims(x, 1)), 1)
        return tf.nn.avg_pool2d(x, self.window.size, self.window.strides, self.window.padding)

    def forward(self, inputs: tf.Tensor) -> tuple[tf.Tensor, Position | None]:
        if not self.is_integer():
            return self._mean(inputs), None
        source, count = self.input_quants[0].grid, math.prod(self.window.size)
        mean = self._mean(tf.round(inputs / source.scale))
        if self.padding == "valid":
            return self._mean(inputs), _position_of_mean(tf.round(mean * count), count, source)
        # Windows at the edges hold fewer values, which takes TFLite's own op. That one rounds on
        # its input's grid, with halves going up. No mean lies within 0.5 / count below a half.
        rounded = tf.floor(mean + 0.5 + 0.25 / count)
        return self._mean(inputs), _position_of_mean(rounded, 1, source)

    def lower(self, inputs: Sequence[Tensor]) -> list[Op]:
        if self.padding == "valid":
            return self.with_activation(lambda y, f: ops.average(inputs[0], y, self.window, f))
        pool = ops.pool("AVERAGE_POOL_2D", inputs[0], f"{self.name}.mean", self.window)
        return [pool, *self.with_activation(lambda y, f: ops.average(pool.output, y, Window(), f))]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if len(input_shape) == 4:
            return shape_after(self.window, input_shape, input_shape[-1])
        batch, frames, channels = input_shape
        return batch, frames and self.window.length_after(frames, 1), channels

    def get_config(self) -> dict[str, Any]:
        return self.config_with("pool_size", "strides", "padding", "activation")


@keras.saving.register_keras_serializable("w2l")
class QuantGlobalAveragePooling(OneInputLayer):
    """The mean over every axis but the batch and the channels."""

    def __init__(self, keepdims: bool = False, **kwargs: Any) -> None:
        super().__init__(activation=None, **kwargs)
        self.keepdims = keepdims

    def forward(self, inputs: tf.Tensor) -> tuple[tf.Tensor, Position | None]:
        axes = list(range(1, inputs.shape.rank - 1))
        mean = tf.reduce_mean(inputs, axes, self.keepdims)
        if not self.is_integer():
            return mean, None
        source = self.input_quants[0].grid
        sums = tf.reduce_sum(tf.round(inputs / source.scale), axes, self.keepdims)
        weight = tf.cast(1 / tf.reduce_prod(tf.shape(inputs)[1:-1]), tf.float32)
        return mean, lambda grid: sums * (source.scale * weight / grid.scale)

    def lower(self, inputs: Sequence[Tensor]) -> list[Op]:
        x, output = inputs[0], self.output_quant.tensor()
        if x.free:  # no kernel of a fixed size can cover it
            return [ops.reduce("MEAN", x, output, [1, 2], inexact=True)]
        return [ops.average(x, output, Window((x.shape[1], x.shape[2])))]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        ones = (1,) * (len(input_shape) - 2) if self.keepdims else ()
        return (input_shape[0], *ones, input_shape[-1])

    def get_config(self) -> dict[str, Any]:
        return self.config_with("keepdims")
