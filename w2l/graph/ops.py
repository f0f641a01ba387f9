"""The TFLite ops that several layers share. Each function records one, with its output's shape."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from w2l.errors import InputError
from w2l.graph import kernels, sizes
from w2l.graph.kinds import KINDS, window_count
from w2l.graph.records import Kernel, Op, Tensor, floats, integers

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

    def length_after(self, length: Any, axis: int) -> Any:
        size, stride, dilation = self.size[axis], self.strides[axis], self.dilation[axis]
        return window_count(length, size, stride, self.padding, dilation)

    def shape_after(self, shape: sizes.Shape, channels: int) -> sizes.Shape:
        return (shape[0], self.length_after(shape[1], 0), self.length_after(shape[2], 1), channels)

    @property
    def options(self) -> dict[str, object]:
        return {"padding": self.padding, "strideH": self.strides[0], "strideW": self.strides[1]}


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
    output = output.but(shape=window.shape_after(x.shape, filters))
    kind = kernels.DEPTHWISE_CONV_2D if depthwise else kernels.CONV_2D
    packed = kernel.dtype == "int4"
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
    shape = sizes.broadcast(*(x.shape for x in inputs))
    return Op(kind, tuple(inputs), output.but(shape=shape), options)


def in_float(kind: Kernel, name: str, *inputs: Any, **options: Any) -> Op:
    """A pointwise op on float tensors and plain numbers."""
    tensors = [x if isinstance(x, Tensor) else floats(f"{name}.constant", x) for x in inputs]
    return pointwise(kind, tensors, tensors[0].as_float(name), **options)


def reduce(
    kind: Kernel, x: Tensor, output: Tensor, axes: Sequence[int], inexact: bool = False
) -> Op:
    output = output.but(shape=KINDS["sum"].shape(x.shape, axes))
    return Op(kind, (x, integers(f"{output.name}.axes", axes)), output, {"keepDims": True}, inexact)


def pad(x: Tensor, name: str, amounts: Sequence[Sequence[int]]) -> Op:
    """Pads with the zero point, which stands for 0."""
    output = x.but(name=name, shape=KINDS["pad"].shape(x.shape, amounts, 0))
    return Op(kernels.PAD, (x, integers(f"{name}.amounts", amounts)), output)


def crop(
    x: Tensor,
    name: str,
    slices: Sequence[slice],
    vector: Callable[[str, Any], Tensor] = integers,
) -> Op:
    """`vector` makes each list of bounds a tensor."""
    parts = [(part.start, part.stop, part.step or 1) for part in slices]
    bounds = dict(zip(("begin", "end", "strides"), zip(*parts, strict=True), strict=True))
    options = {
        f"{key}Mask": sum(1 << axis for axis, n in enumerate(bounds[key]) if n is None)
        for key in ("begin", "end")
    }
    given = (vector(f"{name}.{k}", [0 if n is None else n for n in v]) for k, v in bounds.items())
    output = x.but(name=name, shape=KINDS["slice"].shape(x.shape, parts), data=None)
    return Op(kernels.STRIDED_SLICE, (x, *given), output, options)


def join(parts: Sequence[Tensor], name: str, axis: int) -> Op:
    """All the parts must be on one grid."""
    shape = KINDS["join"].shape(*(part.shape for part in parts), axis=axis)
    output = parts[0].but(name=name, shape=shape, data=None)
    return Op(kernels.CONCATENATION, tuple(parts), output, {"axis": axis})


def reshape(x: Tensor, name: str, target: Sequence[Any]) -> Op:
    """At most one axis of `target` is None or a Size, and takes what the others leave."""
    known = sizes.with_none(target)
    rest = math.prod(x.shape) // math.prod(size for size in known if size is not None)
    shape = KINDS["reshape"].shape(x.shape, tuple(rest if n is None else n for n in known))
    given = integers(f"{name}.shape", [-1 if size is None else size for size in known])
    return Op(kernels.RESHAPE, (x, given), x.but(name=name, shape=shape, data=None))


def transpose(x: Tensor, name: str, order: Sequence[int]) -> Op:
    output = x.but(name=name, shape=tuple(x.shape[axis] for axis in order), data=None)
    return Op(kernels.TRANSPOSE, (x, integers(f"{name}.order", order)), output)


def four_axes(shape: Sequence[Any]) -> tuple[Any, ...]:
    """A Keras shape as the file has it between layers: without the batch, and at least four."""
    return (*[1] * (5 - len(shape)), *shape[1:])


def as_four_axes(x: Tensor, name: str, shape: Sequence[int | None]) -> list[Op]:
    """Reshape to a Keras shape, if that changes anything."""
    target = list(four_axes(shape))
    if target == sizes.with_none(x.shape):
        return []
    if len(target) > 4 or target.count(None) > 1:
        raise InputError(
            f"{name.split('.')[0]} gives {list(shape)}; keep to five axes, with one free at most"
        )
    return [reshape(x, name, target)]
