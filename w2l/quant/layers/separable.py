"""Separable convolutions: a depthwise one, then a 1x1 over the channels."""

from typing import Any

import keras
import tensorflow as tf

from w2l.quant.layers.base import OneInputLayer, Shape
from w2l.quant.layers.conv1d import QuantConv1D
from w2l.quant.layers.conv2d import QuantConv2D
from w2l.quant.layers.fake_quant import FakeQuant


class Separable(OneInputLayer):
    """Two ops in the file, so it takes two more quantizers: `depthwise_quant` for the first kernel
    and `filtered_quant` for that one's output."""

    kind: type[QuantConv1D] | type[QuantConv2D]

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        dilation_rate: Any = 1,
        depth_multiplier: int = 1,
        use_bias: bool = True,
        *,
        depthwise_quant: FakeQuant,
        filtered_quant: FakeQuant,
        weight_quant: FakeQuant,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters, self.kernel_size, self.strides = filters, kernel_size, strides
        self.padding, self.dilation_rate = padding, dilation_rate
        self.depth_multiplier, self.use_bias = depth_multiplier, use_bias
        self.depthwise_quant, self.filtered_quant = depthwise_quant, filtered_quant
        self.weight_quant = weight_quant

    def build(self, input_shape: Shape) -> None:
        self.depthwise = self.kind(
            (input_shape[-1] or 0) * self.depth_multiplier,
            *(self.kernel_size, self.strides, self.padding, self.dilation_rate),
            depthwise=True,
            use_bias=False,
            input_quant=self.input_quants[0],
            weight_quant=self.depthwise_quant,
            output_quant=self.filtered_quant,
            name=f"{self.name}_depthwise",
        )
        self.pointwise = self.kind(
            self.filters,
            1,
            activation=self.activation,
            max_value=self.max_value,
            use_bias=self.use_bias,
            input_quant=self.filtered_quant,
            weight_quant=self.weight_quant,
            output_quant=self.output_quant,
            name=f"{self.name}_pointwise",
        )
        self.depthwise.build(input_shape)
        self.pointwise.build(self.depthwise.compute_output_shape(input_shape))

    def call(
        self, inputs: tf.Tensor, training: bool | None = False, valid: tf.Tensor | None = None
    ) -> tf.Tensor:
        return self.pointwise(self.depthwise(inputs, valid=valid), valid=valid)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self.pointwise.compute_output_shape(self.depthwise.compute_output_shape(input_shape))

    def get_config(self) -> dict[str, Any]:
        return self.config_with(
            *("filters", "kernel_size", "strides", "padding", "dilation_rate", "depth_multiplier"),
            *("use_bias", "activation", "depthwise_quant", "filtered_quant", "weight_quant"),
        )


@keras.saving.register_keras_serializable("w2l")
class QuantSeparableConv1D(Separable):
    kind = QuantConv1D


@keras.saving.register_keras_serializable("w2l")
class QuantSeparableConv2D(Separable):
    kind = QuantConv2D
