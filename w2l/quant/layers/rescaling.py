"""A gain and an offset for each channel."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l.graph import kernels, ops
from w2l.graph.ops import Window
from w2l.graph.records import Kernel, Op, Tensor, floats
from w2l.quant.layers.base import Shape
from w2l.quant.layers.weighted import WeightedLayer


@keras.saving.register_keras_serializable("w2l")
class QuantRescaling(WeightedLayer):
    """`x * scale + offset`, each a number or one for each channel. They train only if `learn`."""

    def __init__(
        self, scale: Any = 1.0, offset: Any = 0.0, learn: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.scale, self.offset = np.asarray(scale).tolist(), np.asarray(offset).tolist()
        self.learn = learn

    def build(self, input_shape: Shape) -> None:
        channels = input_shape[-1] or 1  # in float, one gain can serve a free axis
        self.add_kernel_and_bias(1, channels, trainable=self.learn)
        with tf.init_scope():
            self.kernel.assign(np.broadcast_to(np.float32(self.scale), (1, channels)))
            self.bias.assign(np.broadcast_to(np.float32(self.offset), (channels,)))

    def products(self, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return x * kernel[0]

    def geometry(self, channels: int = 0) -> tuple[Window, bool]:
        return Window(), True

    def lower(self, inputs: Sequence[Tensor]) -> list[Op]:
        if not self.in_float:
            return super().lower(inputs)
        gain = floats(f"{self.name}.gain", self.kernel.numpy()[0])
        offset = floats(f"{self.name}.offset", self.bias.numpy())
        if not self.bias.numpy().any():
            return self._last(kernels.MUL, inputs[0], gain)
        scaled = ops.in_float(kernels.MUL, f"{self.name}.scaled", inputs[0], gain)
        return [scaled, *self._last(kernels.ADD, scaled.output, offset)]

    def _last(self, kind: Kernel, *inputs: Tensor) -> list[Op]:
        return self.with_activation(
            lambda y, fused: ops.pointwise(kind, inputs, y, fusedActivationFunction=fused)
        )

    def get_config(self) -> dict[str, Any]:
        return self.config_with("scale", "offset", "learn")
