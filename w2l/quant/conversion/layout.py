"""Take out the transposes that a channels-first model is full of.

A reader puts one before and one after each layer that needs its channels last. This pass carries
each down past every op that does not care, until it meets its opposite and both vanish.
"""

from collections.abc import Sequence
from typing import Any

from keras import layers as stock

from w2l.quant.conversion.graph import Graph, Node, make
from w2l.quant.layers import moves
from w2l.quant.layers.attention import FloatMatMul, QuantLogSoftmax, QuantSoftmax
from w2l.quant.layers.concatenate import QuantConcatenate
from w2l.quant.layers.dense import QuantDense
from w2l.quant.layers.gates import QuantGLU
from w2l.quant.layers.norm import FloatNorm
from w2l.quant.layers.pooling import QuantMean

Order = Sequence[int | None]

ON_CHANNELS = (QuantDense, FloatNorm, QuantSoftmax, QuantLogSoftmax)
ON_NAMED_AXES = (QuantConcatenate, QuantGLU, moves.Join, moves.Max, moves.Slice, moves.Pad)


def channels_last(graph: Graph) -> Graph:
    made: dict[tuple[Any, ...], Node] = {}

    def rearranged(x: Node, order: Order, like: Node) -> Node:
        if x.op is moves.Rearrange:
            x, order = x.inputs[0], [a if a is None else x.options["order"][a] for a in order]
        if list(order) == list(range(len(x.shape))):
            return x
        if len(order) == len(x.shape) and all(
            axis == place or (x.shape[place] == 1 and (axis is None or x.shape[axis] == 1))
            for place, axis in enumerate(order)
        ):
            return x
        if (x, *order) not in made:
            node = make(moves.Rearrange, f"{x.name}_axes", x, order=list(order))
            made[x, *order] = node.but(origin=like.origin)
        return made[x, *order]

    def change(node: Node, _: Node) -> Node:
        if node.op is moves.Rearrange:
            return rearranged(node.inputs[0], node.options["order"], node)
        if node.op is FloatMatMul:
            return without_spare_axes(node)
        for lead in (x for x in node.inputs if x.op is moves.Rearrange):
            order, rank = lead.options["order"], len(lead.inputs[0].shape)
            if (options := _options_under(node, order, rank)) is not None:
                back = [order.index(axis) if axis in order else None for axis in range(rank)]
                inputs = tuple(rearranged(x, back, node) for x in node.inputs)
                shape = tuple(1 if place is None else node.shape[place] for place in back)
                return rearranged(
                    node.but(inputs=inputs, options=options, shape=shape), order, node
                )
        return node

    def without_spare_axes(node: Node) -> Node:
        rank = len(node.shape)
        kept = [a for a in range(rank) if node.shape[a] != 1 or a >= rank - 2]
        inputs = tuple(rearranged(x, kept, node) for x in node.inputs)
        bare = node.but(inputs=inputs, shape=tuple(node.shape[axis] for axis in kept))
        return rearranged(bare, [kept.index(a) if a in kept else None for a in range(rank)], node)

    return graph.rewrite(change)


def _options_under(node: Node, order: Order, rank: int) -> dict[str, Any] | None:
    """The node's options if it ran before a rearrangement, not after; None if it cannot."""
    options, keeps_last = dict(node.options), order[-1] == rank - 1
    new = [place for place, axis in enumerate(order) if axis is None]
    if len(node.shape) != len(order) or any(node.shape[place] != 1 for place in new):
        return None
    if node.is_a(*ON_CHANNELS) or any(value.size > 1 for value in node.weights.values()):
        movable = keeps_last and (node.is_a(*ON_CHANNELS) or node.op.is_pointwise)
    else:
        is_mean = node.is_a(QuantMean) and "axis" in options
        free = getattr(node.op, "is_pointwise", False) or node.op is stock.Dropout
        movable = free or is_mean or node.is_a(*ON_NAMED_AXES)
    if not movable or options.get("causal") or options.get("noise_shape"):
        return None
    for key, value in node.options.items():
        if key in ("axis", "axes"):
            many = isinstance(value, list)
            axes = [order[a] for a in (value if many else [value]) if order[a] is not None]
            if not axes:
                return None
            options[key] = axes if many else axes[0]
        elif key in ("parts", "amounts"):
            nothing = [None] * 3 if key == "parts" else [0, 0]
            options[key] = [
                value[order.index(a) - 1] if a in order else nothing for a in range(1, rank)
            ]
    return options
