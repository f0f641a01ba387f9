"""Lower the plain TensorFlow ops that may stand between quantized layers.

They only move or pick values, so their output stays on their input's grid. Keras's own reshaping,
padding, cropping and max pooling layers come down to these.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from w2l.errors import InputError
from w2l.graph import ops
from w2l.graph.records import Op, Tensor

Move = Callable[[tf.Operation, list[Tensor], str], list[Op]]


def layer_of(op: tf.Operation) -> str:
    """The Keras layer that made an op, from the scope that Keras runs each layer in."""
    scope = op.name.split("/")[:-1]
    return scope[-1].removesuffix("_1") if len(scope) > 1 else op.name.split("/")[-1]


def data_inputs(op: tf.Operation) -> list[tf.Tensor]:
    return list(op.inputs[:-1] if op.type == "ConcatV2" else op.inputs[:1])


def _constant(op: tf.Operation, index: int) -> Any:
    value = tf.get_static_value(op.inputs[index])
    if value is None:
        raise InputError(f"{layer_of(op)} computes its sizes as it runs; give it constants")
    return value.tolist()


def _extra_axes(op: tf.Operation) -> int:
    return int(4 - op.inputs[0].shape.rank)


def _reshape(op: tf.Operation, inputs: list[Tensor], name: str) -> list[Op]:
    shape = op.outputs[0].shape.as_list()
    target = [1] * (4 - len(shape)) + shape
    (x,) = inputs
    if target == [None if axis in x.free else size for axis, size in enumerate(x.shape)]:
        return []
    if len(target) > 4 or target.count(None) > 1:
        raise InputError(f"{layer_of(op)} gives {shape}; keep to four axes, with one free at most")
    return [ops.reshape(x, name, target)]


def _pad(op: tf.Operation, inputs: list[Tensor], name: str) -> list[Op]:
    if op.type == "PadV2" and _constant(op, 2) != 0:
        raise InputError(f"{layer_of(op)} pads with another value than zero; pad with zeros")
    return [ops.pad(inputs[0], name, [[0, 0]] * _extra_axes(op) + _constant(op, 1))]


def _slice(op: tf.Operation, inputs: list[Tensor], name: str) -> list[Op]:
    def flagged(mask: str, position: int) -> bool:
        return bool(op.get_attr(f"{mask}_mask") >> position & 1)

    slices = [slice(None)] * _extra_axes(op)
    bounds = list(zip(*(_constant(op, index) for index in (1, 2, 3)), strict=True))
    for position, (begin, end, step) in enumerate(bounds):
        if flagged("ellipsis", position):
            later = [p for p in range(position + 1, len(bounds)) if not flagged("new_axis", p)]
            slices += [slice(None)] * (4 - len(slices) - len(later))
        elif flagged("shrink_axis", position):
            slices.append(slice(begin, begin + 1 or None))
        elif not flagged("new_axis", position):
            start, stop = flagged("begin", position), flagged("end", position)
            slices.append(slice(None if start else begin, None if stop else end, step))
    slices += [slice(None)] * (4 - len(slices))
    crop = ops.crop(inputs[0], name, slices)
    changes_axes = op.get_attr("shrink_axis_mask") or op.get_attr("new_axis_mask")
    return [crop, *(_reshape(op, [crop.output], f"{name}.axes") if changes_axes else [])]


def _max_pool(op: tf.Operation, inputs: list[Tensor], name: str) -> list[Op]:
    size, strides = (tuple(op.get_attr(key)[1:3]) for key in ("ksize", "strides"))
    window = ops.Window(size, strides, op.get_attr("padding").decode())
    return [ops.pool("MAX_POOL_2D", inputs[0], name, window)]


def _max(op: tf.Operation, inputs: list[Tensor], name: str) -> list[Op]:
    rank, axes = op.inputs[0].shape.rank, tf.nest.flatten(_constant(op, 1))
    axes = [axis % rank + _extra_axes(op) for axis in axes]
    reduced = ops.reduce("REDUCE_MAX", inputs[0], inputs[0].but(name=name), axes)
    return [reduced, *_reshape(op, [reduced.output], f"{name}.flat")]


def _join(op: tf.Operation, inputs: list[Tensor], name: str) -> list[Op]:
    if not all(x.on_grid_of(inputs[0]) for x in inputs):
        raise InputError(f"{layer_of(op)} joins tensors on different grids; use QuantConcatenate")
    return [ops.join(inputs, name, _constant(op, -1) % op.inputs[0].shape.rank + _extra_axes(op))]


def _softmax(op: tf.Operation, inputs: list[Tensor], name: str) -> list[Op]:
    output = inputs[0].but(name=name, scale=2.0**-8, zero_point=0)  # TFLite fixes this grid
    return [Op("SOFTMAX", (inputs[0],), output, {"beta": 1.0}, inexact=True)]


MOVES: dict[str, Move] = {
    **dict.fromkeys(
        ["Identity", "IdentityN", "EnsureShape", "Cast", "StopGradient"], lambda *_: []
    ),
    **dict.fromkeys(["Reshape", "ExpandDims", "Squeeze"], _reshape),
    **dict.fromkeys(["Pad", "PadV2"], _pad),
    "StridedSlice": _slice,
    "MaxPool": _max_pool,
    "Max": _max,
    "ConcatV2": _join,
    "Softmax": _softmax,  # no move, but it needs no range either
}
