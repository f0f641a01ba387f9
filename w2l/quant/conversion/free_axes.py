"""Find the free axes by reading a model at two lengths: they are those whose sizes differ.

A reader then never meets an unknown size. Whatever a model computes from its input's length, such
as the target of a reshape or an all-true mask, is a plain constant to it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from w2l.errors import InputError
from w2l.quant.conversion.draft import refusal, sizes_of
from w2l.quant.conversion.graph import Graph, Node, Unsupported
from w2l.quant.layers.constant import QuantConstant
from w2l.quant.layers.moves import Slice

LONGEST_TABLE = 6000  # input frames that a table of positions is kept for, unless it ends sooner


class WrongLength(InputError):
    """The model does not take an input of this length."""


def read_at_two_lengths(
    read: Callable[[int], Graph], pairs: Sequence[tuple[int, int]], unit: int = 1
) -> Graph:
    """`read` raises WrongLength where a model cannot take one, and the next pair is tried.

    The lengths count frames, and each frame is `unit` steps of the input.
    """
    errors = []
    for lengths in pairs:
        try:
            short, long = (read(length * unit) for length in lengths)
        except WrongLength as error:
            errors.append(error)
            continue
        graph = _merged(short, long)
        if not any(node.options.get("fitted") for node in graph.nodes):
            return graph
        works, fails = lengths[1], LONGEST_TABLE + 1
        while fails - works > 1:
            middle = (works + fails) // 2
            try:
                long, works = read(middle * unit), middle
            except WrongLength:
                fails = middle
        return _merged(short, long)
    raise errors[0]


def _merged(short: Graph, long: Graph) -> Graph:
    if [node.op for node in short.nodes] != [node.op for node in long.nodes]:
        raise refusal(["this model (its ops depend on the length of its input)"])
    twins, faults = dict(zip(long.nodes, short.nodes, strict=True)), []

    def merge(node: Node, old: Node) -> Node:
        twin = twins[old]
        shape = tuple(a if a == b else None for a, b in zip(old.shape, twin.shape, strict=True))
        try:
            return node.but(shape=shape, **_for_any_length(old, twin))
        except Unsupported as fault:
            faults.append(f"{node.name} ({fault})")
            return node

    graph = long.rewrite(merge)
    if faults:
        raise refusal(faults)
    return graph


def _for_any_length(long: Node, short: Node) -> dict[str, Any]:
    """The options and weights that serve both."""
    options = dict(long.options)
    if long.op is keras.layers.Reshape:
        pairs = zip(long.shape[1:], short.shape[1:], strict=True)
        options["target_shape"] = [a if a == b else -1 for a, b in pairs]
        if options["target_shape"].count(-1) > 1:
            raise Unsupported("a reshape with two free axes")
    elif long.op is Slice:
        sizes = (sizes_of(node.inputs[0])[1:] for node in (long, short))
        axes = zip(options["parts"], short.options["parts"], *sizes, strict=True)
        options["parts"] = [
            [_bound(a, b, m, n) for a, b in zip(ours, theirs, strict=True)]
            for ours, theirs, m, n in axes
        ]
    elif long.op is QuantConstant and long.shape != short.shape:
        table, start = (
            np.broadcast_to(node.weights["kernel"], sizes_of(node.inputs[0])[1:])
            for node in (long, short)
        )
        if not np.allclose(table[tuple(map(slice, start.shape))], start, atol=1e-4):
            raise Unsupported("a constant whose values depend on the length of the input")
        return {"options": {"shape": table.shape, "fitted": True}, "weights": {"kernel": table}}
    elif not all(
        ours.shape == theirs.shape and np.array_equal(ours[..., :64], theirs[..., :64])
        for ours, theirs in zip(long.weights.values(), short.weights.values(), strict=True)
    ) or any(
        isinstance(value, list | int | float) and value != short.options[key]
        for key, value in options.items()
    ):
        raise Unsupported("it depends on the length of the input")
    return {"options": options}


def _bound(ours: Any, theirs: Any, our_size: int, their_size: int) -> int | None:
    """An end of a slice counts from the start of its axis, or else from the end."""
    if ours == theirs:
        return ours
    if None in (ours, theirs) or ours - our_size != theirs - their_size:
        raise Unsupported("a slice that depends on the length of the input")
    return min(ours - our_size, 0) or None
