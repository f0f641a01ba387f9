"""`keras.ops` and Python's operators, where they take more than a name to translate."""

import functools
import types
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from w2l.quant.conversion.draft import Translation, axes_of, sizes_of, translates
from w2l.quant.conversion.from_keras import layers
from w2l.quant.conversion.graph import Node, Unsupported
from w2l.quant.layers.attention import QuantLogSoftmax
from w2l.quant.layers.functions import FloatFunction
from w2l.quant.layers.moves import Max
from w2l.quant.layers.pooling import FloatSum, QuantMean

if TYPE_CHECKING:
    from w2l.quant.conversion.from_keras.walking import KerasReader as Reader

SIGNS = {"Add": "+", "Subtract": "-", "Multiply": "*", "Divide": "/", "TrueDivide": "/"}
FUNCTIONS = {"Absolute": "ABS", "Abs": "ABS", "Exp": "EXP", "Log": "LOG"}
FUNCTIONS |= {"Sqrt": "SQRT", "Rsqrt": "RSQRT", "Erf": "ERF"}
REDUCTIONS = {"Mean": QuantMean, "Sum": FloatSum, "Max": Max, "Amax": Max}

TRANSLATIONS: dict[str, Translation] = {
    "ReLU": layers.relu,
    "Softmax": layers.softmax,
    "LogSoftmax": functools.partial(layers.softmax, op=QuantLogSoftmax),
    "Concatenate": layers.concatenate,
    "AveragePool": layers.average_pooling,
    "Relu6": lambda reader, op, x: reader.clipped(x, 0, 6),
    "Clip": lambda reader, op, x: reader.clipped(x, op.x_min, op.x_max),
    "HardTanh": lambda reader, op, x: reader.clipped(x, -1, 1),
    "HardSigmoid": lambda reader, op, x: reader.clipped(reader.rescaled(x, 1 / 6, 0.5), 0, 1),
    "Negative": lambda reader, op, x: reader.rescaled(x, -1.0),
    "Square": lambda reader, op, x: reader.power(x, 2),
    "Power": lambda reader, op, x, exponent: reader.power(x, exponent),
    "Matmul": lambda reader, op, left, right: reader.matmul(left, right),
    "Var": lambda reader, op, x: reader.variance(x, op.axis, op.keepdims),
    "Std": lambda reader, op, x: reader.power(reader.variance(x, op.axis, op.keepdims), 0.5),
    "Repeat": lambda reader, op, x: reader.repeated(x, op.axis, op.repeats),
    "Flip": lambda reader, op, x: reader.sliced(
        x, dict.fromkeys(axes_of(x, op.axis), slice(None, None, -1))
    ),
    **dict.fromkeys(["StopGradient", "Copy"], lambda reader, op, x: x),
}
reads = functools.partial(translates, TRANSLATIONS)


@reads(*SIGNS)
def _arithmetic(reader: "Reader", op: Any, left: Any, right: Any) -> Node:
    return reader.combined(SIGNS[type(op).__name__], left, right)


@reads(*FUNCTIONS, "Elu")
def _function(reader: "Reader", op: Any, x: Node) -> Node:
    if getattr(op, "alpha", 1) != 1:
        raise Unsupported("an ELU whose alpha is not 1")
    return reader.add(FloatFunction, x, kind=FUNCTIONS.get(type(op).__name__, "ELU"))


@reads(*REDUCTIONS)
def _reduction(reader: "Reader", op: Any, x: Node) -> Node:
    return reader.reduced(REDUCTIONS[type(op).__name__], x, op.axis, op.keepdims)


@reads("Maximum", "Minimum")
def _limit(reader: "Reader", op: Any, x: Any, limit: Any) -> Node:
    x, limit = (x, limit) if isinstance(x, Node) else (limit, x)
    return reader.clipped(x, *((limit, None) if type(op).__name__ == "Maximum" else (None, limit)))


@reads("Cast", "ConvertToTensor")
def _cast(reader: "Reader", op: Any, x: Node) -> Node:
    if "float" not in str(op.dtype or "float"):
        raise Unsupported(f"a cast to {op.dtype}")
    return x


@reads("Reshape", "ExpandDims", "Squeeze")
def _reshape(reader: "Reader", op: Any, x: Node) -> Node:
    if getattr(op, "newshape", [0])[0] == -1 and reader.stock_shape[0] is None:
        sizes = [reader.batch, *op.newshape[1:]]  # its -1 stood for the batch
        batch, *sizes = keras.ops.reshape(reader.symbolic(x), sizes).shape
    else:
        batch, *sizes = op.compute_output_spec(reader.symbolic(x)).shape
    if batch != reader.batch:
        raise Unsupported("it mixes the batch with another axis")
    return reader.reshaped(x, sizes)


