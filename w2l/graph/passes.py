"""Graphs to graphs: other storage types, static shapes, and the shapes of the two ends."""

from collections.abc import Sequence

import numpy as np

from w2l.errors import InputError
from w2l.graph import ops
from w2l.graph.records import Graph, Op, Tensor

SIGNED = ("int8", "int4")


def scheme_of(graph: Graph) -> str:
    types = {tensor.dtype for tensor in graph.tensors}
    names = {"float32": "float", "int4": "w4", "int8": "int8"}
    return next((scheme for dtype, scheme in names.items() if dtype in types), "u8")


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
    inputs = set(graph.inputs.values())
    signed = graph.map(lambda t: _signed(t, f"{t.name}.int8" if t in inputs else t.name))
    outputs = {
        key: tensor.but(name=f"{tensor.name}.uint8") for key, tensor in graph.outputs.items()
    }
    steps = [Op("QUANTIZE", (graph.inputs[key],), signed.inputs[key]) for key in graph.inputs]
    for before, op in zip(graph.ops, signed.ops, strict=True):
        if op.kind == "AVERAGE_POOL_2D":  # its int8 kernel breaks ties unlike its uint8 one
            x, y = (
                t.but(name=f"{op.output.name}.{t.name}") for t in (*before.inputs, before.output)
            )
            steps += [Op("QUANTIZE", op.inputs, x), Op(op.kind, (x,), y, op.options)]
            steps += [Op("QUANTIZE", (y,), op.output)]
        else:
            steps.append(op)
    steps += [Op("QUANTIZE", (signed.outputs[key],), outputs[key]) for key in outputs]
    return Graph(graph.inputs, tuple(steps), outputs)


def _signed(tensor: Tensor, name: str) -> Tensor:
    if tensor.dtype != "uint8":
        return tensor
    data = None if tensor.data is None else tensor.data - 128
    return tensor.but(name=name, dtype="int8", zero_point=tensor.zero_point - 128, data=data)


def in_float(graph: Graph) -> Graph:
    """The same network with no rounding: float32 throughout, with the unrounded weights."""

    def unrounded(tensor: Tensor) -> Tensor:
        if tensor.scale is None:
            return tensor
        data = tensor.real
        if data is None and tensor.data is not None:
            data = (tensor.data - tensor.zero_point) * tensor.scale
        return tensor.but(dtype="float32", scale=None, zero_point=0, data=data)

    return graph.map(unrounded)


def with_static_shapes(graph: Graph) -> Graph:
    """Fix every free axis at the length of the example that the graph was lowered for."""
    return graph.map(lambda tensor: tensor.but(free=frozenset()))


def with_end_shapes(
    graph: Graph, input_shape: Sequence[int | None], output_shape: Sequence[int | None]
) -> Graph:
    """Give the one input and output the axes that the Keras model has, in place of four."""
    ((input_key, x),), ((output_key, y),) = graph.inputs.items(), graph.outputs.items()
    steps = list(graph.ops)
    if extra := len(x.shape) - len(input_shape):
        outer = x.but(shape=x.shape[extra:], free=frozenset(axis - extra for axis in x.free))
        first = ops.reshape(outer, f"{x.name}.4d", [1] * extra + list(input_shape))
        inner = graph.map(lambda tensor: first.output if tensor is x else tensor)
        x, steps, y = outer, [first, *inner.ops], inner.outputs[output_key]
    if len(output_shape) != len(y.shape):
        steps.append(ops.reshape(y, f"{y.name}.{len(output_shape)}d", output_shape))
        y = steps[-1].output
    return Graph({input_key: x}, tuple(steps), {output_key: y})


def check_ratios(graph: Graph) -> None:
    """XNNPACK's kernels take input and output scales only within some ratio of each other."""
    for op in graph.ops:
        ratios = [np.ravel(t.scale / op.output.scale) for t in op.inputs if t.scale is not None]
        if "CONV" in op.kind:
            fits = _within(ratios[2], 2.0**-32, 2.0**8)  # the bias has the scale of the sums
        elif op.kind == "LEAKY_RELU":
            both = np.concatenate([ratios[0], ratios[0] * op.options["alpha"]])
            fits = _within(both, 2.0**-8, 2.0**7)
        else:
            fits = op.kind != "ADD" or _within(np.concatenate(ratios), 2.0**-10, 2.0**8)
        if not fits:
            raise InputError(
                f"{op.output.name} has a range too far from its inputs' for integer "
                "kernels, which usually means the layer is dead; train longer or at a lower rate"
            )


def _within(values: np.ndarray, low: float, high: float) -> bool:
    return bool(low <= values.min() <= values.max() < high)
