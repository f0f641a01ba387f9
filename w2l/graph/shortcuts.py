"""Simplify each op as it is recorded, where the result is provably the same at every length.

A mask that hides nothing is dropped, and a constant gain becomes a `scale` that a product can take
in. A move of axes is carried past every op that does not care, until it meets its opposite and both
vanish, so a channels-first model ends with its channels last and few transposes.
"""

import math
from typing import Any

import numpy as np

from w2l.graph import sizes
from w2l.graph.kinds import WHOLE, Order
from w2l.graph.pointwise import POINTWISE
from w2l.graph.recording import Recorder, Value, dtype_of, follows_length, is_constant
from w2l.graph.records import Tensor
from w2l.graph.sizes import Scalar, Shape, compute, surely

MOVES = ("axes", "reshape", "broadcast", "slice", "gather")
ON_LAST_AXIS = ("dense", "softmax", "log_softmax")
ON_NAMED_AXES = ("sum", "mean", "max", "cumsum", "norm", "join", "slice", "pad")
NEUTRAL = {"add": 0, "mul": 1, "logical_and": True, "logical_or": False}
SHUT = -1e4  # a score this low, or lower, is masked
MOST_COMPARED = 2**22  # a larger constant is a table of weights, and is not searched


def keeps_order(x: Shape, order: Order) -> bool:
    """Whether a move of axes leaves every value where it lies in memory."""
    long = [axis for axis in order if axis is not None and x[axis] != 1]
    return long == sorted(long)


