"""The sweep for a static scheme, whose layers learn in place, with the ranges between them."""

import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l.graph.records import Op, Tensor
from w2l.quant.examples import Examples
from w2l.quant.layers.fake_quant import Mode
from w2l.quant.layers.rescaling import QuantRescaling
from w2l.quant.layers.weighted import WeightedLayer
from w2l.quant.learning.control import use_mode
from w2l.quant.lowering.wiring import Wiring
from w2l.quant.quality.fidelity import Judge
from w2l.quant.sweep.batches import Batches
from w2l.quant.sweep.blocks import Block, Values, blocks_of, on_batches, typical_frames
from w2l.quant.sweep.harm import HARM_BATCHES, measure_harm
from w2l.quant.sweep.learning import Learner, Lesson
from w2l.quant.sweep.moments import Inputs, Moments
from w2l.quant.sweep.stages import activations_in, graph_of
from w2l.quant.sweep.storing import Activations
from w2l.quant.sweep.sweep import Sweep

SMALL, MANY_BATCHES = 10_000_000, 32  # a model of so few weights can weigh its harm on more


def learning_layers(wiring: Wiring) -> list[WeightedLayer]:
    """The products that are called once, and whose weights may change."""
    uses = Counter(x.layer for x in wiring.stages if isinstance(x.layer, WeightedLayer))
    free = (x for x in uses if x.trainable and not (x.in_float or x.is_constrained))
    return [x for x in free if uses[x] == 1 and not isinstance(x, QuantRescaling)]


class Course:
    """Make it while `layers` hold their float weights, and `take` it once they are rounded."""

    def __init__(
        self,
        model: keras.Layer,
        wiring: Wiring,
        examples: Examples,
        layers: Sequence[WeightedLayer],
        logits: bool,
    ) -> None:
        self.model, self.examples = model, examples.shortened()
        self.graph = graph_of(wiring, examples, layers)
        self.ops = [op for op in self.graph.ops if "kernel" in op.options]
        self.blocks = blocks_of(self.graph, {*self.ops})
        self.batches = Batches.of(self.graph, self.examples.rows, typical_frames(self.ops))
        held = {id(row) for row in self.batches.held_rows}
        pairs = zip(examples.rows, self.examples.rows, strict=True)
        self.seen = examples.having([row for row, short in pairs if id(short) not in held])
        self._judge = Judge(model, examples.having(self.batches.held_rows), wiring.float_outputs)
        small = sum(op.options["kernel"].size for op in self.ops) <= SMALL
        some = self.batches.inputs[self.batches.held :][
            -(MANY_BATCHES if small else HARM_BATCHES) :
        ]
        with use_mode(model, Mode.FLOAT):
            self.harm = measure_harm(self.graph, self.blocks, some, logits)

    @property
    def curvatures(self) -> dict[WeightedLayer, np.ndarray]:
        return {op.origin.layer: x for op, x in self.harm.of_filter.items() if x.ndim == 2}

    def take(self, steps: int, log_dir: Path | None) -> None:
        """Each block can gain while the output loses, so the output has the last word."""
        if not self.batches.held:
            return
        start, weights = self._judge(), self.model.get_weights()
        sweep = StaticSweep(self.blocks, self.batches, self.harm, steps, log_dir, self.model)
        with tempfile.TemporaryDirectory() as folder:
            sweep.run(Path(folder))
        if not self._judge() > start:
            self.model.set_weights(weights)


class LayerLearner(Learner):
    """Its bias takes back what a change of the kernel does to the mean of each sum."""

    def __init__(self, layer: WeightedLayer, inputs: Inputs) -> None:
        kernel, grid, channels = layer.kernel.numpy(), layer.weight_quant.grid, len(inputs.mean)
        variance = inputs.covariance.trace() * len(kernel) / channels
        super().__init__(layer.weight_quant, kernel / grid.scale.numpy(), variance)
        self._layer = lambda: layer  # behind a function, Keras does not train its weights
        self.means = layer.for_each_weight(inputs.mean.astype(np.float32))
        self.first_bias = layer.bias + tf.reduce_sum(self.quantizer(kernel) * self.means, 0)

    def on_grid(self, steps: tf.Tensor) -> tf.Tensor:
        grid = self.quantizer.grid
        width = grid.high - grid.low
        return steps * (grid.scale * (width / tf.stop_gradient(width)))

    def bias(self, kernel: tf.Tensor) -> tf.Tensor:
        return self.first_bias - tf.reduce_sum(kernel * self.means, 0)

    def output(self, op: Op, inputs: Sequence[tf.Tensor], kernel: Any, bias: Any) -> tf.Tensor:
        return self._layer().products(inputs[0], kernel) + bias

    def give_back(self) -> None:
        """Each weight stays near its code, which is a better start to train from than on it."""
        whole = self.quantizer.grid.clamp(tf.round(self.steps))
        near = whole + tf.clip_by_value(self.steps - whole, -0.49, 0.49)
        self._layer().correct(self.on_grid(near), self.rounded()[1])
        for end in self.quantizer.ends:
            end.pace = 1.0


@dataclass
class StaticSweep(Sweep):
    model: keras.Layer

    def run_in_float(
        self, block: Block, before: Activations, after: Activations
    ) -> dict[Tensor, Moments]:
        with use_mode(self.model, Mode.FLOAT):
            return super().run_in_float(block, before, after)

    def lesson(self, block: Block, moments: dict[Tensor, Moments]) -> Lesson:
        inputs = {x: each.result() for x, each in moments.items()}
        learners = {op: LayerLearner(op.origin.layer, inputs[op.inputs[0]]) for op in block.layers}
        return Lesson(block, learners, self.weights(block), activations_in(block.graph))

    def finish(self, block: Block, lesson: Lesson | None) -> Callable[[Values], Values]:
        for learner in lesson.learners.values() if lesson else ():
            learner.give_back()
        return on_batches(block.graph)
