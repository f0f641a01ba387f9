"""Watch each call of a quantizer or a quantized layer, for calibration, lowering and checks."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import tensorflow as tf


@dataclass(frozen=True)
class Call:
    layer: Any  # a FakeQuant or a QuantLayer
    inputs: Sequence[tf.Tensor]
    output: tf.Tensor


Watcher = Callable[[Call], tf.Tensor | None]  # a tensor that it returns replaces the output

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextlib.contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Hand over each call as it ends. No tensor is kept, so a large model's memory stays small."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


@contextlib.contextmanager
def recording() -> Iterator[list[Call]]:
    """Collect every call, in the order they end."""
    calls: list[Call] = []
    with watching(calls.append):
        yield calls


def record(layer: Any, inputs: Any, output: tf.Tensor) -> tf.Tensor:
    if watcher := _watcher.get():
        output = tf.identity(output)  # a tensor of its own, even where the layer changed nothing
        changed = watcher(Call(layer, tf.nest.flatten(inputs), output))
        return output if changed is None else changed
    return output