class Simplifier(Recorder):
    def __init__(self) -> None:
        super().__init__()
        self.hidden = 0  # how often a mask has hidden the whole of a tensor
        self._placed = False

    def bounds(self, value: Value) -> tuple[Scalar, Scalar] | None:
        """The least and the largest value, where those are known without the data."""
        if not isinstance(value, Tensor) or value.data is not None:
            array: Any = value.data if isinstance(value, Tensor) else value
            if not 0 < array.size <= MOST_COMPARED:
                return None
            if is_constant(array):
                return array.min().item(), array.max().item()
            return sizes.reduced("minimum", array.flat), sizes.reduced("maximum", array.flat)
        if value in self.data:
            return None
        op = self.made_by[value]
        if op.kind in ("count", "sizes"):
            count = op.options.get("size")
            return self.bounds(self.op("sizes", **op.options)) if count is None else (0, count - 1)
        if op.kind not in (*MOVES, "add", "sub", "mul", "cast") or value.dtype == "bool":
            return self.bounds(op.inputs[0]) if op.kind in MOVES else None
        found = [self.bounds(x) for x in op.inputs[: 1 if op.kind in MOVES else 2]]
        if None in found or op.kind in MOVES:
            return None if None in found else found[0]
        corners = np.array(np.meshgrid(*[[0, 1]] * len(found))).reshape(len(found), -1).T
        ends = [
            compute(op.kind, *(x[n] for x, n in zip(found, each, strict=True)), **op.options)  # type: ignore[index]
            for each in corners
        ]
        return sizes.reduced("minimum", ends), sizes.reduced("maximum", ends)

    def uniform(self, value: Value) -> Scalar | None:
        """The one value that it holds everywhere."""
        found = self.bounds(value)
        return found[0] if found and found[0] == found[1] else None

    def shortcut(self, kind: str, inputs: Any, options: Any, shape: Shape) -> Value | None:
        placed, self._placed = self._placed, False
        if kind in MOVES and (same := self.uniform(inputs[0])) is not None and inputs[0].ndim:
            return self.op("broadcast", same, shape=shape)
        rule = self._pointwise if kind in POINTWISE else getattr(self, f"_{kind}", None)
        given = (kind, inputs, options, shape)
        simpler = rule(*given) if rule else None
        return self._before_axes(*given) if simpler is None and not placed else simpler

    def _axes(self, kind: str, inputs: Any, options: Any, shape: Shape) -> Value | None:
        (x,), order = inputs, options["order"]
        if below := self.maker(x, "axes"):
            order = [axis if axis is None else below.options["order"][axis] for axis in order]
            return self.op("axes", *below.inputs, order=order)
        return x if shape == x.shape and keeps_order(x.shape, order) else None

    def _reshape(self, kind: str, inputs: Any, options: Any, shape: Shape) -> Value | None:
        (x,), below = inputs, self.maker(inputs[0], "reshape", "axes")
        if below and keeps_order(below.inputs[0].shape, below.options.get("order", ())):
            return self.op("reshape", *below.inputs, shape=shape)
        long = [axis for axis, size in enumerate(x.shape) if size != 1]
        if [x.shape[axis] for axis in long] != [size for size in shape if size != 1]:
            return None
        places = iter(long)
        return self.op("axes", x, order=[None if n == 1 else next(places) for n in shape])

    def _broadcast(self, kind: str, inputs: Any, options: Any, shape: Shape) -> Value | None:
        (x,) = inputs
        if shape == (1,) * (len(shape) - x.ndim) + x.shape:
            return self.op("reshape", x, shape=shape)
        if below := self.maker(x, "broadcast"):
            return self.op("broadcast", *below.inputs, shape=shape)
        return None if shape == options["shape"] else self.op("broadcast", x, shape=shape)

    def _slice(self, kind: str, inputs: Any, options: Any, shape: Shape) -> Value | None:
        (x,), parts = inputs, tuple(map(_plainest, inputs[0].shape, options["parts"]))
        if all(part == WHOLE for part in parts):
            return x
        if (part := self._within_a_join(x, parts)) is not None:
            return part
        return None if parts == options["parts"] else self.op("slice", x, parts=parts)

    def _within_a_join(self, x: Value, parts: Any) -> Value | None:
        """The slice from the one tensor that it lies in, such as an unrolled layer's last step."""
        if not (below := self.maker(x, "join")) or (axis := below.options["axis"]) in x.free:
            return None
        (start, stop), before = sizes.ends(x.shape[axis], parts[axis]), 0
        for each in below.inputs if parts[axis][2] == 1 and not follows_length(parts) else ():
            if before <= start < stop <= before + each.shape[axis] and self.is_data(each):
                inner = (*parts[:axis], (start - before, stop - before, 1), *parts[axis + 1 :])
                return self.op("slice", each, parts=inner)
            before += each.shape[axis]
        return None

    def _pad(self, kind: str, inputs: Any, options: Any, shape: Shape) -> Value | None:
        return inputs[0] if shape == inputs[0].shape else None

    def _join(self, kind: str, inputs: Any, options: Any, shape: Shape) -> Value | None:
        parts = [x for x in inputs if x.shape[options["axis"]] != 0] or inputs[:1]
        if len(parts) == 1:
            return parts[0]
        return None if len(parts) == len(inputs) else self.op("join", *parts, **options)

    def _reduction(self, kind: str, inputs: Any, options: Any, shape: Shape) -> Value | None:
        (x,) = inputs
        if shape == x.shape:
            return x
        if (same := self.uniform(x)) is None:
            return None
        count = math.prod(x.shape[axis] for axis in options["axes"]) if kind == "sum" else 1
        return self.op("broadcast", same * compute("cast", count, dtype=dtype_of(x)), shape=shape)

    _sum = _mean = _max = _reduction

    def _matmul(self, kind: str, inputs: Any, options: Any, shape: Shape) -> Value | None:
        left, right = inputs
        if (below := self.maker(right, "axes")) and not options["transposed"]:
            *outer, rows, columns = below.options["order"]
            if rows == below.inputs[0].ndim - 1:
                right = self.op("axes", *below.inputs, order=[*outer, columns, rows])
                return self.op("matmul", left, right, transposed=True)
        return None

    def _pointwise(self, kind: str, inputs: Any, options: Any, shape: Shape) -> Value | None:
        bare = [self._unbroadcast(x) for x in inputs]
        if kind != "scale" and any(x is not y for x, y in zip(bare, inputs, strict=True)):
            return self.op("broadcast", self.op(kind, *bare, **options), shape=shape)
        if (decided := self._decided(kind, inputs, options)) is not None:
            return self.op("broadcast", decided, shape=shape)
        x, fixed = sorted(inputs, key=is_constant) if len(inputs) == 2 else (inputs[0], None)
        if kind == "clip" and (below := self.maker(x, "clip")):
            ends = np.clip([below.options["low"], below.options["high"]], *options.values())
            return self.op("clip", *below.inputs, low=ends[0], high=ends[1])
        if kind == "div" and (mean := self._as_mean(*inputs)) is not None:
            return self.op("broadcast", mean, shape=shape)
        if is_constant(fixed) and self.is_data(x) and x.is_float and x.shape == shape:
            return self._with_constant(kind, x, fixed, fixed is inputs[0])
        return None

    def _unbroadcast(self, x: Value) -> Value:
        if below := self.maker(x, "broadcast"):
            x = below.inputs[0]
        same = self.uniform(x) if x.ndim or isinstance(x, Tensor) else None
        if same is not None:
            return np.asarray(same)
        return x.data if isinstance(x, Tensor) and x.data is not None else x

    def _decided(self, kind: str, inputs: Any, options: Any) -> Value | None:
        same = [x.item() if is_constant(x) and not x.ndim else None for x in inputs]
        if kind == "cast" and inputs[0].dtype == options["dtype"]:
            return inputs[0]
        if kind == "where" and same[0] is not None:
            chosen, other = inputs[1:] if same[0] else inputs[:0:-1]
            self.hidden += self.is_data(other) and not self.is_data(chosen)
            return chosen
        for x, other in zip(inputs, same[::-1], strict=True) if kind in NEUTRAL else ():
            if other == NEUTRAL[kind]:
                return x
            if other is not None and kind.startswith("logical"):
                return np.asarray(other)
            if other is not None and self.is_data(x):
                self.hidden += other == 0 if kind == "mul" else other <= SHUT
        if kind in ("sub", "div") and same[1] == (kind == "div"):
            return inputs[0]
        if POINTWISE[kind].dtype == "bool" and None not in (found := [*map(self.bounds, inputs)]):
            (a, b), (c, d) = found  # type: ignore[misc]
            if kind.startswith("less"):
                always, never = compute(kind, b, c), compute("logical_not", compute(kind, a, d))
                return np.asarray(surely(always)) if surely(always) or surely(never) else None
            if surely(compute("less", b, c)) or surely(compute("less", d, a)):
                return np.asarray(kind == "not_equal")
        return None

    def _as_mean(self, total: Value, count: Value) -> Value | None:
        """A sum that is divided by the number of its terms."""
        if below := self.maker(total, "axes"):
            mean = self._as_mean(below.inputs[0], count)
            return None if mean is None else self.op("axes", mean, **below.options)
        if below := self.maker(total, "sum"):
            terms = math.prod(below.inputs[0].shape[axis] for axis in below.options["axes"])
            if self.uniform(count) == compute("cast", terms, dtype="float32"):
                return self.op("mean", *below.inputs, **below.options)
        return None

    def _with_constant(self, kind: str, x: Tensor, fixed: Any, comes_first: bool) -> Value | None:
        if kind in ("maximum", "minimum") and not fixed.ndim:
            low, high = (fixed.item(), math.inf) if kind == "maximum" else (-math.inf, fixed.item())
            return self.op("clip", x, low=low, high=high)
        varying = [axis - fixed.ndim + x.ndim for axis, n in enumerate(fixed.shape) if n > 1]
        linear = kind in ("add", "sub", "mul") or (kind == "div" and not comes_first)
        if not (linear and x.ndim) or len(varying) > 1:
            return None
        values, one, zero = fixed.ravel(), np.ones(1, np.float32), np.zeros(1, np.float32)
        with np.errstate(all="ignore"):
            gain = {"mul": values, "div": 1 / values, "sub": -one if comes_first else one}
        offset = {"add": values, "sub": values if comes_first else -values}
        parts = {"gain": gain.get(kind, one), "offset": offset.get(kind, zero)}
        if not all(np.isfinite(each).all() for each in parts.values()):
            return None
        order = sorted(range(x.ndim), key=lambda axis: axis in varying)
        y = self.op("scale", self.op("axes", x, order=order), **parts)
        return self.op("axes", y, order=np.argsort(order).tolist())

    def _before_axes(self, kind: str, inputs: Any, options: Any, shape: Shape) -> Value | None:
        """The op on what lay before a move of axes, and then that move."""
        if kind not in (*POINTWISE, *ON_LAST_AXIS, *ON_NAMED_AXES) or _is_tied_to_axes(options):
            return None
        on_data = any(map(self.is_data, inputs))
        for x in inputs:
            below = self.maker(x, "axes")
            if not below or self.is_data(x) != on_data or (kind in POINTWISE and x.shape != shape):
                continue
            order, rank = below.options["order"], below.inputs[0].ndim
            by_channel = any(np.size(options.get(key)) > 1 for key in ("gain", "offset"))
            if (by_channel or kind in ON_LAST_AXIS) and order[-1] != rank - 1:
                continue
            new = [place for place, axis in enumerate(order) if axis is None]
            if any(shape[place] != 1 for place in new) or not rank:
                continue
            if below.inputs[0].shape[0] != 1 == shape[0] and keeps_order(
                below.inputs[0].shape, order
            ):
                continue  # it only puts the batch axis back
            if (moved := _options_before(options, order, rank)) is None:
                continue
            back = [order.index(axis) if axis in order else None for axis in range(rank)]
            wide = (self.op("reshape", y, shape=(1,) * (x.ndim - y.ndim) + y.shape) for y in inputs)
            before = [self.op("axes", y, order=back) for y in wide]
            self._placed = True  # or another input would move it back
            result, self._placed = self.op(kind, *before, **moved), False
            return self.op("axes", result, order=order)
        return None