@reads("Transpose", "Swapaxes", "Moveaxis")
def _transpose(reader: "Reader", op: Any, x: Node) -> Node:
    numbered = keras.KerasTensor(tuple(range(1, len(x.shape) + 1)))
    return reader.rearranged(x, [n - 1 for n in op.compute_output_spec(numbered).shape])


@reads("GetItem")
def _get_item(reader: "Reader", op: Any, x: Node, key: Any) -> Node:
    keys = list(key) if isinstance(key, tuple | list) else [key]
    if not isinstance(x, Node) or not all(
        isinstance(k, int | np.integer | slice | types.EllipsisType | None) for k in keys
    ):
        raise Unsupported("it indexes by a tensor")
    dots = keys.index(...) if ... in keys else len(keys)
    named = sum(k is not None and k is not ... for k in keys)
    keys[dots : dots + 1] = [slice(None)] * (len(x.shape) - named)
    parts: dict[int, slice] = {}
    order: list[int | None] = []
    for each in keys:
        if each is None:
            order.append(None)
        elif isinstance(each, slice):
            order.append(len(parts))
            parts[len(parts)] = each
        else:
            parts[len(parts)] = slice(each, each + 1 or None)
    return reader.rearranged(reader.sliced(x, parts), order)


@reads("Slice")
def _slice(reader: "Reader", op: Any, x: Node, starts: Any) -> Node:
    pairs = list(enumerate(zip(starts, op.shape, strict=True)))[1:]
    return reader.sliced(
        x, {a: slice(n, None if size == -1 else n + size) for a, (n, size) in pairs}
    )


@reads("Split", "Unstack")
def _split(reader: "Reader", op: Any, x: Node) -> list[Node]:
    (axis,), sizes = axes_of(x, op.axis), sizes_of(x)
    ends = getattr(op, "indices_or_sections", sizes[axis])
    if isinstance(ends, int):
        ends = range(sizes[axis] // ends, sizes[axis], sizes[axis] // ends)
    kept = [a for a in range(len(sizes)) if a != axis or type(op).__name__ == "Split"]
    return [reader.rearranged(part, kept) for part in reader.split(x, axis, list(ends))]


@reads("Stack")
def _stack(reader: "Reader", op: Any, parts: list[Node]) -> Node:
    order: list[int | None] = list(range(len(parts[0].shape)))
    order.insert(op.axis % (len(order) + 1), None)
    return reader.joined([reader.rearranged(x, order) for x in parts], op.axis)


@reads("Pad")
def _pad(reader: "Reader", op: Any, x: Node, constant_values: Any = None) -> Node:
    if np.any(constant_values):
        raise Unsupported("padding with another value than zero")
    return reader.padded(x, op.pad_width, op.mode)


@reads("MaxPool")
def _max_pool(reader: "Reader", op: Any, x: Node) -> Node:
    options = {key: getattr(op, key) for key in ("pool_size", "strides", "padding")}
    return reader.add(getattr(keras.layers, f"MaxPooling{len(x.shape) - 2}D"), x, **options)


@reads("Conv")
def _convolution(reader: "Reader", op: Any, x: Node, kernel: Any) -> Node:
    groups = sizes_of(x)[-1] // np.shape(_constant(kernel))[-2]
    return reader.convolved(x, kernel, None, groups, **layers.window_of(op))


@reads("DepthwiseConv")
def _depthwise(reader: "Reader", op: Any, x: Node, kernel: Any) -> Node:
    return layers.depthwise(reader, x, _constant(kernel), None, **layers.window_of(op))


def _constant(kernel: Any) -> Any:
    if isinstance(kernel, Node):
        raise Unsupported("its kernel depends on the input")
    return kernel


@reads("Einsum")
def _einsum(reader: "Reader", op: Any, *operands: Any) -> Node:
    if len(operands) != 2 or "->" not in op.subscripts:
        raise Unsupported(f"the einsum {op.subscripts}")
    return reader.einsum(op.subscripts, *operands)


@reads("LayerNorm", "RMSNorm")
def _norm(reader: "Reader", op: Any, x: Node, gain: Any = None, offset: Any = None) -> Node:
    if getattr(op, "rms_scaling", False):
        raise Unsupported("rms_scaling; RMSNormalization works")
    affine = (layers.spread_over(values, x, op.axis) for values in (gain, offset))
    epsilon = keras.config.epsilon() if op.epsilon is None else op.epsilon
    return reader.normed(
        x, op.axis, *affine, epsilon=epsilon, center="RMS" not in type(op).__name__
    )


@reads("DotProductAttention")
def _attention(
    reader: "Reader", op: Any, query: Node, key: Node, value: Node, **given: Any
) -> Node:
    if given.get("bias") is not None or op.attn_logits_soft_cap:
        raise Unsupported("attention with a bias or a cap")
    query = reader.combined("*", query, given.get("scale") or sizes_of(key)[-1] ** -0.5)
    return layers.attended(reader, [query, key, value], op.is_causal, given.get("mask"))
