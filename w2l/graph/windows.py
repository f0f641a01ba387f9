"""Convolutions and pools as the frameworks define them, from the few that TFLite has.

Tensors are [batch, *axes, channels], and a kernel is [*taps, the inputs of a group, filters].
"""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from w2l.graph.draft import Draft, unscaled
from w2l.graph.recording import Unsupported, Value, is_constant
from w2l.graph.sizes import Scalar, compute


@dataclass(frozen=True)
class Sliding:
    """How a window moves along one axis. Its padding may follow the length."""

    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: Scalar = 0
    after: Scalar = 0

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def same(self, size: Scalar, more_before: bool = False) -> "Sliding":
        """Padded so that it gives a value for every `stride` of the input."""
        total = compute("maximum", self.reach - 1 - (size - 1) % self.stride, 0)
        before = total - total // 2 if more_before else total // 2
        return dataclasses.replace(self, before=before, after=total - before)

    def is_padded(self) -> bool:
        return not self.before == self.after == 0


def _slid(
    draft: Draft,
    x: Value,
    axes: Sequence[Sliding],
    compute: Callable[..., Value],
    mode: str = "constant",
    may_be_same: bool = True,
) -> Value:
    """An axis of size 1 that the window does nothing on is left out, which makes TensorFlow's
    Conv1D 1-D again. Where a model has put its frames in its batch, they become the height."""
    rows = dict(enumerate([Sliding(), *axes]))
    busy = [a for a, row in rows.items() if x.shape[a] != 1 or row.taps > 1 or row.is_padded()]
    batch = busy.pop(0) if len(busy) == 3 and busy[0] == 0 else None if 0 in busy else 0
    if len(busy := busy or [1]) > 2:
        raise Unsupported("a window over three axes")
    order = [batch, *busy, x.ndim - 1]
    y, kept = draft.rearranged(x, order), [rows[axis] for axis in busy]
    same = may_be_same and all(
        row == row.same(n) for row, n in zip(kept, y.shape[1:], strict=False)
    )
    same = same and any(row.is_padded() for row in kept)
    if not same:
        y = draft.padded(y, {a: (row.before, row.after) for a, row in enumerate(kept, 1)}, mode)
    size, strides = [row.taps for row in kept], [row.stride for row in kept]
    y = compute(y, kept, size=size, strides=strides, padding="same" if same else "valid")
    return draft.rearranged(y, [order.index(a) if a in order else None for a in range(x.ndim)])


def convolved(draft: Draft, x: Value, kernel: Any, axes: Sequence[Sliding], groups: int) -> Value:
    if not is_constant(kernel):
        raise Unsupported("its kernel depends on the input")
    if any(row.stride > 1 for row in axes) and any(row.dilation > 1 for row in axes):
        spread = np.zeros([*(row.reach for row in axes), *kernel.shape[-2:]], np.float32)
        spread[tuple(slice(None, None, row.dilation) for row in axes)] = kernel
        kernel, axes = spread, [dataclasses.replace(a, taps=a.reach, dilation=1) for a in axes]
    matrix = kernel.reshape(-1, kernel.shape[-1])

    def compute(x: Value, kept: list[Sliding], **how: Any) -> Value:
        how["dilation"] = [row.dilation if row.taps > 1 else 1 for row in kept]
        return draft.op("conv", x, kernel=matrix, groups=groups, **unscaled(matrix), **how)

    return _slid(draft, x, axes, compute)


def transposed(draft: Draft, x: Value, kernel: Any, axes: Sequence[Sliding], groups: int) -> Value:
    """The opposite of the convolution with these `axes`, whose padding is cut from the result.

    It puts `stride - 1` zeros after each value, and runs a plain convolution over that.
    """
    if not is_constant(kernel):
        raise Unsupported("its kernel depends on the input")
    plain = []
    for axis, row in enumerate(axes, 1):
        if row.stride > 1:
            shape = [n * row.stride if a == axis else n for a, n in enumerate(x.shape)]
            gaps = draft.padded(draft.expanded(x, axis + 1), {axis + 1: (0, row.stride - 1)})
            x = draft.reshaped(gaps, shape)
        zeros = row.reach - 1 - row.before, row.reach - row.stride - row.after
        plain.append(Sliding(row.taps, 1, row.dilation, *zeros))
    return convolved(draft, x, np.flip(kernel, tuple(range(len(axes)))), plain, groups)


def _pooled(draft: Draft, kind: str, x: Value, axes: Sequence[Sliding], **how: Any) -> Value:
    if any(row.dilation > 1 and row.taps > 1 for row in axes):
        raise Unsupported("dilations")
    return _slid(draft, x, axes, lambda x, _, **window: draft.op(kind, x, **window), **how)


def max_pooled(draft: Draft, x: Value, axes: Sequence[Sliding]) -> Value:
    """The nearest value pads as well as minus infinity does, and lies on the input's grid."""
    return _pooled(draft, "max_pool", x, axes, mode="edge")


def average_pooled(
    draft: Draft, x: Value, axes: Sequence[Sliding], counted: Sequence[Sliding] | None = None
) -> Value:
    """The padding of `counted` counts as zeros, and any other does not count."""
    pairs = list(zip(axes, counted or [Sliding()] * len(axes), strict=True))
    x = draft.padded(x, {a: (row.before, row.after) for a, (_, row) in enumerate(pairs, 1)})
    axes = [
        dataclasses.replace(a, before=a.before - b.before, after=a.after - b.after)
        for a, b in pairs
    ]
    same = all(row == row.same(n) for row, n in zip(axes, x.shape[1:], strict=False))
    y = _pooled(draft, "average_pool", x, axes)
    if same or not any(row.is_padded() for row in axes):
        return y
    for axis, row in enumerate(axes, 1):
        starts = draft.sub(draft.mul(draft.places(y.shape, axis), row.stride), row.before)
        stops = draft.clipped(draft.add(starts, row.taps), None, x.shape[axis])
        count = draft.cast(draft.sub(stops, draft.clipped(starts, 0)), "float32")
        y = draft.mul(y, draft.binary("div", row.taps, count))
    return y
