"""ONNX's convolutions, products, pooling, norms and attention. Its channels come first."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from w2l.quant.conversion.draft import Operand, Translation, translates
from w2l.quant.conversion.from_onnx import arithmetic
from w2l.quant.conversion.from_onnx.arithmetic import axis_of, combined, shape_of, with_rank
from w2l.quant.conversion.graph import Node, Unsupported
from w2l.quant.layers import moves
from w2l.quant.layers.attention import MASKED, FloatMatMul
from w2l.quant.layers.pooling import QuantAveragePooling, QuantMean

if TYPE_CHECKING:
    from w2l.quant.conversion.from_onnx.walking import OnnxReader as Reader

TRANSLATIONS: dict[str, Translation] = {}
reads = functools.partial(translates, TRANSLATIONS)


class Sliding:
    """How a window moves over `x`, with an entry for each axis that it moves along here.

    An axis of size 1 that the window does nothing on is left out, which makes a Conv1D from
    TensorFlow 1-D again. Where a model has put its frames in its batch, they become the height.
    """

    def __init__(self, x: Node, taps: Sequence[int], options: dict[str, Any]) -> None:
        count, self.x = len(taps), x
        pads = np.reshape(options.get("pads", [0] * 2 * count), (2, -1)).T.tolist()
        strides, dilations = (options.get(key, [1] * count) for key in ("strides", "dilations"))
        rows = dict(enumerate(zip(taps, strides, dilations, pads, strict=True), 3))
        rows = {1: (1, 1, 1, [0, 0])} | rows
        busy = [a for a, row in rows.items() if x.shape[a] != 1 or row[0] > 1 or any(row[3])]
        self.axes = busy or [3]
        if len(self.axes) > 2:
            raise Unsupported("a window over three axes")
        self.taps, self.strides, self.dilations, self.pads = (
            list(column) for column in zip(*(rows[axis] for axis in self.axes), strict=True)
        )
        if (mode := options.get("auto_pad", "NOTSET")) == "SAME_LOWER":
            raise Unsupported("auto_pad=SAME_LOWER")
        reaches = (np.array(self.taps) - 1) * self.dilations
        centred = self.pads == [[n // 2, n - n // 2] for n in reaches.tolist()]
        self.same = mode == "SAME_UPPER" or (centred and max(self.strides) == 1 and reaches.any())

    def apply(self, reader: "Reader", compute: Callable[[Node], Node]) -> Node:
        order = [0, *self.axes, 2]
        y = compute(reader.rearranged(self.x, order))
        back = [order.index(axis) if axis in order else None for axis in range(len(self.x.shape))]
        return reader.rearranged(y, back)

    def padded(self, reader: "Reader", x: Node, mode: str = "constant") -> Node:
        return x if self.same else reader.padded(x, [[0, 0], *self.pads, [0, 0]], mode)

    @property
    def padding(self) -> str:
        return "same" if self.same else "valid"


def _fixed(*weights: Operand) -> None:
    if any(isinstance(each, Node) for each in weights):
        raise Unsupported("the model computes its weights from its input")


@reads("Conv")
def _conv(reader: "Reader", x: Node, kernel: Any, bias: Any = None, **options: Any) -> Node:
    _fixed(kernel, bias)
    window = Sliding(x, kernel.shape[2:], options)
    kernel = np.moveaxis(kernel, (0, 1), (-1, -2)).reshape(*window.taps, *kernel.shape[1::-1])
    geometry: dict[str, Any] = {"strides": window.strides, "dilation_rate": window.dilations}
    geometry |= {"padding": window.padding, "groups": options.get("group", 1)}
    return window.apply(
        reader, lambda x: reader.convolved(window.padded(reader, x), kernel, bias, **geometry)
    )


@reads("ConvTranspose")
def _transposed(reader: "Reader", x: Node, kernel: Any, bias: Any = None, **options: Any) -> Node:
    _fixed(kernel, bias)
    window = Sliding(x, kernel.shape[2:], options)
    if options.get("group", 1) > 1 or max(window.dilations) > 1 or "output_shape" in options:
        raise Unsupported("with groups, dilation or an output_shape")
    kernel = np.flip(np.moveaxis(kernel, (0, 1), (-2, -1)), tuple(range(kernel.ndim - 2)))
    extra = dict(enumerate(options.get("output_padding", []), 3))
    rows = zip(window.axes, window.taps, window.strides, window.pads, strict=True)
    zeros = np.array([[k - 1 - a, k - s - b + extra.get(axis, 0)] for axis, k, s, (a, b) in rows])
    same = options.get("auto_pad") == "SAME_UPPER"

    def compute(x: Node) -> Node:
        y = reader.convolved(
            x,
            kernel.reshape(*window.taps, *kernel.shape[-2:]),
            bias,
            transposed=True,
            strides=window.strides,
            padding="same" if same else zeros.clip(0).tolist(),
        )
        return y if same else reader.padded(y, [[0, 0], *zeros.clip(None, 0), [0, 0]])

    return window.apply(reader, compute)


def _pool(reader: "Reader", x: Node, kernel_shape: list[int], largest: bool, **rest: Any) -> Node:
    window = Sliding(x, kernel_shape, rest)
    if max(window.dilations) > 1 or reader.outputs > 1:
        raise Unsupported("with dilation, or with indices")
    if rest.get("ceil_mode") and max(window.strides) > 1:
        if not largest:
            raise Unsupported("an average with ceil_mode")
        pairs = zip(window.pads, window.strides, strict=True)
        window.pads = [[before, after + stride - 1] for (before, after), stride in pairs]
    if not largest and np.any(window.pads):
        if rest.get("count_include_pad"):
            window.same = False
        elif not window.same:
            raise Unsupported("padding that the average does not count, with a stride")
    stock = keras.layers.MaxPooling2D if window.axes[1:] else keras.layers.MaxPooling1D
    geometry: dict[str, Any] = {
        "pool_size": window.taps,
        "strides": window.strides,
        "padding": window.padding,
    }
    op, mode = (stock, "edge") if largest else (QuantAveragePooling, "constant")
    geometry |= {} if largest else {"signed": False}
    return window.apply(
        reader, lambda x: reader.add(op, window.padded(reader, x, mode), **geometry)
    )


TRANSLATIONS |= {
    "MaxPool": functools.partial(_pool, largest=True),
    "AveragePool": functools.partial(_pool, largest=False),
    "GlobalMaxPool": lambda r, x: r.reduced(moves.Max, x, range(3, len(x.shape)), True),
    "GlobalAveragePool": lambda r, x: r.reduced(QuantMean, x, range(3, len(x.shape)), True),
}


@reads("MatMul")
def _matmul(reader: "Reader", left: Operand, right: Operand) -> Node:
    rank = max(len(shape_of(x)) for x in (left, right))
    if not isinstance(right, Node) and right.ndim == 1:
        return reader.reshaped(reader.dense(left, right[:, None]), shape_of(left)[:-1])
    if not isinstance(right, Node) and right.size == np.prod(right.shape[-2:]):
        return reader.dense(with_rank(reader, left, rank), right.reshape(right.shape[-2:]))
    if not isinstance(left, Node) and left.size == np.prod(left.shape[-2:]):
        kernel = left.reshape(left.shape[-2:]).T
        return reader.along(with_rank(reader, right, rank), -2, lambda x: reader.dense(x, kernel))
    return reader.matmul(*(with_rank(reader, x, rank) for x in (left, right)))


@reads("Gemm")
def _gemm(reader: "Reader", left: Operand, right: Operand, bias: Any = None, **rest: Any) -> Node:
    def turned(x: Operand, key: str) -> Operand:
        if not rest.get(key):
            return x
        return reader.rearranged(x, [0, 2, 1]) if isinstance(x, Node) else x.T

    y = _matmul(reader, turned(left, "transA"), turned(right, "transB"))
    y = reader.combined("*", y, rest.get("alpha", 1.0))
    if rest.get("beta", 1.0) != 1:
        _fixed(bias)
        bias = None if bias is None else bias * rest["beta"]
    return y if bias is None else combined(reader, "+", y, bias)


@reads("Einsum")
def _einsum(reader: "Reader", left: Operand, right: Operand, equation: str) -> Node:
    *terms, result = equation.replace(" ", "").replace("->", ",").split(",")
    pairs = zip(terms, (left, right), strict=True)
    terms = ["@" * isinstance(x, Node) + term for term, x in pairs]  # the float graph's batch
    return reader.einsum(f"{','.join(terms)}->@{result}", left, right)


@reads("BatchNormalization")
def _batch_norm(reader: "Reader", x: Node, *weights: Any, **options: Any) -> Node:
    _fixed(*weights)
    if options.get("training_mode") or reader.outputs > 1:
        raise Unsupported("it is in training mode; export the model in eval mode")
    gamma, beta, mean, variance = weights
    gain = gamma / np.sqrt(variance + options.get("epsilon", 1e-5))
    return reader.along(x, 2, lambda x: reader.rescaled(x, gain, beta - mean * gain))


def _last_axes_norm(
    reader: "Reader", x: Node, gain: Any, offset: Any = None, *, center: bool, **options: Any
) -> Node:
    axes = range(axis_of(x, options.get("axis", -1)), len(x.shape))
    return reader.normed(x, axes, gain, offset, epsilon=options.get("epsilon", 1e-5), center=center)


TRANSLATIONS["LayerNormalization"] = functools.partial(_last_axes_norm, center=True)
TRANSLATIONS["RMSNormalization"] = functools.partial(_last_axes_norm, center=False)


@reads("InstanceNormalization", "GroupNormalization")
def _group_norm(reader: "Reader", x: Node, gain: Any, offset: Any, **options: Any) -> Node:
    _fixed(gain, offset)
    channels, groups = shape_of(x)[1], options.get("num_groups")
    gain, offset = (np.repeat(each, channels // len(each)) for each in (gain, offset))
    settings = {"epsilon": options.get("epsilon", 1e-5), "groups": groups}
    axes = range(2, len(x.shape) - 1)
    return reader.along(x, 2, lambda x: reader.normed(x, axes, gain, offset, **settings))


@reads("LpNormalization")
def _unit_length(reader: "Reader", x: Node, axis: int = -1, p: int = 2) -> Node:
    return combined(reader, "/", x, arithmetic.TRANSLATIONS[f"ReduceL{p}"](reader, x, [axis]))


@reads("Attention")
def _attention(reader: "Reader", *given: Any, **options: Any) -> Node:
    parts, mask = list(given[:3]), given[3] if given[3:] else None
    if any(x is not None for x in given[4:]) or options.get("softcap") or isinstance(mask, Node):
        raise Unsupported("with a cache, a cap or a mask that is computed")
    if packed := len(parts[0].shape) == 4:
        heads = [options[f"{kind}_num_heads"] for kind in ("q", "kv", "kv")]
        for place, (x, count) in enumerate(zip(parts, heads, strict=True)):
            x = reader.reshaped(x, [*shape_of(x)[:2], count, shape_of(x)[2] // count])
            parts[place] = reader.rearranged(x, [0, 1, 3, 2, 4])
    query, key, value = parts
    key, value = (reader.repeated(x, 2, query.shape[2] // x.shape[2]) for x in (key, value))
    query = reader.rescaled(query, options.get("scale", query.shape[-1] ** -0.5))
    scores = reader.add(FloatMatMul, query, key, part="scores", transposed=True)
    if options.get("is_causal"):
        mask = np.tri(*shape_of(scores)[-2:], dtype=bool)
    if mask is not None:
        mask = np.where(mask, 0, -MASKED) if mask.dtype == bool else mask
        scores = combined(reader, "+", scores, mask)
    y = reader.add(FloatMatMul, arithmetic.softmax(reader, scores, -1), value)
    if not packed:
        return y
    batch, count, frames, size = shape_of(y)
    return reader.reshaped(reader.rearranged(y, [0, 1, 3, 2, 4]), [batch, frames, count * size])
