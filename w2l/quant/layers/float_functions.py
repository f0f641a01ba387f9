"""Each kind of op in a float graph, as a function in TensorFlow.

A graph is for one example. Here each tensor has one more axis in front, for the batch. That axis
has a size of 1 where the tensor is the same for all examples.
"""

import functools
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from w2l.graph import cells, sizes
from w2l.graph.pointwise import POINTWISE
from w2l.graph.simplifying import with_sizes
from w2l.graph.spelling import window_of
from w2l.quant.layers.conv2d import convolve
from w2l.quant.layers.dense import matmul
from w2l.quant.layers.moves import rearranged

TENSORFLOW = types.SimpleNamespace(**vars(tf.math), where=tf.where, cast=tf.cast)


def _tensor(value: Any) -> tf.Tensor:
    """A graph's numbers have 32 bits, whatever NumPy made of them."""
    kind = value.dtype.kind if isinstance(value, np.ndarray | np.generic) else ""
    return tf.convert_to_tensor(value, {"i": tf.int32, "f": tf.float32}.get(kind))


def batched(constant: Any) -> tf.Tensor:
    return _tensor(constant)[None]


def compute(
    kind: str, inputs: Sequence[tf.Tensor], options: Mapping[str, Any], lengths: Any
) -> Any:
    """`lengths` has the size of each of the model's free axes, by its number."""

    def apply(kind: str, *operands: Any, **options: Any) -> tf.Tensor:
        return POINTWISE[kind].function(TENSORFLOW, *map(_tensor, operands), **options)

    given = {
        k: with_sizes(x, lambda n: sizes.evaluate(n, lengths, apply)) for k, x in options.items()
    }
    if kind not in POINTWISE:
        return FUNCTIONS[kind](*inputs, **given)
    rank = max(x.shape.rank for x in inputs)
    wide = (
        x[(slice(None), *[None] * (rank - x.shape.rank))] if x.shape.rank < rank else x
        for x in inputs
    )
    return POINTWISE[kind].function(TENSORFLOW, *wide, **given)


def _after_batch(axes: Sequence[int]) -> list[int]:
    return [axis + 1 for axis in axes]


def _with_batch(x: tf.Tensor, shape: Sequence[Any]) -> list[Any]:
    return [tf.shape(x)[0], *shape]


def _broadcast(x: tf.Tensor, shape: Sequence[Any]) -> tf.Tensor:
    wide = rearranged(x, [0, *[None] * (len(shape) + 1 - x.shape.rank), *range(1, x.shape.rank)])
    return tf.broadcast_to(wide, _with_batch(x, shape))


