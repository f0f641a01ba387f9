"""What is in a model file."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as tflite

from w2l.runtime.model.file import ModelFile, enum_name, metadata_text, op_name, unpack
from w2l.runtime.model.network import Runner

CODES = {"UINT8": (0, 255), "INT8": (-128, 127), "INT4": (-8, 7), "INT2": (-2, 1)}
PRODUCTS = {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"}
NOTES = (b"w2l_scheme", b"min_runtime_version")
LOOP_PADDING = 32  # frames that a recurrent layer's loop holds beyond its input's
MOVES = {"RESHAPE", "TRANSPOSE", "PAD", "STRIDED_SLICE", "SLICE", "CONCATENATION", "SHAPE"}


@dataclass(frozen=True)
class Layer:
    name: str
    op: str
    dtype: str
    channels: int
    output_range: tuple[float, float]
    weight_dtype: str | None = None
    kernel: int | None = None
    weight_range: tuple[float, float] | None = None  # of the widest channel
    size_bytes: int = 0  # weights and bias
    multiply_adds_per_second: int = 0


@dataclass(frozen=True)
class Inspection:
    scheme: str
    size_bytes: int
    alphabet: str
    sample_rate: int
    features: str
    state_tensors: int  # 0 for a whole-utterance file
    chunk_ms: float | None  # set when shapes are static
    output_frame_ms: float
    receptive_field_ms: float
    look_ahead_ms: float
    multiply_adds_per_second: int
    layers: list[Layer]
    float_ops: tuple[str, ...] = ()  # the layers that compute in float


@dataclass(frozen=True)
class End:
    name: str
    dtype: str
    shape: list[int | None]  # None is a free axis
    scale: float  # 0 for floats
    zero_point: int


@dataclass(frozen=True)
class PlainInspection:
    """Of a file without an alphabet. Multiply-adds are for one call, at its stored shapes."""

    scheme: str
    size_bytes: int
    min_runtime_version: str
    inputs: list[End]
    outputs: list[End]
    ops: list[str]
    multiply_adds: int
    layers: list[Layer]
    float_ops: tuple[str, ...]


def inspect_plain(content: bytes, runner: Runner) -> PlainInspection:
    def end(name: str, x: Any) -> End:
        shape = [None if size < 0 else int(size) for size in x["shape_signature"]]
        return End(name, x["dtype"].__name__, shape, *x["quantization"])

    model, (inputs, outputs) = unpack(content), runner.names()
    scheme, version = (metadata_text(content, x) for x in NOTES)
    layers, float_ops = _layers(model, scheme, None)
    return PlainInspection(
        scheme or "no scheme named",
        len(content),
        version,
        list(map(end, inputs, runner.inputs)),
        list(map(end, outputs, runner.outputs)),
        sorted({op_name(model, op) for graph in model.subgraphs for op in graph.operators}),
        sum(layer.multiply_adds_per_second for layer in layers),
        layers,
        float_ops,
    )


def _weighted(model: Any, tensors: list[Any], sums: float) -> dict[str, Any]:
    """`tensors` are a kernel and its bias, or several such pairs."""
    if not tensors:
        return {}
    weights, held = tensors[0], (model.buffers[each.buffer].data for each in tensors)
    return {
        "weight_dtype": _dtype(weights),
        "kernel": int(weights.shape[-2]) if len(weights.shape) > 2 else 1,
        "weight_range": _range(weights, narrow=True),
        "size_bytes": sum(len(data) for data in held if data is not None),
        "multiply_adds_per_second": round(sum(math.prod(x.shape) for x in tensors[::2]) * sums),
    }


def _loop_weights(model: Any, loop: Any) -> list[Any]:
    body, found = model.subgraphs[loop.builtinOptions.bodySubgraphIndex], []
    for operator in body.operators:
        if (op := op_name(model, operator)) in PRODUCTS:
            found += [body.tensors[index] for index in operator.inputs[1:]]
        found += _loop_weights(model, operator) if op == "WHILE" else []
    return found


def _layers(model: Any, scheme: str, frames: float | None) -> tuple[list[Layer], tuple[str, ...]]:
    """With the names of those in float. `frames` are the input's in a second."""
    graph = model.subgraphs[0]
    first = graph.tensors[graph.inputs[0]]
    channels = int([1, *first.shape][-1])
    layers = [Layer(first.name.decode(), "input", _dtype(first), channels, _range(first))]
    rates = {graph.inputs[0]: frames or 0.0}  # each tensor's frames in a second
    float_ops: dict[str, None] = {}
    stored: dict[int, int] = {}  # for weights that a kernel reads in float, their codes
    for operator in graph.operators:
        op, output = op_name(model, operator), graph.tensors[operator.outputs[0]]
        rate = max(rates.get(index, 0) for index in operator.inputs)
        if frames and op == "STRIDED_SLICE" and (free := _free_axes(output)):
            steps = model.buffers[graph.tensors[operator.inputs[3]].buffer].data
            rate /= abs(int(np.frombuffer(bytes(steps), np.int32)[free[0]]))
        if op == "RESHAPE" and _free_axes(output):
            rate *= _frame_size(graph.tensors[operator.inputs[0]]) / _frame_size(output)
        stride = "strideH" if _free_axes(output) == [1] else "strideW"
        rate /= getattr(operator.builtinOptions, stride, 1)
        if _free_axes(first) and not _free_axes(output):  # once for the whole utterance
            rate = 0
        rates[operator.outputs[0]] = rate
        name, channels, weighted = output.name.decode(), int([1, *output.shape][-1]), {}
        if op == "DEQUANTIZE":
            stored[operator.outputs[0]] = operator.inputs[0]
        if op in MOVES or op == "DEQUANTIZE" or _dtype(output) in ("int32", "bool"):
            continue
        if _dtype(output) == "float32" and not scheme.startswith("dynamic"):
            float_ops[name.split(".")[0]] = None
        if op in PRODUCTS:
            sums = (_frame_size(output) * rate if frames else math.prod(output.shape)) / channels
            weighted = _weighted(
                model, [graph.tensors[stored.get(x, x)] for x in operator.inputs[1:]], sums
            )
        elif op == "WHILE":
            turns = rate if frames else int(output.shape[0]) - LOOP_PADDING
            weighted = _weighted(model, _loop_weights(model, operator), turns)
        elif op == "QUANTIZE" or (_dtype(output) == "float32" and scheme != "float"):
            continue
        layers.append(Layer(name, op, _dtype(output), channels, _range(output), **weighted))
    return layers, () if scheme == "float" else tuple(float_ops)


