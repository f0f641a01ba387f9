"""Find norms, GELU, swish and hard swish where they are spelt out in small ops.

There are too many spellings to list. So each small knot of arithmetic on one tensor is run on
test values, and is replaced if it gives what one of those ops gives.
"""

from typing import Any

import numpy as np

from w2l.quant.conversion.graph import Graph, Node, make
from w2l.quant.layers.arithmetic import FloatDivide, QuantMultiply
from w2l.quant.layers.functions import QuantGELU, QuantHardSwish
from w2l.quant.layers.gates import QuantSwish
from w2l.quant.layers.norm import FloatNorm
from w2l.quant.layers.pooling import FloatSum, QuantMean
from w2l.quant.layers.rescaling import QuantRescaling

MOST_NODES = 12
TOLERANCE = 1e-3  # a model in float16 divides by 1.4140625 for the root of 2


def recognise(graph: Graph) -> Graph:
    return graph.rewrite(lambda node, _: _known(node) or _sum_as_mean(node))


def _gain(gain: float) -> dict[str, np.ndarray]:
    return {"kernel": np.full((1, 1), gain, np.float32), "bias": np.zeros(1, np.float32)}


def _scaled(x: Node, name: str, gain: float) -> Node:
    weights = _gain(gain)
    return make(QuantRescaling, name, x, weights=weights).but(folds=True, origin=x.origin)


def _sum_as_mean(node: Node) -> Node:
    """A sum of a fixed number of values has an integer form."""
    sizes: list[Any] = (
        [node.inputs[0].shape[a] for a in node.options["axis"]] if node.op is FloatSum else [None]
    )
    if None in sizes:
        return node
    return _scaled(node.but(op=QuantMean), f"{node.name}_sum", float(np.prod(sizes)))


def _knot(end: Node) -> tuple[Node, list[Node]] | None:
    """The one tensor that both inputs of `end` come from, and the nodes between, first to last."""

    def ancestors(node: Node, depth: int) -> list[Node]:
        simple = getattr(node.op, "is_pointwise", False) or node.op is QuantMean
        if not (depth and simple) or node.placed or any(w.size > 1 for w in node.weights.values()):
            return [node]
        return [*(x for below in node.inputs for x in ancestors(below, depth - 1)), node]

    order = list(dict.fromkeys(ancestors(end, MOST_NODES // 2 + 2)))
    front, inside = set(end.inputs), [end]
    for node in reversed(order[:-1]):
        if front == {node} and len(inside) > 1 and not _only_centres(node, inside):
            return node, inside[::-1]
        if node in front and len(inside) < MOST_NODES and set(node.inputs) <= set(order):
            front, inside = front - {node} | set(node.inputs), [*inside, node]
    return None


def _only_centres(node: Node, inside: list[Node]) -> bool:
    """In a layer norm, both inputs come from x - mean(x), and the norm begins before that."""
    means = [x for x in node.inputs if x.op is QuantMean and x.inputs[0] in node.inputs]
    return bool(means) and any(each.op is QuantMean for each in inside)


def _run(nodes: list[Node], source: Node, x: np.ndarray) -> np.ndarray:
    values: dict[Node, Any] = {source: x}
    for node in nodes:
        layer, inputs = node.layer(), [values[below] for below in node.inputs]
        if node.weights:
            layer.build(inputs[0].shape)
            node.fill(layer)
        values[node] = layer(node.argument(inputs))
    return np.asarray(values[nodes[-1]])


def _known(end: Node) -> Node | None:
    if end.op not in (QuantMultiply, FloatDivide) or not (knot := _knot(end)):
        return None
    source, nodes = knot
    candidates: list[tuple[Any, dict[str, Any]]] = [(QuantSwish, {}), (QuantHardSwish, {})]
    candidates += [(QuantGELU, {"approximate": form}) for form in (False, True)]
    if means := [node for node in nodes if node.op is QuantMean]:
        offsets = [float(node.weights["bias"][0]) for node in nodes if node.weights]
        options = {"axis": means[0].options["axis"], "epsilon": max([*offsets, 0.0])}
        options["weights"] = _gain(1)
        candidates = [(FloatNorm, options | {"center": center}) for center in (True, False)]
    rng = np.random.default_rng(0)
    x = rng.normal(1, 3, [2, *(max(size or 0, 1) if size else 9 for size in source.shape[1:])])
    x[1] *= 1e-3  # a faint example tests epsilon
    x = x.astype(np.float32)
    found = _run(nodes, source, x)
    best: tuple[float, Node | None] = TOLERANCE, None
    for op, options in candidates if found.shape == x.shape else ():
        node = make(op, end.name, source, **options).but(origin=end.origin)
        expected = _run([node], source, x)
        gain = float(f"{np.vdot(found, expected) / np.vdot(expected, expected):.3g}")
        if gain and (error := np.abs(found / gain - expected).max()) < best[0]:
            best = error, node if gain == 1 else _scaled(node, f"{end.name}_gain", gain)
    return best[1]
