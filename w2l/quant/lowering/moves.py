"""Lower the plain TensorFlow ops that may stand between quantized layers.

They only move or pick values, so their output stays on their input's grid. Keras's own reshaping,
padding, cropping and max pooling layers come down to these. Each function here takes the op's
output in the trace, the records of its inputs, and a name.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from w2l.errors import InputError
from w2l.graph import kernels, ops
from w2l.graph.records import Op, Tensor

Move = Callable[[tf.Tensor, list[Tensor], str], list[Op]]


def layer_of(op: tf.Operation) -> str:
    """The Keras layer that made an op, from the scope that Keras runs each layer in."""
    scope = op.name.split("/")[:-1]
    return scope[-1].removesuffix("_1") if len(scope) > 1 else op.name.split("/")[-1]


def data_inputs(y: tf.Tensor) -> list[tf.Tensor]:
    op = y.op
    if op.type not in MOVES:
        return []
    places = {"ConcatV2": slice(-1), "Split": slice(1, 2)}
    if op.type == "IdentityN":
        return [op.inputs[y.value_index]]
    return list(op.inputs[places.get(op.type, slice(1))])


def check_known(op: tf.Operation) -> None:
    if op.type not in MOVES:
        raise InputError(
            f"the output of {layer_of(op)} ({op.type}) has no range; build that step from "
            "w2l.quant's layers, or move it out of the model"
        )


def keeps_channels(op: tf.Operation) -> bool:
    """Whether each value stays in its channel, which is its place on the last axis."""
    x, y = data_inputs(op.outputs[0])[0], op.outputs[0]
    if op.type == "Transpose":
        return bool(_constant(op, 1)[-1] == x.shape.rank - 1)
    flips = op.type == "StridedSlice" and min(_constant(op, 3)) < 0
    same_size = x.shape[-1] is not None and x.shape[-1] == y.shape[-1]
    return same_size and not flips and op.type not in ("Softmax", "ConcatV2")


def _constant(op: tf.Operation, index: int) -> Any:
    value = tf.get_static_value(op.inputs[index])
    if value is None:
        raise InputError(f"{layer_of(op)} computes its sizes as it runs; give it constants")
    return value.tolist()


def _four(entries: list[Any], filler: Any) -> list[Any]:
    """A list with an entry for each axis in Keras, for the four axes of the file."""
    return [filler, filler, filler, *entries][-4:]


def _axis(x: tf.Tensor, axis: int) -> int:
    if axis % x.shape.rank == 0:
        raise InputError(f"{layer_of(x.op)} is read across the batch; keep the batch axis first")
    return int(axis % x.shape.rank + 4 - x.shape.rank)


def _cast(y: tf.Tensor, inputs: list[Tensor], name: str) -> list[Op]:
    if y.dtype != tf.float32:
        raise InputError(
            f"{layer_of(y.op)} casts to {y.dtype.name}, which changes values on their way to the "
            "output; remove the cast, or give that layer dtype='float32'"
        )
    return []


def _reshape(y: tf.Tensor, inputs: list[Tensor], name: str) -> list[Op]:
    return ops.as_four_axes(inputs[0], name, y.shape.as_list())


def _transpose(y: tf.Tensor, inputs: list[Tensor], name: str) -> list[Op]:
    order = [_axis(y, axis) for axis in _constant(y.op, 1)[1:]]
    return [ops.transpose(inputs[0], name, [*range(4 - len(order)), *order])]


def _pad(y: tf.Tensor, inputs: list[Tensor], name: str) -> list[Op]:
    if y.op.type == "PadV2" and _constant(y.op, 2) != 0:
        raise InputError(f"{layer_of(y.op)} pads with another value than zero; pad with zeros")
    return [ops.pad(inputs[0], name, _four(_constant(y.op, 1), [0, 0]))]


def slices_of(op: tf.Operation) -> list[slice]:
    """What a StridedSlice takes of each axis of its input."""

    def flagged(mask: str, position: int) -> bool:
        return bool(op.get_attr(f"{mask}_mask") >> position & 1)

    slices: list[slice] = []
    rank = op.inputs[0].shape.rank
    bounds = list(zip(*(_constant(op, index) for index in (1, 2, 3)), strict=True))
    for position, (begin, end, step) in enumerate(bounds):
        if flagged("ellipsis", position):
            later = [p for p in range(position + 1, len(bounds)) if not flagged("new_axis", p)]
            slices += [slice(None)] * (rank - len(slices) - len(later))
        elif flagged("shrink_axis", position):
            slices.append(slice(begin, begin + 1 or None))
        elif not flagged("new_axis", position):
            start, stop = flagged("begin", position), flagged("end", position)
            slices.append(slice(None if start else begin, None if stop else end, step))
    return slices + [slice(None)] * (rank - len(slices))


def _slice(y: tf.Tensor, inputs: list[Tensor], name: str) -> list[Op]:
    crop = ops.crop(inputs[0], name, _four(slices_of(y.op), slice(None)))
    changes_axes = y.op.get_attr("shrink_axis_mask") or y.op.get_attr("new_axis_mask")
    return [crop, *(_reshape(y, [crop.output], f"{name}.axes") if changes_axes else [])]


def _split(y: tf.Tensor, inputs: list[Tensor], name: str) -> list[Op]:
    axis = _constant(y.op, 0 if y.op.type == "Split" else 2)
    sizes = [part.shape[axis] for part in y.op.outputs[: y.value_index + 1]]
    if None in sizes:
        raise InputError(f"{layer_of(y.op)} splits a free axis; fix its length")
    slices = [slice(None)] * 4
    slices[_axis(y, axis)] = slice(sum(sizes[:-1]), sum(sizes))
    return [ops.crop(inputs[0], name, slices)]


def _max_pool(y: tf.Tensor, inputs: list[Tensor], name: str) -> list[Op]:
    size, strides = (tuple(y.op.get_attr(key)[1:3]) for key in ("ksize", "strides"))
    window = ops.Window(size, strides, y.op.get_attr("padding").decode())
    return [ops.pool(kernels.MAX_POOL_2D, inputs[0], name, window)]


def _max(y: tf.Tensor, inputs: list[Tensor], name: str) -> list[Op]:
    axes = [_axis(y.op.inputs[0], axis) for axis in tf.nest.flatten(_constant(y.op, 1))]
    reduced = ops.reduce(kernels.REDUCE_MAX, inputs[0], inputs[0].but(name=name), axes)
    return [reduced, *_reshape(y, [reduced.output], f"{name}.flat")]


def _join(y: tf.Tensor, inputs: list[Tensor], name: str) -> list[Op]:
    if not all(x.on_grid_of(inputs[0]) for x in inputs):
        raise InputError(f"{layer_of(y.op)} joins tensors on different grids; use QuantConcatenate")
    return [ops.join(inputs, name, _axis(y, _constant(y.op, -1)))]


def _softmax(y: tf.Tensor, inputs: list[Tensor], name: str) -> list[Op]:
    (x,) = inputs
    output = x.but(name=name) if x.is_float else x.but(name=name, scale=2.0**-8, zero_point=0)
    return [Op(kernels.SOFTMAX, (x,), output, {"beta": 1.0}, inexact=not x.is_float)]


MOVES: dict[str, Move] = {
    **dict.fromkeys(["Identity", "IdentityN", "StopGradient"], lambda *_: []),
    **dict.fromkeys(["Reshape", "ExpandDims", "Squeeze", "EnsureShape"], _reshape),
    **dict.fromkeys(["Pad", "PadV2"], _pad),
    **dict.fromkeys(["Split", "SplitV"], _split),
    "Cast": _cast,
    "Transpose": _transpose,
    "StridedSlice": _slice,
    "MaxPool": _max_pool,
    "Max": _max,
    "ConcatV2": _join,
    "Softmax": _softmax,  # no move, but it needs no range either
}
