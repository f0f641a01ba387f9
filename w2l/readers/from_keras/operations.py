"""The TensorFlow ops that Keras's layers, `keras.ops` and users' own code come down to.

A translation takes the draft and the op's inputs. Its keyword arguments are the attributes that it
understands, and an op that sets any other is refused.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from w2l.graph import windows
from w2l.graph.draft import Draft, numbers, scalars
from w2l.graph.recording import Unsupported, Value, as_value, dtype_of
from w2l.graph.sizes import compute
from w2l.graph.windows import Sliding

Translation = Callable[..., Any]

PLAIN = {
    **{name: name.lower() for name in "Abs Ceil Cos Elu Erf Exp Floor Log Round Rsqrt".split()},
    **{name: name.lower() for name in "Sigmoid Sign Sin Softmax Sqrt Tanh Add Sub Mul".split()},
    **{name: name.lower() for name in "Maximum Minimum Less".split()},
    **{"AddV2": "add", "RealDiv": "div", "FloorDiv": "floor_div", "FloorMod": "floor_mod"},
    **{
        "LessEqual": "less_equal",
        "SelectV2": "where",
        "LogSoftmax": "log_softmax",
        "Rint": "round",
    },
    **{"LogicalAnd": "logical_and", "LogicalOr": "logical_or", "LogicalNot": "logical_not"},
}
REDUCTIONS = {"All": "min", "Any": "max"} | {x: x.lower() for x in "Mean Sum Max Min Prod".split()}


def _plain(kind: str) -> Translation:
    return lambda draft, *inputs: draft.op(kind, *inputs)


def _comparison(kind: str) -> Translation:
    return lambda draft, a, b, *, incompatible_shape_error: draft.op(kind, a, b)


def _reduction(kind: str) -> Translation:
    return lambda draft, x, axes, *, keep_dims: draft.reduced(kind, x, axes, keep_dims)


def _pairs(amounts: Value) -> dict[int, Any]:
    return dict(enumerate(zip(scalars(amounts)[::2], scalars(amounts)[1::2], strict=True)))


def _cast(draft: Draft, x: Value, *, DstT: tf.DType, Truncate: bool) -> Value:
    """Floats of 16 bits stay at 32, which only loses less."""
    if not (DstT.is_floating or DstT in (tf.bool, tf.int32, tf.int64)):
        raise Unsupported(f"a cast to {DstT.name}")
    return draft.cast(x, "float32" if DstT.is_floating else DstT.name.replace("64", "32"))


def _strided_slice(
    draft: Draft,
    x: Value,
    *bounds: Value,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Value:
    rows = list(zip(scalars(bounds[0]), scalars(bounds[1]), numbers(bounds[2]), strict=True))
    named = len(rows) - (ellipsis_mask | new_axis_mask).bit_count()
    axis, parts, order = 0, {}, list[int | None]()
    for place, (start, stop, step) in enumerate(rows):
        if ellipsis_mask >> place & 1:
            order += range(axis, axis := axis + x.ndim - named)
        elif new_axis_mask >> place & 1:
            order.append(None)
        elif shrink_axis_mask >> place & 1:
            start = compute("where", start < 0, start + x.shape[axis], start)
            parts[axis], axis = (start, start + 1, 1), axis + 1
        else:
            start, stop = (
                None if begin_mask >> place & 1 else start,
                None if end_mask >> place & 1 else stop,
            )
            parts[axis], order, axis = (start, stop, step), [*order, axis], axis + 1
    return draft.rearranged(draft.sliced(x, parts), [*order, *range(axis, x.ndim)])


def _slice(draft: Draft, x: Value, starts: Value, counts: Value) -> Value:
    pairs = enumerate(zip(scalars(starts), scalars(counts), strict=True))
    return draft.sliced(
        x, {a: (n, None if count == -1 else n + count, 1) for a, (n, count) in pairs}
    )


def _split(draft: Draft, x: Value, counts: Value, axis: Value, *, num_split: int) -> list[Value]:
    (axis,), sizes = numbers(axis), scalars(counts)
    return draft.split(x, axis, [x.shape[axis] - sum(sizes) - 1 if n == -1 else n for n in sizes])


def _gather(draft: Draft, x: Value, places: Value, axis: Value, *, batch_dims: int) -> Value:
    if batch_dims:
        raise Unsupported("batch_dims")
    return draft.gathered(x, places, numbers(axis)[0])


def _band(draft: Draft, x: Value, below: Value, above: Value) -> Value:
    ahead = draft.sub(draft.places(x.shape[-2:], 1), draft.places(x.shape[-2:], 0))
    for steps, (most,) in ((draft.mul(ahead, -1), numbers(below)), (ahead, numbers(above))):
        if most >= 0:
            x = draft.op(
                "where", draft.binary("less_equal", steps, most), x, draft.cast(0, dtype_of(x))
            )
    return x


def _one_hot(draft: Draft, x: Value, depth: Value, on: Value, off: Value, *, axis: int) -> Value:
    x = draft.expanded(x, axis)
    shape = [*x.shape]
    shape[axis] = scalars(depth)[0]
    return draft.op("where", draft.op("equal", x, draft.places(tuple(shape), axis)), on, off)


def _windowed(translate: Translation) -> Translation:
    """`translate` takes `x` with its channels last, and makes its axes from a kernel's taps."""

    def with_axes(
        draft: Draft,
        x: Value,
        *inputs: Value,
        strides: Sequence[int],
        padding: str,
        data_format: str,
        dilations: Sequence[int] = (1, 1, 1, 1),
        explicit_paddings: Sequence[int] = (),
        ksize: Sequence[int] = (),
        use_cudnn_on_gpu: bool = True,
    ) -> Value:
        places = (2, 3) if data_format == "NCHW" else (1, 2)
        taps = [ksize[a] for a in places] if ksize else inputs[0].shape[:2]
        sizes, pads = (scalars(inputs[1]) if inputs[1:] else x.shape), explicit_paddings or [0] * 8
        axes = [
            Sliding(n, strides[a], dilations[a], *pads[2 * a : 2 * a + 2])
            for n, a in zip(taps, places, strict=True)
        ]
        if padding == "SAME":
            axes = [row.same(sizes[a]) for row, a in zip(axes, places, strict=True)]
        if inputs[1:]:  # a transposed convolution is told the size of its result
            axes = [
                dataclasses.replace(
                    row, after=(x.shape[a] - 1) * row.stride + row.reach - row.before - sizes[a]
                )
                for row, a in zip(axes, places, strict=True)
            ]
        channels = 1 if data_format == "NCHW" else 3
        return draft.along(x, channels, lambda x: translate(draft, x, *inputs[:1], axes))

    return with_axes


