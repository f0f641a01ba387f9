"""Write a recurrent op as WHILE loops around its step.

WHILE copies all that it changes on every turn, so one loop over all frames would take a time that
grows with the square of their count. An inner loop fills a few frames, and an outer one files them.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from w2l.graph import kernels
from w2l.graph.kinds import KINDS, WHOLE
from w2l.graph.records import Graph, Op, Origin, Tensor, integers
from w2l.graph.spelling import Speller

FEW = 32  # frames

Body = Callable[[Speller, Tensor, Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


def with_loops(graph: Graph) -> Graph:
    ops: list[Op] = []
    for op in graph.ops:
        ops += _loops(op, graph) if op.kind is kernels.RECURRENT else [op]
    return Graph(graph.inputs, tuple(ops), graph.outputs)


def _then(speller: Speller, kind: str, x: Tensor, **options: Any) -> Tensor:
    output = x.but(shape=KINDS[kind].shape(x.shape, **options))
    return speller.spell(Op(kind, (x,), output, options, origin=Origin(speller.name)), [x])


def _loops(op: Op, graph: Graph) -> list[Op]:
    (sums, first), step = op.inputs, op.options["step"]

    def one_frame(speller: Speller, sums: Tensor, state: Tensor, place: Tensor, _: Tensor) -> Any:
        row = speller.kernel(kernels.GATHER, [sums, place], sums.shape[1:], axis=0)
        given = dict(zip(step.inputs.values(), (row, state), strict=True))
        inner = step.map(lambda x: given.get(x, x))
        speller.made_by |= {each.output: each for each in inner.ops}
        (state,) = inner.outputs.values()
        return speller.reshaped(state, (1, *state.shape)), state

    def few_frames(
        speller: Speller, sums: Tensor, state: Tensor, place: Tensor, end: Tensor
    ) -> Any:
        places = speller.each("add", integers("few", np.arange(FEW)), place)
        some = speller.kernel(kernels.GATHER, [sums, places], (FEW, *sums.shape[1:]), axis=0)
        count = speller.each("minimum", speller.each("sub", end, place), speller.scalar(FEW))
        states = _loop(speller, some, state, count, one_frame)
        last = speller.each("sub", count, speller.scalar(1))
        return states, speller.kernel(kernels.GATHER, [states, last], state.shape, axis=0)

    speller = Speller(graph.inputs.values(), f"{op.output.name}.loop")
    by_time = _then(speller, "axes", sums, order=(1, 0, 2))
    padded = _then(speller, "pad", by_time, amounts=[(0, FEW), (0, 0), (0, 0)], value=0)
    states = _loop(speller, padded, first, speller.scalar(sums.shape[1]), few_frames)
    states = _then(speller, "slice", states, parts=[(None, -FEW, 1), WHOLE, WHOLE])
    result = _then(speller, "axes", states, order=(1, 0, 2))
    return [
        each.but(output=op.output) if y is result else each for y, each in speller.made_by.items()
    ]


def _loop(speller: Speller, sums: Tensor, state: Tensor, end: Tensor, body: Body) -> Tensor:
    """The states up to the frame `end`. `body` gives those of one turn, and the last of them."""
    blank = _then(speller, "slice", sums, parts=[WHOLE, WHOLE, (None, state.shape[-1], 1)])
    start = [blank, state, speller.scalar(0), end, sums]

    def subgraph(compute: Callable[..., Sequence[Tensor]]) -> Graph:
        inner = Speller([], speller.name)
        given = [x.but(name=f"{speller.name}.in{n}", data=None) for n, x in enumerate(start)]
        outputs = {str(n): y for n, y in enumerate(compute(inner, *given))}
        return Graph({x.name: x for x in given}, tuple(inner.made_by.values()), outputs)

    def turn(inner: Speller, states: Tensor, state: Tensor, place: Tensor, *fixed: Tensor) -> Any:
        some, state = body(inner, fixed[1], state, place, fixed[0])
        corner = [place, inner.scalar(0), inner.scalar(0)]
        at = inner.kernel(kernels.PACK, corner, (3,), valuesCount=3)
        states = inner.kernel(kernels.DYNAMIC_UPDATE_SLICE, [states, some, at], states.shape)
        return states, state, inner.each("add", place, inner.scalar(some.shape[0])), *fixed

    goes_on = subgraph(lambda inner, _, __, place, end, ___: [inner.each("less", place, end)])
    options = {"condSubgraphIndex": goes_on, "bodySubgraphIndex": subgraph(turn)}
    return speller.kernel(kernels.WHILE, start, blank.shape, "", **options)
