"""Go through a model's wiring, and collect the records that each stage lowers itself to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from w2l.errors import InputError
from w2l.graph import kernels, ops
from w2l.graph.records import Graph, Op, Tensor
from w2l.graph.sizes import Lengths, WrongLength
from w2l.quant.layers.base import QuantLayer, Shape
from w2l.quant.layers.fake_quant import FakeQuant
from w2l.quant.lowering import moves
from w2l.quant.lowering.wiring import Stage, Wiring, trace

FLOAT = "a float layer"


@dataclass(frozen=True)
class Lowered:
    graph: Graph
    output_shapes: dict[str, Shape]  # as the Keras model gives them, for a batch of one
    calls: dict[str, int]  # for each layer's output in the graph, its place in a recording
    quantizers: list[FakeQuant]  # each of them names a tensor of the graph
    float_ops: tuple[str, ...]  # the layers that compute in float

    @property
    def scheme(self) -> str:
        """Layers that were placed by hand have no recipe, so it is read from the graph."""
        types, ends = {x.dtype for x in self.graph.tensors}, (self.graph.inputs, self.graph.outputs)
        between = self.float_ops and all(x.is_float for each in ends for x in each.values())
        names = {"int2": "w2", "int4": "w4", "int8": "w8a8" if between else "int8", "uint8": "u8"}
        return next((scheme for dtype, scheme in names.items() if dtype in types), "float")


def lower(model: keras.layers.Layer, shape: Shape, example: Sequence[int]) -> Lowered:
    """`shape` is the one input's, with None where any length will do. `example` fills those in."""
    return lower_ends(model, tf.TensorSpec(shape), {"input": example}, ["output"])


def lower_ends(
    model: keras.layers.Layer,
    specs: Any,
    examples: Mapping[str, Sequence[int]],
    output_names: Sequence[str],
    wiring: Wiring | None = None,
) -> Lowered:
    """For any number of inputs and outputs. `examples` has each input's name, and a shape."""
    wiring = wiring or trace(model, specs)
    if not any(isinstance(stage.layer, QuantLayer) for stage in wiring.stages):
        raise InputError("the model has no quantized layer; pass it through w2l.quant.quantize")
    if len(wiring.outputs) != len(output_names):
        raise InputError(f"the model has {len(wiring.outputs)} outputs; pass one with a single one")
    walk, grids, inputs = _Walk(), _grids_wanted(wiring), {}
    pairs = [
        list(zip((1, *stage.output.shape[1:]), example, strict=True))
        for stage, example in zip(wiring.inputs, examples.values(), strict=True)
    ]
    free = iter(Lengths([n for axes in pairs for size, n in axes if size is None]).axes)
    for stage, name, axes in zip(wiring.inputs, examples, pairs, strict=True):
        shape = [next(free) if size is None else size for size, _ in axes]
        inputs[name] = walk.start(stage, name, shape, grids[stage])
    for stage in wiring.stages:
        try:
            walk.lower(stage)
        except WrongLength as error:
            name = stage.layer.name if stage.layer else moves.layer_of(stage.output.op)
            raise InputError(f"{name}: {error}; pass an example that it takes") from error
    ends = dict(zip(output_names, wiring.outputs, strict=True))
    return Lowered(
        Graph(inputs, tuple(walk.ops), {name: walk.done[end][0] for name, end in ends.items()}),
        {name: (1, *end.output.shape[1:]) for name, end in ends.items()},
        walk.checked,
        [*walk.quantizers.values()],
        tuple(dict.fromkeys(walk.float_ops)),
    )


def _grids_wanted(wiring: Wiring) -> dict[Stage, set[FakeQuant | None]]:
    """For each tensor, the quantizers that its readers name. None stands for a float reader."""
    wanted: dict[Stage, set[Any]] = {stage: set() for stage in (*wiring.inputs, *wiring.stages)}
    for stage in reversed(wiring.stages):
        layer = stage.layer
        given = [layer] if isinstance(layer, FakeQuant) else layer and layer.input_quants
        for number, below in enumerate(_values_read(stage)):
            wanted[below] |= wanted[stage] if layer is None else {given[number] if given else None}
    return wanted


def _values_read(stage: Stage) -> Sequence[Stage]:
    """Of its other inputs, it reads only the lengths."""
    return stage.inputs[: getattr(stage.layer, "value_count", None)]


class _Walk:
    def __init__(self) -> None:
        self.done: dict[Stage, tuple[Tensor, str]] = {}  # each with its quantizer's name
        self.ops: list[Op] = []
        self.checked: dict[str, int] = {}
        self.quantizers: dict[str, FakeQuant] = {}
        self.float_ops: list[str] = []
        self._as_float: dict[Tensor, Tensor] = {}

    def start(self, stage: Stage, name: str, shape: Sequence[Any], grids: set[Any]) -> Tensor:
        """An input holds codes if all its readers agree on their grid, and otherwise floats."""
        record = Tensor(name, ops.four_axes(shape), dtype="float32")
        grid = FLOAT
        if len(grids) == 1 and (quantizer := next(iter(grids))):
            record, grid = quantizer.tensor(record.shape), quantizer.name
            self.quantizers[grid] = quantizer
        self.done[stage] = record, grid
        return record

    def lower(self, stage: Stage) -> None:
        if stage.layer is None:
            moves.check_known(stage.output.op)
        found, layer = [self.done[below] for below in stage.inputs], stage.layer
        inputs, grid = [record for record, _ in found], found[0][1]
        if layer is None:
            name = f"{moves.layer_of(stage.output.op)}.{len(self.ops)}"
            steps = moves.MOVES[stage.output.op.type](stage.output, inputs, name)
            grid = "a stock softmax" if stage.output.op.type == "Softmax" else grid
        elif isinstance(layer, FakeQuant):
            steps = [] if grid == layer.name else [_onto(layer, inputs[0])]
            grid, self.quantizers[layer.name] = layer.name, layer
        elif layer.in_float:
            count = len(_values_read(stage))
            inputs[:count] = map(self._dequantized, inputs[:count])
            steps, grid = layer.lower(inputs), FLOAT
            self.float_ops += [layer.name] * bool(steps)
        else:
            for (_, actual), given in zip(found, layer.input_quants, strict=True):
                layer.check_wiring(actual, given)
            steps, grid = layer.lower(inputs), layer.output_quant.name
            owned = (layer.output_quant, getattr(layer, "weight_quant", None))
            self.quantizers |= {quantizer.name: quantizer for quantizer in owned if quantizer}
        if steps and stage.place is not None:
            last = steps[-1].output
            if last.name in self.checked:  # a layer or a quantizer that is used twice
                steps[-1] = steps[-1].but(output=last.but(name=f"{last.name}.{stage.place}"))
            self.checked[steps[-1].output.name] = stage.place
        self.ops += steps
        self.done[stage] = steps[-1].output if steps else inputs[0], grid

    def _dequantized(self, x: Tensor) -> Tensor:
        if not x.is_float and x not in self._as_float:
            self._as_float[x] = x.as_float(f"{x.name}.float")
            self.ops.append(Op(kernels.DEQUANTIZE, (x,), self._as_float[x]))
        return self._as_float.get(x, x)


def _onto(quantizer: FakeQuant, x: Tensor) -> Op:
    if not x.is_float:
        return ops.average(x, quantizer.tensor(), ops.Window())
    # Floats differ in their last digits from one library to the next, which can tip a half.
    return ops.pointwise(kernels.QUANTIZE, [x], quantizer.tensor()).but(inexact=True)
