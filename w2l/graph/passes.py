"""Graphs to graphs: other storage types, static shapes, and the shapes of the two ends."""

from collections.abc import Mapping, Sequence

import numpy as np

from w2l.errors import InputError
from w2l.graph import kernels, ops
from w2l.graph.records import Graph, Op, Tensor
from w2l.graph.sizes import Shape, at_example, with_none
from w2l.graph.spelling import Speller
from w2l.graph.writer import PACKED_BITS

SIGNED = ("int8", *PACKED_BITS)
Shapes = Mapping[str, Sequence[int | None]]


def with_matching_types(graph: Graph) -> Graph:
    """Signed weights need int8 activations. The inputs and outputs stay uint8."""
    if not any(tensor.dtype in SIGNED for tensor in graph.tensors):
        return graph
    for op in graph.ops:
        if "CONV" in op.kind and op.inputs[1].dtype == "uint8" and op.inputs[1].zero_point != 128:
            raise InputError(
                f"{op.inputs[1].name} has one range, where other weights have one for each "
                "channel, and TFLite cannot mix those; give every kernel the same per_channel"
            )
    ends = set(graph.inputs.values())
    signed = graph.map(lambda t: _signed(t, f"{t.name}.int8" if t in ends else t.name))
    outputs = {
        key: signed.outputs[key] if y.is_float else y.but(name=f"{y.name}.uint8")
        for key, y in graph.outputs.items()
    }
    steps = [
        Op(kernels.QUANTIZE, (x,), signed.inputs[key])
        for key, x in graph.inputs.items()
        if not x.is_float
    ]
    for before, op in zip(graph.ops, signed.ops, strict=True):
        # This kernel breaks ties in one way for uint8 and in another for int8.
        if op.kind is kernels.AVERAGE_POOL_2D and op.version == 1 and not op.output.is_float:
            x, y = (
                t.but(name=f"{op.output.name}.{t.name}") for t in (*before.inputs, before.output)
            )
            steps += [Op(kernels.QUANTIZE, op.inputs, x), op.but(inputs=(x,), output=y)]
            steps += [Op(kernels.QUANTIZE, (y,), op.output)]
        else:
            steps.append(op)
    steps += [Op(kernels.QUANTIZE, (signed.outputs[k],), y) for k, y in outputs.items() if y.scale]
    return Graph(graph.inputs, tuple(steps), outputs)


def _signed(tensor: Tensor, name: str) -> Tensor:
    if tensor.dtype != "uint8":
        return tensor
    data = None if tensor.data is None else tensor.data - 128
    return tensor.but(name=name, dtype="int8", zero_point=tensor.zero_point - 128, data=data)


