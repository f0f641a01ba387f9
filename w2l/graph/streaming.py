"""How a graph uses time, and the pass that lets a causal one run chunk by chunk."""

from dataclasses import dataclass
from typing import Any

from w2l.graph import ops
from w2l.graph.records import TIME, Graph, Op, Tensor

FRAME_BY_FRAME = {"ADD", "LEAKY_RELU", "MINIMUM", "QUANTIZE", "SOFTMAX"}


@dataclass(frozen=True)
class Reach:
    """Frame t of a tensor depends on the input frames from t * stride + first to that + last."""

    stride: int = 1
    first: int = 0
    last: int = 0


def receptive_field(graph: Graph) -> int | None:
    """How many input frames an output frame depends on, or None if some of them come after it."""
    reaches = {tensor: Reach() for tensor in graph.inputs.values()}
    for op in graph.ops:
        reach = _reach_after(op, [reaches[x] for x in op.inputs if x in reaches])
        if reach is None:
            return None
        reaches[op.output] = reach
    (output,) = (reaches[tensor] for tensor in graph.outputs.values())
    return 1 - output.first if output.last <= 0 else None


def _reach_after(op: Op, inputs: list[Reach]) -> Reach | None:
    stride, first, last = (
        inputs[0].stride,
        min(r.first for r in inputs),
        max(r.last for r in inputs),
    )
    options = op.options
    if "strideW" in options:
        size = options.get("filterWidth") or op.inputs[1].shape[TIME]
        if options["padding"] == "SAME" and size > 1:
            return None
        ahead = (size - 1) * options.get("dilationWFactor", 1) * stride
        return Reach(stride * options["strideW"], first, last + ahead)
    if op.kind == "PAD":
        before, after = _along_time(op.inputs[1])
        return None if after else Reach(stride, first - before * stride, last - before * stride)
    if op.kind == "STRIDED_SLICE":
        start, _, step = map(_along_time, op.inputs[1:])
        moved = Reach(stride, first + start * stride, last + start * stride)
        return moved if start >= 0 and step == 1 else None
    joins_channels = op.kind == "CONCATENATION" and options["axis"] != TIME
    return Reach(stride, first, last) if joins_channels or op.kind in FRAME_BY_FRAME else None


def _along_time(constant: Tensor) -> Any:
    assert constant.data is not None
    return constant.data[TIME].tolist()


def with_state(graph: Graph) -> Graph:
    """Wherever zeros stand in for the past, take the last frames of the previous chunk instead."""
    inputs, outputs, steps = dict(graph.inputs), dict(graph.outputs), []
    for op in graph.ops:
        amounts = op.inputs[1].data if op.kind == "PAD" else None
        if amounts is None or not amounts[TIME, 0]:
            steps.append(op)
            continue
        x, name, frames = op.inputs[0], f"state{len(inputs)}", int(amounts[TIME, 0])
        if amounts.sum() > frames:  # it pads another axis too
            others = [(0, 0) if axis == TIME else pair for axis, pair in enumerate(amounts)]
            steps.append(ops.pad(x, f"{name}.padded", others))
            x = steps[-1].output
        inputs[name] = x.with_length(name, frames).but(free=frozenset())
        latest = [slice(-frames, None) if axis == TIME else slice(None) for axis in range(4)]
        keep = ops.crop(op.output, f"{name}.next", latest)
        outputs[name] = keep.output.but(free=frozenset())
        steps.append(Op("CONCATENATION", (inputs[name], x), op.output, {"axis": TIME}))
        steps.append(Op(keep.kind, keep.inputs, outputs[name], keep.options))
    return Graph(inputs, tuple(steps), outputs)
