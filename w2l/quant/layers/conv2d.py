"""The quantized 2-D convolution, dense or depthwise."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from w2l.graph.ops import Pair, Window
from w2l.quant.layers.base import Shape
from w2l.quant.layers.dense import matmul
from w2l.quant.layers.weighted import WeightedLayer

LONG_HOP = 16  # as in an STFT, where the gradient of TensorFlow's convolution takes minutes


def pair(value: int | Sequence[int]) -> Pair:
    return (value, value) if isinstance(value, int) else (value[0], value[1])


def convolve(
    x: tf.Tensor, kernel: tf.Tensor, window: Window, depthwise: bool, groups: int = 1
) -> tf.Tensor:
    """`x` is [batch, height, width, channels], and `kernel` a matrix with a column per filter."""
    if groups > 1:  # on a CPU, TensorFlow has no gradient for its own groups
        parts = zip(tf.split(x, groups, -1), tf.split(kernel, groups, -1), strict=True)
        return tf.concat([convolve(*part, window, False) for part in parts], -1)
    if window.size == window.strides == (1, 1) and not depthwise:
        return matmul(x, kernel)
    long_hop = window.strides[1] >= LONG_HOP and window.padding == "VALID"
    if long_hop and x.shape[1] == 1 and not depthwise:
        frames = tf.signal.frame(x, window.size[1], window.strides[1], axis=2)
        rows = tf.reshape(frames, [*tf.unstack(tf.shape(frames)[:3]), kernel.shape[0]])
        return matmul(tf.ensure_shape(rows, [*frames.shape[:3], None]), kernel)
    kernel = tf.reshape(kernel, [*window.size, x.shape[-1], -1])
    if not depthwise:
        return tf.nn.convolution(x, kernel, window.strides, window.padding, None, window.dilation)
    # TensorFlow wants both strides alike here. In 1-D the height is 1, where any stride will do.
    down, across = window.strides
    if down == across or x.shape[1] == 1:
        strides = [1, across, across, 1]
        return tf.nn.depthwise_conv2d(x, kernel, strides, window.padding, dilations=window.dilation)
    if window.padding == "SAME":
        sizes, strides = tf.shape(x)[1:3], tf.constant(window.strides)
        zeros = tf.maximum(window.size - (sizes - 1) % strides - 1, 0)
        x = tf.pad(x, tf.pad(tf.stack([zeros // 2, zeros - zeros // 2], 1), [[1, 1], [0, 0]]))
    y = tf.nn.depthwise_conv2d(x, kernel, [1, 1, 1, 1], "VALID")[:, ::down, ::across]
    return tf.ensure_shape(y, [None, None, None, kernel.shape[2] * kernel.shape[3]])


def shape_after(window: Window, shape: Shape, channels: int | None) -> Shape:
    sizes = (size and window.length_after(size, axis) for axis, size in enumerate(shape[1:3]))
    return (shape[0], *sizes, channels)


@keras.saving.register_keras_serializable("w2l")
class QuantConv2D(WeightedLayer):
    """A 2-D convolution over [batch, height, width, channels], with "valid" or "same" padding.

    A `depthwise` one filters each channel on its own, so `filters` is a multiple of the channels.
    With `groups`, the channels and the filters fall into that many sets, which do not mix.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: int | Sequence[int],
        strides: int | Sequence[int] = 1,
        padding: str = "valid",
        dilation_rate: int | Sequence[int] = 1,
        depthwise: bool = False,
        groups: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters, self.padding, self.depthwise = filters, padding, depthwise
        self.groups = groups
        self.kernel_size, self.strides = pair(kernel_size), pair(strides)
        self.dilation_rate = pair(dilation_rate)
        if padding not in ("valid", "same"):
            raise ValueError(f"{self.name}: padding must be valid or same, not {padding!r}")
        if max(self.strides) > 1 and max(self.dilation_rate) > 1:
            raise ValueError(f"{self.name}: use strides or dilation_rate, not both")

    def geometry(self, channels: int = 0) -> tuple[Window, bool]:
        sizes = (pair(self.kernel_size), pair(self.strides))
        return Window(*sizes, self.padding.upper(), pair(self.dilation_rate)), self.depthwise

    def build(self, input_shape: Shape) -> None:
        if len(input_shape) != 4:
            raise ValueError(f"{self.name} takes four axes, not {input_shape}; use QuantConv1D")
        self.add_grouped_kernel(input_shape[-1] or 0, self.filters)

    def products(self, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        y = convolve(x, kernel, *self.geometry(), self.groups)
        y.set_shape(self.compute_output_shape(tuple(x.shape)))
        return y

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return shape_after(self.geometry()[0], input_shape, self.filters)

    def get_config(self) -> dict[str, Any]:
        names = ["filters", "kernel_size", "strides", "padding", "dilation_rate", "depthwise"]
        return self.config_with(*names, groups=1)
