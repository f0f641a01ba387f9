"""Tensors, ops and graphs, as frozen records."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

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
    dtype: str = "uint8"  # or int8, int4, int32, float32
    free: frozenset[int] = frozenset()  # axes of any length, for which `shape` is an example
    data: NDArray[Any] | None = None  # the codes of a constant
    real: NDArray[np.float32] | None = None  # that constant before rounding, for float files
    axis: int = 0

    def but(self, **changes: Any) -> "Tensor":
        return dataclasses.replace(self, **changes)

    def on_grid_of(self, other: "Tensor") -> bool:
        return bool(self.scale == other.scale and self.zero_point == other.zero_point)

    def with_length(self, name: str, frames: int) -> "Tensor":
        return self.but(name=name, shape=(*self.shape[:TIME], frames, *self.shape[TIME + 1 :]))


def integers(name: str, values: ArrayLike) -> Tensor:
    """A constant that an op reads as a shape, a padding or the like."""
    data = np.array(values, np.int32)
    return Tensor(name, data.shape, dtype="int32", data=data)


@dataclass(frozen=True, eq=False)
class Op:
    kind: str  # the name of a TFLite builtin, such as CONV_2D
    inputs: tuple[Tensor, ...]
    output: Tensor
    options: Mapping[str, Any] = field(default_factory=dict)  # by their names in the schema
    inexact: bool = False  # training cannot match this kernel, so it may be one code off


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
            dataclasses.replace(op, inputs=tuple(new[t] for t in op.inputs), output=new[op.output])
            for op in self.ops
        )
        inputs, outputs = ({k: new[t] for k, t in e.items()} for e in (self.inputs, self.outputs))
        return Graph(inputs, tuple(ops), outputs)
