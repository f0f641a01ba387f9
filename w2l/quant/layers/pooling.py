"""Means. A maximum picks a value and stays on its grid, so Keras's own layers and ops serve."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l.graph import kernels, ops
from w2l.graph.ops import Window
from w2l.graph.records import Op, Tensor
from w2l.graph.sizes import with_none
from w2l.quant.grids.grid import Grid
from w2l.quant.layers.base import OneInputLayer, Position, Shape
from w2l.quant.layers.conv2d import pair, shape_after


def _position_of_mean(sums: tf.Tensor, count: int, source: Grid) -> Position:
    """As `ops.average` computes it."""
    return lambda grid: sums * (source.scale * np.float32(1 / count) / grid.scale)


@keras.saving.register_keras_serializable("w2l")
class QuantAveragePooling(OneInputLayer):
    """Over time for [batch, time, channels], and over height and width for four axes.

    With "same" padding in an int8 model, pass `signed=True`. It then rounds as the int8 kernel
    does, which is the one that TFLite Micro has.
    """

    def __init__(
        self,
        pool_size: Any,
        strides: Any = None,
        padding: str = "valid",
        signed: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.signed = signed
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
        if self.signed:  # halves go away from the middle code
            downwards = tf.math.ceil(mean - 0.5 - 0.25 / count)
            rounded = tf.where(mean + source.zero_point > 128, rounded, downwards)
        return self._mean(inputs), _position_of_mean(rounded, 1, source)

    def inputs_that_scale(self) -> Sequence[int]:
        return () if self.max_value else (0,)

    def lower(self, inputs: Sequence[Tensor]) -> list[Op]:
        if self.padding == "valid":
            return self.with_activation(lambda y, f: ops.average(inputs[0], y, self.window, f))
        pool = ops.pool(kernels.AVERAGE_POOL_2D, inputs[0], f"{self.name}.mean", self.window)
        pool = pool.but(version=2) if self.signed else pool
        return [pool, *self.with_activation(lambda y, f: ops.average(pool.output, y, Window(), f))]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if len(input_shape) == 4:
            return shape_after(self.window, input_shape, input_shape[-1])
        batch, frames, channels = input_shape
        return batch, frames and self.window.length_after(frames, 1), channels

    def get_config(self) -> dict[str, Any]:
        return self.config_with("pool_size", "strides", "padding", "activation", signed=False)


@keras.saving.register_keras_serializable("w2l")
class QuantMean(OneInputLayer):
    """The mean over one axis or several. Over a free axis, it may be one code from the file's."""

    builtin = kernels.MEAN

    def __init__(
        self, axis: int | Sequence[int] = 1, keepdims: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(activation=None, **kwargs)
        self.axis, self.keepdims = axis, keepdims

    def axes(self, rank: int) -> list[int]:
        axes = sorted(axis % rank for axis in tf.nest.flatten(self.axis) if axis is not None)
        if not axes or not axes[0]:
            raise ValueError(f"{self.name} mixes the examples of a batch")
        return axes

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self._rank = len(input_shape)

    def forward(self, inputs: tf.Tensor) -> tuple[tf.Tensor, Position | None]:
        axes = self.axes(inputs.shape.rank)
        mean = tf.reduce_mean(inputs, axes, self.keepdims)
        if not self.is_integer():
            return mean, None
        source = self.input_quants[0].grid
        sums = tf.reduce_sum(tf.round(inputs / source.scale), axes, self.keepdims)
        weight = tf.cast(1 / tf.reduce_prod(tf.gather(tf.shape(inputs), axes)), tf.float32)
        return mean, lambda grid: sums * (source.scale * weight / grid.scale)

    def inputs_that_scale(self) -> Sequence[int]:
        return () if self._rank - 1 in self.axes(self._rank) else (0,)

    def lower(self, inputs: Sequence[Tensor]) -> list[Op]:
        x, output = inputs[0], self.output_record()
        axes = [axis + 4 - self._rank for axis in self.axes(self._rank)]
        if self.in_float or set(x.free) & set(axes) or 0 in axes:  # no convolution can cover those
            op = ops.reduce(self.builtin, x, output, axes, inexact=not self.in_float)
        else:
            height, width = (x.shape[axis] if axis in axes else 1 for axis in (1, 2))
            op = ops.average(x, output, Window((height, width)), depthwise=3 not in axes)
        shape = self.compute_output_shape(tuple([1, *with_none(x.shape)][-self._rank :]))
        return [op, *ops.as_four_axes(op.output, f"{output.name}.flat", shape)]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        axes = self.axes(len(input_shape))
        kept = [(a, size) for a, size in enumerate(input_shape) if self.keepdims or a not in axes]
        return tuple(1 if axis in axes else size for axis, size in kept)

    def get_config(self) -> dict[str, Any]:
        return self.config_with("axis", "keepdims")


@keras.saving.register_keras_serializable("w2l")
class QuantGlobalAveragePooling(QuantMean):
    """The mean over every axis but the batch and the channels."""

    def __init__(self, keepdims: bool = False, **kwargs: Any) -> None:
        super().__init__(keepdims=keepdims, **kwargs)

    def axes(self, rank: int) -> list[int]:
        return list(range(1, rank - 1))

    def get_config(self) -> dict[str, Any]:
        return self.config_with("keepdims")


@keras.saving.register_keras_serializable("w2l")
class FloatSum(QuantMean):
    """A sum over a free axis has no bound that a range could hold, so it stays in float."""

    has_integer_kernel = False
    builtin = kernels.SUM

    def forward(self, inputs: tf.Tensor) -> tuple[tf.Tensor, None]:
        return tf.reduce_sum(inputs, self.axes(inputs.shape.rank), self.keepdims), None