def _is_tied_to_axes(options: Any) -> bool:
    """Dropout that drops whole channels is."""
    layer = options.get("layer")
    return bool(getattr(layer, "noise_shape", None) or getattr(layer, "per_channel", None))


def _options_before(options: Any, order: Order, rank: int) -> dict[str, Any] | None:
    moved = dict(options)
    if "axes" in options:
        moved["axes"] = sorted(a for a in (order[n] for n in options["axes"]) if a is not None)
    if "axis" in options:
        moved["axis"] = order[options["axis"]]
    for key, nothing in (("parts", WHOLE), ("amounts", (0, 0))):
        if key in options:
            moved[key] = [
                options[key][order.index(a)] if a in order else nothing for a in range(rank)
            ]
    return None if moved.get("axes") == [] or moved.get("axis", 0) is None else moved


def _plainest(size: Scalar, part: sizes.Part) -> sizes.Part:
    """With each end as None, or as a number that counts from the start or the end, if it can be."""
    found, whole = sizes.ends(size, part), sizes.ends(size, (None, None, part[2]))

    def plain(number: int) -> Scalar:
        given, place = part[number], found[number]
        if place == whole[number]:
            return None
        for each in [given, place, given - size, place - size] * isinstance(given, sizes.Size):
            tried = (each, None, part[2]) if number == 0 else (None, each, part[2])
            if isinstance(each, int) and sizes.ends(size, tried)[number] == place:
                return each
        return given

    return plain(0), plain(1), part[2]
