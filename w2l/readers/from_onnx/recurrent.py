"""ONNX's LSTM, GRU and RNN."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from w2l.graph import cells
from w2l.graph.draft import Draft
from w2l.graph.recording import Unsupported, Value, is_constant
from w2l.readers.from_onnx.table import TRANSLATIONS

ORDER = {"lstm": [0, 2, 3, 1], "gru": [0, 1, 2], "rnn": [0]}  # of its gates, for Keras's order
USUAL = {"lstm": [b"Sigmoid", b"Tanh", b"Tanh"], "gru": [b"Sigmoid", b"Tanh"], "rnn": [b"Tanh"]}


def _recurrent(
    draft: Draft,
    x: Value,
    kernels: Value,
    own_kernels: Value,
    biases: Any = None,
    lengths: Any = None,
    first_output: Any = None,
    first_memory: Any = None,
    peepholes: Any = None,
    *,
    cell: str,
    hidden_size: int = 0,
    direction: str = "forward",
    activations: Sequence[bytes] = (),
    layout: int = 0,
    linear_before_reset: int = 0,
    input_forget: int = 0,
) -> list[Value]:
    x, (ways, _, units) = draft.rearranged(x, [1 - layout, layout, 2]), own_kernels.shape
    biases = np.zeros((ways, 2 * kernels.shape[1])) if biases is None else biases
    if not all(map(is_constant, (kernels, own_kernels, biases))):
        raise Unsupported("its weights depend on the input")
    if input_forget or (peepholes is not None and draft.uniform(peepholes) != 0):
        raise Unsupported("input_forget" if input_forget else "its peepholes, P")
    if lengths is not None and draft.uniform(lengths) != x.shape[1]:
        raise Unsupported("its sequence_lens differ from the input's length")
    names = np.reshape(
        [name.decode().lower() for name in activations or USUAL[cell] * ways], (ways, -1)
    )
    if any(len({*each[1:]}) > 1 for each in names):
        raise Unsupported("activations that differ between its input and its output")

    def ordered(weights: np.ndarray) -> np.ndarray:
        return weights.reshape(-1, units, *weights.shape[1:])[ORDER[cell]].reshape(weights.shape).T

    def first(given: Any, way: int) -> Value:
        if given is None:
            return np.zeros((x.shape[0], units), np.float32)
        return draft.squeezed(draft.sliced(given, {layout: (way, way + 1, 1)}), layout)

    outputs, ends, origin = [], [], draft.origin
    for way in range(ways):
        bias, own_bias = np.split(biases[way], 2)
        weights = [*map(ordered, (kernels[way], bias, own_kernels[way], own_bias))]
        parts = [first(each, way) for each in (first_output, first_memory)[: 1 + (cell == "lstm")]]
        kind = "gru_before" if cell == "gru" and not linear_before_reset else cell
        how = {"cell": kind, "gate": str(names[way, 0]), "activation": str(names[way, -1])}
        backwards = bool(way) or direction == "reverse"
        if way:
            draft.origin = origin._replace(name=f"{origin.name}_backward")
        states = cells.recurrent(draft, x, draft.joined(parts, -1), weights, backwards, **how)
        in_order = {1: (None, None, -1 if backwards else 1), -1: (None, units, 1)}
        outputs.append(draft.expanded(draft.sliced(states, in_order), 2))
        ends.append(draft.sliced(states, {1: (-1, None, 1)}))
    y = draft.rearranged(draft.joined(outputs, 2), [0, 1, 2, 3] if layout else [1, 2, 0, 3])
    last = draft.rearranged(draft.joined(ends, 1), [1 - layout, layout, 2])
    return [y, *draft.split(last, -1, [units] * len(parts))]


TRANSLATIONS |= {cell.upper(): functools.partial(_recurrent, cell=cell) for cell in ORDER}
