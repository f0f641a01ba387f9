"""Spell each op of a float graph in TFLite's kernels. Sizes are computed from the input's shape."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from w2l.graph import kernels, ops, sizes
from w2l.graph.kinds import KINDS, WHOLE
from w2l.graph.ops import Window
from w2l.graph.pointwise import POINTWISE
from w2l.graph.recording import as_value, dtype_of
from w2l.graph.records import Graph, Kernel, Op, Origin, Tensor, floats, integers
from w2l.graph.shortcuts import keeps_order
from w2l.graph.sizes import Scalar, Shape, Size

MOST_AXES = 4  # that all kernels take. Beyond them, axes that an op treats alike are merged.
REDUCTIONS = {"sum": kernels.SUM, "mean": kernels.MEAN, "max": kernels.REDUCE_MAX}
# Abramowitz and Stegun, 7.1.26, which is within 1.5e-7.
ERF = 0.3275911, (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


def window_of(size: Any, strides: Any, padding: str, dilation: Any = (), **_: Any) -> Window:
    pairs: list[Any] = [(1, 1, *each)[-2:] for each in (size, strides, dilation)]
    return Window(pairs[0], pairs[1], padding.upper(), pairs[2])


def arranged(matrix: np.ndarray, window: Window, depthwise: bool) -> np.ndarray:
    """A kernel as TFLite's convolutions hold it."""
    kernel = matrix.reshape(*window.size, -1, matrix.shape[1])
    return kernel.transpose((2, 0, 1, 3) if depthwise else (3, 0, 1, 2))


