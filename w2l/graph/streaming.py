"""How a graph uses time, and the pass that lets a causal one run chunk by chunk."""

from typing import Any

from w2l.graph import kernels, ops
from w2l.graph.records import Graph, Op, Span


def _reach(graph: Graph) -> Span | Op:
    """The input frames that an output frame reads, or else the op that makes it read later ones."""
    spans = {tensor: Span() for tensor in graph.inputs.values()}
    ahead_since: dict[Any, Any] = {}
    for op in graph.ops:
        below, own = [spans[x] for x in op.inputs if x in spans], op.kind.span(op)
        if not below:  # a constant
            continue
        if own is None or len(op.output.free) != 1 or len({span.stride for span in below}) != 1:
            return op
        stride = below[0].stride
        first = min(span.first for span in below) + own.first * stride
        last = max(span.last for span in below) + own.last * stride
        spans[op.output] = Span(stride * own.stride, first, last)
        if last > 0:
            ahead_since[op.output] = next(filter(None, map(ahead_since.get, op.inputs)), op)
    (output,) = graph.outputs.values()
    return ahead_since.get(output, spans[output])


def receptive_field(graph: Graph) -> int | None:
    """How many input frames an output frame depends on, or None if some of them come after it."""
    reach = _reach(graph)
    return 1 - reach.first if isinstance(reach, Span) else None


def remembers(graph: Graph) -> bool:
    """Whether it has a recurrent layer, which reaches back beyond the receptive field."""
    return any(op.kind is kernels.RECURRENT for op in graph.ops)


def obstacle(graph: Graph) -> str | None:
    """The first layer that keeps a graph from streaming."""
    reach = _reach(graph)
    return reach.output.name.split(".")[0] if isinstance(reach, Op) else None


def with_state(graph: Graph) -> Graph:
    """Wherever zeros stand in for the past, take the last frames of the previous chunk instead."""
    inputs, outputs, steps = dict(graph.inputs), dict(graph.outputs), []
    for op in graph.ops:
        if op.kind is kernels.RECURRENT:
            name = f"state{len(inputs)}"
            inputs[name] = op.inputs[1].but(name=name, data=None)
            keep = ops.crop(op.output, f"{name}.last", [slice(None), slice(-1, None), slice(None)])
            flat = ops.reshape(keep.output, f"{name}.next", inputs[name].shape)
            steps += [op.but(inputs=(op.inputs[0], inputs[name])), keep, flat]
            outputs[name] = flat.output
            continue
        amounts, time = op.inputs[1].data if op.kind is kernels.PAD else None, op.output.time
        if amounts is None or not amounts[time, 0]:
            steps.append(op)
            continue
        x, name, frames = op.inputs[0], f"state{len(inputs)}", int(amounts[time, 0])
        if amounts.sum() > frames:  # it pads another axis too
            others = [(0, 0) if axis == time else pair for axis, pair in enumerate(amounts)]
            steps.append(ops.pad(x, f"{name}.padded", others))
            x = steps[-1].output
        inputs[name] = x.with_length(name, frames)
        latest = [slice(-frames, None) if axis == time else slice(None) for axis in range(x.ndim)]
        keep = ops.crop(op.output, f"{name}.next", latest)
        outputs[name] = inputs[name].but(name=keep.output.name)
        steps.append(Op(kernels.CONCATENATION, (inputs[name], x), op.output, {"axis": time}))
        steps.append(keep.but(output=outputs[name]))
    return Graph(inputs, tuple(steps), outputs)
