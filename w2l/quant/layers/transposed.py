"""Transposed convolutions, which lengthen their input."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from w2l.errors import InputError
from w2l.graph import ops
from w2l.graph.ops import Window
from w2l.graph.records import Op, Tensor
from w2l.graph.sizes import with_none
from w2l.quant.layers.base import Shape
from w2l.quant.layers.conv2d import convolve, pair
from w2l.quant.layers.weighted import WeightedLayer


@keras.saving.register_keras_serializable("w2l")
class QuantConv2DTranspose(WeightedLayer):
    """Puts `strides - 1` zeros after each value, and runs a plain convolution over that.

    At a stride of 2, `a b` becomes `a 0 b 0`. That takes more products than TFLite's own op, but
    it is exact and keeps an axis free. The taps are in the reverse of Keras's order. `padding` is
    "valid", "same", "causal", or the zeros to add before and after on each axis.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: Any = "valid",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters, self.padding = filters, padding
        self.kernel_size, self.strides = kernel_size, strides
        self._size, self._strides = self.both_axes(kernel_size), self.both_axes(strides)

    def both_axes(self, value: Any) -> tuple[int, int]:
        return pair(value)

    def _zeros(self) -> list[tuple[int, int]]:
        if not isinstance(self.padding, str):
            return [(0, 0), *map(tuple, self.padding)][-2:]
        spare = [max(k - stride, 0) for k, stride in zip(self._size, self._strides, strict=True)]
        cut = [n // 2 if self.padding == "same" else 0 for n in spare]
        after = spare if self.padding == "valid" else cut
        return [(k - 1 - c, a) for k, c, a in zip(self._size, cut, after, strict=True)]

    def geometry(self, channels: int = 0) -> tuple[Window, bool]:
        return Window(self._size), False

    def build(self, input_shape: Shape) -> None:
        self.add_grouped_kernel(input_shape[-1] or 0, self.filters)

    def as_image(self, x: tf.Tensor) -> tf.Tensor:
        x = tf.expand_dims(x, 1) if x.shape.rank == 3 else x
        (down, across), channels = self._strides, x.shape[-1]
        batch, height, width, _ = tf.unstack(tf.shape(x))
        gaps = [[0, 0], [0, 0], [0, down - 1], [0, 0], [0, (across - 1) * channels]]
        spread = tf.pad(x[:, :, None], gaps)
        spread = tf.reshape(spread, [batch, height * down, width * across, channels])
        return tf.pad(spread, [(0, 0), *self._zeros(), (0, 0)])

    def products(self, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        y = convolve(self.as_image(x), kernel, *self.geometry())
        y = tf.squeeze(y, 1) if x.shape.rank == 3 else y
        y.set_shape(self.compute_output_shape(tuple(x.shape)))
        return y

    def lower(self, inputs: Sequence[Tensor]) -> list[Op]:
        (x,), steps = inputs, []
        for axis, stride in zip((1, 2), self._strides, strict=True):
            if stride > 1:  # zeros at the end of the next axis fall between this one's values
                zeros, target = [(0, 0)] * 4, with_none(x.shape)
                zeros[axis + 1] = (0, (stride - 1) * x.shape[axis + 1])
                target[axis] = None if axis in x.free else x.shape[axis] * stride
                if axis + 1 in x.free:
                    raise InputError(
                        f"{self.name} lengthens the height of an image of any width, which a file "
                        "cannot do; fix the width, or make the height the free axis"
                    )
                steps.append(ops.pad(x, f"{self.name}.gaps{axis}", zeros))
                steps.append(ops.reshape(steps[-1].output, f"{self.name}.spread{axis}", target))
                x = steps[-1].output
        steps.append(ops.pad(x, f"{self.name}.padded", [(0, 0), *self._zeros(), (0, 0)]))
        return [*steps, *super().lower([steps[-1].output])]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        axes = zip(
            [1, *input_shape[1:-1]][-2:], self._size, self._strides, self._zeros(), strict=True
        )
        sizes = [n and n * stride + sum(zeros) - k + 1 for n, k, stride, zeros in axes]
        return (input_shape[0], *sizes[4 - len(input_shape) :], self.filters)

    def get_config(self) -> dict[str, Any]:
        return self.config_with("filters", "kernel_size", "strides", "padding")


@keras.saving.register_keras_serializable("w2l")
class QuantConv1DTranspose(QuantConv2DTranspose):
    """The same over [batch, time, channels]."""

    def both_axes(self, value: Any) -> tuple[int, int]:
        return 1, value
