"""The quantized 1-D convolution, dense or depthwise."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from w2l.graph import ops
from w2l.graph.ops import Window
from w2l.graph.records import Op, Tensor
from w2l.quant.layers.base import Shape
from w2l.quant.layers.conv2d import convolve
from w2l.quant.layers.weighted import WeightedLayer


@keras.saving.register_keras_serializable("w2l")
class QuantConv1D(WeightedLayer):
    """A 1-D convolution over [batch, time, channels], or TFLite's [batch, 1, time, channels].

    `padding` is "valid", "causal" or "same". A `depthwise` convolution filters each channel on its
    own, so `filters` is a multiple of the number of input channels. With `groups`, the channels and
    the filters fall into that many sets, which do not mix.

    >>> from w2l.quant import FakeQuant
    >>> features = FakeQuant()
    >>> conv = QuantConv1D(16, 3, activation="relu", input_quant=features,
    ...                    weight_quant=FakeQuant(), output_quant=FakeQuant())
    >>> conv(features(tf.ones([1, 10, 4]))).shape
    TensorShape([1, 8, 16])
    """

    def __init__(
        self,
        filters: int,
        kernel_size: int,
        strides: int = 1,
        padding: str = "valid",
        dilation_rate: int = 1,
        depthwise: bool = False,
        groups: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if padding not in ("valid", "causal", "same"):
            raise ValueError(f"{self.name}: padding must be valid, causal or same, not {padding!r}")
        if strides > 1 and dilation_rate > 1:
            raise ValueError(f"{self.name}: use strides or dilation_rate, not both")
        self.filters = filters
        self.kernel_size = kernel_size
        self.strides = strides
        self.padding = padding
        self.dilation_rate = dilation_rate
        self.depthwise = depthwise
        self.groups = groups
        self.reach = (kernel_size - 1) * dilation_rate  # frames read besides the newest one

    def build(self, input_shape: Shape) -> None:
        if len(input_shape) == 4 and input_shape[1] not in (1, None):
            raise ValueError(f"{self.name} got an image of {input_shape[1:]}; use QuantConv2D")
        self.add_grouped_kernel(input_shape[-1] or 0, self.filters)

    def geometry(self, channels: int = 0) -> tuple[Window, bool]:
        padding = "SAME" if self.padding == "same" else "VALID"
        window = Window((1, self.kernel_size), (1, self.strides), padding, (1, self.dilation_rate))
        return window, self.depthwise

    def _past(self) -> list[tuple[int, int]] | None:
        """The zeros that causal padding puts before the first frame."""
        causal = self.padding == "causal" and self.reach
        return [(0, 0), (0, 0), (self.reach, 0), (0, 0)] if causal else None

    def as_image(self, x: tf.Tensor) -> tf.Tensor:
        x, past = tf.expand_dims(x, 1) if x.shape.rank == 3 else x, self._past()
        return tf.pad(x, past) if past else x

    def products(self, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        y = convolve(self.as_image(x), kernel, *self.geometry(), self.groups)
        return tf.squeeze(y, 1) if x.shape.rank == 3 else y

    def lower(self, inputs: Sequence[Tensor]) -> list[Op]:
        if past := self._past():
            padding = ops.pad(inputs[0], f"{self.name}.padded", past)
            return [padding, *super().lower([padding.output])]
        return super().lower(inputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        frames = input_shape[-2]
        if frames is not None:
            lost = self.reach if self.padding == "valid" else 0
            frames = -(-(frames - lost) // self.strides)
        return (*input_shape[:-2], frames, self.filters)

    def get_config(self) -> dict[str, Any]:
        names = ["filters", "kernel_size", "strides", "padding", "dilation_rate", "depthwise"]
        return self.config_with(*names, groups=1)
