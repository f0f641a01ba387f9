"""The TFLite ops that several layers share. Each function records one, with its output's shape."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from w2l.errors import InputError
from w2l.graph.records import Kernel, Op, Span, Tensor, floats, frame_by_frame, integers

Pair = tuple[int, int]

# A convolution multiplies its sums by a ratio of scales, which XNNPACK takes between these. Above,
# any sum but zero is off the end of the grid, and below, every sum rounds to zero.
SUM_RATIOS = 2.0**-31.9, 255.9


@dataclass(frozen=True)
class Window:
    """How a convolution or a pool moves over height and width. In 1-D, the height is 1."""

    size: Pair = (1, 1)
    strides: Pair = (1, 1)
    padding: str = "VALID"  # or SAME
    dilation: Pair = (1, 1)

    def length_after(self, length: int, axis: int) -> int:
        lost = (self.size[axis] - 1) * self.dilation[axis] if self.padding == "VALID" else 0
        return -(-(length - lost) // self.strides[axis])

    def shape_after(self, shape: Sequence[int], channels: int) -> tuple[int, ...]:
        return (shape[0], self.length_after(shape[1], 0), self.length_after(shape[2], 1), channels)

    @property
    def options(self) -> dict[str, object]:
        return {"padding": self.padding, "strideH": self.strides[0], "strideW": self.strides[1]}


def _at_time(op: Op, index: int) -> Any:
    """What a constant input with an entry for each axis says of the time axis."""
    data = op.inputs[index].data
    assert data is not None
    return data[op.inputs[0].time].tolist()


def _window_span(op: Op) -> Span | None:
    time, options = op.inputs[0].time, op.options
    if time not in (1, 2):
        return Span() if time == 0 else None
    side = ("Height", "Width")[time - 1]
    size = options.get(f"filter{side}") or op.inputs[1].shape[time]
    if options["padding"] == "SAME" and size > 1:
        return None
    ahead = (size - 1) * options.get(f"dilation{side[0]}Factor", 1)
    return Span(options[f"stride{side[0]}"], 0, ahead)


CONV_2D = Kernel("CONV_2D", _window_span, "Conv2DOptions", (1, 3))
DEPTHWISE_CONV_2D = Kernel("DEPTHWISE_CONV_2D", _window_span, "DepthwiseConv2DOptions", (2, 3))
MAX_POOL_2D = Kernel("MAX_POOL_2D", _window_span, "Pool2DOptions")


def convolve(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor,
    output: Tensor,
    window: Window,
    depthwise: bool,
    activation: str = "NONE",
) -> Op:
    """`kernel` is [filters, height, width, inputs], or [1, height, width, filters] if depthwise."""
    filters = bias.shape[0]
    options = window.options | {
        "dilationHFactor": window.dilation[0],
        "dilationWFactor": window.dilation[1],
        "fusedActivationFunction": activation,
    }
    if depthwise:
        options["depthMultiplier"] = filters // x.shape[-1]
    if not x.is_float:
        scale = np.clip(kernel.scale, *(r * output.scale / x.scale for r in SUM_RATIOS))
        if np.any(scale != kernel.scale):
            kernel, bias = kernel.but(scale=scale, capped=True), bias.but(scale=x.scale * scale)
    output = output.but(shape=window.shape_after(x.shape, filters), free=x.free)
    kind, packed = DEPTHWISE_CONV_2D if depthwise else CONV_2D, kernel.dtype == "int4"
    version = 7 if packed else 6 if not depthwise and kernel.shape[3] < x.shape[3] else 1
    return Op(kind, (x, kernel, bias), output, options, inexact=packed, version=version)


def average(
    x: Tensor, output: Tensor, window: Window, activation: str = "NONE", depthwise: bool = True
) -> Op:
    """The mean of each window on another grid, as a convolution with equal weights.

    TFLite's own ops for this round in ways that differ between kernels. A window of one value
    moves a tensor to another grid. Unless `depthwise`, the mean is over the channels too.
    """
    shape, filters = (1, *window.size, x.shape[-1]), x.shape[-1] if depthwise else 1
    weight = np.float32(filters / math.prod(shape))
    kernel = floats(f"{output.name}.ones", np.full(shape, weight))
    bias = floats(f"{output.name}.zeros", np.zeros(filters))
    if not x.is_float:
        codes, axis = np.full(shape, 129), 3 if depthwise else 0
        kernel = Tensor(kernel.name, shape, weight, 128, data=codes, real=kernel.data, axis=axis)
        bias = bias.but(scale=x.scale * weight, dtype="int32")
    return convolve(x, kernel, bias, output, window, depthwise, activation)


def relabel(x: Tensor, name: str, scale: Any) -> Op:
    """The same codes under another scale, for a kernel that cannot take the true one."""
    op = average(x, x.but(name=name), Window())
    _, kernel, bias = op.inputs
    inputs = x, kernel.but(scale=np.float32(scale / x.scale)), bias.but(scale=scale)
    return op.but(inputs=inputs, output=op.output.but(scale=scale))


def pool(kind: Kernel, x: Tensor, name: str, window: Window) -> Op:
    options = window.options | {"filterHeight": window.size[0], "filterWidth": window.size[1]}
    return Op(kind, (x,), x.but(name=name, shape=window.shape_after(x.shape, x.shape[-1])), options)


def pointwise(kind: Kernel, inputs: Sequence[Tensor], output: Tensor, **options: Any) -> Op:
    """An op on each value alone. Axes of size 1 are broadcast."""
    shape = np.broadcast_shapes(*(x.shape for x in inputs))
    free = frozenset().union(*(x.free for x in inputs))
    return Op(kind, tuple(inputs), output.but(shape=shape, free=free), options)


ADD = Kernel("ADD", frame_by_frame, "AddOptions")
SUB = Kernel("SUB", frame_by_frame, "SubOptions")
MUL = Kernel("MUL", frame_by_frame, "MulOptions")
MINIMUM = Kernel("MINIMUM", frame_by_frame, "MaximumMinimumOptions")
QUANTIZE = Kernel("QUANTIZE", frame_by_frame, "QuantizeOptions", (1, 1))
DEQUANTIZE = Kernel("DEQUANTIZE", frame_by_frame, "DequantizeOptions")


def in_float(kind: Kernel, name: str, *inputs: Any, **options: Any) -> Op:
    """A pointwise op on float tensors and plain numbers."""
    tensors = [x if isinstance(x, Tensor) else floats(f"{name}.constant", x) for x in inputs]
    return pointwise(kind, tensors, tensors[0].as_float(name), **options)


def _reduction_span(op: Op) -> Span | None:
    return Span() if op.output.free else None


MEAN = Kernel(
    "MEAN",
    _reduction_span,
    "ReducerOptions",
    not_on_micro=lambda op: None if op.output.is_float else "its MEAN rounds in another way",
)
REDUCE_MAX = Kernel("REDUCE_MAX", _reduction_span, "ReducerOptions")
SUM = Kernel("SUM", _reduction_span, "ReducerOptions")


def reduce(
    kind: Kernel, x: Tensor, output: Tensor, axes: Sequence[int], inexact: bool = False
) -> Op:
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    output = output.but(shape=shape, free=x.free - set(axes))
    return Op(kind, (x, integers(f"{output.name}.axes", axes)), output, {"keepDims": True}, inexact)


def _padding_span(op: Op) -> Span | None:
    before, after = _at_time(op, 1)
    return None if after else Span(1, -before, -before)


PAD = Kernel("PAD", _padding_span, "PadOptions")


def pad(x: Tensor, name: str, amounts: Sequence[Sequence[int]]) -> Op:
    """Pads with the zero point, which stands for 0."""
    shape = tuple(int(size + sum(pair)) for size, pair in zip(x.shape, amounts, strict=True))
    return Op(PAD, (x, integers(f"{name}.amounts", amounts)), x.but(name=name, shape=shape))


def _slice_span(op: Op) -> Span | None:
    start, stop, step = (_at_time(op, index) for index in (1, 2, 3))
    return Span(step, start, start) if start >= 0 >= stop and step > 0 else None


STRIDED_SLICE = Kernel("STRIDED_SLICE", _slice_span, "StridedSliceOptions")


def crop(x: Tensor, name: str, slices: Sequence[slice]) -> Op:
    shape = tuple(len(range(size)[part]) for size, part in zip(x.shape, slices, strict=True))
    bounds = {
        "begin": [part.start or 0 for part in slices],
        "end": [part.stop or 0 for part in slices],
        "strides": [part.step or 1 for part in slices],
    }
    options = {
        "beginMask": sum(1 << axis for axis, part in enumerate(slices) if part.start is None),
        "endMask": sum(1 << axis for axis, part in enumerate(slices) if part.stop is None),
    }
    constants = (integers(f"{name}.{key}", values) for key, values in bounds.items())
    return Op(STRIDED_SLICE, (x, *constants), x.but(name=name, shape=shape), options)


CONCATENATION = Kernel(
    "CONCATENATION",
    lambda op: None if op.options["axis"] == op.output.time else Span(),
    "ConcatenationOptions",
    not_on_micro=lambda op: "it joins at most ten tensors" if len(op.inputs) > 10 else None,
)


def join(parts: Sequence[Tensor], name: str, axis: int) -> Op:
    """All the parts must be on one grid."""
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    free = frozenset().union(*(part.free for part in parts))
    output = parts[0].but(name=name, shape=tuple(shape), free=free)
    return Op(CONCATENATION, tuple(parts), output, {"axis": axis})


def _reshape_span(op: Op) -> Span | None:
    """A frame stays a frame if as many values come before the time axis, and as many after."""
    x, y = op.inputs[0], op.output
    around = [(math.prod(t.shape[: t.time]), math.prod(t.shape[t.time + 1 :])) for t in (x, y)]
    return Span() if around[0] == around[1] else None


RESHAPE = Kernel("RESHAPE", _reshape_span, versions=(1, 1))


def reshape(x: Tensor, name: str, target: Sequence[int | None]) -> Op:
    """At most one axis of `target` is None, and takes any length."""
    sizes = [size or -1 for size in target]
    shape = np.broadcast_to(0, x.shape).reshape(sizes).shape
    free = frozenset(axis for axis, size in enumerate(target) if size is None)
    output = x.but(name=name, shape=shape, free=free)
    return Op(RESHAPE, (x, integers(f"{name}.shape", sizes)), output)


TRANSPOSE = Kernel("TRANSPOSE", frame_by_frame, "TransposeOptions")


def transpose(x: Tensor, name: str, order: Sequence[int]) -> Op:
    free = frozenset(place for place, axis in enumerate(order) if axis in x.free)
    output = x.but(name=name, shape=tuple(x.shape[axis] for axis in order), free=free)
    return Op(TRANSPOSE, (x, integers(f"{name}.order", order)), output)


def sizes(x: Tensor) -> list[int | None]:
    """The shape, with None for each free axis."""
    return [None if axis in x.free else size for axis, size in enumerate(x.shape)]


def as_four_axes(x: Tensor, name: str, shape: Sequence[int | None]) -> list[Op]:
    """Reshape to a Keras shape, if that changes anything. With five axes, the batch is dropped."""
    target = [1] * (5 - len(shape)) + list(shape[1:])
    if len(target) > 4 or (target.count(None) > 1 and target != sizes(x)):
        raise InputError(
            f"{name.split('.')[0]} gives {list(shape)}; keep to five axes, with one free at most"
        )
    return [] if target == sizes(x) else [reshape(x, name, target)]


def _unless_uint8(op: Op) -> str | None:
    unsigned = op.inputs[0].dtype == "uint8"
    return "its pooling takes only int8: pass signed=True to that layer" if unsigned else None


AVERAGE_POOL_2D = Kernel(
    "AVERAGE_POOL_2D", _window_span, "Pool2DOptions", not_on_micro=_unless_uint8
)
