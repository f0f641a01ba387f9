"""Ops on each value alone. One function serves constants, lengths and training alike."""

import math
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

NUMPY = types.SimpleNamespace(
    **{name: getattr(np, name) for name in dir(np) if isinstance(getattr(np, name), np.ufunc)},
    round=np.rint,
    where=np.where,
    cast=lambda x, dtype: np.asarray(x).astype(dtype),
    erf=np.vectorize(math.erf, [np.float32]),
    sigmoid=lambda x: (1 + np.tanh(x / 2)) / 2,
)


class Pointwise(NamedTuple):
    kernel: str | None  # TFLite's, unless `spelling.py` spells it in several
    function: Callable[..., Any]  # takes NUMPY or its like in TensorFlow, then the operands
    dtype: str | None = None  # of the result, unless that is the last operand's


def _gelu(m: Any, x: Any, approximate: bool) -> Any:
    if approximate:
        return x * (1 + m.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))) / 2
    return x * (1 + m.erf(x / math.sqrt(2))) / 2


def _clip(m: Any, x: Any, low: float = -math.inf, high: float = math.inf) -> Any:
    x = x if low == -math.inf else m.maximum(x, low)
    return x if high == math.inf else m.minimum(x, high)


def _named(name: str, kernel: str | None = None, dtype: str | None = None) -> Pointwise:
    return Pointwise(kernel or name.upper(), lambda m, *xs: getattr(m, name)(*xs), dtype)


POINTWISE = {
    "add": Pointwise("ADD", lambda m, a, b: a + b),
    "sub": Pointwise("SUB", lambda m, a, b: a - b),
    "mul": Pointwise("MUL", lambda m, a, b: a * b),
    "div": Pointwise("DIV", lambda m, a, b: a / b),
    "floor_div": Pointwise("FLOOR_DIV", lambda m, a, b: a // b),
    "floor_mod": Pointwise("FLOOR_MOD", lambda m, a, b: a % b),
    **{name: _named(name) for name in "maximum minimum pow abs exp log sqrt sin cos".split()},
    **{name: _named(name) for name in "floor ceil round sign tanh".split()},
    **{name: _named(name, dtype="bool") for name in "equal not_equal less less_equal".split()},
    **{name: _named(name) for name in "logical_and logical_or logical_not".split()},
    "where": _named("where", "SELECT_V2"),
    "sigmoid": _named("sigmoid", "LOGISTIC"),
    "cast": Pointwise("CAST", lambda m, x, dtype: m.cast(x, dtype)),
    "rsqrt": Pointwise("RSQRT", lambda m, x: 1 / m.sqrt(x)),
    "elu": Pointwise("ELU", lambda m, x: m.where(x > 0, x, m.exp(m.minimum(x, 0.0)) - 1)),
    "leaky_relu": Pointwise("LEAKY_RELU", lambda m, x, alpha: m.where(x > 0, x, alpha * x)),
    "hard_swish": Pointwise("HARD_SWISH", lambda m, x: x * _clip(m, x + 3, 0.0, 6.0) / 6),
    "gelu": Pointwise("GELU", _gelu),
    "erf": Pointwise(None, lambda m, x: m.erf(x)),
    "swish": Pointwise(None, lambda m, x: x * m.sigmoid(x)),
    "clip": Pointwise(None, _clip),
    # Each is one number, or one for each place on the last axis.
    "scale": Pointwise(None, lambda m, x, gain, offset: x * gain + offset),
    # Where a layer stood that changes nothing at inference, such as dropout.
    "mark": Pointwise(None, lambda m, x, layer: x),
}
