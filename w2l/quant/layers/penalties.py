"""A user's regularizer or constraint, for weights that were rescaled since it was chosen."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf


@keras.saving.register_keras_serializable("w2l")
class Unfolded(keras.regularizers.Regularizer):
    """The penalty on the weights as they were before they became `weights * gain + offset`."""

    def __init__(self, penalty: Any, gain: Any, offset: Any = 0.0) -> None:
        self.penalty = keras.regularizers.get(penalty)
        self.gain, self.offset = np.float32(gain), np.float32(offset)

    @classmethod
    def after(cls, penalty: Any, gain: Any, offset: Any = 0.0) -> "Unfolded | None":
        if isinstance(penalty, cls):
            return cls(penalty.penalty, penalty.gain * gain, penalty.offset * gain + offset)
        return penalty and cls(penalty, gain, offset)

    def __call__(self, weights: tf.Tensor) -> tf.Tensor:
        return self.penalty(tf.math.divide_no_nan(weights - self.offset, self.gain))

    def get_config(self) -> dict[str, Any]:
        penalty = keras.regularizers.serialize(self.penalty)
        return {"penalty": penalty, "gain": self.gain.tolist(), "offset": self.offset.tolist()}


@keras.saving.register_keras_serializable("w2l")
class UnfoldedConstraint(keras.constraints.Constraint):
    """The same for a constraint, which also gets the weights in the `shape` that they had."""

    def __init__(self, constraint: Any, shape: Any, gain: Any, offset: Any = 0.0) -> None:
        self.constraint, self.shape = keras.constraints.get(constraint), tuple(shape)
        self.gain, self.offset = np.float32(gain), np.float32(offset)

    def __call__(self, weights: tf.Tensor) -> tf.Tensor:
        before = tf.reshape(tf.math.divide_no_nan(weights - self.offset, self.gain), self.shape)
        return tf.reshape(self.constraint(before), weights.shape) * self.gain + self.offset

    def get_config(self) -> dict[str, Any]:
        parts = {"shape": self.shape, "gain": self.gain.tolist(), "offset": self.offset.tolist()}
        return {"constraint": keras.constraints.serialize(self.constraint)} | parts
