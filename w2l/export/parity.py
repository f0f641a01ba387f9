"""The checks that every export must pass: the file, read back and run, is the trained model.

The file is cut at each layer's output and at its own, so every op lies in some piece. Each piece is
fed what training had there, and must give what training gave.
"""

import itertools
import platform
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as tflite
from numpy.typing import NDArray

from w2l.errors import InputError
from w2l.export.flatbuffer import cut_out, is_loop, ops_behind
from w2l.graph.kernels import FULLY_CONNECTED
from w2l.graph.writer import pack
from w2l.quant import FakeQuant
from w2l.quant.layers import tracing
from w2l.quant.lowering import Lowered
from w2l.quant.lowering.file import FileRunner
from w2l.runtime.model.file import op_name, unpack
from w2l.runtime.model.network import Runner

Codes = NDArray[np.int32]

TYPES = tflite.TensorType
STORED_AS = {TYPES.UINT8: np.uint8, TYPES.INT8: np.int8}
FLOAT_TOLERANCE = 1e-3  # of a tensor's largest value; its sums run in another order
LOOP_TOLERANCE = 0.2  # of its size: in a loop, one tipped code tips others in every later frame


class Mismatch(InputError):
    """The file is not the model that was trained."""


@dataclass(frozen=True)
class Agreement:
    equal_codes: int  # output codes of the file that equal the training forward pass
    codes: int
    distinct_codes: int  # parity on a constant output would prove nothing
    max_steps: int  # the largest difference at the output
    grids: int  # how many scales and zero points were compared; all are equal
    layer_steps: dict[str, int]  # the largest difference of each layer on its own
    allowed_layer_steps: int
    allowance_reason: str | None
    inexact_ops: tuple[str, ...]  # each may be one code off, on any machine
    float_ops: tuple[str, ...] = ()  # the layers that are not integer


def allowed_steps(scheme: str) -> tuple[int, str | None]:
    """How far any isolated layer may be from training on this machine, and why if not zero."""
    if scheme == "u8" and platform.machine().lower() not in ("x86_64", "amd64"):
        return 1, "uint8 kernels round differently on Arm"
    return 0, None


def stored(values: Any, tensor: Any) -> NDArray[Any]:
    """Real values as a tensor of the file holds them."""
    array = np.asarray(values, np.float32)
    array = array.reshape((1, 1, 1, *array.shape)[3 + array.ndim - len(tensor.shape) :])
    if tensor.type not in STORED_AS:
        return array
    grid, limits = tensor.quantization, np.iinfo(STORED_AS[tensor.type])
    codes = np.rint(array / grid.scale[0]) + grid.zeroPoint[0]
    return codes.clip(limits.min, limits.max).astype(STORED_AS[tensor.type])


def _steps_apart(expected: NDArray[Any], found: NDArray[Any], float_step: float) -> NDArray[Any]:
    """Floats have no steps, so for them a step is that share of the largest value."""
    if expected.size != found.size:
        raise Mismatch(f"the file gives {found.shape}, and the model {expected.shape}")
    with np.errstate(invalid="ignore"):
        gap = np.abs(expected.ravel().astype(np.float32) - found.ravel())
    if found.dtype.kind == "f":  # a mask may hold infinities
        peak = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        gap = np.where(expected.ravel() == found.ravel(), 0, gap / (float_step * peak + 1e-30))
        gap = np.nan_to_num(gap, nan=255)
    return gap.clip(0, 255).astype(np.intp)


class Comparison:
    """Feed it each input with both outputs, and then `conclude`."""

    def __init__(self, content: bytes, model: keras.layers.Layer, lowered: Lowered) -> None:
        self.file, self._model, self._lowered = unpack(content), model, lowered
        compare_grids(
            self.file, lowered.quantizers, {t.name for t in lowered.graph.tensors if t.capped}
        )
        self._differences = np.zeros(256, np.intp)
        self._seen: set[float] = set()
        self._first: Any = None
        self._worst: tuple[int, Any] = (-1, None)

    def add(self, example: Any, trained: Any, shipped: Any) -> None:
        """`example` is a batch of one, `trained` the model's outputs, `shipped` the file's."""
        graph = self.file.subgraphs[0]
        self._first = example if self._first is None else self._first
        for values, found, index in zip(
            *map(tf.nest.flatten, (trained, shipped)), graph.outputs, strict=False
        ):
            steps = _steps_apart(stored(values, graph.tensors[index]), found, 1 / 255)
            self._differences += np.bincount(steps, minlength=256)
            self._seen.update(np.unique(found)[:256].tolist() if len(self._seen) < 256 else ())
            if steps.max() > self._worst[0]:
                self._worst = int(steps.max()), example

    def conclude(self) -> Agreement:
        """Raises Mismatch for the first layer that is further from training than it may be."""
        (max_steps, worst), lowered = self._worst, self._lowered
        allowed, reason = allowed_steps(lowered.scheme)
        pieces = Pieces(self.file, lowered)
        on_worst = layers = pieces.differences(self._model, worst)
        if worst is not self._first:
            others = pieces.differences(self._model, self._first)
            layers = {name: max(steps, others[name]) for name, steps in on_worst.items()}
        faults = [
            (name, n) for name, n in layers.items() if n > max(allowed, name in pieces.inexact)
        ]
        # A step inside the model may grow on its way out. Without one, none may arrive there.
        if max_steps and not any(on_worst.values()) and not lowered.float_ops:
            faults.append(("the output", max_steps))
        for name, steps in faults:
            raise Mismatch(
                f"{name} is the first tensor that differs from training, by up to {steps} code(s), "
                "so no file was written; install the pinned LiteRT version, and check any layer "
                "of your own against its `lower`"
            )
        return Agreement(
            equal_codes=int(self._differences[0]),
            codes=int(self._differences.sum()),
            distinct_codes=len(self._seen),
            max_steps=max_steps,
            grids=len(lowered.quantizers),
            layer_steps=layers,
            allowed_layer_steps=allowed,
            allowance_reason=reason,
            inexact_ops=tuple(dict.fromkeys(pieces.inexact.values())),
            float_ops=lowered.float_ops,
        )


