"""Keras's layers that take more than a name to translate. Any other is opened, and its ops read."""

import functools
import math
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from w2l.quant.conversion.draft import Translation, axes_of, translates
from w2l.quant.conversion.folding import fold_batch_norm
from w2l.quant.conversion.graph import STOCK_MOVES, TRAINING_ONLY, Node, Unsupported
from w2l.quant.layers.activations import QuantReLU
from w2l.quant.layers.attention import FloatMatMul, QuantSoftmax
from w2l.quant.layers.pooling import QuantAveragePooling, QuantGlobalAveragePooling

if TYPE_CHECKING:
    from w2l.quant.conversion.from_keras.walking import KerasReader as Reader

TRANSLATIONS: dict[str, Translation] = {}
reads = functools.partial(translates, TRANSLATIONS)


def _both(*names: str) -> list[str]:
    return [name.replace("*", f"{rank}D") for name in names for rank in (1, 2)]


def _array(variable: Any) -> np.ndarray | None:
    return None if variable is None else np.array(variable, np.float32)


@reads("Identity")
def _identity(reader: "Reader", layer: Any, x: Any) -> Any:
    return x


@reads(*STOCK_MOVES, *TRAINING_ONLY)
def _kept(reader: "Reader", layer: Any, x: Node) -> Node:
    kind: Any = next(k for k in type(layer).__mro__ if k.__module__.startswith("keras."))
    options = kind.get_config(layer) | {"dtype": "float32"}
    del options["name"]
    if "data_format" in options:
        options["data_format"] = "channels_last"
    target = list(options.get("target_shape", [-1]))
    # A Reshape that spells out the length of an axis must give way when that axis is freed.
    for fixed, now in zip(reader.stock_shape[1:], x.shape[1:], strict=False):
        if fixed != now and fixed in target and -1 not in target:
            target[target.index(fixed)] = -1
            options["target_shape"] = tuple(target)
    return reader.add(kind, x, **options)


@reads("FakeQuant")
def _placed(reader: "Reader", layer: Any, x: Node) -> Node:
    return reader.add(QuantReLU, x, part="grid", activation=None).but(placed=layer)


@reads("Activation")
def _activation(reader: "Reader", layer: Any, x: Node) -> Node:
    return reader.activated(layer.activation, x, reader.name)


@reads("ReLU")
def relu(reader: "Reader", layer: Any, x: Node) -> Node:
    if layer.threshold:
        raise Unsupported("a ReLU with a threshold")
    return reader.clipped(x, 0, layer.max_value, layer.negative_slope)


@reads("Softmax")
def softmax(
    reader: "Reader", layer: Any, x: Node, mask: Any = None, op: Any = QuantSoftmax
) -> Node:
    axes = axes_of(x, layer.axis)
    if mask is not None or len(axes) > 1:
        raise Unsupported("a softmax with a mask, or over several axes")
    return reader.along(x, axes[0], lambda x: reader.add(op, x))


@reads("TimeDistributed")
def _time_distributed(reader: "Reader", layer: Any, x: Node) -> Node:
    """Its layer must treat each frame alike anyway, as one that works on the last axis does."""
    stock, inner = keras.layers, layer.layer
    alike = (stock.Dense, stock.Activation, stock.ReLU, stock.LeakyReLU, stock.Dropout)
    on_last = (stock.Softmax, stock.BatchNormalization, stock.LayerNormalization)
    if isinstance(inner, stock.Flatten):
        return reader.reshaped(x, [x.shape[1], math.prod(x.shape[2:])])  # type: ignore[arg-type,list-item]
    parts = inner.layers if isinstance(inner, keras.Sequential) else [inner]
    for part in parts:
        last = isinstance(part, on_last) and np.ravel(part.axis).tolist() == [-1]
        if not (last or isinstance(part, alike)):
            raise Unsupported(f"TimeDistributed around {type(part).__name__}")
    return reader.visit(inner, reader.name, (x,), {})


def _training_options(layer: Any, part: str = "kernel") -> dict[str, Any]:
    return {
        "trainable": layer.trainable,
        "kernel_regularizer": getattr(layer, f"{part}_regularizer"),
        "bias_regularizer": layer.bias_regularizer,
        "activity_regularizer": layer.activity_regularizer,
    }


def _then_activated(reader: "Reader", layer: Any, y: Node) -> Node:
    reader.origin += (reader.name,)
    return reader.activated(layer.activation, y, f"{reader.name}_activation")


@reads("Dense")
def _dense(reader: "Reader", layer: Any, x: Node) -> Node:
    y = reader.dense(x, _array(layer.kernel), _array(layer.bias), **_training_options(layer))
    return _then_activated(reader, layer, y)


def window_of(layer: Any) -> dict[str, Any]:
    return {key: getattr(layer, key) for key in ("strides", "padding", "dilation_rate")}


def depthwise(reader: "Reader", x: Node, kernel: Any, bias: Any, **options: Any) -> Node:
    *taps, channels, _ = np.shape(kernel)
    kernel = np.reshape(kernel, [*taps, 1, -1])
    return reader.convolved(x, kernel, bias, channels, depthwise=True, **options)


