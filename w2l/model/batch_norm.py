"""Batch norm for the float warm-up. It is folded into the kernels before quantization."""

from typing import Any

import keras
import tensorflow as tf

from w2l.quant.grids.ranges import sum_over_replicas

MOMENTUM = 0.95
EPSILON = 1e-4


class BatchNorm(keras.layers.Layer):
    """Leaves padding out of its statistics in one pass, where Keras's own layer takes several."""

    def __init__(self, gain: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.initial_gain = gain
        self.epsilon = EPSILON

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        def per_channel(name: str, value: float, trainable: bool) -> keras.Variable:
            return self.add_weight(
                name=name,
                shape=input_shape[-1:],
                initializer=keras.initializers.Constant(value),
                trainable=trainable,
                aggregation="only_first_replica",
            )

        self.gamma = per_channel("gamma", self.initial_gain, trainable=True)
        self.beta = per_channel("beta", 0.0, trainable=True)
        self.mean = per_channel("mean", 0.0, trainable=False)
        self.variance = per_channel("variance", 1.0, trainable=False)

    # Under Keras's names, for `fold_batch_norm`.
    moving_mean = property(lambda self: self.mean)
    moving_variance = property(lambda self: self.variance)

    def call(
        self, x: tf.Tensor, training: bool | None = False, valid: tf.Tensor | None = None
    ) -> tf.Tensor:
        mean, variance = self.mean, self.variance
        if training:
            real = tf.ones_like(x[..., 0]) if valid is None else tf.cast(valid, tf.float32)
            rows = tf.reshape(x * real[..., None], [-1, x.shape[-1]])
            count = sum_over_replicas(tf.reduce_sum(real))
            mean = sum_over_replicas(tf.reduce_sum(rows, axis=0)) / count
            square = sum_over_replicas(tf.reduce_sum(tf.square(rows), axis=0)) / count
            variance = tf.nn.relu(square - tf.square(mean))
            self.mean.assign(MOMENTUM * self.mean + (1 - MOMENTUM) * mean)
            self.variance.assign(MOMENTUM * self.variance + (1 - MOMENTUM) * variance)
        gain = self.gamma * tf.math.rsqrt(variance + EPSILON)
        return x * gain + (self.beta - mean * gain)
