"""ONNX's ops on values: sums, products, functions, reductions and masks.

Each translation takes the reader, the op's inputs, and its attributes by name.
"""

import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from w2l.quant.conversion.draft import Operand, Translation, sizes_of, translates
from w2l.quant.conversion.graph import Node, Unsupported
from w2l.quant.layers import moves
from w2l.quant.layers.attention import MASKED, QuantLogSoftmax, QuantSoftmax
from w2l.quant.layers.functions import FloatFunction, QuantTanh
from w2l.quant.layers.gates import QuantSwish
from w2l.quant.layers.pooling import FloatSum, QuantMean

if TYPE_CHECKING:
    from w2l.quant.conversion.from_onnx.walking import OnnxReader as Reader

TRANSLATIONS: dict[str, Translation] = {}
reads = functools.partial(translates, TRANSLATIONS)
SHUT = -1e4  # a score this low, or lower, is masked


def shape_of(x: Operand) -> tuple[int, ...]:
    """As ONNX has it."""
    return tuple(sizes_of(x)[1:]) if isinstance(x, Node) else np.shape(x)


def axis_of(x: Node, axis: Any) -> int:
    """The node's axis, for one of ONNX's."""
    return int(axis) % (len(x.shape) - 1) + 1


def with_rank(reader: "Reader", x: Operand, rank: int) -> Operand:
    if not isinstance(x, Node):
        return x
    return reader.rearranged(x, [0, *[None] * (rank + 1 - len(x.shape)), *range(1, len(x.shape))])


class Causal(Node):
    """Scores whose later columns are masked. A softmax does that itself, at any length."""

    def spelt_out(self, reader: "Reader") -> Node:
        mask = np.where(np.tri(shape_of(self)[-2], shape_of(self)[-1]), 0, -MASKED)
        return reader.combined("+", self.inputs[0], mask)


def masked(reader: "Reader", scores: Node, mask: np.ndarray) -> Node:
    """`scores + mask`, where the mask holds zeros and very low numbers."""
    lower = np.tri(mask.shape[-2], mask.shape[-1], dtype=bool) if mask.ndim > 1 else None
    if lower is not None and mask.shape[-2] > 1 and ((mask == 0) == lower).all():
        return Causal(None, scores.name, (scores,), scores.shape)
    return reader.combined("+", scores, mask.clip(-MASKED)).but(in_float=True)


def combined(reader: "Reader", sign: str, left: Operand, right: Operand) -> Node:
    rank = max(1, *(len(shape_of(x)) for x in (left, right)))  # a layer needs an axis to work on
    if sign == "+" and not isinstance(left, Node):
        left, right = right, left
    if not isinstance(right, Node):
        if sign == "+" and np.min(right) <= SHUT and ((right == 0) | (right <= SHUT)).all():
            return masked(reader, _unmasked(reader, left), right)
        if sign == "+" and isinstance(left, Causal) and not np.any(right):
            return left
        if sign == "/" and (mean := _as_mean(left, right)):
            return mean
    operands = (with_rank(reader, _unmasked(reader, x), rank) for x in (left, right))
    return reader.combined(sign, *operands)


def _unmasked(reader: "Reader", x: Operand) -> Operand:
    return x.spelt_out(reader) if isinstance(x, Causal) else x


def _as_mean(total: Node, count: np.ndarray) -> Node | None:
    """A sum that is divided by the number of its terms, which may differ with the length."""
    if total.op is moves.Rearrange and (mean := _as_mean(total.inputs[0], count)):
        return total.but(inputs=(mean,))
    if total.op is FloatSum:
        terms = math.prod(sizes_of(total.inputs[0])[axis] for axis in total.options["axis"])
        return total.but(op=QuantMean) if np.allclose(count, terms) else None
    return None


for _kind, _sign in {"Add": "+", "Sum": "+", "Sub": "-", "Mul": "*", "Div": "/"}.items():
    TRANSLATIONS[_kind] = lambda reader, *parts, sign=_sign: functools.reduce(
        functools.partial(combined, reader, sign), parts
    )