@reads(*_both("Conv*", "DepthwiseConv*", "SeparableConv*"))
def _convolution(reader: "Reader", layer: Any, x: Node) -> Node:
    window, bias = window_of(layer), _array(layer.bias)
    if hasattr(layer, "pointwise_kernel"):
        first = {"trainable": layer.trainable, "kernel_regularizer": layer.depthwise_regularizer}
        kernel = _array(layer.depthwise_kernel)
        x = depthwise(reader, x, kernel, None, part="depthwise", **window, **first)
        kernel, options = _array(layer.pointwise_kernel), _training_options(layer, "pointwise")
        y = reader.convolved(x, kernel, bias, **options)
    elif hasattr(layer, "depth_multiplier"):
        options = _training_options(layer, "depthwise")
        y = depthwise(reader, x, _array(layer.kernel), bias, **window, **options)
    else:
        options = window | _training_options(layer)
        y = reader.convolved(x, _array(layer.kernel), bias, layer.groups, **options)
    return _then_activated(reader, layer, y)


@reads(*_both("Conv*Transpose"))
def _transposed(reader: "Reader", layer: Any, x: Node) -> Node:
    if max(layer.dilation_rate) > 1 or layer.output_padding is not None:
        raise Unsupported("a transposed convolution with dilation or output_padding")
    kernel = np.flip(np.array(layer.kernel), tuple(range(layer.rank))).swapaxes(-1, -2)
    options = {"strides": layer.strides, "padding": layer.padding} | _training_options(layer)
    y = reader.convolved(x, kernel, _array(layer.bias), transposed=True, **options)
    return _then_activated(reader, layer, y)


@reads(*_both("UpSampling*"))
def _upsampling(reader: "Reader", layer: Any, x: Node) -> Node:
    if getattr(layer, "interpolation", "nearest") != "nearest":
        raise Unsupported(f"{layer.interpolation} upsampling; nearest works")
    for axis, times in enumerate(np.ravel(layer.size), 1):
        x = reader.repeated(x, axis, int(times))
    return x


@reads(*_both("AveragePooling*"))
def average_pooling(reader: "Reader", layer: Any, x: Node) -> Node:
    options = {key: getattr(layer, key) for key in ("pool_size", "strides", "padding")}
    signed: dict[str, Any] = {"signed": True} if layer.padding == "same" else {}
    return reader.add(QuantAveragePooling, x, **options, **signed)


@reads(*_both("GlobalAveragePooling*"))
def _global_average(reader: "Reader", layer: Any, x: Node) -> Node:
    return reader.add(QuantGlobalAveragePooling, x, keepdims=layer.keepdims)


@reads("Permute")
def _permute(reader: "Reader", layer: Any, x: Node) -> Node:
    return reader.rearranged(x, [0, *layer.dims])


@reads("Add", "Subtract", "Multiply", "Average")
def _merge(reader: "Reader", layer: Any, inputs: list[Any]) -> Node:
    stock = keras.layers
    sign = "*" if isinstance(layer, stock.Multiply) else "+-"[isinstance(layer, stock.Subtract)]
    rank = max(len(x.shape) for x in inputs)

    def widened(x: Any) -> Any:
        """These layers put the missing axes right after the batch."""
        ones = [None] * (rank - len(x.shape))
        return (
            reader.rearranged(x, [0, *ones, *range(1, len(x.shape))]) if isinstance(x, Node) else x
        )

    total = functools.reduce(functools.partial(reader.combined, sign), map(widened, inputs))
    return reader.combined("/", total, len(inputs)) if isinstance(layer, stock.Average) else total


@reads("Concatenate")
def concatenate(reader: "Reader", layer: Any, inputs: list[Any]) -> Node:
    return reader.joined(inputs, layer.axis)


@reads("BatchNormalization")
def _batch_norm(reader: "Reader", layer: Any, x: Node) -> Node:
    parts, options = (
        fold_batch_norm(np.ones((), np.float32), np.zeros((), np.float32), layer),
        {"learn": True},
    )
    options["trainable"] = layer.trainable
    return reader.along(x, layer.axis, lambda x: reader.rescaled(x, *parts, **options))


@reads("Rescaling")
def _rescaling(reader: "Reader", layer: Any, x: Node) -> Node:
    parts = np.asarray(layer.scale), np.asarray(layer.offset)
    if any(part.size not in (1, part.shape[-1:] and part.shape[-1]) for part in parts):
        return reader.combined("+", reader.combined("*", x, parts[0]), parts[1])
    return reader.rescaled(x, *parts, trainable=layer.trainable).but(folds=False)


@reads("Normalization")
def _normalization(reader: "Reader", layer: Any, x: Node) -> Node:
    mean = np.asarray(layer.mean)
    deviation = np.maximum(np.sqrt(np.asarray(layer.variance)), keras.config.epsilon())
    if layer.invert:
        return reader.combined("+", reader.combined("*", x, deviation), mean)
    return reader.combined("-", reader.combined("/", x, deviation), mean / deviation)


