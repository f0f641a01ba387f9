"""How a model's layers connect, from a trace of its `call`. So any model will do, even one that
is subclassed, and the file follows any edit to it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from w2l.quant.layers import tracing
from w2l.quant.layers.fake_quant import Mode
from w2l.quant.learning.control import check_names, use_mode
from w2l.quant.lowering import moves


@dataclass(frozen=True, eq=False)
class Stage:
    """A call of one of w2l's layers, a plain TensorFlow op between those, or an input."""

    output: tf.Tensor
    inputs: Sequence["Stage"] = ()
    layer: Any = None
    place: int | None = None  # of the layer's call among all that `tracing` reports

    @property
    def keeps_channels(self) -> bool:
        return self.layer is None and bool(self.inputs) and moves.keeps_channels(self.output.op)


@dataclass(frozen=True)
class Wiring:
    inputs: list[Stage]
    stages: list[Stage]  # all the others that an output depends on, in the order they run
    outputs: list[Stage]
    # For a batch, the float tensors that the model and its layers read and write. It follows
    # changes to the weights, and is several times faster than a deep model's eager call.
    run: Callable[[Any], dict[Stage, tf.Tensor]]

    def float_outputs(self, batch: Any) -> list[tf.Tensor]:
        values = self.run(batch)
        return [values[stage] for stage in self.outputs]

    @property
    def readers(self) -> dict[Stage, list[Stage]]:
        found = defaultdict(list)
        for stage in self.stages:
            for below in stage.inputs:
                found[below].append(stage)
        return found


def trace(model: keras.layers.Layer, specs: Any) -> Wiring:
    """`specs` is the model's argument, with a `tf.TensorSpec` for each tensor."""
    check_names(model)
    parts: list[list[Stage]] = []

    def watched() -> list[Stage]:
        inputs, stages, outputs = parts
        around = [each for stage in stages if stage.layer for each in (*stage.inputs, stage)]
        return list(dict.fromkeys([*inputs, *around, *outputs]))

    def run(inputs: Any) -> list[tf.Tensor]:
        with tracing.recording() as calls:
            results = tf.nest.flatten(model(inputs))
        parts[:] = _stages(tf.nest.flatten(inputs), calls, results)
        return [stage.output for stage in watched()]

    # In float mode each layer traces to a few ops, and the record says where it starts and ends.
    with use_mode(model, Mode.FLOAT):
        traced = tf.function(run, autograph=False).get_concrete_function(specs)
    (inputs, stages, outputs), keys = parts, watched()
    return Wiring(inputs, stages, outputs, lambda x: dict(zip(keys, traced(x), strict=True)))


def _stages(
    sources: list[tf.Tensor], calls: list[tracing.Call], results: list[tf.Tensor]
) -> list[list[Stage]]:
    places = {call.output.ref(): place for place, call in enumerate(calls)}

    def read_by(tensor: tf.Tensor) -> Sequence[tf.Tensor]:
        place = places.get(tensor.ref())
        return moves.data_inputs(tensor) if place is None else calls[place].inputs

    tensors = [tensor for op in sources[0].graph.get_operations() for tensor in op.outputs]
    needed = {tensor.ref() for tensor in results}
    for tensor in reversed(tensors):
        if tensor.ref() in needed:
            needed.update(x.ref() for x in read_by(tensor))
    made = {x.ref(): Stage(x) for x in sources}
    for tensor in tensors:
        if tensor.ref() in needed and tensor.ref() not in made:
            place, below = places.get(tensor.ref()), [made[x.ref()] for x in read_by(tensor)]
            layer = None if place is None else calls[place].layer
            made[tensor.ref()] = Stage(tensor, below, layer, place)
    stages, count = list(made.values()), len(sources)
    return [stages[:count], stages[count:], [made[y.ref()] for y in results]]
