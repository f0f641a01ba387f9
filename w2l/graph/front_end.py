"""Find a front end inside a model. Its energies span far more than 8 bits hold."""

from w2l.graph.kinds import PRODUCTS
from w2l.graph.records import Graph, Op, Tensor

MOST_PRODUCTS = 2  # a Fourier transform and the mel filters


def before_logarithms(graph: Graph) -> set[Tensor]:
    """The tensors that must stay in float, since a logarithm magnifies their smallest values.

    That is all back to the input for a front end, and otherwise back to the last product.
    """
    made_by: dict[Tensor, Op] = {op.output: op for op in graph.ops}
    depth = dict.fromkeys(graph.inputs.values(), 0)  # in products; only the data has one
    for op in graph.ops:
        if below := [depth[x] for x in op.inputs if x in depth]:
            depth[op.output] = max(below) + (op.kind in PRODUCTS)
    found: set[Tensor] = set()
    for log in (op for op in graph.ops if op.kind == "log" and op.output in depth):
        pending, is_front = list(log.inputs), depth[log.output] <= MOST_PRODUCTS
        while pending:
            maker = made_by.get(x := pending.pop())
            if x in found or x not in depth or (maker and maker.kind in PRODUCTS and not is_front):
                continue
            found.add(x)
            if maker and maker.kind not in ("exp", "sigmoid", "softmax"):
                pending += maker.inputs
    return found
