"""From a Keras model of quantized layers to its integer graph."""

from collections.abc import Sequence
from dataclasses import dataclass

import keras
import tensorflow as tf

from w2l.errors import InputError
from w2l.graph import ops
from w2l.graph.records import Graph, Op, Tensor
from w2l.quant.layers import tracing
from w2l.quant.layers.base import QuantLayer, Shape
from w2l.quant.layers.fake_quant import FakeQuant, Mode
from w2l.quant.learning.control import check_names, use_mode
from w2l.quant.lowering import moves


@dataclass(frozen=True)
class Lowered:
    graph: Graph
    output_shape: Shape  # as the Keras model gives it, for a batch of one
    calls: dict[str, int]  # for each layer's output in the graph, its place in a recording
    quantizers: list[FakeQuant]  # each of them names a tensor of the graph


def lower(model: keras.layers.Layer, shape: Shape, example: Sequence[int]) -> Lowered:
    """`shape` is the input's, with None where any length will do. `example` fills those in."""
    check_names(model)
    ends: list[tf.Tensor] = []

    def run(x: tf.Tensor) -> None:
        calls.clear()
        ends[:] = [x, *tf.nest.flatten(model(x))]

    # In float mode each layer traces to a few ops, and the record says where it starts and ends.
    with use_mode(model, Mode.FLOAT), tracing.recording() as calls:
        tf.function(run, autograph=False).get_concrete_function(tf.TensorSpec(shape))
    if len(ends) != 2 or not 2 <= len(shape) <= 4:
        raise InputError("export takes one input of two to four axes, and one output; split it")
    if not any(isinstance(call.layer, QuantLayer) for call in calls):
        raise InputError("the model has no quantized layer; pass it through w2l.quant.quantize")
    extra = 4 - len(shape)
    free = frozenset(axis + extra for axis, size in enumerate(shape) if size is None)
    walk = _Walk(calls, ends[0], Tensor("", (1,) * extra + tuple(example), free=free))
    return walk.to(ends[1])


class _Walk:
    """Goes back from the output through the trace, and lowers what it meets, inputs first."""

    def __init__(self, calls: list[tracing.Call], source: tf.Tensor, bare_input: Tensor) -> None:
        self._calls, self._source, self._input = calls, source, bare_input
        self._places = {call.output.ref(): place for place, call in enumerate(calls)}
        self._done: dict[object, tuple[Tensor, str]] = {}  # each with its quantizer's name
        self._ops: list[Op] = []
        self._checked: dict[str, int] = {}
        self._quantizers: dict[str, FakeQuant] = {}

    def to(self, output: tf.Tensor) -> Lowered:
        for tensor, quantizer in reversed(self._needed(output).values()):
            self._lower(tensor, quantizer)
        graph = Graph({"input": self._input}, tuple(self._ops), {"output": self._record(output)})
        return Lowered(graph, tuple(output.shape), self._checked, [*self._quantizers.values()])

    def _record(self, tensor: tf.Tensor) -> Tensor:
        return self._done[tensor.ref()][0]

    def _needed(self, output: tf.Tensor) -> dict[object, tuple[tf.Tensor, FakeQuant | None]]:
        """What the output depends on, last first, each with the quantizer that its reader names."""
        needed: dict[object, tuple[tf.Tensor, FakeQuant | None]] = {output.ref(): (output, None)}
        ordered = {}
        for op in reversed(output.graph.get_operations()):
            for tensor in op.outputs:
                if tensor.ref() in needed:
                    ordered[tensor.ref()] = needed[tensor.ref()]
                    for x, quantizer in self._inputs(*needed[tensor.ref()]):
                        needed[x.ref()] = (x, quantizer)
        return ordered

    def _inputs(
        self, tensor: tf.Tensor, wanted: FakeQuant | None
    ) -> list[tuple[tf.Tensor, FakeQuant | None]]:
        if tensor.ref() in self._places:
            call = self._calls[self._places[tensor.ref()]]
            layer = call.layer
            given = [layer] if isinstance(layer, FakeQuant) else layer.input_quants
            return list(zip(call.inputs, given, strict=True))
        if tensor is self._source:
            return []
        if tensor.op.type not in moves.MOVES:
            raise InputError(
                f"the output of {moves.layer_of(tensor.op)} ({tensor.op.type}) has no range; build "
                "that step from w2l.quant's layers, or move it out of the model"
            )
        return [(x, wanted) for x in moves.data_inputs(tensor.op)]

    def _lower(self, tensor: tf.Tensor, wanted: FakeQuant | None) -> None:
        if tensor is self._source:
            assert wanted, "a quantized layer reads the input, so something names its quantizer"
            record = wanted.tensor(self._input.shape).but(free=self._input.free)
            self._input, self._quantizers[wanted.name] = record, wanted
            self._done[tensor.ref()] = record, wanted.name
            return
        found = [self._done[x.ref()] for x, _ in self._inputs(tensor, None)]
        inputs, grid = [record for record, _ in found], found[0][1]
        place = self._places.get(tensor.ref())
        layer = None if place is None else self._calls[place].layer
        if layer is None:
            name = f"{moves.layer_of(tensor.op)}.{len(self._ops)}"
            steps = moves.MOVES[tensor.op.type](tensor.op, inputs, name)
            grid = "a softmax, which must come last" if tensor.op.type == "Softmax" else grid
        elif isinstance(layer, FakeQuant):
            steps = (
                [] if grid == layer.name else [ops.average(inputs[0], layer.tensor(), ops.Window())]
            )
            grid, self._quantizers[layer.name] = layer.name, layer
        else:
            for (_, actual), given in zip(found, layer.input_quants, strict=True):
                layer.check_wiring(actual, given)
            steps, grid = layer.lower(inputs), layer.output_quant.name
            owned = (layer.output_quant, getattr(layer, "weight_quant", None))
            self._quantizers |= {quantizer.name: quantizer for quantizer in owned if quantizer}
        if any(min(op.output.shape) < 1 for op in steps):
            raise InputError(
                f"the input is too short for {steps[-1].output.name}; use a longer one"
            )
        if steps and place is not None:
            if steps[-1].output.name in self._checked:  # a layer that is used twice
                last, name = steps[-1], f"{steps[-1].output.name}.{place}"
                steps[-1] = Op(last.kind, last.inputs, last.output.but(name=name), last.options)
            self._checked[steps[-1].output.name] = place
        self._ops += steps
        self._done[tensor.ref()] = steps[-1].output if steps else inputs[0], grid
