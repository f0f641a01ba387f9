"""Compile the quantizers' arithmetic with XLA, in a graph that is not compiled as a whole.

Op by op, each line of that arithmetic is a pass over memory. Fused, a function is a few passes, and
it is compiled once for all the layers of one shape.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import tensorflow as tf

_fusing = ContextVar("fusing", default=False)


@contextlib.contextmanager
def fusing(enabled: bool = True) -> Iterator[None]:
    """Trace a step and its gradients under this, if its batches come in few shapes."""
    token = _fusing.set(enabled)
    try:
        yield
    finally:
        _fusing.reset(token)


def fusable(fn: Callable[..., Any]) -> Callable[..., Any]:
    """For a function of tensors and grids that is never differentiated."""
    compiled = tf.function(fn, jit_compile=True, autograph=False)

    def constant(value: Any) -> Any:
        return tf.stop_gradient(value) if tf.is_tensor(value) else value

    @functools.wraps(fn)
    def call(*args: Any, **options: Any) -> Any:
        if not _fusing.get():
            return fn(*args, **options)
        return compiled(*tf.nest.map_structure(constant, args), **options)

    return call