for _kind in ("Abs", "Cos", "Erf", "Exp", "Log", "Sin", "Sqrt"):
    TRANSLATIONS[_kind] = lambda reader, x, kind=_kind: reader.add(
        FloatFunction, x, kind=kind.upper()
    )
TRANSLATIONS |= {
    "Neg": lambda reader, x: reader.rescaled(x, -1.0),
    "Pow": lambda reader, x, exponent: reader.power(x, exponent),
    "Reciprocal": lambda reader, x: combined(reader, "/", np.float32(1), x),
    "LeakyRelu": lambda reader, x, alpha=0.01: reader.clipped(x, 0, None, alpha),
    "Mean": lambda reader, *parts: reader.rescaled(
        TRANSLATIONS["Sum"](reader, *parts), 1 / len(parts)
    ),
}


@reads("Identity", "Dropout", "CastLike")
def _unchanged(reader: "Reader", x: Operand, *_: Any, **options: Any) -> Operand:
    return x if isinstance(x, Node) else np.float32(x)


@reads("Cast")
def _cast(reader: "Reader", x: Node, to: int, **_: Any) -> Node:
    if "float" not in onnx.helper.tensor_dtype_to_np_dtype(to).name:
        raise Unsupported("it turns values into whole numbers")
    return x


@reads("IsNaN", "IsInf")
def _never(reader: "Reader", x: Node, **_: Any) -> np.ndarray:
    """These guard a softmax against rows that are all masked, which a lone example never has."""
    return np.broadcast_to(False, shape_of(x))


@reads("Equal")
def _equal(reader: "Reader", x: Operand, value: Operand) -> np.ndarray:
    if isinstance(value, Node) or np.isfinite(value).any():
        raise Unsupported("it compares values")
    return _never(reader, x)


@reads("Where")
def _where(reader: "Reader", condition: np.ndarray, chosen: Operand, other: Operand) -> Operand:
    shape = np.broadcast_shapes(*map(shape_of, (condition, chosen, other)))
    if not isinstance(chosen, Node):
        condition, chosen, other = ~condition, other, chosen
    if condition.all() and shape_of(chosen) == shape:
        return chosen
    chosen, other = (with_rank(reader, _unmasked(reader, x), len(shape)) for x in (chosen, other))
    if not isinstance(other, Node) and np.max(other) <= SHUT:
        return masked(reader, chosen, np.where(condition, 0, -MASKED))
    rest = (
        combined(reader, "*", other, ~condition) if isinstance(other, Node) else other * ~condition
    )
    return combined(reader, "+", combined(reader, "*", chosen, condition), rest)


def _extreme(reader: "Reader", *parts: Operand, sign: str) -> Node:
    left, right = sorted(parts, key=lambda x: not isinstance(x, Node))
    if not isinstance(right, Node) and np.size(right) == 1:
        return reader.clipped(left, *((right, None) if sign == "+" else (None, right)))
    excess = reader.clipped(combined(reader, "-", left, right), 0, None)
    return combined(reader, sign, right if sign == "+" else left, excess)


TRANSLATIONS["Max"] = functools.partial(_extreme, sign="+")
TRANSLATIONS["Min"] = functools.partial(_extreme, sign="-")


@reads("Clip")
def _clip(reader: "Reader", x: Node, low: Operand = None, high: Operand = None) -> Node:
    if isinstance(low, Node):  # as in a floor that follows the loudest value
        x, low = _extreme(reader, x, low, sign="+"), None
    if isinstance(high, Node):
        return _extreme(reader, reader.clipped(x, low, None), high, sign="-")
    return reader.clipped(x, low, high)


@reads("PRelu")
def _prelu(reader: "Reader", x: Node, slope: np.ndarray) -> Node:
    if slope.size == 1 and 0 <= slope.item() < 1:
        return reader.clipped(x, 0, None, slope.item())
    above = combined(reader, "*", reader.clipped(x, 0, None), 1 - slope)
    return combined(reader, "+", above, combined(reader, "*", x, slope))


