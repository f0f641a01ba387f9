"""The quantized dense layer."""

from typing import Any

import keras
import tensorflow as tf

from w2l.graph.ops import Window
from w2l.quant.layers.base import Shape
from w2l.quant.layers.weighted import WeightedLayer


def matmul(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Over the last axis, as one plain matrix product, which is the fastest op that a CPU has."""
    rows = tf.reshape(x, [-1, x.shape[-1]]) @ kernel
    y = tf.reshape(rows, tf.concat([tf.shape(x)[:-1], [kernel.shape[1]]], 0))
    y.set_shape([*x.shape[:-1], kernel.shape[1]])
    return y


@keras.saving.register_keras_serializable("w2l")
class QuantDense(WeightedLayer):
    """A dense layer over the last axis. In the file it is a 1x1 convolution."""

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units

    def build(self, input_shape: Shape) -> None:
        self.add_kernel_and_bias(input_shape[-1] or 0, self.units)

    def products(self, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return matmul(x, kernel)

    def geometry(self, channels: int = 0) -> tuple[Window, bool]:
        return Window(), False

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.units)

    def get_config(self) -> dict[str, Any]:
        return self.config_with("units")