def convolution(draft: Draft, x: Value, kernel: Value, axes: Sequence[Sliding]) -> Value:
    return windows.convolved(draft, x, kernel, axes, x.shape[-1] // kernel.shape[-2])


def depthwise(draft: Draft, x: Value, kernel: Value, axes: Sequence[Sliding]) -> Value:
    return convolution(draft, x, draft.reshaped(kernel, [*kernel.shape[:-2], 1, -1]), axes)


@_windowed
def _transposed(draft: Draft, x: Value, kernel: Value, axes: Sequence[Sliding]) -> Value:
    return windows.transposed(draft, x, draft.rearranged(kernel, [0, 1, 3, 2]), axes, 1)


TRANSLATIONS: dict[str, Translation] = {
    **{name: _plain(kind) for name, kind in PLAIN.items()},
    **{name: _reduction(kind) for name, kind in REDUCTIONS.items()},
    **dict.fromkeys(["Identity", "StopGradient", "ReadVariableOp", "Snapshot"], lambda _, x: x),
    "IdentityN": lambda draft, *xs: list(xs),
    "EnsureShape": lambda draft, x, *, shape: x,
    "Const": lambda draft, *, value: as_value(tf.make_ndarray(value)),
    "Cast": _cast,
    "Equal": _comparison("equal"),
    "NotEqual": _comparison("not_equal"),
    "Greater": lambda draft, a, b: draft.op("less", b, a),
    "GreaterEqual": lambda draft, a, b: draft.op("less_equal", b, a),
    "IsNan": lambda draft, x: draft.is_nan(x),
    "IsInf": lambda draft, x: draft.binary("equal", draft.op("abs", x), math.inf),
    "IsFinite": lambda draft, x: draft.binary("less", draft.op("abs", x), math.inf),
    "AddN": lambda draft, *xs: functools.reduce(draft.add, xs),
    "Neg": lambda draft, x: draft.mul(x, -1),
    "Square": lambda draft, x: draft.mul(x, x),
    "SquaredDifference": lambda draft, a, b: draft.power(draft.sub(a, b), 2),
    "Pow": lambda draft, x, exponent: draft.power(x, exponent),
    "Reciprocal": lambda draft, x: draft.binary("div", 1, x),
    "DivNoNan": lambda d, a, b: d.op("where", d.binary("equal", b, 0), 0.0, d.op("div", a, b)),
    "Log1p": lambda draft, x: draft.op("log", draft.add(x, 1)),
    "Expm1": lambda draft, x: draft.sub(draft.op("exp", x), 1),
    "Erfc": lambda draft, x: draft.sub(1, draft.op("erf", x)),
    "Relu": lambda draft, x: draft.clipped(x, 0),
    "Relu6": lambda draft, x: draft.clipped(x, 0, 6),
    "LeakyRelu": lambda draft, x, *, alpha: draft.leaky(x, alpha),
    "Selu": lambda draft, x: draft.elu(x, 1.6732632, 1.050701),
    "Softplus": lambda draft, x: draft.softplus(x),
    "Softsign": lambda draft, x: draft.op("div", x, draft.add(draft.op("abs", x), 1)),
    "BiasAdd": lambda draft, x, bias, *, data_format: draft.along(
        x, 1 if data_format == "NCHW" else -1, lambda x: draft.add(x, bias)
    ),
    "Cumsum": lambda draft, x, axis, *, exclusive, reverse: draft.summed_up(
        x, numbers(axis)[0], exclusive, reverse
    ),
    "MatMul": lambda d, a, b, *, transpose_a, transpose_b: d.matmul(a, b, transpose_a, transpose_b),
    "BatchMatMulV2": lambda draft, a, b, *, adj_x, adj_y: draft.matmul(a, b, adj_x, adj_y),
    "Einsum": lambda draft, *operands, equation: draft.einsum(equation, *operands),
    "Conv2D": _windowed(convolution),
    "DepthwiseConv2dNative": _windowed(depthwise),
    "Conv2DBackpropInput": lambda d, sizes, kernel, x, **how: _transposed(
        d, x, kernel, sizes, **how
    ),
    "MaxPool": _windowed(windows.max_pooled),
    "AvgPool": _windowed(windows.average_pooled),
    "Shape": lambda draft, x: as_value(np.array(x.shape, object)),
    "Size": lambda draft, x: as_value(math.prod(x.shape)),
    "Range": lambda d, start, stop, step: d.counted(
        *scalars(start), *scalars(stop), *numbers(step)
    ),
    "Fill": lambda draft, shape, value: draft.op("broadcast", value, shape=scalars(shape)),
    "ZerosLike": lambda d, x: d.op("broadcast", d.cast(0, dtype_of(x)), shape=x.shape),
    "OnesLike": lambda d, x: d.op("broadcast", d.cast(1, dtype_of(x)), shape=x.shape),
    "BroadcastTo": lambda draft, x, shape: draft.op("broadcast", x, shape=scalars(shape)),
    "Reshape": lambda draft, x, shape: draft.reshaped(x, scalars(shape)),
    "ExpandDims": lambda draft, x, axis: draft.expanded(x, axis),
    "Squeeze": lambda draft, x, *, squeeze_dims: draft.squeezed(x, squeeze_dims or None),
    "Transpose": lambda draft, x, order: draft.rearranged(x, numbers(order)),
    "ConcatV2": lambda draft, *inputs: draft.joined(inputs[:-1], numbers(inputs[-1])[0]),
    "Pack": lambda draft, *xs, axis: draft.joined([draft.expanded(x, axis) for x in xs], axis),
    "Unpack": lambda draft, x, *, num, axis: [draft.gathered(x, n, axis) for n in range(num)],
    "Split": lambda draft, axis, x, *, num_split: draft.split(
        x, int(axis), [x.shape[int(axis)] // num_split] * num_split
    ),
    "SplitV": _split,
    "Slice": _slice,
    "StridedSlice": _strided_slice,
    "ReverseV2": lambda d, x, axes: d.sliced(x, dict.fromkeys(numbers(axes), (None, None, -1))),
    "Tile": lambda draft, x, times: draft.tiled(x, scalars(times)),
    "Pad": lambda draft, x, amounts: draft.padded(x, _pairs(amounts)),
    "PadV2": lambda d, x, amounts, value: d.padded(x, _pairs(amounts), value=numbers(value)[0]),
    "MirrorPad": lambda draft, x, amounts, *, mode: draft.padded(x, _pairs(amounts), mode.lower()),
    "GatherV2": _gather,
    "ResourceGather": lambda d, x, places, *, batch_dims, validate_indices: _gather(
        d, x, places, 0, batch_dims=batch_dims
    ),
    "MatrixBandPart": _band,
    "OneHot": _one_hot,
}