class Speller:
    """`sources` are the tensors whose shapes hold the input's lengths."""

    def __init__(self, sources: Iterable[Tensor], name: str = "length") -> None:
        self.sources, self.name = list(sources), name
        self.made_by: dict[Tensor, Op] = {}
        self._known: dict[Any, Tensor] = {}

    def graph(self, graph: Graph) -> Graph:
        new: dict[Tensor, Tensor] = {}
        for op in graph.ops:
            new[op.output] = self.spell(op, [new.get(x, x) for x in op.inputs])
        outputs: dict[str, Tensor] = {}
        for key, y in graph.outputs.items():
            y = new.get(y, y)
            taken = y not in self.made_by or y in outputs.values()  # each must be some op's own
            outputs[key] = self.reshaped(y, y.shape, always=True) if taken else y
        return Graph(graph.inputs, tuple(self.made_by.values()), outputs).pruned()

    def spell(self, op: Op, inputs: Sequence[Tensor]) -> Tensor:
        self.name = op.origin.name
        if op.kind in REDUCTIONS:
            return self.reduced(op.kind, inputs[0], **op.options)
        if op.kind in POINTWISE and POINTWISE[op.kind].kernel:
            return self.each(op.kind, *inputs, **op.options)
        return getattr(self, f"_{op.kind}")(op, *inputs, **op.options)

    def next_name(self) -> str:
        return f"{self.name}.{len(self.made_by)}"

    def then(self, op: Op) -> Tensor:
        self.made_by[op.output] = op
        return op.output

    def kernel(
        self, kind: Kernel, inputs: Sequence[Tensor], shape: Shape, dtype: str = "", **options: Any
    ) -> Tensor:
        output = Tensor(self.next_name(), tuple(shape), dtype=dtype or inputs[0].dtype)
        return self.then(Op(kind, tuple(inputs), output, options))

    def scalar(self, value: Scalar) -> Tensor:
        """A tensor with no axes."""
        if not isinstance(value := sizes.settled(value), Size):
            data = as_value(value)
            return Tensor(f"{self.name}.constant", (), dtype=dtype_of(data), data=data)
        if id(value) not in self._known:
            if value.formula[0] == "length":
                x, axis = self._axis_with(value)
                shape = self.kernel(kernels.SHAPE, [x], (x.ndim,), "int32", outType=2)
                op = ops.crop(shape, self.next_name(), [slice(axis, axis + 1)])
                options = {**op.options, "shrinkAxisMask": 1}
                found = self.then(op.but(options=options, output=op.output.but(shape=())))
            else:
                kind, options, *operands = value.formula
                given = [self.scalar(x) for x in operands]
                found = self.spell(Op(kind, (), given[0], options, origin=Origin(self.name)), given)
            self._known[id(value)] = found
        return self._known[id(value)]

    def _axis_with(self, length: Size) -> tuple[Tensor, int]:
        return next((x, a) for x in self.sources for a, n in enumerate(x.shape) if n is length)

    def vector(self, name: str, values: Sequence[Scalar]) -> Tensor:
        if None not in sizes.with_none(values := [*map(sizes.settled, values)]):
            return integers(name, values)
        parts = [self.scalar(each) for each in values]
        return self.kernel(kernels.PACK, parts, (len(parts),), valuesCount=len(parts))

    def reshaped(self, x: Tensor, shape: Sequence[Scalar], always: bool = False) -> Tensor:
        while (below := self.made_by.get(x)) and below.kind is kernels.RESHAPE and not always:
            x = below.inputs[0]
        if x.shape == (shape := tuple(map(sizes.settled, shape))) and not always:
            return x
        if x.data is not None and not always:
            return x.but(shape=shape, data=x.data.reshape(shape))
        free = [size for size in shape if isinstance(size, Size)]
        if len(free) < 2:
            return self.then(ops.reshape(x, self.next_name(), shape))
        inputs = x, self.vector("shape", shape)
        return self.then(Op(kernels.RESHAPE, inputs, x.but(name=self.next_name(), shape=shape)))

    def merging(
        self,
        inputs: Sequence[Tensor],
        shape: Shape,
        roles: Sequence[Any],
        spell: Callable[..., Any],
    ) -> Tensor:
        """`spell` gets the axes of each group of neighbours with one role, and the inputs."""
        if len(shape) <= MOST_AXES:
            return spell([[axis] for axis in range(len(shape))], *inputs)
        long = [a for a, n in enumerate(shape) if n != 1 or any(x.shape[a] != 1 for x in inputs)]
        groups = [[*each] for _, each in itertools.groupby(long, roles.__getitem__)] or [[0]]
        merged = [
            self.reshaped(x, [math.prod(x.shape[axis] for axis in group) for group in groups])
            for x in inputs
        ]
        return self.reshaped(spell(groups, *merged), shape)

    def each(self, kind: str, *given: Any, **options: Any) -> Tensor:
        """A pointwise op that has a kernel, on tensors and floats."""
        inputs = [x if isinstance(x, Tensor) else floats(f"{self.name}.constant", x) for x in given]
        shape, row = sizes.broadcast(*(x.shape for x in inputs)), POINTWISE[kind]
        dtype = options.pop("dtype", None) or row.dtype or inputs[-1].dtype

        def spell(_: Any, *xs: Tensor) -> Tensor:
            shape = sizes.broadcast(*(x.shape for x in xs))
            return self.kernel(Kernel.known[row.kernel or ""], xs, shape, dtype, **options)

        if len(shape) > MOST_AXES:
            inputs = [self.reshaped(x, (1,) * (len(shape) - x.ndim) + x.shape) for x in inputs]
        roles = [[x.shape[a] == 1 for x in inputs if a < x.ndim] for a in range(len(shape))]
        return self.merging(inputs, shape, roles, spell)

    def reduced(self, kind: str, x: Tensor, axes: Sequence[int]) -> Tensor:
        def spell(groups: Any, x: Tensor) -> Tensor:
            kept = [place for place, group in enumerate(groups) if group[0] in axes]
            return self.then(
                ops.reduce(REDUCTIONS[kind], x, x.but(name=self.next_name(), data=None), kept)
            )

        roles = [axis in axes for axis in range(x.ndim)]
        return self.merging([x], KINDS[kind].shape(x.shape, axes), roles, spell)

    def _mark(self, op: Op, x: Tensor, layer: Any) -> Tensor:
        return x

    def _scale(self, op: Op, x: Tensor, gain: np.ndarray, offset: np.ndarray) -> Tensor:
        x = x if (gain == 1).all() else self.each("mul", x, gain)
        return self.each("add", x, offset) if offset.any() else x

    def _clip(self, op: Op, x: Tensor, low: float, high: float) -> Tensor:
        x = x if low == -math.inf else self.each("maximum", x, low)
        return x if high == math.inf else self.each("minimum", x, high)

    def _swish(self, op: Op, x: Tensor) -> Tensor:
        return self.each("mul", x, self.each("sigmoid", x))

    def _erf(self, op: Op, x: Tensor) -> Tensor:
        each, (slope, terms) = self.each, ERF
        t = each("div", 1, each("add", each("mul", each("abs", x), slope), 1))
        tail = each("mul", t, terms[0])
        for term in terms[1:]:
            tail = each("mul", each("add", tail, term), t)
        tail = each("mul", tail, each("exp", each("mul", each("mul", x, x), -1)))
        return each("mul", each("sub", 1, tail), each("sign", x))

    def _axes(self, op: Op, x: Tensor, order: Sequence[int | None]) -> Tensor:
        if keeps_order(x.shape, order):
            return self.reshaped(x, op.output.shape)
        kept = [axis for axis in order if axis is not None]
        if len(kept) < x.ndim or x.ndim > MOST_AXES:
            kept = [axis for axis in kept if x.shape[axis] != 1]
            x = self.reshaped(x, [x.shape[axis] for axis in sorted(kept)])
        y = self.then(ops.transpose(x, self.next_name(), [sorted(kept).index(a) for a in kept]))
        return self.reshaped(y, op.output.shape)

    def _reshape(self, op: Op, x: Tensor, shape: Shape) -> Tensor:
        return self.reshaped(x, shape)

    def _broadcast(self, op: Op, x: Tensor, shape: Shape) -> Tensor:
        return self.kernel(kernels.BROADCAST_TO, [x, self.vector("shape", shape)], shape)

    def _slice(self, op: Op, x: Tensor, parts: Sequence[sizes.Part]) -> Tensor:
        def spell(groups: Any, x: Tensor) -> Tensor:
            slices = [slice(*parts[group[0]]) for group in groups]
            crop = ops.crop(x, self.next_name(), slices, self.vector)
            return self.then(crop.but(output=crop.output.but(name=self.next_name())))

        roles = [None if part == WHOLE else axis for axis, part in enumerate(parts)]
        return self.merging([x], op.output.shape, roles, spell)

    def _pad(self, op: Op, x: Tensor, amounts: Any, value: float) -> Tensor:
        def spell(groups: Any, x: Tensor) -> Tensor:
            pairs = [amounts[group[0]] for group in groups]
            flat = self.vector(f"{self.name}.amounts", [n for pair in pairs for n in pair])
            inputs = [x, self.reshaped(flat, (x.ndim, 2))]
            inputs += [self.scalar(np.array(value, x.dtype))] * bool(value)
            shape = KINDS["pad"].shape(x.shape, pairs, value)
            return self.kernel(kernels.PADV2 if value else kernels.PAD, inputs, shape)

        roles = [None if pair == (0, 0) else axis for axis, pair in enumerate(amounts)]
        return self.merging([x], op.output.shape, roles, spell)

    def _join(self, op: Op, *parts: Tensor, axis: int) -> Tensor:
        return self.then(ops.join(parts, self.next_name(), axis))

    def _gather(self, op: Op, x: Tensor, places: Tensor, axis: int) -> Tensor:
        return self.kernel(kernels.GATHER, [x, places], op.output.shape, axis=axis)

    def _count(self, op: Op, size: Scalar) -> Tensor:
        return self.kernel(kernels.RANGE, [self.scalar(n) for n in (0, size, 1)], (size,))

    def _sizes(self, op: Op, values: Sequence[Scalar], shape: Shape) -> Tensor:
        return self.reshaped(self.vector("sizes", values), shape) if shape else self.scalar(*values)

    def _cumsum(self, op: Op, x: Tensor, axis: int) -> Tensor:
        return self.kernel(kernels.CUMSUM, [x, self.scalar(axis)], x.shape)

    def _softmax(self, op: Op, x: Tensor) -> Tensor:
        return self.kernel(kernels.SOFTMAX, [x], x.shape, beta=1.0)

    def _log_softmax(self, op: Op, x: Tensor) -> Tensor:
        return self.kernel(kernels.LOG_SOFTMAX, [x], x.shape)

    def _norm(self, op: Op, x: Tensor, axes: Sequence[int], epsilon: float, center: bool) -> Tensor:
        x = self.each("sub", x, self.reduced("mean", x, axes)) if center else x
        variance = self.reduced("mean", self.each("mul", x, x), axes)
        return self.each("mul", x, self.each("rsqrt", self.each("add", variance, epsilon)))

    def _matmul(self, op: Op, *inputs: Tensor, transposed: bool) -> Tensor:
        def spell(_: Any, *xs: Tensor) -> Tensor:
            shape = KINDS["matmul"].shape(*(x.shape for x in xs), transposed)
            return self.kernel(kernels.BATCH_MATMUL, xs, shape, adjY=transposed)

        if (rank := op.output.ndim) <= MOST_AXES + 1:
            return spell(None, *inputs)
        outer = op.output.shape[:-2]
        wide = [self._broadcast(op, x, (*outer, *x.shape[rank - 2 :])) for x in inputs]
        flat = [self.reshaped(x, (math.prod(outer), *x.shape[-2:])) for x in wide]
        return self.reshaped(spell(None, *flat), op.output.shape)

    def _dense(self, op: Op, x: Tensor, kernel: Any, gain: Any, bias: Any) -> Tensor:
        weights = floats(f"{self.name}.weights", (kernel if (gain == 1).all() else kernel * gain).T)
        return self.fully_connected(x, weights, bias)

    def fully_connected(self, x: Tensor, weights: Tensor, bias: Any, **options: Any) -> Tensor:
        inputs, shape = [x, weights, floats(f"{self.name}.bias", bias)], (*x.shape[:-1], len(bias))
        return self.kernel(kernels.FULLY_CONNECTED, inputs, shape, keepNumDims=True, **options)

    def _conv(self, op: Op, x: Tensor, kernel: Any, gain: Any, bias: Any, **how: Any) -> Tensor:
        window, depthwise = window_of(**how), how["groups"] == x.shape[-1] > 1
        if window == Window() and how["groups"] == 1:
            return self._dense(op, x, kernel, gain, bias)
        weights = floats(f"{self.name}.weights", arranged(kernel * gain, window, depthwise))
        return self.convolved(op, x, weights, bias)

    def convolved(self, op: Op, x: Tensor, weights: Tensor, bias: Any) -> Tensor:
        image, window = self._as_image(x), window_of(**op.options)
        parts = image, weights, floats(f"{self.name}.bias", bias), image.as_float(self.next_name())
        y = self.then(ops.convolve(*parts, window, op.options["groups"] == x.shape[-1] > 1))
        return self.reshaped(y, op.output.shape)

    def _as_image(self, x: Tensor) -> Tensor:
        return self.reshaped(x, (x.shape[0], *(1, *x.shape[1:])[-3:]))

    def _pool(self, op: Op, x: Tensor, **how: Any) -> Tensor:
        kind, image = Kernel.known[f"{op.kind.upper()}_2D"], self._as_image(x)
        y = self.then(ops.pool(kind, image, self.next_name(), window_of(**how)))
        return self.reshaped(y, op.output.shape)

    _max_pool = _average_pool = _pool