@reads("HardSigmoid")
def _hard_sigmoid(reader: "Reader", x: Node, alpha: float = 0.2, beta: float = 0.5) -> Node:
    return reader.clipped(reader.rescaled(x, alpha, beta), 0, 1)


@reads("Swish")
def _swish(reader: "Reader", x: Node, alpha: float = 1.0) -> Node:
    return reader.rescaled(reader.add(QuantSwish, reader.rescaled(x, alpha)), 1 / alpha)


@reads("Elu")
def _elu(reader: "Reader", x: Node, alpha: float = 1.0) -> Node:
    below = reader.combined("*", reader.add(FloatFunction, x, kind="ELU"), alpha)
    if alpha == 1:
        return below
    return reader.combined("+", below, reader.rescaled(reader.clipped(x, 0, None), 1 - alpha))


@reads("Selu")
def _selu(reader: "Reader", x: Node, alpha: float = 1.6732632, gamma: float = 1.050701) -> Node:
    return reader.rescaled(_elu(reader, x, alpha), gamma)


@reads("Softplus")
def _softplus(reader: "Reader", x: Node) -> Node:
    """max(x, 0) + log(1 + exp(-|x|)), which cannot overflow."""
    falling = reader.rescaled(reader.add(FloatFunction, x, kind="ABS"), -1.0)
    tail = reader.rescaled(reader.add(FloatFunction, falling, kind="EXP"), 1.0, 1.0)
    parts = reader.clipped(x, 0, None), reader.add(FloatFunction, tail, kind="LOG")
    return reader.combined("+", *parts)


@reads("Mish")
def _mish(reader: "Reader", x: Node) -> Node:
    return reader.combined("*", x, reader.add(QuantTanh, _softplus(reader, x)))


def softmax(reader: "Reader", x: Node, axis: int | None = None, op: Any = QuantSoftmax) -> Node:
    older = reader.opset < 13  # which took all the axes from `axis` on together
    axis = axis_of(x, (1 if older else -1) if axis is None else axis)
    if isinstance(x, Causal) and axis == len(x.shape) - 1:
        return reader.add(QuantSoftmax, x.inputs[0], causal=True)
    x = _unmasked(reader, x)
    if older and axis < len(x.shape) - 1:
        rows = reader.reshaped(x, [*shape_of(x)[: axis - 1], math.prod(sizes_of(x)[axis:])])
        return reader.reshaped(reader.add(op, rows), shape_of(x))
    return reader.along(x, axis, lambda x: reader.add(op, x))


TRANSLATIONS["Softmax"] = softmax
TRANSLATIONS["LogSoftmax"] = functools.partial(softmax, op=QuantLogSoftmax)


def _reduction(op: Any, before: Any = None, after: Any = None) -> Translation:
    def translate(
        reader: "Reader", x: Node, axes: Any = None, keepdims: int = 1, **rest: Any
    ) -> Node:
        if axes is None or not len(axes):
            if rest.get("noop_with_empty_axes"):
                return x
            axes = range(len(x.shape) - 1)
        x = before(reader, x) if before else x
        y = reader.reduced(op, x, [axis_of(x, axis) for axis in axes], bool(keepdims))
        return after(reader, y) if after else y

    return translate


def _squared(reader: "Reader", x: Node) -> Node:
    return reader.power(x, 2).but(in_float=True)


TRANSLATIONS |= {
    "ReduceMean": _reduction(QuantMean),
    "ReduceSum": _reduction(FloatSum),
    "ReduceMax": _reduction(moves.Max),
    "ReduceMin": _reduction(moves.Max, TRANSLATIONS["Neg"], TRANSLATIONS["Neg"]),
    "ReduceSumSquare": _reduction(FloatSum, _squared),
    "ReduceL1": _reduction(FloatSum, TRANSLATIONS["Abs"]),
    "ReduceL2": _reduction(FloatSum, _squared, TRANSLATIONS["Sqrt"]),
}
