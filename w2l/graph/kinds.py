"""The kinds of op in a float graph, each with the shape that it gives and its result for constants.

Channels come last. An option may hold a `Size`. `spelling.py` has each kind's kernels, and
`w2l/quant/layers/float_ops.py` its function in TensorFlow.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from w2l.graph import sizes
from w2l.graph.pointwise import NUMPY, POINTWISE
from w2l.graph.sizes import Part, Scalar, Shape, require, require_equal

Order = Sequence[int | None]  # the input's axis for each of the output's; None is a new one
WHOLE: Part = (None, None, 1)
PRODUCTS = ("dense", "conv")
WEIGHTED = (
    *PRODUCTS,
    "recurrent",
)  # these hold a `kernel`, and a `gain` and `bias` for each filter


class Kind(NamedTuple):
    shape: Callable[..., Shape]  # takes the inputs' shapes, and the options
    function: Callable[..., Any] | None = None  # takes the inputs as arrays, and the options


def rearranged(x: np.ndarray, order: Order) -> np.ndarray:
    kept = [axis for axis in order if axis is not None]
    return x.transpose(*kept, *(axis for axis in range(x.ndim) if axis not in kept)).reshape(
        _in_order(x.shape, order)
    )


def _in_order(x: Shape, order: Order) -> Shape:
    for axis in set(range(len(x))) - set(order):
        require_equal(x[axis], 1)
    return tuple(1 if axis is None else x[axis] for axis in order)


def _reshaped(x: Shape, shape: Shape) -> Shape:
    fits = sizes.compute("equal", math.prod(x), math.prod(shape))
    require(fits, f"it reshapes {sizes.at_example(x)} to {sizes.at_example(shape)}")
    return shape


def _joined(*parts: Shape, axis: int) -> Shape:
    columns = enumerate(zip(*parts, strict=True))
    return tuple(sum(n) if a == axis else functools.reduce(require_equal, n) for a, n in columns)


def _reduced(x: Shape, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(x))


def _reduction(kind: str, then: Callable[[Any, int], Any] = lambda total, count: total) -> Kind:
    def function(x: np.ndarray, axes: Sequence[int]) -> np.ndarray:
        pair = getattr(np, kind)
        if x.dtype == object:
            pair = np.frompyfunc(functools.partial(sizes.compute, kind), 2, 1)
        total = functools.reduce(lambda y, a: pair.reduce(y, a, keepdims=True), axes, x)
        return then(total, x.size // total.size)

    return Kind(_reduced, function)


def window_count(length: Scalar, size: int, stride: int, padding: str, dilation: int = 1) -> Scalar:
    lost = (size - 1) * dilation if padding.lower() == "valid" else 0
    require(length > lost, "the input is too short for it")
    return (length - (lost + 1 - stride)) // stride


def _windows(x: Shape, size: Any, strides: Any, padding: str, dilation: Any = (1, 1)) -> Shape:
    axes = zip(x[1:-1], size, strides, [padding] * 2, dilation, strict=False)
    return (x[0], *(window_count(*each) for each in axes), x[-1])


def _convolved(
    x: Shape, kernel: np.ndarray, groups: int, gain: Any, bias: Any, **how: Any
) -> Shape:
    require_equal(x[-1], len(kernel) // math.prod(how["size"]) * groups)
    return (*_windows(x, **how)[:-1], kernel.shape[1])


def _dense(x: Shape, kernel: np.ndarray, **_: Any) -> Shape:
    require_equal(x[-1], len(kernel))
    return (*x[:-1], kernel.shape[1])


def _multiplied(a: Shape, b: Shape, transposed: bool) -> Shape:
    require_equal(a[-1], b[-1 if transposed else -2])
    return (*sizes.broadcast(a[:-2], b[:-2]), a[-2], b[-2 if transposed else -1])


def _same(x: Shape, **_: Any) -> Shape:
    return x


def _pointwise(kind: str) -> Kind:
    def function(*xs: np.ndarray, **options: Any) -> Any:
        if any(x.dtype == object for x in xs):
            return np.frompyfunc(functools.partial(sizes.compute, kind, **options), len(xs), 1)(*xs)
        with np.errstate(all="ignore"):
            return POINTWISE[kind].function(NUMPY, *xs, **options)

    return Kind(lambda *shapes, **_: sizes.broadcast(*shapes), function)


KINDS: dict[str, Kind] = {
    **{kind: _pointwise(kind) for kind in POINTWISE},
    "axes": Kind(_in_order, rearranged),
    "reshape": Kind(_reshaped, lambda x, shape: x.reshape(shape)),
    "broadcast": Kind(
        lambda x, shape: sizes.broadcast(x, shape),
        lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, shape)),
    ),
    "slice": Kind(
        lambda x, parts: tuple(map(sizes.sliced, x, parts)),
        lambda x, parts: x[tuple(slice(*part) for part in parts)],
    ),
    "pad": Kind(
        lambda x, amounts, value: tuple(n + (a + b) for n, (a, b) in zip(x, amounts, strict=True)),
        lambda x, amounts, value: np.pad(x, amounts, constant_values=value),
    ),
    "join": Kind(_joined, lambda *xs, axis: np.concatenate(xs, axis)),
    "gather": Kind(
        lambda x, places, axis: (*x[:axis], *places, *x[axis + 1 :]),
        lambda x, places, axis: np.take(x, places, axis),
    ),
    # 0, 1, 2 and so on.
    "count": Kind(lambda size: (size,), lambda size: np.arange(size)),
    # A small array of sizes, such as a shape, as a tensor. `op` gives that array itself.
    "sizes": Kind(lambda values, shape: shape),
    # Reductions keep their axes, with a size of 1.
    "sum": _reduction("add"),
    "max": _reduction("maximum"),
    "mean": _reduction("add", lambda total, count: total / np.float32(count)),
    "cumsum": Kind(_same, lambda x, axis: np.cumsum(x, axis)),
    # These two work on the last axis.
    "softmax": Kind(_same),
    "log_softmax": Kind(_same),
    # To variance 1 over `axes`, after taking the mean away if it is to `center`.
    "norm": Kind(_same),
    "matmul": Kind(_multiplied, lambda a, b, transposed: a @ (b.mT if transposed else b)),
    "dense": Kind(_dense, lambda x, kernel, gain, bias: x @ kernel * gain + bias),
    # The state after each frame, from a dense layer's sums and a first state: see `cells.py`.
    "recurrent": Kind(lambda sums, state, **_: (*sums[:2], state[-1])),
    # These three move over the one or two axes between the first and the last.
    "conv": Kind(_convolved),
    "max_pool": Kind(_windows),
    "average_pool": Kind(_windows),
}
