"""TFLite's builtin ops, with what w2l knows of each."""

import math
from functools import partial
from typing import Any

from w2l.graph.records import Kernel, Op, Span, all_at_once, frame_by_frame


def _at_time(op: Op, index: int) -> Any:
    """What an input with an entry for each axis says of the time axis, if it is a constant."""
    data = op.inputs[index].data
    return None if data is None else data[op.inputs[0].time].tolist()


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


def _reduction_span(op: Op) -> Span | None:
    return Span() if op.output.free else None


def _padding_span(op: Op) -> Span | None:
    before, after = _at_time(op, 1) or (0, 1)
    return None if after else Span(1, -before, -before)


def _slice_span(op: Op) -> Span | None:
    start, stop, step = bounds = [_at_time(op, index) for index in (1, 2, 3)]
    fixed = None not in bounds
    return Span(step, start, start) if fixed and start >= 0 >= stop and step > 0 else None


def _reshape_span(op: Op) -> Span | None:
    """A frame stays a frame if as many values come before the time axis, and as many after."""
    x, y = op.inputs[0], op.output
    around = [(math.prod(t.shape[: t.time]), math.prod(t.shape[t.time + 1 :])) for t in (x, y)]
    return Span() if around[0] == around[1] else None


def _along_channels(op: Op) -> Span | None:
    return None if len(op.output.shape) - 1 in op.output.free else Span()


def _product_span(op: Op) -> Span | None:
    mixed = any(x.free and x.time >= len(x.shape) - 2 for x in op.inputs)
    return None if mixed else Span()


def _beside_axis(op: Op) -> Span | None:
    return None if op.options["axis"] == op.output.time else Span()


def off_its_grid(scale: float, zero_point: int, op: Op) -> str | None:
    """For an op that TFLite Micro computes on one output grid, whatever the file says."""
    if op.output.is_float or (op.output.scale, op.output.zero_point) == (scale, zero_point):
        return None
    return f"its {op.kind} has a fixed output range: pass the layer's `standard_output()`"


def _absent(op: Op) -> str:
    return f"it has no {op.kind}"


def _unless_uint8(op: Op) -> str | None:
    unsigned = op.inputs[0].dtype == "uint8"
    return "its pooling takes only int8: pass signed=True to that layer" if unsigned else None


def _unless_float(op: Op) -> str | None:
    return None if op.output.is_float else "its MEAN rounds in another way"


def _softmax_on_micro(op: Op) -> str | None:
    if not op.output.is_float and int(op.output.shape[-1]) >= 512:
        return "its integer softmax overflows from 512 classes on: name that layer in keep_float"
    return _one_in_256(op)


def _recurrent_span(op: Op) -> Span | None:
    """It reads no later frame. All earlier ones are in its state, if that starts at zero."""
    first = op.inputs[1].data
    return None if first is None or first.any() else Span()


def _not_unrolled(op: Op) -> str:
    return "only the scheme int8 unrolls a recurrent layer, and only at a fixed length up to 64"


_one_in_256 = partial(off_its_grid, 2**-8, -128)

CONV_2D = Kernel("CONV_2D", _window_span, "Conv2DOptions", (1, 3))
DEPTHWISE_CONV_2D = Kernel("DEPTHWISE_CONV_2D", _window_span, "DepthwiseConv2DOptions", (2, 3))
FULLY_CONNECTED = Kernel("FULLY_CONNECTED", frame_by_frame, "FullyConnectedOptions", (5, 5))
BATCH_MATMUL = Kernel("BATCH_MATMUL", _product_span, "BatchMatMulOptions")
MAX_POOL_2D = Kernel("MAX_POOL_2D", _window_span, "Pool2DOptions")
AVERAGE_POOL_2D = Kernel("AVERAGE_POOL_2D", _window_span, "Pool2DOptions", (1, 2), _unless_uint8)

