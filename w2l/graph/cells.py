"""One step of a recurrent layer, written once for the file, for training and for unrolling.

The op "recurrent" reads the sums [rows, time, gates x units] of a dense layer, and a first state.
It gives the state after each frame. An LSTM's state is its output, and then its memory.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from w2l.graph.draft import Draft, unscaled
from w2l.graph.recording import Unsupported, Value
from w2l.graph.records import Graph, Op, Origin
from w2l.graph.simplifying import rewritten

# In Keras's order. "gru" resets after its product, as cuDNN does, and "gru_before" before it.
GATES = {"lstm": "ifco", "gru": "zrh", "gru_before": "zrh", "rnn": "h"}
FUNCTIONS: dict[str, Callable[[Draft, Value], Value]] = {
    "sigmoid": lambda draft, x: draft.op("sigmoid", x),
    "tanh": lambda draft, x: draft.op("tanh", x),
    "relu": lambda draft, x: draft.clipped(x, 0),
    "linear": lambda draft, x: x,
    "hard_sigmoid": lambda draft, x: draft.mul(draft.clipped(draft.add(x, 3), 0, 6), 1 / 6),
}
MOST_UNROLLED = 64  # frames


class Tied:
    """Stands for the layer of a product, all of whose uses are to share one kernel."""

    use_bias = True

    def __init__(self, trainable: bool) -> None:
        self.trainable = trainable


def recurrent(
    draft: Draft, x: Value, state: Value, weights: Any, backwards: bool, **how: str
) -> Value:
    """`weights` are the input's kernel and bias, and the state's. `how` is as `step` takes it.

    The states come in the order in which they are computed.
    """
    for name in {how["activation"], how["gate"]} - FUNCTIONS.keys():
        raise Unsupported(f"its activation {name}")
    (kernel, bias, own, own_bias), origin = (np.array(x, "f") for x in weights), draft.origin
    tied = Tied(getattr(origin.layer, "trainable", True))
    draft.origin = Origin(f"{origin.name}_sums", (*origin.within, origin.name), tied)
    sums = draft.op("dense", x, kernel=kernel, **unscaled(kernel) | {"bias": bias})
    draft.origin = origin._replace(layer=tied)
    sums = draft.sliced(sums, {1: (None, None, -1 if backwards else 1)})
    options = {"kernel": own, **unscaled(own), "bias": own_bias, **how}
    if sums.shape[1] == 1:
        return _unrolled(draft, sums, state, options)
    return draft.op("recurrent", sums, state, **options)


def step(
    draft: Draft,
    sums: Value,
    state: Value,
    product: Callable[[Value, slice], Value],
    cell: str,
    activation: str,
    gate: str,
) -> Value:
    """The next state. `product` multiplies by some columns of the kernel, and adds their bias."""
    units = sums.shape[-1] // len(GATES[cell])

    def part(x: Value, first: int, count: int = 1) -> Value:
        return draft.sliced(x, {-1: (first * units, (first + count) * units, 1)})

    def squashed(x: Value, function: str = activation) -> Value:
        return FUNCTIONS[function](draft, x)

    output = part(state, 0)
    own = product(output, slice(2 * units if cell == "gru_before" else None))
    if cell == "rnn":
        return squashed(draft.add(sums, own))
    if cell == "lstm":
        every = draft.add(sums, own)
        enter, keep, leave = (squashed(part(every, number), gate) for number in (0, 1, 3))
        new = draft.mul(enter, squashed(part(every, 2)))
        memory = draft.add(draft.mul(keep, part(state, 1)), new)
        return draft.joined([draft.mul(leave, squashed(memory)), memory], -1)
    gates = squashed(draft.add(part(sums, 0, 2), part(own, 0, 2)), gate)
    keep, reset = part(gates, 0), part(gates, 1)
    if cell == "gru":
        own = draft.mul(reset, part(own, 2))
    else:
        own = product(draft.mul(reset, output), slice(2 * units, None))
    new = squashed(draft.add(part(sums, 2), own))
    return draft.add(new, draft.mul(keep, draft.sub(output, new)))


def step_graph(rows: int, sums: int, state: int, **how: str) -> Graph:
    """Its dense ops hold no weights. They say which `columns` of the kernel they stand for."""
    draft = Draft()
    inputs = {"sums": draft.input("sums", (rows, sums)), "state": draft.input("h", (rows, state))}

    def product(x: Value, columns: slice) -> Value:
        start, stop, _ = columns.indices(sums)
        blank = np.broadcast_to(np.float32(0), (x.shape[-1], stop - start))
        return draft.op("dense", x, kernel=blank, columns=(start, stop))

    return draft.graph(
        inputs, {"state": step(draft, inputs["sums"], inputs["state"], product, **how)}
    )


def _unrolled(draft: Draft, sums: Value, state: Value, options: Any) -> Value:
    origin, states = draft.origin, []
    how = {key: options[key] for key in ("cell", "activation", "gate")}

    def product(x: Value, columns: slice) -> Value:
        weights = {key: options[key][..., columns] for key in ("kernel", "gain", "bias")}
        inner, draft.origin = (
            draft.origin,
            origin._replace(name=origin.name + "_reset" * bool(columns.start)),
        )
        y, draft.origin = draft.op("dense", x, **weights), inner
        return y

    draft.origin = Origin(f"{origin.name}_step", (*origin.within, origin.name))
    for frame in range(sums.shape[1]):
        row = draft.squeezed(draft.sliced(sums, {1: (frame, frame + 1, 1)}), 1)
        states.append(draft.expanded(state := step(draft, row, state, product, **how), 1))
    joined, draft.origin = draft.joined(states, 1), origin
    return joined


def unrolled(graph: Graph, kept: Any = ()) -> Graph:
    """With each short recurrent layer of a fixed length as ordinary ops, but for those `kept`."""

    def is_short(op: Op) -> bool:
        frames = op.output.shape[1] if op.kind == "recurrent" else None
        named = {op.origin.name, *op.origin.within} & {*kept}
        return isinstance(frames, int) and frames <= MOST_UNROLLED and not named

    def change(draft: Draft, op: Op, inputs: list[Value]) -> Value | None:
        return _unrolled(draft, inputs[0], inputs[1], op.options) if is_short(op) else None

    return rewritten(graph, change) if any(map(is_short, graph.ops)) else graph
