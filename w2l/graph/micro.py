"""What TFLite Micro needs of a graph, and what it cannot run."""

from w2l.errors import InputError
from w2l.graph import kernels, ops
from w2l.graph.passes import SIGNED
from w2l.graph.records import Graph, Op, integers

MOST_JOINED = 10


def for_micro(graph: Graph) -> Graph:
    """`graph` has its final types."""
    if not any(tensor.dtype in SIGNED for tensor in graph.tensors):
        raise InputError("TFLite Micro has no uint8 kernels; quantize with the scheme int8")
    for op in graph.ops:
        two_bits = any(tensor.dtype == "int2" for tensor in op.inputs)
        if reason := "it has no 2-bit kernels" if two_bits else op.kind.not_on_micro(op):
            raise InputError(
                f"{op.output.name} cannot run on TFLite Micro, since {reason}; change that "
                "layer, or export for LiteRT"
            )
    return Graph(graph.inputs, tuple(x for op in graph.ops for x in _short(op)), graph.outputs)


def _short(op: Op) -> list[Op]:
    """In place of a join of more tensors than Micro takes."""
    if op.kind is not kernels.CONCATENATION or len(op.inputs) <= MOST_JOINED:
        return [op]
    x, axis, name = op.inputs[0], op.options["axis"], op.output.name
    if {*op.inputs} == {x} and x.ndim == 4 and axis in (1, 2) and x.shape[axis] == 1:
        size = integers(f"{name}.size", op.output.shape[1:3])
        # With pixels' centres, no rounding can pick a neighbour along the axis that stays.
        return [
            Op(kernels.RESIZE_NEAREST_NEIGHBOR, (x, size), op.output, {"halfPixelCenters": True})
        ]
    starts = range(0, len(op.inputs), MOST_JOINED)
    parts = [
        ops.join(op.inputs[n : n + MOST_JOINED], f"{name}.{len(starts)}.{n}", axis) for n in starts
    ]
    return [*parts, *_short(op.but(inputs=tuple(part.output for part in parts)))]
