"""The checks that every export must pass: the file, read back and run, is the trained model."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from ai_edge_litert import schema_py_generated as tflite
from numpy.typing import NDArray

from w2l.errors import InputError
from w2l.export.flatbuffer import cut_out, tensor_index
from w2l.graph.passes import scheme_of
from w2l.graph.records import Tensor
from w2l.graph.writer import pack
from w2l.quant import FakeQuant
from w2l.quant.layers import tracing
from w2l.quant.lowering.walk import Lowered
from w2l.runtime.model.file import unpack
from w2l.runtime.model.network import Runner

Codes = NDArray[np.int32]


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


def allowed_steps(scheme: str) -> tuple[int, str | None]:
    """How far one isolated layer may be from training on this machine, and why if not zero."""
    if scheme == "w4":
        return 1, "LiteRT's 4-bit kernels round differently"
    if scheme == "u8" and platform.machine().lower() not in ("x86_64", "amd64"):
        return 1, "uint8 kernels round differently on Arm"
    return 0, None


def to_codes(values: Any, tensor: Tensor) -> Codes:
    steps = np.rint(np.asarray(values, np.float32) / np.float32(tensor.scale))
    return (steps + tensor.zero_point).clip(0, 255).astype(np.int32)


class Comparison:
    """Feed it each input with both outputs, and then `conclude`."""

    def __init__(self, content: bytes, model: keras.layers.Layer, lowered: Lowered) -> None:
        self._file, self._model, self._lowered = unpack(content), model, lowered
        compare_grids(self._file, lowered.quantizers)
        self._differences = np.zeros(256, np.intp)
        self._seen: set[int] = set()
        self._worst: tuple[int, Any] = (-1, None)

    def add(self, example: Any, trained: Any, shipped: NDArray[Any]) -> None:
        """`example` is a batch of one, `trained` the model's output, `shipped` the file's."""
        (output,) = self._lowered.graph.outputs.values()
        if np.size(trained) != shipped.size:
            raise Mismatch(f"the file gives {shipped.shape}, and the model {np.shape(trained)}")
        steps = np.abs(to_codes(trained, output).ravel() - shipped.ravel())
        self._differences += np.bincount(steps, minlength=256)
        self._seen.update(np.unique(shipped).tolist())
        if steps.max() > self._worst[0]:
            self._worst = int(steps.max()), example

    def conclude(self) -> Agreement:
        """Raises Mismatch for the first layer that is further from training than it may be."""
        graph, (max_steps, example) = self._lowered.graph, self._worst
        allowed, reason = allowed_steps(scheme_of(graph))
        inexact = {op.output.name: op.kind for op in graph.ops if op.inexact}
        layers = layer_differences(self._file, self._model, self._lowered, example)
        faults = [(name, n) for name, n in layers.items() if n > max(allowed, name in inexact)]
        # A step that is allowed inside the model may grow on its way to the output.
        if not allowed and set(inexact.values()) <= {"SOFTMAX"} and max_steps > len(inexact):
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
            grids=len(self._lowered.quantizers),
            layer_steps=layers,
            allowed_layer_steps=allowed,
            allowance_reason=reason,
            inexact_ops=tuple(inexact.values()),
        )


class FloatComparison:
    """A float file has no codes. Its sums run in another order, so it only has to come close."""

    def __init__(self) -> None:
        self._values = self._distinct = 0

    def add(self, example: Any, trained: Any, shipped: NDArray[Any]) -> None:
        if not np.allclose(shipped, trained, atol=1e-3 * np.abs(trained).max()):
            raise Mismatch("the float file differs from the model; install the pinned LiteRT")
        self._values += shipped.size
        self._distinct = max(self._distinct, len(np.unique(shipped)))

    def conclude(self) -> Agreement:
        return Agreement(self._values, self._values, self._distinct, 0, 0, {}, 0, None, ())


def _offset(tensor: Any) -> int:
    """Signed tensors hold the same codes as unsigned ones, less half their span."""
    return {tflite.TensorType.INT8: 128, tflite.TensorType.INT4: 8}.get(tensor.type, 0)


def compare_grids(file: Any, quantizers: Sequence[FakeQuant]) -> None:
    """Every scale and zero point in the file must equal the trained one, to the bit."""
    for quantizer in quantizers:
        tensor = file.subgraphs[0].tensors[tensor_index(file, quantizer.name)]
        trained, shipped = quantizer.grid, tensor.quantization
        for what, theirs, ours in (
            ("scale", shipped.scale, trained.scale.numpy()),
            ("zero point", shipped.zeroPoint + _offset(tensor), trained.zero_point.numpy()),
        ):
            if not np.array_equal(theirs, np.atleast_1d(ours)):
                raise Mismatch(
                    f"{quantizer.name} is the first tensor that differs: its {what} is "
                    f"{theirs[:3].tolist()} in the file and {np.ravel(ours)[:3].tolist()} in "
                    "training, so no file was written; install the pinned LiteRT version"
                )


def layer_differences(
    file: Any, model: keras.layers.Layer, lowered: Lowered, example: Any, kernels: str = "xnnpack"
) -> dict[str, int]:
    """The largest difference in steps at each layer, cut out and fed the codes of training."""
    with tracing.recording() as calls:
        model(example)
    graph, tensors = lowered.graph, file.subgraphs[0].tensors
    (source,) = graph.inputs.values()
    values = {source.name: example} | {name: calls[n].output for name, n in lowered.calls.items()}
    codes = {}
    for record in graph.tensors:
        if record.name in values:
            index = tensor_index(file, record.name)
            found = to_codes(values[record.name], record) - _offset(tensors[index])
            codes[index] = found[(None,) * (len(tensors[index].shape) - found.ndim)]

    differences = {}
    for index in list(codes)[1:]:
        part = cut_out(file, index, {*codes, *file.subgraphs[0].inputs})
        runner, inputs = Runner(pack(part), kernels=kernels), []
        for detail in runner.inputs:
            state = np.full(detail["shape"], detail["quantization"][1])  # an utterance's start
            inputs.append(codes.get(detail["index"], state).astype(detail["dtype"]))
        steps = np.abs(runner(inputs)[0] - codes[index]).max()
        differences[tensors[index].name.decode()] = int(steps)
    return differences
