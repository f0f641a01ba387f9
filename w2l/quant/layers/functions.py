"""Smooth functions of one value. An 8-bit input has 256 values, so their kernels use a table."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from w2l.graph import kernels, ops
from w2l.graph.pointwise import POINTWISE
from w2l.graph.records import Kernel, Op, Tensor
from w2l.quant.grids.grid import Grid
from w2l.quant.layers.base import OneInputLayer, Position
from w2l.quant.layers.float_functions import TENSORFLOW


class Function(OneInputLayer):
    """A subclass gives its `function` and its TFLite op, `builtin`."""

    builtin: ClassVar[Kernel]
    flat_outside: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    options: dict[str, Any] = {}

    def function(self, x: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError

    def forward(self, inputs: tf.Tensor) -> tuple[tf.Tensor, Position | None]:
        def position(grid: Grid) -> tf.Tensor:
            scale = self.input_quants[0].grid.scale
            x = tf.round(inputs / scale) * self.scale_for_kernel(scale, grid.scale)
            return self.function(x) * (1 / grid.scale)

        return self.function(inputs), position if self.is_integer() else None

    def what_matters(self, x: np.ndarray) -> np.ndarray:
        return x.clip(*self.flat_outside)

    def lower(self, inputs: Sequence[Tensor]) -> list[Op]:
        output = self.output_record()
        steps, x = self.within_ratios(inputs[0], output.scale)
        op = ops.pointwise(self.builtin, [x], output, **self.options)
        # The kernel fills its table with another library's last digits, which can tip a half.
        return [*steps, op.but(inexact=not self.in_float)]


@keras.saving.register_keras_serializable("w2l")
class QuantSigmoid(Function):
    builtin = kernels.LOGISTIC
    fixed_range = 0.0, 255 / 256
    flat_outside = -7.0, 7.0

    def function(self, x: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(x)


@keras.saving.register_keras_serializable("w2l")
class QuantTanh(Function):
    builtin = kernels.TANH
    fixed_range = -1.0, 127 / 128
    flat_outside = -3.5, 3.5

    def function(self, x: tf.Tensor) -> tf.Tensor:
        return tf.tanh(x)


@keras.saving.register_keras_serializable("w2l")
class QuantHardSwish(Function):
    builtin = kernels.HARD_SWISH
    scale_ratios = 2.0**-20, 2.0**6
    flat_outside = -3.0, math.inf

    def function(self, x: tf.Tensor) -> tf.Tensor:
        return x * tf.nn.relu6(x + 3) / 6


@keras.saving.register_keras_serializable("w2l")
class QuantGELU(Function):
    """With `approximate`, the form that uses tanh."""

    builtin = kernels.GELU
    flat_outside = -5.0, math.inf

    def __init__(self, approximate: bool | str = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.approximate = approximate in (True, "tanh")  # a run of format 3 has ONNX's words
        self.options = {"approximate": self.approximate}

    def function(self, x: tf.Tensor) -> tf.Tensor:
        return tf.nn.gelu(x, self.approximate)

    def get_config(self) -> dict[str, Any]:
        return self.config_with("approximate")


@keras.saving.register_keras_serializable("w2l")
class FloatFunction(Function):
    """One that TFLite has for floats alone, by its name there, such as "SQRT"."""

    has_integer_kernel = False

    def __init__(self, kind: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.kind = kind

    def function(self, x: tf.Tensor) -> tf.Tensor:
        return POINTWISE[self.kind.lower()].function(TENSORFLOW, x)

    def lower(self, inputs: Sequence[Tensor]) -> list[Op]:
        return [ops.in_float(Kernel.known[self.kind], self.name, *inputs)]

    def get_config(self) -> dict[str, Any]:
        return self.config_with("kind")