def spread_over(values: Any, x: Node, axis: Any) -> np.ndarray | None:
    """A norm's gain or offset, with an axis of size 1 for each one that it is not over."""
    axes = axes_of(x, axis)
    shape = [size if place in axes else 1 for place, size in enumerate(x.shape)]
    return None if values is None else np.reshape(np.array(values), shape)  # type: ignore[arg-type]


@reads("LayerNormalization", "RMSNormalization")
def _layer_norm(reader: "Reader", layer: Any, x: Node) -> Node:
    center = isinstance(layer, keras.layers.LayerNormalization)
    if center and layer.rms_scaling:
        raise Unsupported("rms_scaling; RMSNormalization works")
    affine = (layer.gamma, layer.beta) if center else (layer.scale, None)
    gain, offset = (spread_over(values, x, layer.axis) for values in affine)
    options = {"epsilon": layer.epsilon, "center": center, "trainable": layer.trainable}
    return reader.normed(x, layer.axis, gain, offset, **options)


@reads("GroupNormalization")
def _group_norm(reader: "Reader", layer: Any, x: Node) -> Node:
    def normed(x: Node) -> Node:
        groups = None if layer.groups in (-1, x.shape[-1]) else layer.groups
        wide = reader.rearranged(x, [0, None, 1]) if len(x.shape) == 2 else x
        axes, affine = (
            list(range(1, len(wide.shape) - 1)),
            (_array(layer.gamma), _array(layer.beta)),
        )
        y = reader.normed(wide, axes, *affine, epsilon=layer.epsilon, groups=groups)
        return reader.rearranged(y, [0, 2]) if len(x.shape) == 2 else y

    return reader.along(x, layer.axis, normed)


def attended(
    reader: "Reader", parts: list[Node], causal: bool, mask: Any = None, dropout: float = 0.0
) -> Node:
    """`parts` are the scaled query, the key and the value, each [batch, time, heads, size]."""
    query, key, value = (reader.rearranged(x, [0, 2, 1, 3]) for x in parts)
    scores = reader.add(FloatMatMul, query, key, part="scores", transposed=True)
    if isinstance(mask, Node):
        raise Unsupported("attention with a mask that is computed; use_causal_mask works")
    if mask is not None:
        mask = np.asarray(mask, bool)
        if (mask == np.tri(mask.shape[-2], mask.shape[-1], dtype=bool)).all():
            causal = True
        else:
            mask = mask[:, None] if mask.ndim == 3 else mask
            scores = reader.combined("+", scores, np.where(mask, 0, -1e9))
    weights = reader.add(QuantSoftmax, scores, part="softmax", causal=causal)
    if dropout and reader.trains:
        weights = reader.add(keras.layers.Dropout, weights, part="dropout", rate=dropout)
    return reader.rearranged(reader.add(FloatMatMul, weights, value), [0, 2, 1, 3])


@reads("Attention")
def _plain_attention(reader: "Reader", layer: Any, inputs: list[Node], **given: Any) -> Node:
    causal = given.pop("use_causal_mask", False)
    if layer.score_mode != "dot" or any(map(any, map(keras.tree.flatten, given.values()))):
        raise Unsupported("attention with masks, returned scores, or score_mode='concat'")
    query, value, key = (*inputs, inputs[1])[:3]
    query = reader.combined("*", query, np.array(layer.scale) if layer.use_scale else 1.0)
    parts = [reader.rearranged(x, [0, 1, None, 2]) for x in (query, key, value)]
    return reader.rearranged(attended(reader, parts, causal, None, layer.dropout), [0, 1, 3])


@reads("MultiHeadAttention")
def _attention(
    reader: "Reader", layer: Any, query: Node, value: Node, key: Node | None = None, **given: Any
) -> Node:
    causal, mask = given.pop("use_causal_mask", False), given.pop("attention_mask", None)
    if len(query.shape) != 3 or any(x is not None and x is not False for x in given.values()):
        raise Unsupported("attention with padding masks, returned scores, or over several axes")

    def projected(x: Node, part: str, gain: float = 1.0) -> Node:
        dense = getattr(layer, f"{part}_dense")
        kernel = gain * np.reshape(np.array(dense.kernel), [x.shape[-1] or 1, -1])
        bias = None if dense.bias is None else gain * np.array(dense.bias)
        return reader.dense(x, kernel, bias, part=part, trainable=layer.trainable)

    def in_heads(x: Node) -> Node:
        sizes = [x.shape[1], layer.num_heads, x.shape[2] // layer.num_heads]
        return reader.add(keras.layers.Reshape, x, part="heads", target_shape=sizes)

    sources = (query, "query", layer.key_dim**-0.5), (key or value, "key"), (value, "value")
    parts = [in_heads(projected(*source)) for source in sources]
    y = attended(reader, parts, causal, mask, layer.dropout)
    sizes = [y.shape[1], layer.num_heads * layer.value_dim]
    return projected(
        reader.add(keras.layers.Reshape, y, part="joined", target_shape=sizes), "output"
    )