def inspect(file: ModelFile) -> Inspection:
    metadata, model = file.metadata, unpack(file.content)
    front_end, graph = metadata.front_end, model.subgraphs[0]
    layers, float_ops = _layers(model, metadata.scheme, 1 / front_end.frame_seconds)
    kind = "waveform" if front_end.waveform else "MFCC" if front_end.dct else "log-mel"
    frame_ms = 1000 * front_end.hop / front_end.sample_rate
    return Inspection(
        scheme=metadata.scheme,
        size_bytes=len(file.content),
        alphabet=metadata.alphabet,
        sample_rate=front_end.sample_rate,
        features=f"{front_end.size} {kind}",
        state_tensors=len(graph.inputs) - 1,
        chunk_ms=metadata.chunk_frames and metadata.chunk_frames * frame_ms,
        output_frame_ms=metadata.stride * frame_ms,
        receptive_field_ms=metadata.receptive_field * frame_ms,
        look_ahead_ms=metadata.look_ahead * frame_ms,
        multiply_adds_per_second=sum(layer.multiply_adds_per_second for layer in layers),
        layers=layers,
        float_ops=float_ops,
    )


def _free_axes(tensor: Any) -> list[int]:
    sizes = () if tensor.shapeSignature is None else tensor.shapeSignature
    return [axis for axis, size in enumerate(sizes) if size == -1]


def _frame_size(tensor: Any) -> int:
    time = _free_axes(tensor) or [2]
    return math.prod(int(size) for axis, size in enumerate(tensor.shape) if axis not in time)


def _dtype(tensor: Any) -> str:
    return enum_name(tflite.TensorType, tensor.type).lower()


def _range(tensor: Any, narrow: bool = False) -> tuple[float, float]:
    if _dtype(tensor).upper() not in CODES or getattr(tensor.quantization, "scale", None) is None:
        return 0.0, 0.0
    first, last = CODES[_dtype(tensor).upper()]
    scale, zero = float(tensor.quantization.scale.max()), int(tensor.quantization.zeroPoint[0])
    return scale * (first + narrow - zero), scale * (last - zero)
