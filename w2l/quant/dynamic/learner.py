"""A dense or a recurrent layer that learns a grid whose min and max are free of each other."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from w2l.graph.dynamic import Codes, with_codes
from w2l.graph.records import Op
from w2l.quant.grids.grid import Grid, make_grid
from w2l.quant.layers.dense import matmul
from w2l.quant.layers.fake_quant import FakeQuant
from w2l.quant.layers.float_functions import compute
from w2l.quant.quality.rounding import compensated
from w2l.quant.sweep.learning import Learner
from w2l.quant.sweep.moments import Inputs

REACH = {2: 1.55, 4: 2.6}  # deviations from the mean, that suit weights with a normal distribution
WIDER = (1.0, 1.2, 1.5, 2.2, 100.0)  # for those with long tails
SAMPLE = 1024  # rows of a kernel, to choose its first ranges by


class FreeFakeQuant(FakeQuant):
    """Each channel's grid starts at its min and ends at its max, so zero need not lie on it."""

    @property
    def offset(self) -> tf.Tensor:
        return self.range_min.value

    @property
    def grid(self) -> Grid:
        width = self.range_max.value - self.offset
        return make_grid(tf.zeros_like(width), width, self.bits)

    def call(self, x: tf.Tensor) -> tf.Tensor:  # type: ignore[override]
        return super().call(x - self.offset) + self.offset


class FreeLearner(Learner):
    """It reads its inputs less their mean, so that no rounding shifts its output."""

    def __init__(self, op: Op, bits: int, rule: str, inputs: Inputs) -> None:
        kernel = op.options["kernel"] * op.options["gain"]
        inputs = Inputs(inputs.mean[: len(kernel)], inputs.covariance[: len(kernel), : len(kernel)])
        low, high = first_range(kernel, inputs.covariance.diagonal(), bits)
        name = f"{op.origin.name.replace('/', '.')}.weights"
        quantizer = FreeFakeQuant(bits, rule, (-1, 1), True, name=name)
        quantizer.build(kernel.shape)
        quantizer.built = True
        quantizer.set_range(low, high)
        # GPTQ leaves each weight where it was when its turn came, so the doubtful ones move first.
        steps = (kernel - low) / quantizer.grid.scale.numpy()
        steps = compensated(steps[None], inputs.covariance[None], (0, 2**bits - 1))[0]
        super().__init__(quantizer, steps, inputs.covariance.trace())
        self.mean, self.first_bias = inputs.mean, op.options["bias"] + inputs.mean @ kernel

    def on_grid(self, steps: tf.Tensor) -> tf.Tensor:
        low, high = self.quantizer.range_min.value, self.quantizer.range_max.value
        return steps * ((high - low) / (2**self.quantizer.bits - 1)) + low

    def bias(self, kernel: tf.Tensor) -> tf.Tensor:
        return self.first_bias

    def output(self, op: Op, inputs: Sequence[tf.Tensor], kernel: Any, bias: Any) -> tf.Tensor:
        if op.kind == "dense":
            return matmul(inputs[0] - self.mean, kernel) + bias
        weights = {"kernel": kernel, "gain": 1.0, "bias": bias - matmul(self.mean[None], kernel)[0]}
        return compute(op.kind, inputs, {**op.options, **weights}, {})

    def result(self, op: Op) -> Op:
        (kernel, bias), bits = map(np.asarray, self.rounded()), self.quantizer.bits
        scale = self.quantizer.grid.scale.numpy()
        offset = self.quantizer.offset.numpy() + 2 ** (bits - 1) * scale  # the codes are signed
        codes = Codes(np.rint((kernel - offset) / scale).astype(np.int8), scale, offset, bits)
        return with_codes(op, codes, bias - self.mean @ kernel)


def first_range(kernel: np.ndarray, variances: np.ndarray, bits: int) -> np.ndarray:
    """For each filter, the best of a few ranges around its mean."""
    mean, deviation = kernel.mean(axis=0), kernel.std(axis=0)
    least, most = np.minimum(kernel.min(axis=0), -1e-8), np.maximum(kernel.max(axis=0), 1e-8)
    rows = np.argsort(-variances)[:SAMPLE]
    few, weights, tried, errors = kernel[rows], variances[rows].astype(np.float32), [], []
    for reach in (REACH[bits] * wider * deviation for wider in WIDER):
        low, high = np.clip(mean - reach, least, -1e-8), np.clip(mean + reach, 1e-8, most)
        at = (few - low) / (step := (high - low) / (2**bits - 1))
        errors.append(weights @ np.square(np.rint(at).clip(0, 2**bits - 1) - at) * step**2)
        tried.append([low, high])
    return np.choose(np.argmin(errors, axis=0), tried).astype(np.float32)