class FloatComparison:
    """A float file has no codes. Its sums run in another order, so it only has to come close."""

    def __init__(self) -> None:
        self._values = self._distinct = 0

    def add(self, example: Any, trained: Any, shipped: NDArray[Any]) -> None:
        if _steps_apart(np.asarray(trained), shipped, FLOAT_TOLERANCE).any():
            raise Mismatch("the float file differs from the model; install the pinned LiteRT")
        self._values += shipped.size
        self._distinct = max(self._distinct, len(np.unique(shipped)))

    def conclude(self) -> Agreement:
        return Agreement(self._values, self._values, self._distinct, 0, 0, {}, 0, None, ())


def compare_ends(checked: FileRunner, retyped: FileRunner, row: Any) -> None:
    """Other types at its ends must leave a file's real values as they are."""
    grids = (detail["quantization"] for detail in checked.runner.inputs)
    pairs = zip(checked.stored(row), grids, row, strict=True)
    row = [
        ((np.float32(x) - zero) * (scale or 1)).reshape(y.shape) for x, (scale, zero), y in pairs
    ]
    if not all(map(np.allclose, checked(row), retyped(row))):
        raise Mismatch("with those types at its ends the file gives other values; leave them out")


def compare_grids(file: Any, quantizers: Sequence[FakeQuant], capped: Collection[str] = ()) -> None:
    """Every scale and zero point in the file must equal the trained one, to the bit."""
    tensors = {x.name.decode(): x for x in reversed(file.subgraphs[0].tensors) if x.quantization}
    for quantizer in quantizers:
        tensor, trained = tensors[quantizer.name], quantizer.grid
        # Signed tensors hold the same codes as unsigned ones, less half their span.
        offset = {TYPES.INT8: 128, TYPES.INT4: 8, TYPES.INT2: 2}.get(tensor.type, 0)
        pairs = {"zero point": (tensor.quantization.zeroPoint + offset, trained.zero_point)}
        if quantizer.name not in capped:
            pairs = {"scale": (tensor.quantization.scale, trained.scale)} | pairs
        for what, (theirs, ours) in pairs.items():
            if not np.array_equal(theirs, np.atleast_1d(ours)):
                raise Mismatch(
                    f"{quantizer.name} is the first tensor that differs: its {what} is "
                    f"{theirs[:3].tolist()} in the file and {np.ravel(ours)[:3].tolist()} in "
                    "training, so no file was written; install the pinned LiteRT version"
                )


class Pieces:
    """A file, cut at each layer's output and at the model's."""

    def __init__(self, file: Any, lowered: Lowered) -> None:
        self.file, self.graph = file, file.subgraphs[0]
        self.names = [tensor.name.decode() for tensor in self.graph.tensors]
        index = {name: number for number, name in enumerate(self.names)}
        self.at_place = {place: index[name] for name, place in lowered.calls.items()}
        self.outputs = list(self.graph.outputs[: len(lowered.graph.outputs)])  # the rest is state
        boundary = {*self.at_place.values(), *self.graph.inputs}
        ends = [*self.at_place.values(), *self.outputs]
        self.pieces = {end: ops_behind(file, end, boundary) for end in ends}
        loose = {op.output.name for op in lowered.graph.ops if op.inexact}
        self.inexact = {
            self.names[end]: "WHILE" if any(map(is_loop, operators)) else op_name(file, operator)
            for end, (operators, _) in self.pieces.items()
            for operator in operators
            if self.names[operator.outputs[0]] in loose
            and op_name(file, operator) != FULLY_CONNECTED
        }

    def differences(
        self, model: keras.Layer, example: Any, kernels: str = "xnnpack"
    ) -> dict[str, int]:
        """A tensor is kept only until its last reader has run, since a large model's are large."""
        tensors, places, found = self.graph.tensors, itertools.count(), {}
        sources = zip(self.graph.inputs, tf.nest.flatten(example), strict=False)
        values = {index: stored(x, tensors[index]) for index, x in sources}
        readers = Counter(index for _, inputs in self.pieces.values() for index in inputs)

        def check(end: int, trained: Any) -> None:
            operators, inputs = self.pieces[end]
            values[end] = stored(trained, tensors[end])
            if operators and self.names[end] not in found:
                runner = Runner(pack(cut_out(self.file, operators, inputs)), kernels=kernels)
                start = {i: stored(np.zeros(tensors[i].shape), tensors[i]) for i in inputs}
                (shipped,) = runner([values.get(index, start[index]) for index in inputs])
                steps = _steps_apart(values[end], shipped, FLOAT_TOLERANCE)
                if any(map(is_loop, operators)):
                    error = np.linalg.norm(values[end] - shipped) / (
                        np.linalg.norm(shipped) + 1e-30
                    )
                    steps = np.minimum(steps, int(np.nan_to_num(error, nan=1) > LOOP_TOLERANCE) + 1)
                found[self.names[end]] = int(steps.max(initial=0))
                readers.subtract(inputs)
                for index in (index for index in inputs if not readers[index]):
                    values.pop(index, None)

        def on_call(call: tracing.Call) -> None:
            if (end := self.at_place.get(next(places))) is not None:
                check(end, call.output)

        with tracing.watching(on_call):
            outputs = model(example)
        for end, output in zip(self.outputs, tf.nest.flatten(outputs), strict=True):
            check(end, output)
        return found
