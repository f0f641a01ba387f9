"""Keras's recurrent layers, which are taken whole."""

from typing import Any

import numpy as np
from keras import layers as stock

from w2l.graph import cells
from w2l.graph.draft import Draft
from w2l.graph.recording import Unsupported, Value

CELLS = {stock.LSTMCell: "lstm", stock.GRUCell: "gru", stock.SimpleRNNCell: "rnn"}


def translated(layer: Any, masked: bool, draft: Draft, x: Value, *first: Value) -> list[Value]:
    """What the layer gives: its output, and with `return_state` each of its states."""
    if layer.stateful:
        raise Unsupported("stateful=True; pass initial_state as an input, and set return_state")
    if masked:
        raise Unsupported("a mask; a file takes one example, so leave out the Masking layer")
    given, last, backwards = list(first), [], layer.go_backwards
    for cell in getattr(layer.cell, "cells", [layer.cell]):
        kind = next((x for k, x in CELLS.items() if type(cell).call is k.call), None)
        if kind is None:
            raise Unsupported(f"its cell {type(cell).__name__}; use an LSTM, a GRU or a SimpleRNN")
        count, zeros = 1 + (kind == "lstm"), np.zeros((x.shape[0], cell.units), np.float32)
        state = draft.joined([given.pop(0) if first else zeros for _ in range(count)], -1)
        bias = np.array(cell.bias) if cell.use_bias else np.zeros(cell.kernel.shape[1])
        bias, own_bias = bias if bias.ndim == 2 else (bias, 0 * bias)
        weights = cell.kernel.numpy(), bias, cell.recurrent_kernel.numpy(), own_bias
        how = {
            "cell": "gru_before" if kind == "gru" and not cell.reset_after else kind,
            "activation": _name(cell.activation),
            "gate": _name(getattr(cell, "recurrent_activation", cell.activation)),
        }
        states = cells.recurrent(draft, x, state, weights, backwards, **how)
        x, backwards = draft.sliced(states, {-1: (None, cell.units, 1)}), False
        end = draft.squeezed(draft.sliced(states, {1: (-1, None, 1)}), 1)
        last += draft.split(end, -1, [cell.units] * count)
        draft.origin = draft.origin._replace(name=f"{draft.origin.name}_next")
    return [x if layer.return_sequences else last[-count], *last * layer.return_state]


def _name(function: Any) -> str:
    name = getattr(function, "__name__", type(function).__name__)
    return name if function.__module__.startswith("keras.") else f"{name}, which is your own"
