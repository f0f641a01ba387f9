"""Layer, group, instance and RMS norm. In integers they lose too much, so they run in float."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l.graph import kernels, ops
from w2l.graph.records import Kernel, Op, Tensor
from w2l.quant.layers.base import Shape
from w2l.quant.layers.rescaling import QuantRescaling


@keras.saving.register_keras_serializable("w2l")
class FloatNorm(QuantRescaling):
    """To mean 0 and variance 1 over `axis`, and then a gain and an offset for each channel.

    `axis=-1` is layer norm, and `axis=1` on [batch, time, channels] is instance norm. With
    `groups` as well, the channels of each group share their statistics. Without `center`, the
    mean stays in, as in RMS norm.
    """

    has_integer_kernel = False

    def __init__(
        self,
        axis: int | Sequence[int] = -1,
        epsilon: float = 1e-3,
        groups: int | None = None,
        center: bool = True,
        learn: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learn=learn, **kwargs)
        self.axis, self.epsilon, self.shared, self.center = axis, epsilon, groups, center

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        rank = len(input_shape)
        self._from_end = tuple(axis % rank - rank for axis in tf.nest.flatten(self.axis))

    def _mean(self, x: tf.Tensor) -> tf.Tensor:
        mean = tf.reduce_mean(x, self._from_end, keepdims=True)
        if not self.shared:
            return mean
        size = x.shape[-1] // self.shared
        each = tf.reduce_mean(tf.reshape(mean, [-1, self.shared, size]), -1)
        return tf.reshape(tf.repeat(each, size, -1), tf.shape(mean))

    def products(self, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        centred = x - self._mean(x) if self.center else x
        return centred * tf.math.rsqrt(self._mean(tf.square(centred)) + self.epsilon) * kernel[0]

    def lower(self, inputs: Sequence[Tensor]) -> list[Op]:
        steps: list[Op] = []

        def name() -> str:
            return f"{self.name}.{len(steps)}"

        def then(op: Op) -> Tensor:
            steps.append(op)
            return op.output

        def mean(x: Tensor) -> Tensor:
            x = then(
                ops.reduce(kernels.MEAN, x, x.as_float(name()), [4 + a for a in self._from_end])
            )
            if not self.shared:
                return x
            groups = then(ops.reshape(x, name(), [1, 1, self.shared, x.shape[3] // self.shared]))
            each = then(ops.reduce(kernels.MEAN, groups, groups.as_float(name()), [3]))
            spread = then(ops.in_float(kernels.MUL, name(), each, np.ones(groups.shape[3])))
            return then(ops.reshape(spread, name(), x.shape))

        (x,) = inputs
        if self.center:
            x = then(ops.in_float(kernels.SUB, f"{self.name}.centred", x, mean(x)))
        variance = mean(then(ops.in_float(kernels.MUL, name(), x, x)))
        variance = then(ops.in_float(kernels.ADD, name(), variance, self.epsilon))
        gain = then(ops.in_float(Kernel.known["RSQRT"], name(), variance))
        x = then(ops.in_float(kernels.MUL, name(), x, gain))
        return [*steps, *super().lower([x])]

    def get_config(self) -> dict[str, Any]:
        return self.config_with("axis", "epsilon", "center", "learn") | {"groups": self.shared}
