"""Passes over a whole float graph: fold gains into weights, and find spelt-out activations."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from w2l.graph.draft import Draft
from w2l.graph.kinds import KINDS, PRODUCTS
from w2l.graph.pointwise import POINTWISE
from w2l.graph.recording import Value
from w2l.graph.records import Graph, Op, Tensor
from w2l.graph.sizes import LONGEST, Formula, Scalar, Size, compute, evaluate, require

MOST_OPS = 12  # in a spelt-out activation
TOLERANCE = 1e-3  # a model in float16 divides by 1.4140625 for the root of 2
ACTIVATIONS: list[tuple[str, dict[str, Any]]] = [
    ("swish", {}),
    ("hard_swish", {}),
    ("gelu", {"approximate": False}),
    ("gelu", {"approximate": True}),
]

Change = Callable[[Draft, Op, list[Value]], Value | None]


def with_sizes(option: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(option, tuple | list):
        return tuple(with_sizes(each, change) for each in option)
    return change(option) if isinstance(option, Size | Formula) else option


def replayed(
    draft: Draft, graph: Graph, inputs: Sequence[Value], change: Change = lambda *_: None
) -> dict[str, Tensor]:
    """Record each op again for these inputs, unless `change` gives a result for it."""
    new: dict[Tensor, Value] = dict(zip(graph.inputs.values(), inputs, strict=True))
    lengths: dict[int, Scalar] = {}
    for x in graph.inputs.values():
        for axis in x.free:
            was, now = x.shape[axis], new[x].shape[axis]
            lengths[was.formula[1]] = now
            if now is not was:  # what was simplified holds only for the lengths that it took
                fits = compute("logical_and", now >= was.least, now <= was.most)
                require(fits if was.most < LONGEST else now >= was.least, "the input is too short")
    same = all(new[x].shape[a] is x.shape[a] for x in graph.inputs.values() for a in x.free)
    resized = functools.cache(lambda size: size if same else evaluate(size, lengths))
    for op in graph.ops:
        op = op.but(options={key: with_sizes(x, resized) for key, x in op.options.items()})
        draft.origin, given = op.origin, [new.get(x, x.data) for x in op.inputs]
        result = change(draft, op, given)
        new[op.output] = draft.op(op.kind, *given, **op.options) if result is None else result
    return {key: draft.tensor(new.get(y, y)) for key, y in graph.outputs.items()}


def rewritten(graph: Graph, change: Change = lambda *_: None) -> Graph:
    draft = Draft()
    inputs = {key: draft.input(x.name, x.shape) for key, x in graph.inputs.items()}
    return draft.graph(inputs, replayed(draft, graph, [*inputs.values()], change))


def simplified(graph: Graph) -> Graph:
    """With all that is only a matter of spelling taken out."""
    return folded(rewritten(rewritten(graph), _recognised))


def folded(graph: Graph) -> Graph:
    """A gain and an offset, such as a bias or batch norm, go into the op before them."""

    def change(draft: Draft, op: Op, inputs: list[Value]) -> Value | None:
        below = op.kind == "scale" and draft.maker(inputs[0], "scale", *PRODUCTS)
        if not below or len(graph.readers[op.inputs[0]]) > 1 or not _may_fold(below, op):
            return None
        gain, offset, key = *op.options.values(), "offset" if below.kind == "scale" else "bias"
        parts = {"gain": below.options["gain"] * gain, key: below.options[key] * gain + offset}
        within = (*below.origin.within, *op.origin.within, op.origin.name)
        draft.origin = below.origin._replace(within=tuple(dict.fromkeys(within)))
        return draft.op(below.kind, *below.inputs, **{**below.options, **parts})

    def is_shared(layer: Any) -> bool:
        return sum(op.origin.layer is layer for op in products) > len(_kernels_of(layer))

    def _may_fold(below: Op, op: Op) -> bool:
        """A layer that is used twice must stay the same in both places. Rescaling stays a layer."""
        ours, theirs = op.origin.layer, below.origin.layer
        stands_alone = type(ours).__name__ == "Rescaling" or (
            _kernels_of(theirs) and is_shared(theirs)
        )
        return ours is theirs or not stands_alone

    def idle(draft: Draft, op: Op, inputs: list[Value]) -> Value | None:
        """As where a GELU was spelt out as twice itself, and then halved."""
        unit = op.kind == "scale" and (op.options["gain"] == 1).all()
        return inputs[0] if unit and not op.options["offset"].any() else None

    products = [op for op in graph.ops if op.kind in PRODUCTS]
    return rewritten(rewritten(graph, change), idle)


def _kernels_of(layer: Any) -> list[Any]:
    return [each for each in getattr(layer, "weights", ()) if "kernel" in each.name]


def _recognised(draft: Draft, op: Op, inputs: list[Value]) -> Value | None:
    """There are too many spellings of GELU and swish to list. So each small knot of arithmetic on
    one tensor is run on test values, and is replaced if it gives what one of those gives."""
    if op.kind != "mul" or not all(map(draft.is_data, inputs)):
        return None
    end = op.but(inputs=tuple(inputs))
    front, inside = set(inputs), [end]
    order = {tensor: place for place, tensor in enumerate(draft.made_by)}
    while len(front) > 1 or len(inside) == 1:
        below = draft.made_by.get(max(front, key=lambda x: order.get(x, -1)))
        if not below or len(inside) == MOST_OPS or not _same_for_all_values(below):
            return None
        front, inside = front - {below.output} | set(below.inputs), [below, *inside]
    for _ in range(3):  # a gain may come before both branches
        (source,) = front
        if (found := _matched(draft, source, inside)) is not None:
            return found
        if not (below := draft.maker(source, "scale")) or not _same_for_all_values(below):
            break
        front, inside = set(below.inputs), [below, *inside]
    return None


def _same_for_all_values(op: Op) -> bool:
    plain = op.kind in POINTWISE and op.kind != "mark" and all(x.data is None for x in op.inputs)
    return plain and all(np.size(each) == 1 for each in op.options.values())


def _matched(draft: Draft, source: Tensor, ops: list[Op]) -> Value | None:
    x = np.append(np.linspace(-9, 9, 181), [-1e3, -100, -30, 30, 100, 1e3]).astype(np.float32)
    values, best = {source: x}, (TOLERANCE, "", dict[str, Any](), 1.0)
    for op in ops:
        values[op.output] = KINDS[op.kind].function(*map(values.get, op.inputs), **op.options)  # type: ignore[misc]
    found = values[ops[-1].output]
    gain = float(f"{found[-1] / x[-1]:.4g}")
    for kind, options in ACTIVATIONS if source.is_float and gain and np.isfinite(gain) else ():
        expected = KINDS[kind].function(x, **options)  # type: ignore[misc]
        if (error := (np.abs(found / gain - expected) / np.maximum(x, 1)).max()) < best[0]:
            best = error, kind, options, gain
    return draft.mul(draft.op(best[1], source, **best[2]), best[3]) if best[1] else None
