"""One block learns its ranges, its rounding and its biases, to give what the float block gives."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l.graph.dynamic import Codes, with_codes
from w2l.graph.records import Op
from w2l.quant.charts.board import Board
from w2l.quant.dynamic.blocks import Block, Values
from w2l.quant.dynamic.start import Inputs, first_range
from w2l.quant.grids.fusing import fusing
from w2l.quant.grids.grid import Grid, make_grid
from w2l.quant.layers.dense import matmul
from w2l.quant.layers.fake_quant import FakeQuant
from w2l.quant.learning.control import Observation
from w2l.quant.learning.optimizer import RangeOptimizer
from w2l.quant.quality.rounding import compensated

# The largest move at a time, in steps of the grid, which suits any width and any size of weights.
WEIGHT_RATE, RANGE_RATE = 0.007, 0.03
WARM_UP = 0.1  # of the steps
CHARTS = 8


Batch = tuple[
    Values, Values
]  # from the rounded blocks before, and the targets from the float model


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


class Learner(keras.Layer):
    """A dense layer. It reads its inputs less their mean, so that no rounding shifts its output."""

    def __init__(self, op: Op, bits: int, rule: str, inputs: Inputs) -> None:
        super().__init__()
        kernel = op.options["kernel"] * op.options["gain"]
        low, high = first_range(kernel, inputs.covariance.diagonal(), bits)
        name = f"{op.origin.name.replace('/', '.')}.weights"
        self.quantizer = FreeFakeQuant(bits, rule, (-1, 1), True, local_weight=0, name=name)
        self.quantizer.build(kernel.shape)
        self.quantizer.built = True
        self.quantizer.set_range(low, high)
        self.quantizer.range_min.pace = self.quantizer.range_max.pace = 1 / (2**bits - 1)
        step, self.mean = self.quantizer.grid.scale.numpy(), inputs.mean
        self.first_bias = op.options["bias"] + inputs.mean @ kernel
        self.bias_step = step * np.float32(np.sqrt(inputs.covariance.trace()))
        # GPTQ leaves each weight where it was when its turn came, so the doubtful ones move first.
        steps = (kernel - low) / step
        steps = compensated(steps[None], inputs.covariance[None], (0, 2**bits - 1))[0]
        self.steps = self.add_weight(kernel.shape, "zeros")
        self.steps.assign(steps)
        self.shift = self.add_weight(low.shape, "zeros")

    def unrounded(self, every: int = 1) -> tf.Tensor:
        """The weights move with their grid, or each step of a range would undo their rounding."""
        steps = self.steps.value[::every] if every > 1 else self.steps.value
        low, high = self.quantizer.range_min.value, self.quantizer.range_max.value
        return steps * ((high - low) / (2**self.quantizer.bits - 1)) + low

    def rounded(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The kernel, and the bias."""
        return self.quantizer(self.unrounded()), self.shift.value * self.bias_step + self.first_bias

    def observed(self) -> Observation:
        before = self.unrounded(self.steps.shape[0] // 64 + 1)
        return Observation(before.numpy(), self.quantizer(before).numpy(), None)

    def result(self, op: Op) -> Op:
        (kernel, bias), bits = map(np.asarray, self.rounded()), self.quantizer.bits
        scale = self.quantizer.grid.scale.numpy()
        offset = self.quantizer.offset.numpy() + 2 ** (bits - 1) * scale  # the codes are signed
        codes = Codes(np.rint((kernel - offset) / scale).astype(np.int8), scale, offset, bits)
        return with_codes(op, codes, bias - self.mean @ kernel)


class Lesson:
    """`weights` says how much each channel of each of the block's outputs counts."""

    def __init__(
        self, block: Block, learners: Mapping[Op, Learner], weights: Mapping[str, Any]
    ) -> None:
        self.block, self.learners, self.weights = block, learners, weights
        self.model = keras.Layer()
        self.model.learners = list(learners.values())
        self.rounded = _traced(lambda: [each.rounded() for each in learners.values()])
        given = tf.nest.map_structure(tf.TensorSpec.from_tensor, self.rounded.structured_outputs)
        specs = block.specs, dict.fromkeys(weights, tf.TensorSpec(None)), given
        self.error, self.slopes = _traced(self._error, *specs), _traced(self._slopes, *specs)

    def _error(self, inputs: Any, targets: Any, rounded: Any) -> tf.Tensor:
        """Relative to the variance of the targets."""
        by_op = dict(zip(self.learners, rounded, strict=True))

        def layer(op: Op, x: tf.Tensor) -> tf.Tensor:
            return matmul(x - self.learners[op].mean, by_op[op][0]) + by_op[op][1]

        outputs, noise, signal = self.block(inputs, layer), 0.0, 1e-30
        for name, weight in self.weights.items():
            rows = tf.reshape(targets[name], [-1, len(weight)])
            noise += tf.reduce_sum(
                tf.square(tf.reshape(outputs[name], tf.shape(rows)) - rows) * weight
            )
            signal += tf.reduce_sum(tf.square(rows - tf.reduce_mean(rows, 0)) * weight)
        return noise / signal

    def _slopes(self, inputs: Any, targets: Any, rounded: Any) -> list[tf.Tensor]:
        loss = tf.math.log(self._error(inputs, targets, rounded) + 1e-12)
        return tf.gradients(loss, tf.nest.flatten(rounded), unconnected_gradients="zero")

    def _fed(self, batch: Batch) -> tuple[Any, Any]:
        targets = {name: tf.constant(batch[1][name]) for name in self.weights}
        return self.block.given(batch[0]), targets

    def decibels(self, batches: Sequence[Batch]) -> float:
        rounded = self.rounded()
        error = np.mean([self.error(*self._fed(batch), rounded) for batch in batches])
        return float(-10 * np.log10(error + 1e-12))

    def results(self) -> list[Op]:
        return [learner.result(op) for op, learner in self.learners.items()]

    def learn(self, batches: Iterator[Batch], count: int, log_dir: Path | None) -> None:
        """A step for each of `count` batches."""
        variables, warm = self.model.trainable_variables, max(int(WARM_UP * count), 1)

        def schedule(rate: float) -> Any:
            return keras.optimizers.schedules.CosineDecay(
                rate / warm, count - warm + 1, 0, "", rate, warm
            )

        adam = keras.optimizers.Adam(schedule(WEIGHT_RATE), 0.9, 0.99, 1e-20)
        optimizer = RangeOptimizer(adam, schedule(RANGE_RATE), settle_steps=100 * count)
        optimizer.build(variables)

        def update(slopes: Sequence[tf.Tensor]) -> None:
            rounded = tf.nest.flatten([each.rounded() for each in self.learners.values()])
            handles = [each.value.handle for each in variables]
            optimizer.apply(tf.gradients(rounded, handles, slopes), variables)

        specs = [*map(tf.TensorSpec.from_tensor, self.slopes.structured_outputs)]
        update_all, board = _traced(update, specs), log_dir and Board(log_dir)
        for step in range(count + 1):
            if board and (step == count or not step % max(count // CHARTS, 1)):
                seen = {each.quantizer.name: each.observed() for each in self.learners.values()}
                board.ranges(step, self.model, seen)
            if step < count:
                update_all(self.slopes(*self._fed(next(batches)), self.rounded()))
        if board:
            board.close()
        free(optimizer.variables)


def free(variables: Sequence[keras.Variable]) -> None:
    """TensorFlow never forgets a graph that has a custom gradient, nor the variables in it."""
    for each in variables:
        tf.raw_ops.AssignVariableOp(resource=each.value.handle, value=tf.zeros([], each.dtype))


def _traced(function: Any, *specs: Any) -> Any:
    """XLA keeps all that it compiles, so it gets only the parts that all blocks share."""
    with fusing():
        return tf.function(function, autograph=False).get_concrete_function(*specs)
