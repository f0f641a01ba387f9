"""A value times the sigmoid of a value. Each is two ops in the file, and so two layers here."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l.quant.layers.arithmetic import QuantMultiply
from w2l.quant.layers.base import OneInputLayer, Shape
from w2l.quant.layers.functions import QuantSigmoid


class _SelfGating(QuantMultiply):
    def what_matters(self, x: np.ndarray) -> np.ndarray:
        return x.clip(QuantSigmoid.flat_outside[0])  # below that, the gate is shut

    def inputs_that_scale(self) -> Sequence[int]:
        return ()


class Gated(OneInputLayer):
    product: type[QuantMultiply] = QuantMultiply

    def halves(self, x: tf.Tensor) -> Sequence[tf.Tensor]:
        """The value, and what its gate is made from."""
        raise NotImplementedError

    def build(self, input_shape: Shape) -> None:
        gate: dict[str, Any] = {"name": f"{self.name}_gate"}
        product: dict[str, Any] = {"name": f"{self.name}_product"}
        if not self.in_float:
            opening = QuantSigmoid.standard_output(f"{self.name}.gate")
            gate |= {"input_quant": self.input_quants[0], "output_quant": opening}
            product["input_quants"] = [self.input_quants[0], opening]
        self.gate = QuantSigmoid(**gate)
        self.gating = self.product(output_quant=self.output_quant, **product)
        self.gate.build(input_shape)
        self.gating.build([input_shape] * 2)

    def call(
        self, inputs: tf.Tensor, training: bool | None = False, valid: tf.Tensor | None = None
    ) -> tf.Tensor:
        value, control = self.halves(inputs)
        return self.gating([value, self.gate(control, valid=valid)], valid=valid)


@keras.saving.register_keras_serializable("w2l")
class QuantSwish(Gated):
    """`x * sigmoid(x)`, also called SiLU."""

    product = _SelfGating

    def halves(self, x: tf.Tensor) -> Sequence[tf.Tensor]:
        return x, x


@keras.saving.register_keras_serializable("w2l")
class QuantGLU(Gated):
    """The gated linear unit: the first half of `axis`, times the sigmoid of the second."""

    def __init__(self, axis: int = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = axis

    def halves(self, x: tf.Tensor) -> Sequence[tf.Tensor]:
        return tf.split(x, 2, self.axis)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        shape = list(input_shape)
        shape[self.axis] = (shape[self.axis] or 0) // 2
        return tuple(shape)

    def get_config(self) -> dict[str, Any]:
        return self.config_with("axis")
