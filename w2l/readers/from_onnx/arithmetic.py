"""ONNX's ops on values: sums, products, functions, comparisons and reductions."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from w2l.graph.draft import Draft, numbers, scalars
from w2l.graph.recording import Unsupported, Value, dtype_of
from w2l.readers.from_onnx.table import TRANSLATIONS, Translation, reads

PLAIN = {
    **{name: name.lower() for name in "Abs Ceil Cos Erf Exp Floor Log Round Sigmoid".split()},
    **{name: name.lower() for name in "Sign Sin Sqrt Tanh Add Sub Mul Equal Less Where".split()},
    **{"HardSwish": "hard_swish", "LessOrEqual": "less_equal", "Xor": "not_equal"},
    **{"And": "logical_and", "Or": "logical_or", "Not": "logical_not"},
}


def _plain(kind: str) -> Translation:
    return lambda draft, *inputs: draft.op(kind, *inputs)


def _chained(kind: str) -> Translation:
    return lambda draft, *inputs: functools.reduce(functools.partial(draft.op, kind), inputs)


TRANSLATIONS |= {name: _plain(kind) for name, kind in PLAIN.items()}
TRANSLATIONS |= {
    "Sum": _chained("add"),
    "Max": _chained("maximum"),
    "Min": _chained("minimum"),
    "Mean": lambda draft, *xs: draft.divided(_chained("add")(draft, *xs), len(xs)),
    "Div": lambda draft, a, b: draft.divided(a, b),
    "Pow": lambda draft, x, exponent: draft.power(x, exponent),
    "Neg": lambda draft, x: draft.mul(x, -1),
    "Reciprocal": lambda draft, x: draft.binary("div", 1, x),
    "Greater": lambda draft, a, b: draft.op("less", b, a),
    "GreaterOrEqual": lambda draft, a, b: draft.op("less_equal", b, a),
    "IsNaN": lambda draft, x: draft.is_nan(x),
    "Identity": lambda draft, x: x,
    "Relu": lambda draft, x: draft.clipped(x, 0),
    "Clip": lambda draft, x, low=None, high=None: draft.clipped(x, low, high),
    "Elu": lambda draft, x, *, alpha=1.0: draft.elu(x, alpha),
    "Selu": lambda draft, x, *, alpha=1.6732632, gamma=1.050701: draft.elu(x, alpha, gamma),
    "Softplus": lambda draft, x: draft.softplus(x),
    "Softsign": lambda draft, x: draft.op("div", x, draft.add(draft.op("abs", x), 1)),
    "Mish": lambda draft, x: draft.mul(x, draft.op("tanh", draft.softplus(x))),
    "LeakyRelu": lambda draft, x, *, alpha=0.01: draft.leaky(x, alpha),
    "PRelu": lambda draft, x, slope: draft.leaky(x, slope),
    "Gelu": lambda draft, x, *, approximate="none": draft.op(
        "gelu", x, approximate=approximate == "tanh"
    ),
    "HardSigmoid": lambda draft, x, *, alpha=0.2, beta=0.5: draft.clipped(
        draft.add(draft.mul(x, alpha), beta), 0, 1
    ),
    "Swish": lambda draft, x, *, alpha=1.0: draft.mul(x, draft.op("sigmoid", draft.mul(x, alpha))),
    "CumSum": lambda draft, x, axis, *, exclusive=0, reverse=0: draft.summed_up(
        x, numbers(axis)[0], exclusive, reverse
    ),
    "Range": lambda draft, start, stop, step, *, stash_type=1: draft.counted(
        *scalars(start), *scalars(stop), *numbers(step)
    ),
}


@reads("Dropout")
def _dropout(
    draft: Draft,
    x: Value,
    share: Any = 0.5,
    training: Any = False,
    *,
    seed: int = 0,
    ratio: Any = 0,
) -> list[Value]:
    if numbers(training)[0] and numbers(share)[0]:
        raise Unsupported("training_mode is on; export the model in eval mode")
    return [x, draft.op("broadcast", True, shape=x.shape)]


@reads("Cast")
def _cast(draft: Draft, x: Value, *, to: int, saturate: int = 1, round_mode: str = "") -> Value:
    """Floats of 16 bits stay at 32, which only loses less."""
    name = onnx.helper.tensor_dtype_to_np_dtype(to).name
    if name not in ("bool", "int32", "int64", "bfloat16", "float16", "float32", "float64"):
        raise Unsupported(f"to={name}")
    return draft.cast(x, "float32" if "float" in name else name.replace("64", "32"))


@reads("CastLike")
def _cast_like(draft: Draft, x: Value, like: Value, *, saturate: int = 1) -> Value:
    return draft.cast(x, dtype_of(like))


@reads("Mod")
def _mod(draft: Draft, a: Value, b: Value, *, fmod: int = 0) -> Value:
    if not fmod:
        return draft.op("floor_mod", a, b)
    size = draft.op("floor_mod", draft.op("abs", a), draft.op("abs", b))
    return draft.mul(size, draft.op("sign", a))


@reads("IsInf")
def _is_inf(draft: Draft, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    ends = [-math.inf] * detect_negative + [math.inf] * detect_positive
    found = (draft.binary("equal", x, end) for end in ends)
    return _chained("logical_or")(draft, draft.op("broadcast", False, shape=x.shape), *found)


def _softmax(kind: str) -> Translation:
    def translate(draft: Draft, x: Value, *, opset: int, axis: int | None = None) -> Value:
        if opset >= 13:
            return draft.along(x, -1 if axis is None else axis, functools.partial(draft.op, kind))
        rows = draft.reshaped(x, [*x.shape[: 1 if axis is None else axis], -1])
        return draft.reshaped(draft.op(kind, rows), x.shape)

    return translate


def _reduction(
    kind: str, before: Callable[..., Value] | None = None, after: str | None = None
) -> Translation:
    def translate(
        draft: Draft,
        x: Value,
        given: Any = None,
        *,
        axes: Any = None,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Value:
        axes = axes if given is None else given
        if axes is None or not len(axes):
            axes = [] if noop_with_empty_axes else None
        y = draft.reduced(kind, before(draft, x) if before else x, axes, bool(keepdims))
        return draft.op(after, y) if after else y

    return translate


def _squared(draft: Draft, x: Value) -> Value:
    return draft.mul(x, x)


TRANSLATIONS |= {
    "Softmax": _softmax("softmax"),
    "LogSoftmax": _softmax("log_softmax"),
    **{f"Reduce{name}": _reduction(name.lower()) for name in ("Mean", "Sum", "Max", "Min", "Prod")},
    "ReduceSumSquare": _reduction("sum", _squared),
    "ReduceL1": _reduction("sum", TRANSLATIONS["Abs"]),
    "ReduceL2": _reduction("sum", _squared, "sqrt"),
    "ReduceLogSum": _reduction("sum", None, "log"),
}


@reads("LpNormalization")
def _unit_length(draft: Draft, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    """A row of zeros stays one."""
    size = TRANSLATIONS[f"ReduceL{p}"](draft, x, [axis])
    return draft.op("div", x, draft.clipped(size, float(np.finfo(np.float32).tiny)))
