"""What is in a model file."""

import math
from dataclasses import dataclass
from typing import Any

from ai_edge_litert import schema_py_generated as tflite

from w2l.runtime.model.file import COMPUTING_OPS, ModelFile, enum_name, op_name, unpack

CODES = {"UINT8": (0, 255), "INT8": (-128, 127), "INT4": (-8, 7)}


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


def inspect(file: ModelFile) -> Inspection:
    metadata, model = file.metadata, unpack(file.content)
    front_end, graph = metadata.front_end, model.subgraphs[0]
    first = graph.tensors[graph.inputs[0]]
    layers = [Layer(first.name.decode(), "input", _dtype(first), front_end.size, _range(first))]
    frames_per_second = 1 / front_end.frame_seconds
    for operator in graph.operators:
        if (op := op_name(model, operator)) not in COMPUTING_OPS:
            continue
        frames_per_second /= getattr(operator.builtinOptions, "strideW", 1)
        output, weighted = graph.tensors[operator.outputs[0]], {}
        if len(operator.inputs) == 3:
            weights, bias = (graph.tensors[index] for index in operator.inputs[1:])
            weighted = {
                "weight_dtype": _dtype(weights),
                "kernel": int(weights.shape[-2]),
                "weight_range": _range(weights, narrow=True),
                "size_bytes": sum(len(model.buffers[t.buffer].data) for t in (weights, bias)),
                "multiply_adds_per_second": round(math.prod(weights.shape) * frames_per_second),
            }
        name, channels = output.name.decode(), int(output.shape[-1])
        layers.append(Layer(name, op, _dtype(output), channels, _range(output), **weighted))  # type: ignore[arg-type]

    frame_ms = 1000 * front_end.hop / front_end.sample_rate
    return Inspection(
        scheme=metadata.scheme,
        size_bytes=len(file.content),
        alphabet=metadata.alphabet,
        sample_rate=front_end.sample_rate,
        features=f"{front_end.size} {'MFCC' if front_end.dct else 'log-mel'}",
        state_tensors=len(graph.inputs) - 1,
        chunk_ms=metadata.chunk_frames and metadata.chunk_frames * frame_ms,
        output_frame_ms=metadata.stride * frame_ms,
        receptive_field_ms=metadata.receptive_field * frame_ms,
        look_ahead_ms=metadata.look_ahead * frame_ms,
        multiply_adds_per_second=sum(layer.multiply_adds_per_second for layer in layers),
        layers=layers,
    )


def _dtype(tensor: Any) -> str:
    return enum_name(tflite.TensorType, tensor.type).lower()


def _range(tensor: Any, narrow: bool = False) -> tuple[float, float]:
    if _dtype(tensor) == "float32":
        return 0.0, 0.0
    first, last = CODES[_dtype(tensor).upper()]
    scale, zero = float(tensor.quantization.scale.max()), int(tensor.quantization.zeroPoint[0])
    return scale * (first + narrow - zero), scale * (last - zero)
