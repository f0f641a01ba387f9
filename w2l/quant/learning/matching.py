"""Learning without labels: move ranges, channel scales and biases towards the float output.

An optimizer such as Adam does harm here. After calibration most slopes are chance: they come from
the rounding noise of one batch, and Adam takes full steps on them. In wav2vec2 one such step on the
biases of the second convolution is many times what the loss can bear, since a layer norm later
makes the quietest frames as loud as the others. So a value moves only once its slope stands out
from its own scatter, and the more it matters, the less it moves.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l import progress
from w2l.quant.charts.board import Board
from w2l.quant.examples import Examples
from w2l.quant.layers import tracing
from w2l.quant.layers.fake_quant import Mode
from w2l.quant.layers.weighted import WeightedLayer
from w2l.quant.learning.control import find_layers, observe, quantizers, use_mode
from w2l.quant.lowering.wiring import trace
from w2l.quant.quality.channels import find_groups
from w2l.quant.quality.fidelity import Judge

RANGE_RATE = 0.02  # of the logarithm of each end
SCALE_RATE = 0.05  # of the logarithm of each channel scale
FILTER_RATE = 0.03  # of the output's relative error: finer steps for a model that is nearly right
MEMORY = 0.97  # of a slope, from one step to the next
SURE = 2.5  # standard errors, by which a mean slope must differ from zero
BEARABLE = 0.03  # of the loss: what one step on one layer's channels may change
CHECKS = 8
ROWS = 16


class Evidence:
    """The recent slopes of one value, or of one for each channel."""

    def __init__(self) -> None:
        self.sums: Any = 0.0
        self.squares: Any = 0.0

    def move(self, slope: Any, rate: float, bearable: float = math.inf) -> np.ndarray:
        """The step to add: at most about `rate`, and none on a slope that may be chance."""
        slope = np.nan_to_num(np.asarray(slope, float))
        self.sums, self.squares = MEMORY * self.sums + slope, MEMORY**2 * self.squares + slope**2
        mean, size = self.sums * (1 - MEMORY), np.sqrt(self.squares * (1 - MEMORY**2)) + 1e-30
        belief = np.maximum(1 - SURE**2 * self.squares / (self.sums**2 + 1e-60), 0)
        rate = min(rate, bearable / float(np.linalg.norm(size)))
        return np.asarray(-rate * belief * mean / size, np.float32)


class Matcher:
    """A filter's gain multiplies its weights and their range alike, so its codes stay. A channel
    scale is a gain that a float layer takes back."""

    def __init__(self, model: keras.Layer, specs: Any, error: float) -> None:
        self.model, self.error = model, error
        learning = [q for q in quantizers(model) if q.range_max.trainable and not q.narrow]
        self.ends = [end for q in learning for end in (q.range_min, q.range_max)]
        layers = find_layers(model, WeightedLayer)
        self.layers = [each for each in layers if each.trainable and not each.in_float]
        free = [each for each in find_groups(trace(model, specs)) if each.is_free]
        self.groups = {each.writers[0]: each for each in free if len(each.writers) == 1}
        self.evidence: dict[Any, Evidence] = defaultdict(Evidence)
        with use_mode(model, Mode.FLOAT):
            self._targets = _traced(lambda batch: tf.nest.flatten(model(batch)), specs)
        targets = [tf.TensorSpec(None) for _ in self._targets.structured_outputs]
        self._slopes = _traced(self._find_slopes, specs, targets)

    def _find_slopes(self, batch: Any, targets: list[tf.Tensor]) -> list[Any]:
        """By each end, and for each layer by its bias, its gains and its channel scales."""
        with tracing.recording() as calls:
            pairs = zip(tf.nest.flatten(self.model(batch)), targets, strict=True)
        loss = sum(tf.nn.l2_loss(y - t) / (tf.nn.l2_loss(t) + 1e-30) for y, t in pairs)
        by_layer = {call.layer: call for call in calls}
        rounded = {layer: by_layer[layer.output_quant] for layer in self.layers}
        sources = [
            [end.value.handle for end in self.ends],
            [(x.bias.value.handle, *call.inputs, call.output) for x, call in rounded.items()],
        ]
        slopes = tf.gradients(loss, tf.nest.flatten(sources), unconnected_gradients="zero")
        by_ends, by_layers = tf.nest.pack_sequence_as(sources, slopes)
        return [by_ends, list(map(_by_filter, rounded, rounded.values(), by_layers))]

    def step(self, batch: Any, pace: float) -> None:
        by_ends, by_layers = self._slopes(batch, self._targets(batch))
        for end, slope in zip(self.ends, by_ends, strict=True):
            end.assign(end * np.exp(pace * self.evidence[id(end)].move(slope * end, RANGE_RATE)))
        for layer, slopes in zip(self.layers, by_layers, strict=True):
            self._move_filters(layer, slopes, pace)

    def _move_filters(self, layer: WeightedLayer, slopes: Sequence[tf.Tensor], pace: float) -> None:
        def move(what: str, slope: Any, rate: float) -> np.ndarray:
            return pace * self.evidence[layer, what].move(slope, rate, BEARABLE * self.error**2)

        (by_bias, by_gain, by_scale), rate = slopes, FILTER_RATE * self.error
        grid, quantizer = layer.output_quant.grid, layer.weight_quant
        spread = (grid.high - grid.low) / 8  # about the deviation of its output
        gain = np.exp(move("gain", by_gain, rate)) if quantizer.per_channel else np.float32(1)
        shift = spread * move("bias", spread * by_bias, rate)
        layer.correct(layer.kernel * gain, layer.bias + shift)
        if layer in self.groups:
            factor = np.exp(move("scale", by_scale, SCALE_RATE))
            self.groups[layer].divide(factor)
            gain = gain / factor
        quantizer.set_range(quantizer.range_min * gain, quantizer.range_max * gain)


def _by_filter(
    layer: WeightedLayer, rounding: tracing.Call, slopes: Sequence[tf.Tensor]
) -> list[tf.Tensor]:
    """From the slopes on both sides of its rounding, which spares those of the whole kernel."""
    by_bias, *sides = slopes
    before, after = (
        tf.reduce_sum(slope * x, range(x.shape.rank - 1))
        for slope, x in zip(sides, (*rounding.inputs, rounding.output), strict=True)
    )
    return [by_bias, before - by_bias * layer.bias, after - before]


def _traced(function: Callable[..., Any], *specs: Any) -> Any:
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def _shuffled(examples: Examples) -> Iterator[Any]:
    """Each has its turn before any has a second, or it would count as fresh evidence."""
    rng = np.random.default_rng(0)
    while True:
        rows = [examples.rows[number] for number in rng.permutation(len(examples.rows))]
        for start in range(0, len(rows), ROWS):
            yield from examples.having(rows[start : start + ROWS])


def match(
    model: keras.Layer, examples: Examples, judge: Judge, steps: int, log_dir: str | Path | None
) -> None:
    """Ends with the weights that `judge` liked best, which may be those it started with."""
    batches = _shuffled(examples.shortened())
    best, weights = judge(), model.get_weights()
    matcher = Matcher(model, examples.specs, min(10 ** (-best / 20), 0.3))
    board = Board(Path(log_dir)) if log_dir else None

    def chart(step: int, score: float) -> None:
        if board:
            board.scalars(step, {"held_out/snr_db": score})
            board.ranges(step, model, observe(model, judge.batches[0]))

    chart(0, best)
    for step in progress.track(range(1, steps + 1), "Learning"):
        pace = (1 + math.cos(math.pi * (step - 1) / steps)) / 2
        matcher.step(next(batches), pace)
        if step == steps or step % max(steps // CHECKS, 1) == 0:
            chart(step, score := judge())
            if score > best:
                best, weights = score, model.get_weights()
    model.set_weights(weights)
    if board:
        board.close()
