"""Write ops of a float graph in terms of those that have integer kernels, where possible."""

import math

from w2l.graph.draft import MOST_PARTS, Draft
from w2l.graph.recording import Value
from w2l.graph.records import Graph, Op
from w2l.graph.simplifying import folded, rewritten
from w2l.graph.sizes import Size

FAR = 1e3  # a limit beyond this is only a guard, and taking it away would cost all precision
NEAR = 1e-3  # and one this close above zero guards a root or a logarithm


def with_integer_forms(graph: Graph) -> Graph:
    return folded(rewritten(graph, _change))


def _change(draft: Draft, op: Op, inputs: list[Value]) -> Value | None:
    if not (op.output.is_float and inputs and all(map(draft.is_data, inputs))):
        return None
    x = inputs[0]
    if op.kind == "clip":
        return _as_relu(draft, x, **op.options)
    if op.kind in ("maximum", "minimum"):
        excess = draft.clipped(draft.sub(*inputs), 0)
        return draft.add(inputs[1], excess) if op.kind == "maximum" else draft.sub(x, excess)
    if op.kind == "sum":  # over a free axis, it has no bound that a range could hold
        count = math.prod(x.shape[axis] for axis in op.options["axes"])
        return (
            None if isinstance(count, Size) else draft.mul(draft.op("mean", x, **op.options), count)
        )
    if op.kind == "broadcast":
        shape = op.options["shape"]
        idle = [axis for axis, size in enumerate(shape) if axis and size == 1]
        x = draft.squeezed(draft.with_rank(x, len(shape)), idle)  # a layer takes five axes at most
        for axis, size in enumerate(n for place, n in enumerate(shape) if place not in idle):
            if size != x.shape[axis] and not isinstance(size, Size) and size <= MOST_PARTS:
                x = draft.op("join", *[x] * size, axis=axis)
        return draft.op("broadcast", draft.expanded(x, idle), shape=shape)
    return None


def _as_relu(draft: Draft, x: Value, low: float, high: float) -> Value | None:
    if low == -math.inf and abs(high) < FAR:
        return draft.sub(high, draft.clipped(draft.sub(high, x), 0))
    if low == 0 or abs(low) >= FAR or 0 < low < NEAR:
        return None
    return draft.add(draft.op("clip", draft.sub(x, low), low=0.0, high=high - low), low)