ADD = Kernel("ADD", frame_by_frame, "AddOptions")
SUB = Kernel("SUB", frame_by_frame, "SubOptions")
MUL = Kernel("MUL", frame_by_frame, "MulOptions")
DIV = Kernel("DIV", frame_by_frame, "DivOptions")
MINIMUM = Kernel("MINIMUM", frame_by_frame, "MaximumMinimumOptions")
MAXIMUM = Kernel("MAXIMUM", frame_by_frame, "MaximumMinimumOptions")
QUANTIZE = Kernel("QUANTIZE", frame_by_frame, "QuantizeOptions", (1, 1))
DEQUANTIZE = Kernel("DEQUANTIZE", frame_by_frame, "DequantizeOptions")

LOGISTIC = Kernel("LOGISTIC", frame_by_frame, not_on_micro=_one_in_256)
TANH = Kernel("TANH", frame_by_frame, not_on_micro=partial(off_its_grid, 2**-7, 0))
GELU = Kernel("GELU", frame_by_frame, "GeluOptions", (2, 2), _absent)
HARD_SWISH = Kernel("HARD_SWISH", frame_by_frame, "HardSwishOptions", (1, 1))
LEAKY_RELU = Kernel("LEAKY_RELU", frame_by_frame, "LeakyReluOptions", (1, 1))
SOFTMAX = Kernel("SOFTMAX", _along_channels, "SoftmaxOptions", not_on_micro=_softmax_on_micro)
LOG_SOFTMAX = Kernel("LOG_SOFTMAX", _along_channels, "LogSoftmaxOptions")
for _name in """ABS CAST CEIL COS ELU EQUAL EXP FLOOR FLOOR_DIV FLOOR_MOD LESS LESS_EQUAL LOG
    LOGICAL_AND LOGICAL_NOT LOGICAL_OR NOT_EQUAL ROUND RSQRT SELECT_V2 SIN SQRT""".split():
    Kernel(_name, frame_by_frame)
for _name in ("POW", "SIGN"):
    Kernel(_name, frame_by_frame, not_on_micro=_absent)

MEAN = Kernel("MEAN", _reduction_span, "ReducerOptions", not_on_micro=_unless_float)
REDUCE_MAX = Kernel("REDUCE_MAX", _reduction_span, "ReducerOptions")
SUM = Kernel("SUM", _reduction_span, "ReducerOptions")
CUMSUM = Kernel("CUMSUM", all_at_once, "CumsumOptions")

PAD = Kernel("PAD", _padding_span, "PadOptions")
PADV2 = Kernel("PADV2", all_at_once, "PadV2Options")
STRIDED_SLICE = Kernel("STRIDED_SLICE", _slice_span, "StridedSliceOptions")
SLICE = Kernel("SLICE", all_at_once, "SliceOptions")
CONCATENATION = Kernel("CONCATENATION", _beside_axis, "ConcatenationOptions")
GATHER = Kernel("GATHER", _beside_axis, "GatherOptions")
RESHAPE = Kernel("RESHAPE", _reshape_span, versions=(1, 1))
TRANSPOSE = Kernel("TRANSPOSE", frame_by_frame, "TransposeOptions")
BROADCAST_TO = Kernel("BROADCAST_TO", all_at_once, versions=(2, 3))
RESIZE_NEAREST_NEIGHBOR = Kernel(
    "RESIZE_NEAREST_NEIGHBOR", all_at_once, "ResizeNearestNeighborOptions", (3, 3)
)

RECURRENT = Kernel("RECURRENT", _recurrent_span, not_on_micro=_not_unrolled)  # see `loops.py`
WHILE = Kernel("WHILE", all_at_once, "WhileOptions", (1, 1))  # gives the first of its variables
DYNAMIC_UPDATE_SLICE = Kernel("DYNAMIC_UPDATE_SLICE", all_at_once, "DynamicUpdateSliceOptions")

SHAPE = Kernel("SHAPE", all_at_once, "ShapeOptions", (1, 1))
PACK = Kernel("PACK", all_at_once, "PackOptions")
RANGE = Kernel("RANGE", all_at_once, "RangeOptions", not_on_micro=_absent)
