"""One block learns its ranges, its rounding and its biases, to give what the float block gives."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l.graph.records import Op
from w2l.quant.charts.board import Board, chart_steps
from w2l.quant.grids.fusing import fusing
from w2l.quant.layers.fake_quant import FakeQuant
from w2l.quant.learning.control import Observation, observing
from w2l.quant.learning.optimizer import RangeOptimizer
from w2l.quant.sweep.blocks import Block, Values

# The largest move at a time, in steps of the grid, which suits any width and any size of weights.
WEIGHT_RATE, RANGE_RATE = 0.007, 0.03
WARM_UP = 0.1  # of the steps

Batch = tuple[Values, Values]  # what the rounded blocks before it give, and the float targets


class Learner(keras.Layer):
    """A layer's kernel, counted in steps of its grid, and a shift of its bias."""

    def __init__(self, quantizer: FakeQuant, steps: np.ndarray, variance: float) -> None:
        """`variance` is that of all the inputs of one sum together."""
        super().__init__()
        self.quantizer = quantizer
        self.bias_step = quantizer.grid.scale.numpy() * np.float32(np.sqrt(variance))
        self.steps = self.add_weight(steps.shape, "zeros")
        self.steps.assign(steps)
        self.shift = self.add_weight(steps.shape[1:], "zeros")
        for end in quantizer.ends:
            end.pace = 1 / (2**quantizer.bits - 1)

    def on_grid(self, steps: tf.Tensor) -> tf.Tensor:
        """The weights move with their grid, or each step of a range would undo their rounding."""
        raise NotImplementedError

    def bias(self, kernel: tf.Tensor) -> tf.Tensor:
        """Before the shift."""
        raise NotImplementedError

    def output(self, op: Op, inputs: Sequence[tf.Tensor], kernel: Any, bias: Any) -> tf.Tensor:
        raise NotImplementedError

    def rounded(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The kernel, and the bias."""
        kernel = self.quantizer(self.on_grid(self.steps.value))
        return kernel, self.shift.value * self.bias_step + self.bias(kernel)

    def observed(self) -> Observation:
        before = self.on_grid(self.steps.value[:: self.steps.shape[0] // 64 + 1])
        return Observation(before.numpy(), self.quantizer(before).numpy(), None)


class Lesson:
    """`weights` says how much each channel of each of the block's outputs counts, or each pair of
    channels. `activations` are the quantizers between its layers."""

    def __init__(
        self,
        block: Block,
        learners: Mapping[Op, Learner],
        weights: Mapping[str, Any],
        activations: Sequence[FakeQuant] = (),
    ) -> None:
        self.block, self.learners, self.weights = block, learners, weights
        self.model = keras.Layer()
        self.model.parts = [*learners.values(), *activations]
        self.ends = [end for each in activations for end in each.trainable_variables]
        self.rounded = _traced(lambda: [each.rounded() for each in learners.values()])
        given = tf.nest.map_structure(tf.TensorSpec.from_tensor, self.rounded.structured_outputs)
        self._specs = block.specs, dict.fromkeys(weights, tf.TensorSpec(None)), given
        self.error = _traced(lambda *xs: self._error(*xs), *self._specs, fused=False)

    def _error(self, inputs: Any, targets: Any, rounded: Any, training: bool = False) -> tf.Tensor:
        """Relative to the variance of the targets."""
        by_op = dict(zip(self.learners, rounded, strict=True))

        def layer(op: Op, *xs: tf.Tensor) -> tf.Tensor:
            return self.learners[op].output(op, xs, *by_op[op])

        outputs, noise, signal = self.block(inputs, layer, training), 0.0, 1e-30
        for name, weight in self.weights.items():
            rows = tf.reshape(targets[name], [-1, len(weight)])
            noise += _weighed(tf.reshape(outputs[name], tf.shape(rows)) - rows, weight)
            signal += _weighed(rows - tf.reduce_mean(rows, 0), weight)
        return noise / signal

    def _slopes(self, inputs: Any, targets: Any, rounded: Any) -> list[tf.Tensor]:
        loss = tf.math.log(self._error(inputs, targets, rounded, True) + 1e-12)
        sources = [*tf.nest.flatten(rounded), *(end.value.handle for end in self.ends)]
        return tf.gradients(loss, sources, unconnected_gradients="zero")

    def _fed(self, batch: Batch) -> tuple[Any, Any]:
        targets = {name: tf.constant(batch[1][name]) for name in self.weights}
        return self.block.given(batch[0]), targets

    def decibels(self, batches: Sequence[Batch]) -> float:
        rounded = self.rounded()
        error = np.mean([self.error(*self._fed(batch), rounded) for batch in batches])
        return float(-10 * np.log10(error + 1e-12))

    def _observed(self, batch: Batch) -> dict[str, Observation]:
        with observing(self.model) as seen:
            if self.ends:
                self._error(*self._fed(batch), self.rounded())
        return seen | {each.quantizer.name: each.observed() for each in self.learners.values()}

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
            found = [each.rounded() for each in self.learners.values()]
            found += [tf.identity(end.value) for end in self.ends]
            handles = [each.value.handle for each in variables]
            optimizer.apply(tf.gradients(tf.nest.flatten(found), handles, slopes), variables)

        slopes = _traced(self._slopes, *self._specs, fused=False)
        update_all = _traced(update, [*map(tf.TensorSpec.from_tensor, slopes.structured_outputs)])
        board, batch, charted = log_dir and Board(log_dir), next(batches), chart_steps(count)
        for step in range(count + 1):
            if board and step in charted:
                board.ranges(step, self.model, self._observed(batch))
            if step < count:
                update_all(slopes(*self._fed(batch), self.rounded()))
                batch = next(batches, batch)
        if board:
            board.close()
        free(optimizer.variables)


def _weighed(rows: tf.Tensor, weight: np.ndarray) -> tf.Tensor:
    return tf.reduce_sum(rows * (rows @ weight if weight.ndim == 2 else rows * weight))


def free(variables: Sequence[keras.Variable]) -> None:
    """TensorFlow never forgets a graph that has a custom gradient, nor the variables in it."""
    for each in variables:
        tf.raw_ops.AssignVariableOp(resource=each.value.handle, value=tf.zeros([], each.dtype))


def _traced(function: Any, *specs: Any, fused: bool = True) -> Any:
    """XLA keeps all that it compiles, so it gets only the parts whose shapes never change."""
    with fusing(fused):
        return tf.function(function, autograph=False).get_concrete_function(*specs)