def for_all_examples(parts: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    count = functools.reduce(tf.maximum, [tf.shape(x)[0] for x in parts])
    return [tf.broadcast_to(x, [count, *tf.unstack(tf.shape(x))[1:]]) for x in parts]


def _gather(x: tf.Tensor, places: tf.Tensor, axis: int) -> tf.Tensor:
    if places.shape[0] == 1:
        return tf.gather(x, places[0], axis=axis + 1)
    return tf.gather(*for_all_examples([x, places]), axis=axis + 1, batch_dims=1)


def _norm(x: tf.Tensor, axes: Sequence[int], epsilon: float, center: bool) -> tf.Tensor:
    mean = functools.partial(tf.reduce_mean, axis=_after_batch(axes), keepdims=True)
    x = x - mean(x) if center else x
    return x * tf.math.rsqrt(mean(tf.square(x)) + epsilon)


def _on_images(function: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    def on_any(x: tf.Tensor, **options: Any) -> tf.Tensor:
        outer, inner = tf.unstack(tf.shape(x))[:2], tf.unstack(tf.shape(x))[2:-1]
        image = tf.reshape(x, [-1, *[1, *inner][-2:], x.shape[-1]])
        y = function(image, window_of(**options), **options)
        return tf.reshape(y, [*outer, *tf.unstack(tf.shape(y))[-len(inner) - 1 : -1], y.shape[-1]])

    return on_any


def _conv(
    x: tf.Tensor, window: Any, kernel: Any, gain: Any, bias: Any, groups: int, **_: Any
) -> Any:
    depthwise = groups == x.shape[-1] > 1
    sums = convolve(x, tf.convert_to_tensor(kernel), window, depthwise, 1 if depthwise else groups)
    return tf.ensure_shape(sums, [None, None, None, kernel.shape[1]]) * gain + bias


def recurrent(
    sums: tf.Tensor,
    state: tf.Tensor,
    kernel: Any,
    gain: Any,
    bias: Any,
    rounds: bool = False,
    **how: Any,
) -> tf.Tensor:
    """With `rounds`, each product reads its frame in 8 bits, as XNNPACK's does."""
    step = cells.step_graph(1, sums.shape[-1], state.shape[-1], **how)
    kernel, size = tf.convert_to_tensor(kernel) * gain, state.shape[-1]

    def turn(state: tf.Tensor, sums: tf.Tensor) -> tf.Tensor:
        values = dict(zip(step.inputs.values(), (sums, state), strict=True))
        for op in step.ops:
            x, *others = (values[x] if x in values else batched(x.data) for x in op.inputs)
            if op.kind == "dense":
                x, columns = _in_eight_bits(x) if rounds else x, slice(*op.options["columns"])
                some = kernel if op.output.shape[-1] == kernel.shape[1] else kernel[:, columns]
                values[op.output] = matmul(x, some) + bias[columns]
            else:
                values[op.output] = compute(op.kind, [x, *others], op.options, {})
        return tf.reshape(values[step.outputs["state"]], tf.shape(state))

    first = tf.broadcast_to(state, [*tf.unstack(tf.shape(sums))[:2], size])
    first = tf.ensure_shape(first, [*sums.shape[:2], size])
    return tf.transpose(tf.scan(turn, tf.transpose(sums, [2, 0, 1, 3]), first), [1, 2, 0, 3])


def _in_eight_bits(x: tf.Tensor) -> tf.Tensor:
    low = tf.minimum(tf.reduce_min(x, -1, keepdims=True), 0.0)
    scale = (tf.maximum(tf.reduce_max(x, -1, keepdims=True), 0.0) - low + 1e-30) / 255
    first = tf.round(low / scale)
    return x + tf.stop_gradient(tf.minimum(tf.round(x / scale), first + 255) * scale - x)


def _pool(pool: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    return _on_images(lambda x, window, **_: pool(x, window.size, window.strides, window.padding))


def _reduction(reduce: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    return lambda x, axes: reduce(x, _after_batch(axes), keepdims=True)


FUNCTIONS: dict[str, Callable[..., tf.Tensor]] = {
    "axes": lambda x, order: rearranged(x, [0, *(a if a is None else a + 1 for a in order)]),
    "reshape": lambda x, shape: tf.reshape(x, _with_batch(x, shape)),
    "broadcast": _broadcast,
    "slice": lambda x, parts: x[(slice(None), *(slice(*part) for part in parts))],
    "pad": lambda x, amounts, value: tf.pad(
        x, [(0, 0), *amounts], constant_values=tf.cast(value, x.dtype)
    ),
    "join": lambda *parts, axis: tf.concat(for_all_examples(parts), axis + 1),
    "gather": _gather,
    "count": lambda size: tf.range(size)[None],
    "sizes": lambda values, shape: tf.reshape(tf.stack(values), [1, *shape]),
    "sum": _reduction(tf.reduce_sum),
    "max": _reduction(tf.reduce_max),
    "mean": _reduction(tf.reduce_mean),
    "cumsum": lambda x, axis: tf.cumsum(x, axis + 1),
    "softmax": tf.nn.softmax,
    "log_softmax": tf.nn.log_softmax,
    "norm": _norm,
    "matmul": lambda a, b, transposed: tf.matmul(a, b, transpose_b=transposed),
    "dense": lambda x, kernel, gain, bias: matmul(x, kernel) * gain + bias,
    "recurrent": recurrent,
    "conv": _on_images(_conv),
    "max_pool": _pool(tf.nn.max_pool2d),
    "average_pool": _pool(tf.nn.avg_pool2d),
}
