"""Sizes that follow the length of the input.

A convolution of 5 taps and stride 2 turns T frames into (T - 3) // 2. That `Size` holds its
formula, which the file computes, and its value at each of `PROBES`. So whether two are equal or one
is ever negative, is looked up, and takes no algebra.

>>> (frames,) = Lengths([20]).axes
>>> padded = frames + frames % 2
>>> int(padded), padded // 2 * 2 == padded, padded == frames, padded % 2
(20, True, False, 0)
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from w2l.errors import InputError
from w2l.graph.pointwise import NUMPY, POINTWISE

EVERY_LENGTH_UP_TO = 2**15
LONGEST = 2**26  # 70 minutes of samples at 16 kHz
PROBES = np.append(
    np.arange(1, EVERY_LENGTH_UP_TO),
    np.geomspace(EVERY_LENGTH_UP_TO, LONGEST, 2**13).round().astype(int),
)

Scalar = Any  # a number, a truth value or a Size
Shape = tuple[Scalar, ...]
Part = tuple[Scalar, Scalar, int]  # of an axis: as a slice's start, stop and step


class WrongLength(InputError):
    """The model does not take the example's length, or along `axis` it takes no other."""

    def __init__(self, message: str, axis: int | None = None) -> None:
        super().__init__(message)
        self.axis = axis