def with_packed_products(graph: Graph) -> Graph:
    """A 1x1 kernel of 4 or 2 bits as FULLY_CONNECTED, which XNNPACK runs exactly, and fast."""
    steps: list[Op] = []
    for op in graph.ops:
        if not is_packed_product(op):
            steps.append(op)
            continue
        x, kernel, bias = op.inputs
        assert kernel.data is not None
        spare = -x.shape[-1] % (8 // PACKED_BITS[kernel.dtype])  # a row must fill its last byte
        if spare:
            steps.append(ops.pad(x, f"{op.output.name}.whole", [(0, 0)] * 3 + [(0, spare)]))
            x = steps[-1].output
        matrix = np.pad(kernel.data[:, 0, 0], [(0, 0), (0, spare)])
        inputs = x, kernel.but(shape=matrix.shape, data=matrix), bias
        options = {"fusedActivationFunction": op.options["fusedActivationFunction"]}
        version = 12 if kernel.dtype == "int4" else 14
        options["keepNumDims"] = True
        steps.append(Op(kernels.FULLY_CONNECTED, inputs, op.output, options, version=version))
    return Graph(graph.inputs, tuple(steps), graph.outputs)


def is_packed_product(op: Op) -> bool:
    return (
        op.kind is kernels.CONV_2D
        and op.inputs[1].dtype in PACKED_BITS
        and op.inputs[1].shape[1:] == (1, 1, op.inputs[0].shape[-1])
        and op.options["strideH"] == op.options["strideW"] == 1
    )


def in_float(graph: Graph) -> Graph:
    """The same network with no rounding: float32 throughout, with the unrounded weights."""
    same: dict[Tensor, Tensor] = {}
    for op in graph.ops:
        if op.kind in (kernels.QUANTIZE, kernels.DEQUANTIZE):
            same[op.output] = same.get(op.inputs[0], op.inputs[0])
    kept = tuple(op for op in graph.ops if op.output not in same)

    def unrounded(tensor: Tensor) -> Tensor:
        if tensor.scale is None:
            return tensor
        data = tensor.real
        if data is None and tensor.data is not None:
            data = (tensor.data - tensor.zero_point) * tensor.scale
        return tensor.but(dtype="float32", scale=None, zero_point=0, data=data)

    return Graph(graph.inputs, kept, graph.outputs).map(lambda t: same.get(t, t)).map(unrounded)


def with_static_shapes(graph: Graph) -> Graph:
    """Fix every free axis at the length of the example that the graph was lowered for."""
    return graph.map(lambda tensor: tensor.but(shape=at_example(tensor.shape)))


def with_end_shapes(graph: Graph, input_shapes: Shapes, output_shapes: Shapes) -> Graph:
    """Give each input and output the axes that the Keras model has, in place of four."""
    inputs, first, inner = dict(graph.inputs), list[Op](), {}
    for key, x in graph.inputs.items():
        if list(input_shapes[key]) != with_none(x.shape):
            inputs[key] = x.but(shape=_with_ones(x.shape, len(input_shapes[key])))
            speller = Speller([inputs[key]], f"{x.name}.4d")
            inner[x] = speller.reshaped(inputs[key], x.shape)
            first += speller.made_by.values()
    graph = graph.map(lambda tensor: inner.get(tensor, tensor))
    outputs, last = dict(graph.outputs), list[Op]()
    for key, y in graph.outputs.items():
        shape = output_shapes[key]
        if list(shape) != with_none(y.shape):
            speller = Speller(inputs.values(), f"{y.name}.{len(shape)}d")
            outputs[key] = speller.reshaped(y, _with_ones(y.shape, len(shape)))
            last += speller.made_by.values()
    return Graph(inputs, (*first, *graph.ops, *last), outputs)


def _with_ones(shape: Shape, rank: int) -> Shape:
    """With as many axes of size 1 in front as that rank takes."""
    return ((1,) * rank + shape)[len(shape) :]


def with_end_types(graph: Graph, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> Graph:
    """The ends that are named here get another type. `graph` has its final types."""
    made_by, first, last = {op.output: op for op in graph.ops}, list[Op](), list[Op]()
    ends = dict(graph.inputs), dict(graph.outputs)

    def retyped(x: Tensor, dtype: str) -> Tensor:
        if x.is_float:
            raise InputError(
                f"{x.name} is float, and has no grid for {dtype}; quantize with the scheme u8 or "
                "int8, and leave that end out of keep_float"
            )
        name = f"{x.name}.{dtype}.end"
        return x.as_float(name) if dtype == "float32" else _signed(x, name)

    for key, x in ((k, x) for k, x in graph.inputs.items() if inputs.get(k, x.dtype) != x.dtype):
        # An int8 file only converts its input, so that step can go.
        (op, *others) = graph.readers[x] or [None]
        x = op.output if op and op.kind is kernels.QUANTIZE and not others else x
        ends[0][key] = x if x.dtype == inputs[key] else retyped(x, inputs[key])
        first += [Op(kernels.QUANTIZE, (ends[0][key],), x)] * (ends[0][key] is not x)
    for key, y in ((k, y) for k, y in graph.outputs.items() if outputs.get(k, y.dtype) != y.dtype):
        op = made_by.get(y)
        y = op.inputs[0] if op and op.kind is kernels.QUANTIZE and op.inputs[0].scale else y
        ends[1][key] = new = y if y.dtype == outputs[key] else retyped(y, outputs[key])
        kind = kernels.DEQUANTIZE if new.is_float else kernels.QUANTIZE
        last += [Op(kind, (y,), new)] * (new is not y)
    rest = (op for op in graph.ops if op.output not in {each.output for each in first})
    return Graph(ends[0], (*first, *rest, *last), ends[1]).pruned()
