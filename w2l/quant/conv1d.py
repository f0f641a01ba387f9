"""The quantized 1-D convolution, dense or depthwise."""

from typing import Any

import keras
import tensorflow as tf

from w2l.quant.fake_quant_layer import Mode
from w2l.quant.layers import Shape, WeightedLayer


@keras.saving.register_keras_serializable("w2l")
class QuantConv1D(WeightedLayer):
    """A 1-D convolution over [batch, time, channels], or TFLite's [batch, 1, time, channels].

    `padding` is "valid", "causal" or "same". A `depthwise` convolution filters each channel on its
    own, so `filters` must equal the number of input channels.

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
        self.reach = (kernel_size - 1) * dilation_rate  # frames read besides the newest one

    def build(self, input_shape: Shape) -> None:
        channels = input_shape[-1] or 0
        if self.depthwise and channels != self.filters:
            raise ValueError(f"{self.name}: a depthwise convolution needs filters={channels}")
        inputs = 1 if self.depthwise else channels
        self.add_kernel_and_bias(self.kernel_size * inputs, self.filters)

    def products(self, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        if self.kernel_size == self.strides == 1 and not self.depthwise:
            rows = tf.reshape(x, [-1, x.shape[-1]]) @ kernel
            return tf.reshape(rows, [*tf.unstack(tf.shape(x))[:-1], self.filters])
        if x.shape.rank == 3:
            return tf.squeeze(self.products(tf.expand_dims(x, 1), kernel), 1)
        if self.padding == "causal" and self.reach:
            x = tf.pad(x, [[0, 0], [0, 0], [self.reach, 0], [0, 0]])
        geometry = {
            "strides": [1, self.strides, self.strides, 1],  # some kernels want both axes alike
            "padding": "SAME" if self.padding == "same" else "VALID",
        }
        shape = (-1, 1) if self.depthwise else (-1, self.filters)
        kernel = tf.reshape(kernel, [1, self.kernel_size, *shape])
        if self.output_quant.mode is Mode.EXPORT:
            op = tf.raw_ops.DepthwiseConv2dNative if self.depthwise else tf.raw_ops.Conv2D
            return op(input=x, filter=kernel, dilations=[1, 1, self.dilation_rate, 1], **geometry)
        # The raw ops cannot train with dilation on a CPU. These dilate through SPACE_TO_BATCH,
        # which can, but which the converter would leave in float.
        op = tf.nn.depthwise_conv2d if self.depthwise else tf.nn.convolution
        return op(x, kernel, dilations=[1, self.dilation_rate], **geometry)

    def converter_shape(self) -> Shape:
        if self.depthwise:
            return super().converter_shape()
        return (1, self.kernel_size, -1, self.filters)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        frames = input_shape[-2]
        if frames is not None:
            lost = self.reach if self.padding == "valid" else 0
            frames = -(-(frames - lost) // self.strides)
        return (*input_shape[:-2], frames, self.filters)

    def get_config(self) -> dict[str, Any]:
        names = ["filters", "kernel_size", "strides", "padding", "dilation_rate", "depthwise"]
        return super().get_config() | {name: getattr(self, name) for name in names}
