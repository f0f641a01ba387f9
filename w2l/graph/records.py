"""Tensors, ops and graphs, as frozen records."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from w2l.graph.sizes import Shape, Size

TIME = 2  # the axis that a 1-D layer runs along


@dataclass(frozen=True, eq=False)
class Tensor:
    """With a scale, it holds codes: whole numbers that stand for `scale * (code - zero_point)`.

    Between quantized layers it has at least TFLite's four axes: Keras's [batch, time, channels] is
    [1, 1, time, channels].
    """

    name: str
    shape: Shape
    scale: Any = None  # float32: one value, or one for each channel along `axis`
    zero_point: Any = 0
    dtype: str = "uint8"  # or int8, int4, int2, int32, float32, bool
    data: NDArray[Any] | None = None  # the codes of a constant
    real: NDArray[np.float32] | None = None  # that constant before rounding, for float files
    axis: int = 0
    capped: bool = False  # its scale was moved into its kernel's limits, which changes no code

    @property
    def is_float(self) -> bool:
        return self.dtype == "float32"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def free(self) -> list[int]:
        """The axes whose size follows the input's length."""
        return [axis for axis, size in enumerate(self.shape) if isinstance(size, Size)]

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
        return Tensor(name, self.shape, dtype="float32")


def has_batch(shape: Sequence[Any]) -> bool:
    """A graph is for one example. A first axis of size 1 is where a batch has its examples."""
    return len(shape) > 1 and shape[0] == 1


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


class Origin(NamedTuple):
    """The part of the user's model that an op comes from."""

    name: str = "model"
    within: tuple[str, ...] = ()  # all else that `keep_float` may call it, such as its modules
    layer: Any = None  # the Keras layer, which says how it trains


@dataclass(frozen=True, eq=False)
class Op:
    kind: Any  # a Kernel, or in a float graph a key of `kinds.KINDS`
    inputs: tuple[Tensor, ...]
    output: Tensor
    options: Mapping[str, Any] = field(default_factory=dict)  # a kernel's, by the schema's names
    inexact: bool = False  # training cannot match this kernel, so it may be one code off
    version: int = 1  # the least that a runtime needs, where these inputs need more than usual
    origin: Origin = Origin()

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

    @property
    def with_inner(self) -> list["Graph"]:
        """It and, at any depth, the graphs that its ops hold, such as the body of a loop."""
        inner = (x for op in self.ops for x in op.options.values() if isinstance(x, Graph))
        return [self, *(each for graph in inner for each in graph.with_inner)]

    @functools.cached_property
    def readers(self) -> dict[Tensor, list[Op | None]]:
        """None stands for the model's caller."""
        found = defaultdict(list)
        for op in (*self.ops, None):
            for tensor in op.inputs if op else self.outputs.values():
                found[tensor].append(op)
        return found

    def pruned(self) -> "Graph":
        """Without the ops that no output depends on."""
        needed, kept = set(self.outputs.values()), []
        for op in reversed(self.ops):
            if op.output in needed and op.output not in self.inputs.values():
                needed.update(op.inputs)
                kept.append(op)
        return Graph(self.inputs, tuple(reversed(kept)), self.outputs)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Graph":
        """The same ops, between changed tensors."""
        new = {tensor: change(tensor) for tensor in self.tensors}
        ops = (
            op.but(inputs=tuple(new[t] for t in op.inputs), output=new[op.output])
            for op in self.ops
        )
        inputs, outputs = ({k: new[t] for k, t in e.items()} for e in (self.inputs, self.outputs))
        return Graph(inputs, tuple(ops), outputs)
