"""What the readers share: usual operations, each put together from the graph's kinds of op."""

import functools
import math
import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from w2l.graph import sizes
from w2l.graph.kinds import WHOLE, Order
from w2l.graph.recording import LARGEST_INTEGER, Unsupported, Value, as_value, dtype_of, is_constant
from w2l.graph.shortcuts import Simplifier
from w2l.graph.sizes import Part, Scalar, Size, compute, surely

MOST_PARTS = 64  # that a padding or a gather is spelt out in, which keeps it on its input's grid


def axes_of(x: Value, axes: Any) -> list[int]:
    """None stands for all of them."""
    return list(range(x.ndim)) if axes is None else sorted(a % x.ndim for a in numbers(axes))


def scalars(value: Any) -> list[Scalar]:
    """Of a shape, a list of bounds or the like, which may follow the length but not the data."""
    if not isinstance(value := as_value(value), np.ndarray):
        raise Unsupported("a size or a setting depends on the input's values")
    return value.ravel().tolist()


def numbers(value: Any) -> list[Any]:
    if any(isinstance(each, Size) for each in scalars(value)):
        raise Unsupported("a setting depends on the input's length")
    return scalars(value)


class Draft(Simplifier):
    def binary(self, kind: str, a: Any, b: Any) -> Value:
        """A plain number takes the type of the other operand."""
        like = as_value(b if isinstance(a, int | float | Size) else a)
        typed = (
            self.cast(x, dtype_of(like)) if isinstance(x, int | float | Size) else x for x in (a, b)
        )
        return self.op(kind, *typed)

    add = functools.partialmethod(binary, "add")
    sub = functools.partialmethod(binary, "sub")
    mul = functools.partialmethod(binary, "mul")

    def cast(self, x: Any, dtype: str) -> Value:
        return x if dtype_of(x := as_value(x)) == dtype else self.op("cast", x, dtype=dtype)

    def divided(self, a: Value, b: Any) -> Value:
        """Whole numbers round towards zero."""
        if dtype_of(as_value(a)) == "float32":
            return self.binary("div", a, b)
        down = self.binary("floor_div", a, b)
        if all((found := self.bounds(as_value(x))) and surely(found[0] >= 0) for x in (a, b)):
            return down
        size = self.op("floor_div", self.op("abs", a), self.op("abs", b))
        return self.op("where", self.binary("less", down, 0), self.sub(0, size), size)

    def power(self, x: Value, exponent: Any) -> Value:
        same, exponent = self.uniform(as_value(exponent)), self.cast(exponent, dtype_of(x))
        if same in (0.5, -0.5):
            y = self.op("sqrt" if same > 0 else "rsqrt", x)
        elif same in (1, 2, 3, 4):
            y = functools.reduce(self.mul, [x] * int(same))
        else:
            y = self.op("pow", x, exponent)
        return self.op("broadcast", y, shape=exponent.shape)

    def clipped(self, x: Value, low: Any = None, high: Any = None) -> Value:
        x = x if low is None else self.binary("maximum", x, low)
        return x if high is None else self.binary("minimum", x, high)

    def softplus(self, x: Value) -> Value:
        """In a form that cannot overflow."""
        tail = self.op("exp", self.mul(self.op("abs", x), -1))
        return self.add(self.clipped(x, 0), self.op("log", self.add(tail, 1)))

    def elu(self, x: Value, alpha: float = 1.0, gain: float = 1.0) -> Value:
        y = self.mul(self.op("elu", x), alpha)
        return self.mul(
            y if alpha == 1 else self.add(y, self.mul(self.clipped(x, 0), 1 - alpha)), gain
        )

    def leaky(self, x: Value, slope: Any) -> Value:
        """A ReLU with this slope below zero, which may be a tensor."""
        if isinstance(same := self.uniform(as_value(slope)), float) and 0 < same < 1:
            return self.op("leaky_relu", x, alpha=same)
        return self.add(self.mul(self.clipped(x, 0), self.sub(1.0, slope)), self.mul(x, slope))

    def is_nan(self, x: Value) -> Value:
        """Exporters guard each softmax against rows that are all masked, which takes infinities."""
        constants = [
            t.data for op in self.made_by.values() for t in op.inputs if t.data is not None
        ]
        if self.maker(x, "softmax") and all(np.isfinite(c).all() for c in constants if c.size < 64):
            return self.op("broadcast", False, shape=x.shape)
        return self.op("not_equal", x, x)

    def rearranged(self, x: Value, order: Order) -> Value:
        return self.op("axes", x, order=order)

    def expanded(self, x: Value, axes: Any) -> Value:
        new, old = [a % (x.ndim + len(numbers(axes))) for a in numbers(axes)], iter(range(x.ndim))
        return self.rearranged(
            x, [None if a in new else next(old) for a in range(x.ndim + len(new))]
        )

    def squeezed(self, x: Value, axes: Any = None) -> Value:
        gone = [a for a, n in enumerate(x.shape) if n == 1] if axes is None else axes_of(x, axes)
        return self.rearranged(x, [axis for axis in range(x.ndim) if axis not in gone])

    def with_rank(self, x: Value, rank: int) -> Value:
        return self.expanded(x, range(rank - x.ndim))

    def along(self, x: Value, axis: int, compute: Callable[[Value], Value]) -> Value:
        """Compute with `axis` as the last one."""
        order = sorted(range(x.ndim), key=lambda each: each == axis % x.ndim)
        return self.rearranged(compute(self.rearranged(x, order)), np.argsort(order).tolist())

    def reshaped(self, x: Value, shape: Sequence[Scalar]) -> Value:
        """One size may be -1."""
        if -1 in (shape := list(shape)):
            shape[shape.index(-1)] = math.prod(x.shape) // math.prod(n for n in shape if n != -1)
        return self.op("reshape", x, shape=shape)

    def sliced(self, x: Value, parts: Mapping[int, Part]) -> Value:
        def within(end: Scalar) -> Scalar:
            far = isinstance(end, int) and abs(end) > LARGEST_INTEGER // 2
            return LARGEST_INTEGER // 2 * (1 if end > 0 else -1) if far else end

        chosen = {axis % x.ndim: (within(a), within(b), n) for axis, (a, b, n) in parts.items()}
        return self.op("slice", x, parts=[chosen.get(axis, WHOLE) for axis in range(x.ndim)])

    def split(self, x: Value, axis: int, counts: Sequence[Scalar]) -> list[Value]:
        ends = [sum(counts[:number]) for number in range(len(counts) + 1)]
        return [self.sliced(x, {axis: (a, b, 1)}) for a, b in zip(ends, ends[1:], strict=False)]

    def joined(self, parts: Sequence[Value], axis: int) -> Value:
        parts = [x for x in parts if x.shape != (0,)] or parts[:1]
        axis %= parts[0].ndim
        if len(parts) == 2 and self.is_data(parts[1]) and self.uniform(parts[0]) == 0:
            return self.padded(parts[1], {axis: (parts[0].shape[axis], 0)})  # which can stream
        return self.op("join", *parts, axis=axis)

    def counted(self, start: Scalar, stop: Scalar, step: Any = 1) -> Value:
        if dtype_of(as_value(step)) == "int32":
            size = sizes.steps_between(start, stop, step)
        else:
            size = compute(
                "cast", compute("ceil", compute("div", stop - start, step)), dtype="int32"
            )
        places = self.op("count", size=compute("maximum", size, 0))
        return self.add(self.mul(self.cast(places, dtype_of(as_value(step))), step), start)

    def places(self, shape: sizes.Shape, axis: int) -> Value:
        """Each value's place along `axis`, to broadcast against `shape`."""
        order = [0 if each == axis % len(shape) else None for each in range(len(shape))]
        return self.rearranged(self.counted(0, shape[axis]), order)

    def padded(
        self, x: Value, amounts: Mapping[int, Any], mode: str = "constant", value: Any = 0
    ) -> Value:
        """`amounts` has what goes before and after each axis. One below zero cuts."""
        added: list[Any] = [(0, 0)] * x.ndim
        for axis, pair in amounts.items():
            first, last = (compute("maximum", -amount, 0) for amount in pair)
            x = self.sliced(x, {axis: (first, x.shape[axis] - last, 1)})
            added[axis] = [compute("maximum", amount, 0) for amount in pair]
        if mode == "constant":
            return self.op("pad", x, amounts=added, value=value)
        for axis, (before, after) in enumerate(added):
            x = x if before == after == 0 else self._extended(x, axis, before, after, mode)
        return x

    def _extended(self, x: Value, axis: int, before: Scalar, after: Scalar, mode: str) -> Value:
        size, most = x.shape[axis], compute("maximum", before, after)
        few = surely(most <= MOST_PARTS) and int(size) > int(most)
        if mode in ("edge", "reflect") and few and Size not in (type(before), type(after)):
            first, last = [(0, 1, 1)] * before, [(-1, None, 1)] * after
            if mode == "reflect":
                sizes.require(size > most, "the input is too short for it")
                first, last = [(before, 0, -1)], [(-2, -2 - after, -1)]
            parts: list[Any] = [*first, WHOLE, *last]
            return self.joined([self.sliced(x, {axis: part}) for part in parts], axis)
        places = self.counted(-before, size + after)
        if mode == "edge":
            return self.gathered(x, self.clipped(places, 0, size - 1), axis)
        if mode == "wrap":
            return self.gathered(x, self.binary("floor_mod", places, size), axis)
        repeats_edge = {"reflect": 0, "symmetric": 1}[mode]
        period = compute("maximum", 2 * (size - 1 + repeats_edge), 1)
        places = self.binary("floor_mod", places, period)
        return self.gathered(
            x, self.op("minimum", places, self.sub(period - repeats_edge, places)), axis
        )

    def gathered(self, x: Value, places: Value, axis: int = 0) -> Value:
        """Places below zero count from the end."""
        axis, places = axis % x.ndim, as_value(places)
        shape, bounds = (*x.shape[:axis], *places.shape, *x.shape[axis + 1 :]), self.bounds(places)
        if bounds:
            inside = compute("logical_and", bounds[0] >= -x.shape[axis], bounds[1] < x.shape[axis])
            sizes.require(inside, "the input is too short for it")
        if not isinstance(x, np.ndarray) or not is_constant(places):
            if runs := self._runs(places):
                parts = [self.sliced(x, {axis: run}) for run in runs]
                return self.reshaped(self.op("join", *parts, axis=axis), shape)
            below = self.binary("less", places, 0)
            places = self.op("where", below, self.add(places, x.shape[axis]), places)
        return self.op("gather", x, places, axis=axis)

    def _runs(self, places: Value) -> list[Part]:
        """The slices that pick these places, if a few do."""
        if isinstance(places, np.ndarray):
            flat = scalars(places)
            steps = {b - a for a, b in zip(flat, flat[1:], strict=False)}
            if len(steps) == 1 and all(surely(n >= 0) for n in (flat[0], min(steps) - 1)):
                return [(flat[0], flat[-1] + 1, int(min(steps)))] * (
                    not isinstance(min(steps), Size)
                )
            stops = [compute("where", compute("equal", n, -1), 2**30, n + 1) for n in flat[:9]]
            return [(*ends, 1) for ends in zip(flat, stops, strict=True)] if len(flat) < 10 else []
        op, start, step = self.made_by[places], 0, 1
        while op.kind in ("add", "mul") and (term := self.uniform(op.inputs[1])) is not None:
            start, step = (start + step * term, step) if op.kind == "add" else (start, step * term)
            op = self.made_by.get(op.inputs[0], op.but(kind=None))
        regular = op.kind == "count" and not isinstance(step, Size) and step > 0
        if regular and surely(start >= 0):
            return [(start, start + step * op.options["size"], step)]
        return []

    def picked(self, x: Value, places: Sequence[Value]) -> Value:
        """`x[places]`, with a tensor of places for each of its first axes."""
        flat: Value = as_value(0)
        for size, each in zip(x.shape, places, strict=False):
            each = self.op("where", self.binary("less", each, 0), self.add(each, size), each)
            flat = self.add(self.mul(flat, size), each)
        rows = self.reshaped(x, [math.prod(x.shape[: len(places)]), *x.shape[len(places) :]])
        return self.op("gather", rows, flat, axis=0)

    def tiled(self, x: Value, times: Sequence[Scalar]) -> Value:
        for axis, count in enumerate(times):
            x = self.repeated(x, axis, count, whole=True)
        return x

    def repeated(self, x: Value, axis: int, times: Scalar, whole: bool = False) -> Value:
        """Each value along `axis` so many times over, or else the `whole` axis."""
        shape, copies = list(x.shape), list(x.shape)
        shape[axis] *= times
        copies.insert(axis + (not whole), times)
        wide = self.op("broadcast", self.expanded(x, axis + (not whole)), shape=copies)
        return self.reshaped(wide, shape)

    def reduced(self, kind: str, x: Value, axes: Any, keep: bool = True) -> Value:
        """`kind` is sum, mean, max or min, or for sizes and constants prod."""
        if dtype_of(x) == "bool":
            return self.cast(self.reduced(kind, self.cast(x, "int32"), axes, keep), "bool")
        if kind == "prod":
            if not isinstance(x, np.ndarray):
                raise Unsupported("a product along an axis")
            return as_value(np.prod(x, tuple(axes_of(x, axes)), keepdims=keep))
        if kind == "min":
            return self.sub(0, self.reduced("max", self.sub(0, x), axes, keep))
        if kind == "mean" and dtype_of(x) != "float32":
            raise Unsupported("a mean of whole numbers")
        y = self.op(kind, x, axes=axes_of(x, axes))
        return y if keep else self.squeezed(y, axes_of(x, axes))

    def summed_up(self, x: Value, axis: int, exclusive: bool, reverse: bool) -> Value:
        flip = {axis: (None, None, -1 if reverse else 1)}
        y = self.sliced(x, flip)
        y = self.padded(y, {axis: (1, -1)}) if exclusive else y
        return self.sliced(self.op("cumsum", y, axis=axis % x.ndim), flip)

    def normed(self, x: Value, axes: Any, epsilon: float, center: bool = True) -> Value:
        return self.op("norm", x, axes=axes_of(x, axes), epsilon=float(epsilon), center=center)

    def group_normed(self, x: Value, groups: int, epsilon: float) -> Value:
        """Over all but the first axis, for each group of the last."""
        if groups == x.shape[-1]:
            return self.normed(x, range(1, x.ndim - 1), epsilon)
        y = self.reshaped(x, [*x.shape[:-1], groups, -1])
        return self.reshaped(self.normed(y, [*range(1, x.ndim - 1), -1], epsilon), x.shape)

    def matmul(self, a: Value, b: Value, turn_a: Any = False, turn_b: Any = False) -> Value:
        """As NumPy's, after swapping the last two axes of each operand that is to turn."""
        a, b = (
            self.rearranged(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])
            if turn and x.ndim > 1
            else x
            for x, turn in ((a, turn_a), (b, turn_b))
        )
        if b.ndim == 1:
            return self.squeezed(self.matmul(a, self.expanded(b, 1)), -1)
        if a.ndim == 1:
            return self.squeezed(self.matmul(self.expanded(a, 0), b), -2)
        rank = max(a.ndim, b.ndim)
        if dtype_of(a) != "float32":
            raise Unsupported("a product of whole numbers")
        if is_constant(b) and math.prod(b.shape[:-2]) == 1:
            return self.dense(self.with_rank(a, rank), b.reshape(b.shape[-2:]))
        if is_constant(a) and math.prod(a.shape[:-2]) == 1:
            kernel = a.reshape(a.shape[-2:]).T
            return self.along(self.with_rank(b, rank), -2, lambda x: self.dense(x, kernel))
        return self.op("matmul", self.with_rank(a, rank), self.with_rank(b, rank), transposed=False)

    def dense(self, x: Value, kernel: np.ndarray) -> Value:
        return self.op("dense", x, kernel=kernel, **unscaled(kernel))

    def einsum(self, equation: str, *operands: Value) -> Value:
        left, arrow, result = equation.replace(" ", "").partition("->")
        terms, spare = (
            left.split(","),
            "".join(c for c in string.ascii_letters if c not in equation),
        )
        counts = [x.ndim - len(term) + 3 for term, x in zip(terms, operands, strict=True)]
        dots = spare[: max(n * ("..." in term) for term, n in zip(terms, counts, strict=True))]
        terms = [
            t.replace("...", dots[len(dots) - n :]) for t, n in zip(terms, counts, strict=True)
        ]
        if not arrow:
            result = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
        if any(len(set(term)) < len(term) for term in terms):
            raise Unsupported(f"the equation {equation} takes a diagonal")
        result, (term, y), *rest = result.replace("...", dots), *zip(terms, operands, strict=True)
        for number, (other, x) in enumerate(rest):
            later = result + "".join(each for each, _ in rest[number + 1 :])
            pair = sorted([(term, y), (other, x)], key=lambda each: is_constant(each[1]))
            term, y = self._contracted(*pair[0], *pair[1], later)
        y = self.reduced("sum", y, [n for n, c in enumerate(term) if c not in result])
        return self.rearranged(y, [term.index(c) for c in result])

    def _contracted(
        self, first: str, a: Value, second: str, b: Value, kept: str
    ) -> tuple[str, Value]:
        """As a matrix product, with the letters that all three terms have in front."""
        shared, summed = (
            [c for c in first if c in second and (c in kept) == k] for k in (True, False)
        )
        rows, columns = (
            [c for c in x if c not in y] for x, y in ((first, second), (second, first))
        )

        def grouped(x: Value, term: str, groups: list[list[str]]) -> Value:
            shape = [math.prod(x.shape[term.index(c)] for c in group) for group in groups]
            order = [term.index(c) for group in groups for c in group]
            return self.reshaped(self.rearranged(x, order), shape)

        front = [[c] for c in shared]
        apart = [[c] for c in rows] if rows and not shared else [rows]
        y = self.matmul(
            grouped(a, first, [*front, *apart, summed]),
            grouped(b, second, [*front, summed, columns]),
        )
        inner = [a.shape[first.index(c)] for c in rows] + [
            b.shape[second.index(c)] for c in columns
        ]
        return "".join(shared + rows + columns), self.reshaped(y, [*y.shape[: len(shared)], *inner])


def unscaled(kernel: np.ndarray) -> dict[str, np.ndarray]:
    filters = kernel.shape[-1]
    return {"gain": np.ones(filters, np.float32), "bias": np.zeros(filters, np.float32)}
