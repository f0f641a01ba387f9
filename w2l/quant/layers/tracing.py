"""A record of which layer made which tensor, for calibration, lowering and the parity check."""

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import tensorflow as tf


@dataclass(frozen=True)
class Call:
    layer: Any  # a FakeQuant or a QuantLayer
    inputs: Sequence[tf.Tensor]
    output: tf.Tensor


_calls: ContextVar[list[Call] | None] = ContextVar("calls", default=None)


@contextlib.contextmanager
def recording() -> Iterator[list[Call]]:
    """Collect every call of a quantizer or a quantized layer, in the order they end."""
    calls: list[Call] = []
    token = _calls.set(calls)
    try:
        yield calls
    finally:
        _calls.reset(token)


def record(layer: Any, inputs: Any, output: tf.Tensor) -> tf.Tensor:
    calls = _calls.get()
    if calls is not None:
        output = tf.identity(output)  # a tensor of its own, even where the layer changed nothing
        calls.append(Call(layer, tf.nest.flatten(inputs), output))
    return output
