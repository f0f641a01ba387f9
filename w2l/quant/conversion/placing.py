"""Which nodes of a plan stay in float, and the channel scales around w8a8's products."""

from collections.abc import Collection

import numpy as np

from w2l.errors import InputError
from w2l.quant.conversion.plan import Node, Plan, make
from w2l.quant.conversion.recipe import Recipe
from w2l.quant.layers.activations import QuantReLU
from w2l.quant.layers.base import QuantLayer
from w2l.quant.layers.rescaling import QuantRescaling
from w2l.quant.layers.weighted import WeightedLayer
from w2l.schema import did_you_mean


def is_product(node: Node) -> bool:
    """A convolution or a dense layer."""
    return node.is_a(WeightedLayer) and not node.is_a(QuantRescaling)


def _must_be_float(node: Node, recipe: Recipe) -> bool:
    if node.in_float or {node.name, *node.origin} & {*recipe.keep_float}:
        return True
    if recipe.products_only:
        # Eight bits are too few for a waveform, and the layer that reads it is tiny.
        on_waveform = is_product(node) and node.inputs[0].shape[1:] == (None, 1)
        return on_waveform or node.shared or not is_product(node)
    over_free_axis = node.op is QuantRescaling and node.shape[-1] is None
    return over_free_axis or (node.is_a(QuantLayer) and not node.op.has_integer_kernel)


def float_nodes(plan: Plan, recipe: Recipe) -> Collection[Node]:
    """Those that must be, and the cheap ones that would only be rounded on the way to those."""
    known = {name for node in plan.nodes for name in (node.name, *node.origin)}
    for name in {*recipe.keep_float} - known - {"input", "output"}:
        raise InputError(f"keep_float names {name}, which is no layer; {did_you_mean(name, known)}")
    forced = {node for node in plan.nodes if _must_be_float(node, recipe)}
    if "input" in recipe.keep_float:
        forced.update(plan.inputs)
    cheap = [node for node in plan.nodes if node.op and not is_product(node) and not node.placed]
    after, before, only_before = set(forced), set(forced), set(forced)
    for node in cheap:
        if after.intersection(node.values):
            after.add(node)
    for node in reversed(cheap):
        if before.intersection(plan.readers[node]):
            before.add(node)
        if only_before.issuperset(plan.readers[node]):
            only_before.add(node)
    return only_before | (after & before)


def with_channel_scales(plan: Plan, recipe: Recipe) -> Plan:
    """A float gain for each channel, before and after each integer product. All start at 1, and
    `quality.channels` moves the differences between channels into them."""
    narrowed: dict[Node, Node] = {}  # attention's three projections share one

    def gains(x: Node, name: str) -> Node:
        weights = {"kernel": np.ones((1, 1), np.float32)}
        return make(QuantRescaling, name, x, weights=weights, use_bias=False)

    def change(node: Node, _: Node) -> Node:
        if _must_be_float(node, recipe):
            return node
        (x,), cap = node.inputs, node.options.get("max_value")
        if x not in narrowed:
            narrowed[x] = gains(x, f"{node.name}_before")
        options = {**node.options, "max_value": None}  # a cap holds only for the true values
        y = gains(node.but(inputs=(narrowed[x],), options=options), f"{node.name}_after")
        return make(QuantReLU, f"{node.name}_cap", y, max_value=cap) if cap else y

    return plan.rewrite(change)
