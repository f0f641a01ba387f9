"""Learning without labels: move the ranges and channel scales until the output is the float one.

Training's own rule for ranges does harm here. It forgets within ten steps and moves an end by up
to 6% of the width, which suits a range that is far from its place. A calibrated range is pulled
gently inwards by most batches, and hard outwards by the rare one with a large value. With so short
a memory every pull counts alike, so the range shrinks until it clips what matters most, while the
loss of ordinary batches falls. So this keeps a long memory, takes small steps, and is judged on
examples that it never sees.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from rich import console, progress

from w2l.quant.charts.board import Board
from w2l.quant.examples import Examples
from w2l.quant.layers.fake_quant import Mode
from w2l.quant.layers.weighted import WeightedLayer
from w2l.quant.learning.control import find_layers, observe, quantizers, use_mode
from w2l.quant.quality.fidelity import Judge

RANGE_RATE = 0.004  # of the logarithm of each end
SCALE_RATE = 0.03  # of the output's relative error: finer steps for a model that is nearly right
CHECKS = 8
ROWS = 16


class _Adam:
    """For the logarithms of ranges and scales, which are no variables of the model."""

    def __init__(self, shapes: list[Any]) -> None:
        self.moments = [[tf.Variable(tf.zeros(shape)) for _ in range(2)] for shape in shapes]

    def directions(self, gradients: list[tf.Tensor], step: tf.Tensor) -> Iterator[tf.Tensor]:
        for (mean, square), gradient in zip(self.moments, gradients, strict=True):
            first = mean.assign(0.9 * mean + 0.1 * gradient) / (1 - 0.9**step)
            second = square.assign(0.999 * square + 0.001 * gradient**2) / (1 - 0.999**step)
            yield first / (tf.sqrt(second) + 1e-20)


class Matcher:
    """A channel scale multiplies a filter's weights and their range alike, so its codes stay."""

    def __init__(self, model: keras.Layer, specs: Any, outputs: int, error: float) -> None:
        self.model, self.error = model, error
        learning = [q for q in quantizers(model) if q.range_max.trainable and not q.narrow]
        self.ends = [end for q in learning for end in (q.range_min, q.range_max)]
        layers = find_layers(model, WeightedLayer)
        self.layers = [each for each in layers if each.trainable and not each.in_float]
        self.scaled = [each for each in self.layers if each.weight_quant.per_channel]
        shapes = [each.bias.shape for each in (*self.layers, *self.scaled)]
        self.adam = _Adam([()] * len(self.ends) + shapes)
        targets = [tf.TensorSpec(None)] * outputs
        signature = [specs, targets, tf.TensorSpec([]), tf.TensorSpec([])]
        self.step = tf.function(self._step, input_signature=signature, autograph=False)

    def _step(self, batch: Any, targets: list[tf.Tensor], step: tf.Tensor, pace: tf.Tensor) -> None:
        variables = [*self.ends, *(x.bias for x in self.layers), *(x.kernel for x in self.scaled)]
        with tf.GradientTape() as tape:
            tape.watch([variable.value for variable in variables])
            pairs = zip(tf.nest.flatten(self.model(batch)), targets, strict=True)
            loss = sum(tf.nn.l2_loss(y - t) / (tf.nn.l2_loss(t) + 1e-30) for y, t in pairs)
        found = tape.gradient(loss, [v.value for v in variables], unconnected_gradients="zero")
        by = dict(zip(map(id, variables), found, strict=True))
        gradients = [by[id(end)] * end for end in self.ends] + [by[id(x.bias)] for x in self.layers]
        gradients += [tf.reduce_sum(by[id(x.kernel)] * x.kernel, 0) for x in self.scaled]
        moves = self.adam.directions(gradients, step)
        for end in self.ends:
            end.assign(end * tf.exp(-pace * RANGE_RATE * next(moves)))
        rate = pace * SCALE_RATE * self.error
        for layer in self.layers:
            grid = layer.output_quant.grid
            spread = (grid.high - grid.low) / 8  # about the deviation of its output
            layer.correct(layer.kernel.value, layer.bias - rate * spread * next(moves))
        for layer in self.scaled:
            gain, quantizer = tf.exp(-rate * next(moves)), layer.weight_quant
            layer.correct(layer.kernel * gain, layer.bias.value)
            quantizer.set_range(quantizer.range_min * gain, quantizer.range_max * gain)


def match(
    model: keras.Layer, examples: Examples, judge: Judge, steps: int, log_dir: str | Path | None
) -> None:
    """Ends with the weights that `judge` liked best, which may be those it started with."""
    seen, rng = examples.split()[0], np.random.default_rng(0)
    best, weights = judge(), model.get_weights()
    matcher = Matcher(
        model, examples.specs, len(tf.nest.flatten(judge.targets[0])), min(10 ** (-best / 20), 0.3)
    )
    board = Board(Path(log_dir)) if log_dir else None
    teacher = _in_float(model, examples.specs)

    def chart(step: int, score: float) -> None:
        if board:
            board.scalars(step, {"held_out/snr_db": score})
            board.ranges(step, model, observe(model, judge.batches[0]))

    chart(0, best)
    bar = progress.track(range(1, steps + 1), "Learning", console=console.Console(stderr=True))
    for step in bar:
        rows = [seen.rows[number] for number in rng.permutation(len(seen.rows))[:ROWS]]
        batch = next(iter(seen.having(rows)))
        pace = min(step / 10, 1) * (1 + math.cos(math.pi * (step - 1) / steps)) / 2
        matcher.step(batch, teacher(batch), tf.constant(float(step)), tf.constant(pace))
        if step == steps or step % max(steps // CHECKS, 1) == 0:
            chart(step, score := judge())
            if score > best:
                best, weights = score, model.get_weights()
    model.set_weights(weights)
    if board:
        board.close()


def _in_float(model: keras.Layer, specs: Any) -> Any:
    with use_mode(model, Mode.FLOAT):
        traced = tf.function(lambda x: tf.nest.flatten(model(x)), autograph=False)
        return traced.get_concrete_function(specs)
