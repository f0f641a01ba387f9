"""Softmax, and the product of two tensors. In float, those two make attention."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l.errors import InputError
from w2l.graph import kernels, ops
from w2l.graph.kinds import KINDS
from w2l.graph.records import Kernel, Op, Tensor, integers
from w2l.quant.layers.base import OneInputLayer, QuantLayer, Shape

NEGLIGIBLE = 12.0  # a logit this far below the largest has under 1e-5 of its probability
MASKED = 1e9


def without_negligible_logits(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, x.max(axis=-1, keepdims=True) - NEGLIGIBLE)


@keras.saving.register_keras_serializable("w2l")
class QuantSoftmax(OneInputLayer):
    """Over the last axis. `causal`, in float, keeps row i from the columns after i."""

    builtin = kernels.SOFTMAX
    fixed_range = 0.0, 255 / 256

    def __init__(self, causal: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if causal and not self.in_float:
            raise ValueError(f"{self.name}: a causal softmax runs in float; give it no quantizers")
        self.causal = causal

    def forward(self, inputs: tf.Tensor) -> tuple[tf.Tensor, None]:
        if self.causal:
            rows, columns = (tf.range(tf.shape(inputs)[axis]) for axis in (-2, -1))
            inputs = tf.where(rows[:, None] >= columns, inputs, -MASKED)
        return tf.nn.softmax(inputs), None

    def what_matters(self, x: np.ndarray) -> np.ndarray:
        return without_negligible_logits(x)

    def lower(self, inputs: Sequence[Tensor]) -> list[Op]:
        steps = self._masking(inputs[0]) if self.causal else []
        x = steps[-1].output if steps else inputs[0]
        op = ops.pointwise(self.builtin, [x], self.output_record(), beta=1.0)
        return [*steps, op.but(inexact=not self.in_float)]

    def _masking(self, x: Tensor) -> list[Op]:
        """The length is free, so the mask is made from each value's row and column number."""
        steps: list[Op] = []

        def then(kind: Kernel, *inputs: Tensor | float) -> Tensor:
            name = f"{self.name}.mask{len(steps)}"
            steps.append(ops.in_float(kind, name, *inputs))
            return steps[-1].output

        ones = then(kernels.ADD, then(kernels.MUL, x, 0.0), 1.0)
        rows, columns = (
            then(kernels.CUMSUM, ones, integers(f"{self.name}.{a}", a)) for a in (2, 3)
        )
        then(
            kernels.ADD,
            x,
            then(kernels.MUL, then(kernels.MINIMUM, then(kernels.SUB, rows, columns), 0.0), MASKED),
        )
        return steps

    def get_config(self) -> dict[str, Any]:
        return self.config_with(causal=False)


@keras.saving.register_keras_serializable("w2l")
class QuantLogSoftmax(OneInputLayer):
    """Over the last axis. TFLite takes only its `standard_output()`, which stops at -15.9."""

    builtin = kernels.LOG_SOFTMAX
    fixed_range = -255 / 16, 0.0

    def forward(self, inputs: tf.Tensor) -> tuple[tf.Tensor, None]:
        return tf.nn.log_softmax(inputs), None

    def what_matters(self, x: np.ndarray) -> np.ndarray:
        return np.maximum(x, x.max(axis=-1, keepdims=True) - 16)

    def lower(self, inputs: Sequence[Tensor]) -> list[Op]:
        output = self.output_record()
        if self.in_float:
            return [ops.pointwise(self.builtin, inputs, output)]
        standard = output.but(scale=np.float32(1 / 16), zero_point=255)
        if not output.on_grid_of(standard):
            raise InputError(f"{self.name} needs QuantLogSoftmax.standard_output(); pass that")
        return [ops.pointwise(self.builtin, inputs, output).but(inexact=True)]


@keras.saving.register_keras_serializable("w2l")
class FloatMatMul(QuantLayer):
    """`left @ right` over the last two axes, with `right` transposed first if `transposed`."""

    has_integer_kernel = False
    builtin = kernels.BATCH_MATMUL

    def __init__(self, transposed: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.transposed = transposed

    def forward(self, inputs: Sequence[tf.Tensor]) -> tuple[tf.Tensor, None]:
        return tf.matmul(*inputs, transpose_b=self.transposed), None

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        left, right = input_shape
        outer = (b if a == 1 else a for a, b in zip(left[:-2], right[:-2], strict=True))
        return (*outer, left[-2], right[-2 if self.transposed else -1])

    def lower(self, inputs: Sequence[Tensor]) -> list[Op]:
        shape = KINDS["matmul"].shape(*(x.shape for x in inputs), self.transposed)
        output = self.output_record().but(shape=shape)
        return [Op(self.builtin, tuple(inputs), output, {"adjY": self.transposed})]

    def get_config(self) -> dict[str, Any]:
        return self.config_with("transposed")
