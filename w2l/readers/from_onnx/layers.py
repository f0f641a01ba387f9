"""ONNX's convolutions, products, pooling, norms and attention. Its channels come first."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from w2l.graph import windows
from w2l.graph.draft import Draft
from w2l.graph.recording import Unsupported, Value, dtype_of, is_constant
from w2l.graph.sizes import compute
from w2l.graph.windows import Sliding
from w2l.readers.from_onnx.table import TRANSLATIONS, reads

TRANSLATIONS |= {
    "MatMul": lambda draft, a, b: draft.matmul(a, b),
    "Einsum": lambda draft, *operands, equation: draft.einsum(equation, *operands),
    "GlobalMaxPool": lambda draft, x: draft.reduced("max", x, range(2, x.ndim)),
    "GlobalAveragePool": lambda draft, x: draft.reduced("mean", x, range(2, x.ndim)),
}


def _sliding(
    x: Value,
    kernel_shape: Sequence[int],
    strides: Any = None,
    dilations: Any = None,
    pads: Any = None,
    auto_pad: str = "NOTSET",
) -> list[Sliding]:
    count = len(kernel_shape)
    ones, amounts = [1] * count, pads or [0] * 2 * count
    columns = kernel_shape, strides or ones, dilations or ones, amounts[:count], amounts[count:]
    axes = [Sliding(*row) for row in zip(*columns, strict=True)]
    if not auto_pad.startswith("SAME"):
        return axes
    return [row.same(n, auto_pad == "SAME_LOWER") for row, n in zip(axes, x.shape[2:], strict=True)]


WINDOW = ("strides", "dilations", "pads", "auto_pad")


def _window(given: dict[str, Any]) -> dict[str, Any]:
    for name in given.keys() - {*WINDOW}:
        raise Unsupported(f"w2l does not know its option {name}")
    return given


def _by_channel(draft: Draft, x: Value, gain: Any = None, offset: Any = None) -> Value:
    for kind, values in (("mul", gain), ("add", offset)):
        x = x if values is None else draft.along(x, 1, lambda x: draft.op(kind, x, values))  # noqa: B023
    return x


def _taps_first(kernel: Value) -> np.ndarray:
    if not is_constant(kernel):
        raise Unsupported("its kernel depends on the input")
    return np.moveaxis(kernel, (0, 1), (-1, -2))


@reads("Conv")
def _conv(
    draft: Draft,
    x: Value,
    kernel: Value,
    bias: Any = None,
    *,
    group: int = 1,
    kernel_shape: Any = None,
    **window: Any,
) -> Value:
    axes, weights = _sliding(x, kernel.shape[2:], **_window(window)), _taps_first(kernel)
    y = draft.along(x, 1, lambda x: windows.convolved(draft, x, weights, axes, group))
    return _by_channel(draft, y, None, bias)


@reads("ConvTranspose")
def _transposed(
    draft: Draft,
    x: Value,
    kernel: Value,
    bias: Any = None,
    *,
    group: int = 1,
    kernel_shape: Any = None,
    output_padding: Any = None,
    output_shape: Any = None,
    auto_pad: str = "NOTSET",
    **window: Any,
) -> Value:
    weights, axes = _taps_first(kernel), _sliding(x, kernel.shape[2:], **_window(window))
    *taps, filters, channels = weights.shape
    weights = weights.reshape(*taps, filters, group, -1).swapaxes(-1, -3)
    weights = weights.reshape(*taps, channels // group, group * filters)
    for axis, (row, size) in enumerate(zip(axes, x.shape[2:], strict=True)):
        extra, before, after = output_padding[axis] if output_padding else 0, row.before, row.after
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis - len(axes)] if output_shape else size * row.stride
            cut = (size - 1) * row.stride + row.reach + extra - wanted
            half = compute("maximum", cut, 0)
            before = half // 2 if auto_pad == "SAME_UPPER" else half - half // 2
            after = cut - before
        axes[axis] = dataclasses.replace(row, before=before, after=after - extra)
    y = draft.along(x, 1, lambda x: windows.transposed(draft, x, weights, axes, group))
    return _by_channel(draft, y, None, bias)


def _with_last_window(row: Sliding, size: Any) -> Sliding:
    """With `ceil_mode`, a window may run over the end, if it starts inside the input."""
    spare = row.after + row.stride - 1
    return dataclasses.replace(row, after=compute("minimum", spare, max(row.reach - 1, row.after)))


def _pool(
    draft: Draft,
    x: Value,
    *,
    largest: bool,
    kernel_shape: Any,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    storage_order: int = 0,  # of the indices, which are refused
    **window: Any,
) -> Value:
    axes = counted = _sliding(x, kernel_shape, **_window(window))
    if ceil_mode and window.get("auto_pad", "NOTSET") == "NOTSET":
        axes = list(map(_with_last_window, axes, x.shape[2:]))
    if largest:
        return draft.along(x, 1, lambda x: windows.max_pooled(draft, x, axes))
    zeros = counted if count_include_pad else None
    return draft.along(x, 1, lambda x: windows.average_pooled(draft, x, axes, zeros))


TRANSLATIONS["MaxPool"] = functools.partial(_pool, largest=True)
TRANSLATIONS["AveragePool"] = functools.partial(_pool, largest=False)


@reads("Gemm")
def _gemm(
    draft: Draft,
    a: Value,
    b: Value,
    bias: Any = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    y = draft.mul(draft.matmul(a, b, transA, transB), alpha)
    return y if bias is None else draft.add(y, draft.mul(bias, beta))


@reads("BatchNormalization")
def _batch_norm(
    draft: Draft,
    x: Value,
    *weights: Value,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Value:
    if training_mode:
        raise Unsupported("training_mode is on; export the model in eval mode")
    gamma, beta, mean, variance = weights
    gain = draft.op("div", gamma, draft.op("sqrt", draft.add(variance, epsilon)))
    return _by_channel(draft, x, gain, draft.sub(beta, draft.mul(mean, gain)))


def _last_axes_norm(
    draft: Draft,
    x: Value,
    gain: Value,
    offset: Any = 0.0,
    *,
    center: bool,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    axes = range(axis % x.ndim, x.ndim)
    y = draft.mul(draft.normed(x, axes, epsilon, center), gain)
    mean = draft.reduced("mean", x, axes)
    variance = draft.reduced("mean", draft.power(draft.sub(x, mean), 2), axes)
    inverse = draft.op("rsqrt", draft.add(variance, epsilon))
    return [y if offset is None else draft.add(y, offset), mean, inverse]


TRANSLATIONS["LayerNormalization"] = functools.partial(_last_axes_norm, center=True)
TRANSLATIONS["RMSNormalization"] = functools.partial(_last_axes_norm, center=False)


@reads("InstanceNormalization", "GroupNormalization")
def _group_norm(
    draft: Draft,
    x: Value,
    gain: Value,
    offset: Value,
    *,
    epsilon: float = 1e-5,
    num_groups: int = 0,
    stash_type: int = 1,
) -> Value:
    gain, offset = (draft.repeated(each, 0, x.shape[1] // each.shape[0]) for each in (gain, offset))
    y = draft.along(x, 1, lambda x: draft.group_normed(x, num_groups or x.shape[-1], epsilon))
    return _by_channel(draft, y, gain, offset)


@reads("Attention")
def _attention(
    draft: Draft,
    query: Value,
    key: Value,
    value: Value,
    mask: Any = None,
    *cache: Any,
    is_causal: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
    qk_matmul_output_mode: int = 0,  # of an output that is refused
) -> Value:
    if any(each is not None for each in cache):
        raise Unsupported("a cache of past keys, or nonpad_kv_seqlen")
    if packed := query.ndim == 3:
        query, key, value = (
            draft.rearranged(draft.reshaped(x, [*x.shape[:2], heads, -1]), [0, 2, 1, 3])
            for x, heads in ((query, q_num_heads), (key, kv_num_heads), (value, kv_num_heads))
        )
    key, value = (draft.repeated(x, 1, query.shape[1] // x.shape[1]) for x in (key, value))
    query = draft.mul(query, query.shape[-1] ** -0.5 if scale is None else scale)
    scores = draft.op("matmul", query, key, transposed=True)
    if softcap:
        scores = draft.mul(draft.op("tanh", draft.divided(scores, softcap)), softcap)
    ahead = draft.sub(draft.places(scores.shape, 3), draft.places(scores.shape, 2))
    limits = [
        (draft.mul(ahead, -1), left_window_size),
        (ahead, 0 if is_causal else right_window_size),
    ]
    masks = [draft.binary("less_equal", steps, most) for steps, most in limits if most >= 0]
    if mask is not None:
        shut = False if dtype_of(mask) == "bool" else -math.inf
        masks.append(draft.padded(mask, {-1: (0, key.shape[2] - mask.shape[-1])}, value=shut))
    for each in masks:
        plain = dtype_of(each) == "bool"
        scores = draft.op("where", each, scores, -math.inf) if plain else draft.add(scores, each)
    weights = draft.op("softmax", scores)
    if mask is not None:  # which may hide a whole row
        weights = draft.op("where", draft.is_nan(weights), 0.0, weights)
    y = draft.op("matmul", weights, value, transposed=False)
    if not packed:
        return y
    return draft.reshaped(draft.rearranged(y, [0, 2, 1, 3]), [y.shape[0], y.shape[2], -1])
