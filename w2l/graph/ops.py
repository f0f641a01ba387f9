"""Each function records one TFLite op, and works out the shape of its output."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from w2l.graph.records import Op, Tensor, integers

Pair = tuple[int, int]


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
        return (1, self.length_after(shape[1], 0), self.length_after(shape[2], 1), channels)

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
    output = output.but(shape=window.shape_after(x.shape, filters), free=x.free)
    return Op("DEPTHWISE_CONV_2D" if depthwise else "CONV_2D", (x, kernel, bias), output, options)


def average(x: Tensor, output: Tensor, window: Window, activation: str = "NONE") -> Op:
    """The mean of each window on another grid, as a depthwise convolution with equal weights.

    TFLite's own ops for this round in ways that differ between kernels. A window of one value
    moves a tensor to another grid.
    """
    channels, weight = x.shape[-1], np.float32(1 / np.prod(window.size))
    shape = (1, *window.size, channels)
    kernel = Tensor(f"{output.name}.ones", shape, weight, 128, data=np.full(shape, 129), axis=3)
    zeros = np.zeros(channels)
    bias = Tensor(f"{output.name}.zeros", (channels,), x.scale * weight, dtype="int32", data=zeros)
    return convolve(x, kernel, bias, output, window, depthwise=True, activation=activation)


def pool(kind: str, x: Tensor, name: str, window: Window) -> Op:
    options = window.options | {"filterHeight": window.size[0], "filterWidth": window.size[1]}
    return Op(kind, (x,), x.but(name=name, shape=window.shape_after(x.shape, x.shape[-1])), options)


def reduce(kind: str, x: Tensor, output: Tensor, axes: Sequence[int], inexact: bool = False) -> Op:
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    output = output.but(shape=shape, free=x.free - set(axes))
    return Op(kind, (x, integers(f"{output.name}.axes", axes)), output, {"keepDims": True}, inexact)


def pad(x: Tensor, name: str, amounts: Sequence[Sequence[int]]) -> Op:
    """Pads with the zero point, which stands for 0."""
    shape = tuple(int(size + sum(pair)) for size, pair in zip(x.shape, amounts, strict=True))
    return Op("PAD", (x, integers(f"{name}.amounts", amounts)), x.but(name=name, shape=shape))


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
    return Op("STRIDED_SLICE", (x, *constants), x.but(name=name, shape=shape), options)


def join(parts: Sequence[Tensor], name: str, axis: int) -> Op:
    """All the parts must be on one grid."""
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    free = frozenset().union(*(part.free for part in parts))
    output = parts[0].but(name=name, shape=tuple(shape), free=free)
    return Op("CONCATENATION", tuple(parts), output, {"axis": axis})


def reshape(x: Tensor, name: str, target: Sequence[int | None]) -> Op:
    """At most one axis of `target` is None, and takes any length."""
    sizes = [size or -1 for size in target]
    shape = np.broadcast_to(0, x.shape).reshape(sizes).shape
    free = frozenset(axis for axis, size in enumerate(target) if size is None)
    output = x.but(name=name, shape=shape, free=free)
    return Op("RESHAPE", (x, integers(f"{name}.shape", sizes)), output)
