"""ONNX's ops that only move or pick values."""

import functools
import itertools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from w2l.quant.conversion.draft import Operand, Translation, translates
from w2l.quant.conversion.from_onnx.arithmetic import axis_of, shape_of, with_rank
from w2l.quant.conversion.graph import Node, Unsupported
from w2l.quant.layers import moves

if TYPE_CHECKING:
    from w2l.quant.conversion.from_onnx.walking import OnnxReader as Reader

TRANSLATIONS: dict[str, Translation] = {}
reads = functools.partial(translates, TRANSLATIONS)
MOST_PARTS = 64  # that a gather or a tiling is spelt out in
FAR = 2**30  # PyTorch writes "to the end" as the largest integer


@reads("Shape")
def _shape(reader: "Reader", x: Node, start: int = 0, end: int | None = None) -> np.ndarray:
    return np.array(shape_of(x)[start:end], np.int64)


@reads("Size")
def _size(reader: "Reader", x: Node) -> np.ndarray:
    return np.array(math.prod(shape_of(x)), np.int64)


@reads("Reshape")
def _reshape(reader: "Reader", x: Node, target: np.ndarray, allowzero: int = 0) -> Node:
    sizes = [size or shape_of(x)[axis] for axis, size in enumerate(target.tolist())]
    return reader.reshaped(x, np.broadcast_to(0, shape_of(x)).reshape(sizes).shape)


@reads("Flatten")
def _flatten(reader: "Reader", x: Node, axis: int = 1) -> Node:
    return reader.reshaped(x, [math.prod(shape_of(x)[:axis]), math.prod(shape_of(x)[axis:])])


@reads("Squeeze")
def _squeeze(reader: "Reader", x: Node, axes: Any = None) -> Node:
    axes = None if axes is None else tuple(np.ravel(axes))
    return reader.reshaped(x, np.broadcast_to(0, shape_of(x)).squeeze(axes).shape)


@reads("Unsqueeze")
def _unsqueeze(reader: "Reader", x: Node, axes: Any) -> Node:
    like = np.broadcast_to(0, shape_of(x))
    return reader.reshaped(x, np.expand_dims(like, tuple(np.ravel(axes))).shape)


@reads("Transpose")
def _transpose(reader: "Reader", x: Node, perm: Any = None) -> Node:
    order = perm or reversed(range(len(x.shape) - 1))
    return reader.rearranged(x, [0, *(axis + 1 for axis in order)])


@reads("Slice")
def _slice(
    reader: "Reader", x: Node, starts: Any, ends: Any, axes: Any = None, steps: Any = None
) -> Operand:
    axes = range(len(starts)) if axes is None else axes
    parts = {}
    for axis, start, stop, step in zip(
        axes, starts, ends, np.ones_like(starts) if steps is None else steps, strict=True
    ):
        size = x.shape[axis_of(x, axis)] or 0
        whole = abs(int(stop)) >= FAR or (step > 0 and stop >= size)
        parts[axis_of(x, axis)] = slice(start, None if whole else stop, None if step == 1 else step)
    picked = np.broadcast_to(np.float32(0), shape_of(x))
    picked = picked[tuple(parts.get(axis, slice(None)) for axis in range(1, len(x.shape)))]
    return reader.sliced(x, parts) if picked.size else picked


@reads("Split")
def _split(
    reader: "Reader", x: Node, split: Any = None, axis: int = 0, num_outputs: int = 0
) -> list[Node]:
    axis = axis_of(x, axis)
    sizes = (
        [-(-(x.shape[axis] or 0) // reader.outputs)] * reader.outputs if split is None else split
    )
    return reader.split(x, axis, list(itertools.accumulate(map(int, sizes)))[:-1])


@reads("Gather")
def _gather(reader: "Reader", x: Node, indices: Operand, axis: int = 0) -> Node:
    if isinstance(indices, Node):
        raise Unsupported("it picks by values that the model computes")
    axis, before = axis_of(x, axis), shape_of(x)
    flat = indices.ravel().tolist()
    steps = set(np.diff(flat).tolist())
    if len(steps) == 1 and min(steps) > 0 and min(flat) >= 0:
        runs = [slice(flat[0], flat[-1] + 1, min(steps) if steps != {1} else None)]
    elif len(flat) <= MOST_PARTS:
        runs = [slice(index, index + 1 or None) for index in flat]
    else:
        raise Unsupported(f"it picks over {MOST_PARTS} places that are not evenly spaced")
    y = _copies(reader, [reader.sliced(x, {axis: run}) for run in runs], axis)
    return reader.reshaped(y, [*before[: axis - 1], *indices.shape, *before[axis:]])


def _copies(reader: "Reader", parts: list[Node], axis: int) -> Node:
    return reader.add(moves.Join, *parts, axis=axis) if parts[1:] else parts[0]


@reads("Concat")
def _concat(reader: "Reader", *parts: Operand, axis: int) -> Node:
    first, *rest = kept = [x for x in parts if math.prod(shape_of(x))]
    axis = axis_of(next(x for x in kept if isinstance(x, Node)), axis)
    if len(rest) == 1 and not isinstance(first, Node) and not first.any():  # padding, spelt out
        amounts = [[first.shape[axis - 1] * (a == axis), 0] for a in range(first.ndim + 1)]
        return reader.padded(rest[0], amounts)
    return reader.joined(kept, axis)


@reads("Pad")
def _pad(
    reader: "Reader",
    x: Node,
    pads: Any,
    value: Any = None,
    axes: Any = None,
    mode: str = "constant",
) -> Node:
    amounts = np.zeros((len(x.shape), 2), int)
    places = range(1, len(x.shape)) if axes is None else [axis_of(x, axis) for axis in axes]
    amounts[list(places)] = np.reshape(pads, (2, -1)).T
    if mode != "constant" or value is None or not value.any():
        return reader.padded(x, amounts, mode)
    if value.min() < -1e30:  # before a maximum, where the nearest value serves as well
        return reader.padded(x, amounts, "edge")
    return reader.combined("+", reader.padded(reader.combined("-", x, value), amounts), value)


@reads("Tile")
def _tile(reader: "Reader", x: Node, repeats: Any) -> Node:
    for axis, times in enumerate(map(int, repeats), 1):
        if times > MOST_PARTS:
            raise Unsupported(f"it makes over {MOST_PARTS} copies")
        x = _copies(reader, [x] * times, axis)
    return x


@reads("Expand")
def _expand(reader: "Reader", x: Node, shape: np.ndarray) -> Node:
    """Along a long axis, it is left to the op that reads it to broadcast."""
    target = np.broadcast_shapes(shape_of(x), tuple(shape))
    x = with_rank(reader, x, len(target))
    repeats = np.floor_divide(target, shape_of(x))
    return _tile(reader, x, np.where(repeats > 8, 1, repeats))


@reads("Resize")
def _resize(reader: "Reader", x: Node, _: Any, scales: Any, sizes: Any = None, **rest: Any) -> Node:
    axes = [axis_of(x, axis) for axis in rest.get("axes", range(len(x.shape) - 1))]
    scales = scales if sizes is None else sizes / [x.shape[axis] for axis in axes]
    if rest.get("mode", "nearest") != "nearest" or np.any(scales % 1):
        raise Unsupported("only nearest-neighbour upsampling by a whole number works")
    for axis, times in zip(axes, scales, strict=True):
        x = reader.repeated(x, axis, int(times))
    return x
