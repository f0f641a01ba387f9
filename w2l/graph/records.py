"""Tensors, ops and graphs, as frozen records."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from w2l.errors import InputError

TIME = 2  # the axis that a 1-D layer runs along


@dataclass(frozen=True, eq=False)
class Tensor:
    """Holds codes: whole numbers that stand for `scale * (code - zero_point)`.

    Activations have TFLite's four axes. Keras's [batch, time, channels] is [1, 1, time, channels].
    """

    name: str
    shape: tuple[int, ...]
    scale: Any = None  # float32: one value, or one for each channel along `axis`
    zero_point: Any = 0
    dtype: str = "uint8"  # or int8, int4, int2, int32, float32
    free: frozenset[int] = frozenset()  # axes of any length, for which `shape` is an example
    data: NDArray[Any] | None = None  # the codes of a constant
    real: NDArray[np.float32] | None = None  # that constant before rounding, for float files
    axis: int = 0
    capped: bool = False  # its scale was moved into its kernel's limits, which changes no code

    @property
    def is_float(self) -> bool:
        return self.dtype == "float32"

    @property
    def time(self) -> int:
        """The free axis, in a graph that has just one."""
        return min(self.free, default=TIME)

    def but(self, **changes: Any) -> "Tensor":
        return dataclasses.replace(self, **changes)

    def on_grid_of(self, other: "Tensor") -> bool:
        return bool(self.scale == other.scale and self.zero_point == other.zero_point)

    def with_length(self, name: str, frames: int) -> "Tensor":
        shape = (*self.shape[: self.time], frames, *self.shape[self.time + 1 :])
        return self.but(name=name, shape=shape)

    def as_float(self, name: str) -> "Tensor":
        return Tensor(name, self.shape, dtype="float32", free=self.free)


def integers(name: str, values: ArrayLike) -> Tensor:
    """A constant that an op reads as a shape, a padding or the like."""
    data = np.array(values, np.int32)
    return Tensor(name, data.shape, dtype="int32", data=data)


def floats(name: str, values: ArrayLike) -> Tensor:
    data = np.array(values, np.float32, ndmin=1)
    return Tensor(name, data.shape, dtype="float32", data=data)


class Span(NamedTuple):
    """Output frame t reads the input frames from t * stride + first to t * stride + last."""

    stride: int = 1
    first: int = 0
    last: int = 0


def frame_by_frame(op: "Op") -> Span:
    return Span()


def all_at_once(op: "Op") -> None:
    """An output frame may read any input frame."""


class Kernel(str):
    """The name of a TFLite builtin, such as "ADD", which carries what w2l knows of that op.

    Args:
        span: the frames that an output frame reads, or None if there is no bound to them.
        table: its table of options in the schema, if it has one.
        versions: of the op, that a runtime needs for uint8 and for int8.
        not_on_micro: gives the reason if TFLite Micro lacks this op, or computes it wrongly.
    """

    known: ClassVar[dict[str, "Kernel"]] = {}

    span: Callable[["Op"], Span | None]
    table: str | None
    versions: tuple[int, int]
    not_on_micro: Callable[["Op"], str | None]

    def __new__(
        cls,
        name: str,
        span: Callable[["Op"], Span | None],
        table: str | None = None,
        versions: tuple[int, int] = (1, 2),
        not_on_micro: Callable[["Op"], str | None] = lambda op: None,
    ) -> "Kernel":
        kernel = cls.known[name] = super().__new__(cls, name)
        kernel.span, kernel.table, kernel.versions = span, table, versions
        kernel.not_on_micro = not_on_micro
        return kernel

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


@dataclass(frozen=True, eq=False)
class Op:
    kind: Kernel  # or the name of one
    inputs: tuple[Tensor, ...]
    output: Tensor
    options: Mapping[str, Any] = field(default_factory=dict)  # by their names in the schema
    inexact: bool = False  # training cannot match this kernel, so it may be one code off
    version: int = 1  # the least that a runtime needs, where these inputs need more than usual

    def __post_init__(self) -> None:
        if self.kind not in Kernel.known:
            raise InputError(f"w2l knows nothing of the op {self.kind}; describe it as a Kernel")
        object.__setattr__(self, "kind", Kernel.known[self.kind])

    def but(self, **changes: Any) -> "Op":
        return dataclasses.replace(self, **changes)


@dataclass(frozen=True)
class Graph:
    """Ops in the order they run. Inputs and outputs are keyed by their names in the signature."""

    inputs: Mapping[str, Tensor]
    ops: tuple[Op, ...]
    outputs: Mapping[str, Tensor]

    @property
    def tensors(self) -> list[Tensor]:
        used = [tensor for op in self.ops for tensor in (*op.inputs, op.output)]
        return list(dict.fromkeys([*self.inputs.values(), *used]))

    def map(self, change: Callable[[Tensor], Tensor]) -> "Graph":
        """The same ops, between changed tensors."""
        new = {tensor: change(tensor) for tensor in self.tensors}
        ops = (
            op.but(inputs=tuple(new[t] for t in op.inputs), output=new[op.output])
            for op in self.ops
        )
        inputs, outputs = ({k: new[t] for k, t in e.items()} for e in (self.inputs, self.outputs))
        return Graph(inputs, tuple(ops), outputs)