class Lengths:
    """The free axes of a model's inputs. `valid` marks the probes that the model takes."""

    def __init__(self, examples: Sequence[int]) -> None:
        self.valid = np.ones(1 + len(PROBES), bool)  # the example comes first
        self.axes: list[Size] = []
        for number, example in enumerate(examples):
            # A later axis may have to equal the first, or keep its ratio to it, or may be free.
            rng = np.random.default_rng(number)
            ways = [PROBES, np.maximum(PROBES * example // examples[0], 1), rng.permutation(PROBES)]
            values = np.choose(rng.integers(3, size=len(PROBES)), ways) if number else PROBES
            self.axes.append(Size(self, np.append(example, values), ("length", number)))
        self.known = list(self.axes)

    def only_where(self, holds: np.ndarray) -> None:
        self.valid &= holds
        for number, axis in enumerate(self.axes):
            if axis.most < 2 * axis.least:
                raise WrongLength("it takes only one length", number)


@dataclass(frozen=True)
class Formula:
    """A size as it is stored: "length" and the number of an axis, or an op and its operands."""

    formula: Sequence[Any]


def _operator(kind: str, flipped: bool = False) -> Callable[["Size", Scalar], Scalar]:
    return lambda a, b: compute(kind, b, a) if flipped else compute(kind, a, b)


class Size:
    """`int` gives its value for the example. `==` says whether two are equal at every length."""

    __array_ufunc__ = None  # so that NumPy's numbers leave the arithmetic to this class

    def __init__(self, lengths: Lengths, values: np.ndarray, formula: tuple[Any, ...]) -> None:
        self.lengths, self.values, self.formula = lengths, values, formula

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __floordiv__, __rfloordiv__ = _operator("floor_div"), _operator("floor_div", True)
    __mod__, __rmod__ = _operator("floor_mod"), _operator("floor_mod", True)
    __lt__, __gt__ = _operator("less"), _operator("less", True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", True)

    def __neg__(self) -> Scalar:
        return 0 - self

    def __int__(self) -> int:
        return int(self.values[0])

    def __bool__(self) -> bool:
        raise TypeError("a decision depends on the length of the input")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Size | int | float | np.number):
            return False
        values = other.values if isinstance(other, Size) else np.atleast_1d(other)
        return bool(
            values[0] == self.values[0] and not (self.lengths.valid & (values != self.values)).any()
        )

    def __hash__(self) -> int:
        return hash(self.values[0])

    def __repr__(self) -> str:
        return f"Size({self.values[0]})"

    @property
    def least(self) -> Any:
        return self.values[self.lengths.valid].min().item()

    @property
    def most(self) -> Any:
        return self.values[self.lengths.valid].max().item()


def compute(kind: str, *operands: Scalar, **options: Any) -> Scalar:
    """A pointwise op on single values. What no length changes comes out as a plain number."""
    sizes = [x for x in operands if isinstance(x, Size)]
    arrays = [x.values if isinstance(x, Size) else x for x in operands]
    arrays = [np.float32(x) if isinstance(x, float) else np.asarray(x) for x in arrays]
    with np.errstate(all="ignore"):  # at lengths that the model does not take
        values = np.asarray(POINTWISE[kind].function(NUMPY, *arrays, **options))
    if not sizes:
        return values.item()
    values = values.astype({"f": np.float32, "i": np.int64, "b": bool}[values.dtype.kind])
    plain = tuple(x.item() if isinstance(x, np.generic) else x for x in operands)
    size = settled(Size(sizes[0].lengths, values, (kind, options, *plain)))
    if not isinstance(size, Size):
        return size
    for known in size.lengths.known:  # the earliest formula is the simplest
        if known.values.dtype == values.dtype and known == size:
            return known
    size.lengths.known.append(size)
    return size


def settled(size: Scalar) -> Scalar:
    """A plain number, if the lengths that are left all give the same one."""
    return (
        size.values[0].item() if isinstance(size, Size) and size == size.values[0].item() else size
    )


def evaluate(size: Scalar, lengths: Any, apply: Callable[..., Any] = compute) -> Any:
    """For other `lengths`, with `apply` in the place of `compute`."""
    if not isinstance(size, Size | Formula):
        return size
    kind, options, *operands = size.formula
    if kind == "length":
        return lengths[options]
    return apply(kind, *(evaluate(x, lengths, apply) for x in operands), **options)


def surely(condition: Scalar) -> bool:
    return not isinstance(condition, Size) and bool(condition)


def require(condition: Scalar, otherwise: str) -> None:
    """From now on, only lengths at which this holds count."""
    if not int(condition):
        raise WrongLength(otherwise)
    if isinstance(condition, Size):
        condition.lengths.only_where(condition.values)


def require_equal(a: Scalar, b: Scalar) -> Scalar:
    require(compute("equal", a, b), f"it needs {int(b)} values along an axis, and gets {int(a)}")
    return b if isinstance(a, Size) else a


def broadcast(*shapes: Shape) -> Shape:
    def both(a: Scalar, b: Scalar) -> Scalar:
        if a == b or b == 1 or a == 1:
            return b if a == 1 else a
        if not (isinstance(a, Size) and isinstance(b, Size)):
            return require_equal(a, b)
        fits = [compute("equal", *pair) for pair in ((a, b), (a, 1), (b, 1))]
        require(reduced("logical_or", fits), f"it mixes axes of {int(a)} and {int(b)} values")
        return compute("where", fits[1], b, a)

    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes), strict=True)
    return tuple(functools.reduce(both, column) for column in columns)


def reduced(kind: str, values: Iterable[Scalar]) -> Scalar:
    return functools.reduce(functools.partial(compute, kind), values)


def ends(size: Scalar, part: Part) -> tuple[Scalar, Scalar]:
    """Where a slice starts and stops, counted from the start of its axis, as Python has it."""
    start, stop, step = part
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def place(end: Scalar, otherwise: Scalar) -> Scalar:
        if end is None:
            return otherwise
        counted = compute("where", end < 0, end + size, end)
        return compute("minimum", compute("maximum", counted, low), high)

    return place(start, low if step > 0 else high), place(stop, high if step > 0 else low)


def steps_between(start: Scalar, stop: Scalar, step: int) -> Scalar:
    return compute("maximum", (stop - start + step - (1 if step > 0 else -1)) // step, 0)


def sliced(size: Scalar, part: Part) -> Scalar:
    return steps_between(*ends(size, part), part[2])


def at_example(shape: Iterable[Scalar]) -> tuple[int, ...]:
    return tuple(map(int, shape))


def with_none(shape: Iterable[Scalar]) -> list[int | None]:
    """As Keras writes a shape."""
    return [None if isinstance(size, Size) else size for size in shape]
