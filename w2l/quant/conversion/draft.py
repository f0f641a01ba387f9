"""What the readers share: usual operations, each spelt out in nodes of the float graph.

While a model is read, every size is known. `free_axes` finds the free ones afterwards.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from w2l.errors import InputError
from w2l.quant.conversion.graph import Node, Unsupported, make
from w2l.quant.layers import activations, arithmetic, moves
from w2l.quant.layers.attention import FloatMatMul
from w2l.quant.layers.concatenate import QuantConcatenate
from w2l.quant.layers.constant import QuantConstant
from w2l.quant.layers.conv1d import QuantConv1D
from w2l.quant.layers.conv2d import QuantConv2D
from w2l.quant.layers.dense import QuantDense
from w2l.quant.layers.functions import FloatFunction
from w2l.quant.layers.norm import FloatNorm
from w2l.quant.layers.pooling import QuantMean
from w2l.quant.layers.rescaling import QuantRescaling
from w2l.quant.layers.transposed import QuantConv1DTranspose, QuantConv2DTranspose

Operand = Any  # a node, or a constant as NumPy takes it
Translation = Callable[..., Any]  # takes the reader, and then an op with its arguments
RECURRENT = "recurrent, which w2l does not take"


def translates(table: dict[str, Translation], *names: str) -> Callable[[Translation], Translation]:
    def register(translation: Translation) -> Translation:
        table.update(dict.fromkeys(names, translation))
        return translation

    return register


def refusal(faults: Sequence[str], way_out: str = "move them out of the model") -> InputError:
    listed = list(dict.fromkeys(faults))
    more = f" and {len(listed) - 20} more" if len(listed) > 20 else ""
    return InputError(
        f"cannot quantize {', '.join(listed[:20])}{more}; replace those with ops that "
        f"docs/your-model.md lists, or {way_out}"
    )


def axes_of(x: Node, axis: Any) -> list[int]:
    axes = [] if axis is None else sorted(int(a) % len(x.shape) for a in np.ravel(axis))
    if not axes or axes[0] == 0:
        raise Unsupported("it works across the batch")
    return axes


def sizes_of(x: Node) -> list[int]:
    return [size or 1 for size in x.shape]


class Draft:
    """Adds nodes under the name of what is being read. Each gets a name of its own."""

    def __init__(self) -> None:
        self.name = ""
        self.origin: tuple[str, ...] = ()
        self._taken = {"input", "model_input"}

    def unique(self, name: str) -> str:
        unique, number = name, 1
        while unique in self._taken:  # nested models may repeat a name, or use a layer twice
            unique, number = f"{name}_{number + 1}", number + 1
        self._taken.add(unique)
        return unique

    def add(self, op: Any, *inputs: Node, part: str = "", **options: Any) -> Node:
        if not all(isinstance(x, Node) for x in inputs):
            raise Unsupported("it reads a constant where a tensor is usual")
        name = self.unique(f"{self.name}_{part}" if part else self.name)
        return make(op, name, *inputs, **options).but(origin=(*self.origin, self.name))

    def rearranged(self, x: Node, order: Sequence[int | None]) -> Node:
        if order[0] != 0:
            raise Unsupported("it moves the batch axis")
        if list(order) == list(range(len(x.shape))):
            return x
        return self.add(moves.Rearrange, x, part="axes", order=list(order))

    def along(self, x: Node, axis: int, compute: Callable[[Node], Node]) -> Node:
        """Compute with `axis` as the last one. A pass takes out the moves that then cancel."""
        (axis,), rank = axes_of(x, axis), len(x.shape)
        order = [*(a for a in range(rank) if a != axis), axis]
        y = compute(self.rearranged(x, order))
        return self.rearranged(y, np.argsort(order).tolist()) if len(y.shape) == rank else y

    def reshaped(self, x: Node, sizes: Sequence[int]) -> Node:
        """`sizes` is without the batch."""
        long = [axis for axis, size in enumerate(x.shape) if axis and size != 1]
        if [x.shape[axis] for axis in long] == [size for size in sizes if size != 1]:
            places = iter(long)
            return self.rearranged(x, [0, *(None if n == 1 else next(places) for n in sizes)])
        bare = [int(size) for size in sizes if size != 1]
        y = self.add(keras.layers.Reshape, self.rearranged(x, [0, *long]), target_shape=bare)
        return self.reshaped(y, sizes)

    def sliced(self, x: Node, parts: dict[int, slice]) -> Node:
        whole = [slice(None)] * len(x.shape)
        for axis, part in parts.items():
            whole[axis] = slice(part.start or None, part.stop, part.step)
        if whole[0] != slice(None):
            raise Unsupported("it picks from the batch")
        bounds = [[n if n is None else int(n) for n in (p.start, p.stop, p.step)] for p in whole]
        return self.add(moves.Slice, x, parts=bounds[1:]) if any(map(any, bounds)) else x

    def split(self, x: Node, axis: int, ends: Sequence[int]) -> list[Node]:
        starts, stops = [0, *ends], [*ends, None]
        return [self.sliced(x, {axis: slice(*part)}) for part in zip(starts, stops, strict=True)]

    def padded(self, x: Node, amounts: Any, mode: str = "constant") -> Node:
        """`amounts` has what goes before and after each axis. One below zero cuts."""
        amounts = np.broadcast_to(amounts, (len(x.shape), 2)).astype(int)
        if amounts[0].any() or mode not in ("constant", "reflect", "edge"):
            raise Unsupported(f"{mode} padding" if mode != "constant" else "it pads the batch")
        cuts = np.maximum(-amounts, 0).tolist()
        x = self.sliced(x, {axis: slice(a, -b or None) for axis, (a, b) in enumerate(cuts)})
        amounts = np.maximum(amounts, 0)
        if mode == "constant" and amounts.any():
            return self.add(moves.Pad, x, part="padded", amounts=amounts[1:].tolist())
        for axis in np.flatnonzero(amounts.any(axis=1)).tolist():
            before, after = amounts[axis].tolist()
            first, last = [slice(1)] * before, [slice(-1, None)] * after
            if mode == "reflect":
                first = [slice(before, 0, -1)] * bool(before)
                last = [slice(-2, -2 - after, -1)] * bool(after)
            parts = (self.sliced(x, {axis: part}) for part in (*first, slice(None), *last))
            x = self.add(moves.Join, *parts, part="padded", axis=axis)
        return x

    def repeated(self, x: Node, axis: int, times: int) -> Node:
        """Each value so many times over, as nearest-neighbour upsampling does."""
        (axis,), sizes = axes_of(x, axis), sizes_of(x)
        if times == 1:
            return x
        sizes[axis] *= times
        if axis == len(sizes) - 1:
            x = self.rearranged(x, [*range(len(sizes)), None])
        copies = self.add(moves.Join, *[x] * int(times), part="copies", axis=axis + 1)
        return self.reshaped(copies, sizes[1:])

    def joined(self, parts: Sequence[Operand], axis: int) -> Node:
        like = next(x for x in parts if isinstance(x, Node))
        nodes = [x if isinstance(x, Node) else self.constant(x, like) for x in parts]
        (axis,) = axes_of(like, axis)
        return self.add(QuantConcatenate, *nodes, axis=axis) if len(nodes) > 1 else like

    def reduced(self, op: Any, x: Node, axis: Any, keepdims: bool) -> Node:
        axes = axes_of(x, axis)
        options = {"axes": axes} if op is moves.Max else {"axis": axes, "keepdims": True}
        y = self.add(op, x, **options)
        return self.rearranged(y, [a for a in range(len(x.shape)) if keepdims or a not in axes])

    def variance(self, x: Node, axis: Any, keepdims: bool) -> Node:
        centred = self.combined("-", x, self.reduced(QuantMean, x, axis, True))
        return self.reduced(QuantMean, self.power(centred, 2), axis, keepdims)

    def constant(self, value: Any, like: Node) -> Node:
        values = self._for_one_example(value, like)
        return self.add(QuantConstant, like, shape=values.shape, weights={"kernel": values})

    def _for_one_example(self, value: Any, like: Node) -> np.ndarray:
        values = np.asarray(value, np.float32)
        values = values[(None,) * (len(like.shape) - values.ndim)]
        if values.ndim > len(like.shape) or (values != values[:1]).any():
            raise Unsupported("a constant that differs across the batch, or is NaN")
        return values[0]

    def rescaled(self, x: Node, gain: Any = 1.0, offset: Any = 0.0, **options: Any) -> Node:
        """Each is one number, or one for each channel."""
        gain, offset = np.broadcast_arrays(np.ravel(gain), np.ravel(offset))
        weights = {"kernel": np.float32(gain[None]), "bias": np.float32(offset)}
        return self.add(QuantRescaling, x, weights=weights, **options).but(folds=True)

    def combined(self, sign: str, left: Operand, right: Operand) -> Node:
        """`sign` is +, -, * or /, and either side may be a constant."""
        add, multiply = arithmetic.QuantAdd, arithmetic.QuantMultiply
        op = {"+": add, "-": arithmetic.QuantSubtract, "*": multiply, "/": arithmetic.FloatDivide}
        if isinstance(left, Node) and isinstance(right, Node):
            if len(left.shape) != len(right.shape):
                raise Unsupported("its inputs have different numbers of axes")
            return self.add(op[sign], left, right)
        if not isinstance(left, Node):
            if sign == "/":
                return self.add(op[sign], self.constant(left, right), right)
            left, right = self.rescaled(right, -1.0) if sign == "-" else right, left
            sign = sign.replace("-", "+")
        values = self._for_one_example(right, left)
        values = -values if sign == "-" else 1 / values if sign == "/" else values
        adds = sign in "+-"
        if np.broadcast_shapes(values.shape, sizes_of(left)[1:]) == left.shape[1:]:
            if (values == (0 if adds else 1)).all():
                return left
            varying = [a for a in range(values.ndim) if np.diff(values, axis=a).any()]
            if len(varying) <= 1:
                row = values[tuple(slice(None if a in varying else 1) for a in range(values.ndim))]
                parts = (1.0, row) if adds else (row, 0.0)
                axis = varying[0] + 1 if varying else -1
                return self.along(left, axis, lambda x: self.rescaled(x, *parts))
        return self.add(add if adds else multiply, left, self.constant(values, left))

    def power(self, x: Node, exponent: Operand) -> Node:
        exponent = None if isinstance(exponent, Node) or np.size(exponent) > 1 else np.sum(exponent)
        if exponent in (0.5, -0.5):
            return self.add(FloatFunction, x, kind="SQRT" if exponent > 0 else "RSQRT")
        if exponent not in (1, 2, 3, 4):
            raise Unsupported("a power other than 0.5, -0.5, 2, 3 or 4")
        return x if exponent == 1 else self.combined("*", self.power(x, exponent - 1), x)

    def clipped(self, x: Node, low: Any, high: Any, slope: float = 0.0) -> Node:
        """Either end may be None."""
        if any(isinstance(end, Node) or np.size(end) > 1 for end in (low, high)):
            raise Unsupported("a limit that is not one number")
        low, high = (None if e is None or abs(np.sum(e)) > 1e30 else np.sum(e) for e in (low, high))
        if slope:
            if high is not None:
                raise Unsupported("a ReLU with both a slope and a max")
            return self.add(activations.QuantLeakyReLU, x, negative_slope=float(slope))
        if low is None:
            rest = None if high is None else self.clipped(self.combined("-", high, x), 0, None)
            return self.combined("-", high, rest) if rest else x
        cap = None if high is None else float(high - low)
        y = self.add(activations.QuantReLU, self.combined("-", x, low), max_value=cap)
        return self.combined("+", y, low).but(in_float=0 < low < 1e-3)  # a guard for a root or log

    def dense(self, x: Node, kernel: Any, bias: Any = None, **options: Any) -> Node:
        if x.shape[-1] != len(kernel):
            raise ValueError(f"{self.name} takes {len(kernel)} values, and gets {x.shape[-1]}")
        return self._weighted(QuantDense, x, kernel, bias, units=np.shape(kernel)[1], **options)

    def convolved(self, x: Node, kernel: Any, bias: Any, groups: int = 1, **options: Any) -> Node:
        """`kernel` is [*taps, the inputs of a group, filters], and a window's sizes are lists."""
        *taps, _, filters = np.shape(kernel)
        kinds = (QuantConv1D, QuantConv2D)
        if options.pop("transposed", False):
            kinds = (QuantConv1DTranspose, QuantConv2DTranspose)  # type: ignore[assignment]
        elif groups > 1 or options.get("depthwise"):
            options |= {"depthwise": True} if groups == x.shape[-1] else {"groups": groups}
        if len(taps) > 2:
            raise Unsupported("a convolution over three axes")
        for key, value in ({"kernel_size": taps} | options).items():
            if key in ("kernel_size", "strides", "dilation_rate"):
                sizes = np.broadcast_to(value, len(taps)).tolist()
                options[key] = sizes if len(taps) == 2 else sizes[0]
        return self._weighted(kinds[len(taps) - 1], x, kernel, bias, filters=filters, **options)

    def _weighted(self, op: Any, x: Node, kernel: Any, bias: Any, **options: Any) -> Node:
        matrix = np.asarray(kernel, np.float32).reshape(-1, np.shape(kernel)[-1])
        offsets = np.zeros(matrix.shape[1]) if bias is None else np.ravel(bias)
        weights = {"kernel": matrix, "bias": offsets.astype(np.float32)}
        return self.add(op, x, weights=weights, use_bias=bias is not None, **options)

    def matmul(self, left: Operand, right: Operand) -> Node:
        if isinstance(left, Node) and np.ndim(right) == 2:
            return self.dense(left, right)
        like = left if isinstance(left, Node) else right
        left, right = (x if isinstance(x, Node) else self.constant(x, like) for x in (left, right))
        if len(left.shape) != len(right.shape) or len(left.shape) < 3:
            raise Unsupported("a product of tensors with different numbers of axes")
        return self.add(FloatMatMul, left, right)

    def einsum(self, subscripts: str, left: Operand, right: Operand) -> Node:
        """As a matrix product, with the letters that all three terms have in front."""
        if not isinstance(left, Node):
            first, second, result = subscripts.replace("->", ",").split(",")
            return self.einsum(f"{second},{first}->{result}", right, left)
        dots = "#$%&"[: len(left.shape) - len(subscripts.split(",")[0].strip()) + 3]
        terms = subscripts.replace(" ", "").replace("...", dots).replace("->", ",").split(",")
        first, second, result = terms
        shape = right.shape if isinstance(right, Node) else np.shape(right)
        size: dict[str, Any] = dict(zip(first + second, (*left.shape, *shape), strict=True))
        summed = [c for c in first if c not in result]
        shared = [c for c in first if c in second and c in result]
        rows, columns = (
            [c for c in a if c not in b] for a, b in ((first, second), (second, first))
        )
        if sorted(shared + rows + columns) != sorted(result):
            raise Unsupported(f"the einsum {subscripts}")

        def grouped(x: Node, term: str, groups: list[list[str]]) -> Node:
            x = self.rearranged(x, [term.index(c) for group in groups for c in group])
            return self.reshaped(x, [math.prod(size[c] for c in group) for group in groups[1:]])

        if isinstance(right, Node):
            front = [[c] for c in shared]
            left = grouped(left, first, [*front, rows, summed])
            y = self.matmul(left, grouped(right, second, [*front, summed, columns]))
        elif shared:
            raise Unsupported(f"the einsum {subscripts}")
        else:
            kernel = np.transpose(right, [second.index(c) for c in summed + columns])
            x = grouped(left, first, [*([c] for c in rows), summed])
            y = self.dense(x, kernel.reshape(x.shape[-1] or 1, -1))
        letters = shared + rows + columns
        y = self.reshaped(y, [size[c] for c in letters[1:]])
        return self.rearranged(y, [letters.index(c) for c in result])

    def normed(
        self, x: Node, axis: Any, gain: Any = None, offset: Any = None, **options: Any
    ) -> Node:
        """`gain` and `offset` are None, or broadcast against `x`."""
        weights = {"kernel": np.ones((1, 1), np.float32), "bias": np.zeros(1, np.float32)}
        y = self.add(FloatNorm, x, weights=weights, axis=axes_of(x, axis), **options)
        for sign, value in (("*", gain), ("+", offset)):
            y = y if value is None else self.combined(sign, y, value).but(in_float=True)
        return y
