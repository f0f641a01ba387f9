"""Record the ops of a float graph. What depends on no tensor is computed on the spot."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from w2l.graph import sizes
from w2l.graph.kinds import KINDS
from w2l.graph.pointwise import POINTWISE
from w2l.graph.records import Graph, Op, Origin, Tensor
from w2l.graph.sizes import Scalar, Size

# A tensor, or else an array. That is a constant, or has the dtype object and holds sizes.
Value = Any

MOST_VALUES = 2**28  # in a constant that a model computes
MOST_SIZES = 2**10  # in an array of them; a larger one is computed by the file
LARGEST_INTEGER = 2**31 - 1


class Unsupported(Exception):
    """Says what it is about a layer or an op that w2l cannot do."""


def dtype_of(value: Value) -> str:
    if isinstance(value, Tensor):
        return value.dtype
    sample = next(iter(value.flat)) if value.dtype == object else value
    kind = np.asarray(sample.values if isinstance(sample, Size) else sample).dtype.kind
    return {"b": "bool", "i": "int32", "u": "int32"}.get(kind, "float32")


def as_value(value: Any) -> Value:
    """Floats become float32, and an array of sizes that no length changes becomes a constant."""
    if isinstance(value, Tensor):
        return value
    array = np.asarray(value)
    if array.dtype == object:
        array = np.array([*map(sizes.settled, array.flat)]).reshape(array.shape)
    if array.dtype == object:
        return array
    return array.astype({"int32": np.int64}.get(dtype_of(array), dtype_of(array)), copy=False)


def is_constant(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype != object


def follows_length(option: Any) -> bool:
    nested = option.values() if isinstance(option, Mapping) else option
    return isinstance(option, Size) or (
        isinstance(option, Mapping | tuple | list) and any(map(follows_length, nested))
    )


def _frozen(option: Any) -> Any:
    if isinstance(option, tuple | list):
        return tuple(map(_frozen, option))
    return sizes.settled(option.item() if isinstance(option, np.generic) else option)


def _key(option: Any) -> Any:
    if not isinstance(option, np.ndarray):
        return option
    return (option.shape, dtype_of(option), *option.flat) if option.size <= 64 else id(option)


class Recorder:
    def __init__(self) -> None:
        self.origin = Origin()  # of the ops to come
        self.made_by: dict[Tensor, Op] = {}
        self.data: set[Tensor] = set()  # the others depend only on the input's length
        self._known: dict[Any, Any] = {}

    def input(self, name: str, shape: Sequence[Scalar]) -> Tensor:
        self.data.add(tensor := Tensor(name, tuple(shape), dtype="float32"))
        return tensor

    def graph(self, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]) -> Graph:
        return Graph(inputs, tuple(self.made_by.values()), outputs).pruned()

    def is_data(self, value: Value) -> bool:
        return isinstance(value, Tensor) and value in self.data

    def maker(self, value: Value, *kinds: str) -> Any:
        """The op that gave it, if that is of one of these kinds."""
        op = self.made_by.get(value) if isinstance(value, Tensor) else None
        return op if op and op.kind in kinds else None

    def op(self, kind: str, *given: Any, **settings: Any) -> Value:
        inputs, options = tuple(map(as_value, given)), {k: _frozen(v) for k, v in settings.items()}
        if kind == "sizes":
            return as_value(np.reshape(np.array(options["values"]), options["shape"]))
        row = KINDS[kind]
        shape = _frozen(row.shape(*(x.shape for x in inputs), **options))
        plain = not (any(isinstance(x, Tensor) for x in inputs) or follows_length(options))
        if plain and row.function:
            if math.prod(shape) > MOST_VALUES:
                raise Unsupported(f"it makes a constant of over {MOST_VALUES:,} values")
            of_sizes = not all(map(is_constant, inputs))
            by_sizes = kind == "gather" and not is_constant(inputs[1])
            if not (of_sizes and (by_sizes or kind == "scale" or math.prod(shape) > MOST_SIZES)):
                return as_value(row.function(*inputs, **options))
        simpler = self.shortcut(kind, inputs, options, shape)
        return self._record(kind, inputs, options, shape) if simpler is None else simpler

    def shortcut(self, kind: str, inputs: Any, options: Any, shape: sizes.Shape) -> Value | None:
        """The same result in fewer or cheaper ops, if there is one."""
        return None

    def tensor(self, value: Value) -> Tensor:
        if isinstance(value, Tensor):
            return value
        if not is_constant(value):
            return self._record(
                "sizes", (), {"values": (*value.flat,), "shape": value.shape}, value.shape
            )
        if (key := _key(value)) not in self._known:
            dtype, name = dtype_of(value), f"{self.origin.name}.constant{len(self._known)}"
            data = value.clip(-LARGEST_INTEGER, LARGEST_INTEGER) if dtype == "int32" else value
            self._known[key] = value, Tensor(name, value.shape, dtype=dtype, data=data)
        return self._known[key][1]

    def _record(self, kind: str, given: Any, options: Any, shape: sizes.Shape) -> Tensor:
        inputs = tuple(map(self.tensor, given))
        key = kind, inputs, *map(_key, options.values())
        on_data = any(x in self.data for x in inputs)
        if key in self._known and (kind == "axes" or not on_data):
            return self._known[key]
        dtype = dtype_of(as_value(options["values"])) if kind == "sizes" else "int32"
        if inputs:
            dtype = inputs[-1 if kind == "where" else 0].dtype
        if kind in POINTWISE:
            dtype = options.get("dtype") or POINTWISE[kind].dtype or dtype
        output = Tensor(f"{self.origin.name}.{len(self.made_by)}", shape, dtype=dtype)
        self.made_by[output] = Op(kind, inputs, output, options, origin=self.origin)
        self._known[key] = output
        self.data.update([output] * on_data)
        return output
