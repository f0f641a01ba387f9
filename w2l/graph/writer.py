"""Write a graph as a TFLite flatbuffer, through LiteRT's schema."""

import copy
from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as tflite

from w2l.graph.records import Graph, Op, Tensor

ALIGNMENT = 16  # TFLite Micro reads weights in place, and needs them aligned

PACKED_BITS = {"int4": 4, "int2": 2}
ENUMS = {"padding": tflite.Padding, "fusedActivationFunction": tflite.ActivationFunctionType}


def to_flatbuffer(graph: Graph) -> Any:
    """The graph as mutable objects of the schema. `pack` turns those into bytes."""
    model, subgraph = tflite.ModelT(), tflite.SubGraphT()
    model.version, model.description = 3, b"w2l"
    model.subgraphs, model.buffers = [subgraph], [tflite.BufferT()]  # buffer 0 means "no data"
    index = {tensor: number for number, tensor in enumerate(graph.tensors)}
    codes = list(dict.fromkeys((op.kind, _version(op)) for op in graph.ops))
    model.operatorCodes = [_operator_code(*code) for code in codes]
    subgraph.name = b"main"
    subgraph.tensors = [_tensor(tensor, model) for tensor in index]
    subgraph.operators = [_operator(op, index, codes) for op in graph.ops]

    signature = tflite.SignatureDefT()
    signature.signatureKey = b"serving_default"
    for side, ends in (("inputs", graph.inputs), ("outputs", graph.outputs)):
        setattr(subgraph, side, [index[tensor] for tensor in ends.values()])
        named = [tflite.TensorMapT(key.encode(), index[tensor]) for key, tensor in ends.items()]
        setattr(signature, side, named)
    model.signatureDefs = [signature]
    return model


def add_buffer(model: Any, content: bytes) -> int:
    model.buffers.append(tflite.BufferT(np.frombuffer(content, np.uint8)))
    return len(model.buffers) - 1


def _tensor(tensor: Tensor, model: Any) -> Any:
    result = tflite.TensorT()
    result.name, result.shape = tensor.name.encode(), list(tensor.shape)
    result.type = getattr(tflite.TensorType, tensor.dtype.upper())
    if tensor.free:
        sizes = enumerate(tensor.shape)
        result.shapeSignature = [-1 if axis in tensor.free else size for axis, size in sizes]
    if tensor.scale is not None:
        result.quantization = grid = tflite.QuantizationParametersT()
        grid.scale = np.atleast_1d(tensor.scale).astype(np.float32)
        grid.zeroPoint = np.broadcast_to(tensor.zero_point, grid.scale.shape).astype(np.int64)
        grid.quantizedDimension = 0 if tensor.dtype == "uint8" else tensor.axis  # for XNNPACK
    if tensor.data is not None:
        result.buffer = add_buffer(model, _stored(tensor.data.ravel(), tensor.dtype))
    return result


def _stored(codes: np.ndarray, dtype: str) -> bytes:
    if dtype not in PACKED_BITS:
        return codes.astype(dtype).tobytes()
    bits = PACKED_BITS[dtype]  # the first value goes in a byte's lowest bits
    spelt = np.unpackbits(codes.astype(np.int8).view(np.uint8)[:, None], 1, bits, "little")
    return np.packbits(spelt, bitorder="little").tobytes()


def _version(op: Op) -> int:
    unsigned, signed = op.kind.versions
    is_signed = any(tensor.dtype == "int8" for tensor in op.inputs)
    return max(op.version, signed if is_signed else unsigned)


def _operator_code(kind: str, version: int) -> Any:
    code = tflite.OperatorCodeT()
    code.builtinCode, code.version = getattr(tflite.BuiltinOperator, kind), version
    code.deprecatedBuiltinCode = min(code.builtinCode, 127)  # this older field is one byte
    return code


def _operator(op: Op, index: dict[Tensor, int], codes: Sequence[tuple[str, int]]) -> Any:
    result = tflite.OperatorT()
    result.opcodeIndex = codes.index((op.kind, _version(op)))
    result.inputs, result.outputs = [index[tensor] for tensor in op.inputs], [index[op.output]]
    if table := op.kind.table:
        values = {k: getattr(ENUMS[k], v) if k in ENUMS else v for k, v in op.options.items()}
        result.builtinOptionsType = getattr(tflite.BuiltinOptions, table)
        result.builtinOptions = getattr(tflite, f"{table}T")(**values)
    return result


class _AlignedBuffer(tflite.BufferT):
    def Pack(self, builder: flatbuffers.Builder) -> int:
        if self.data is not None:
            builder.Prep(ALIGNMENT, len(self.data))
        return int(super().Pack(builder))


class _SharingBuilder(flatbuffers.Builder):
    """Writes equal lists of zero points once. At 8 bytes a channel, they outweigh the scales."""

    def __init__(self) -> None:
        super().__init__(1024)
        self._written: dict[bytes, int] = {}

    def CreateNumpyVector(self, values: np.ndarray) -> int:
        if values.dtype != np.int64 or values.size == 1:
            return int(super().CreateNumpyVector(values))
        if values.tobytes() not in self._written:
            self._written[values.tobytes()] = super().CreateNumpyVector(values)
        return self._written[values.tobytes()]


def pack(model: Any) -> bytes:
    model = copy.copy(model)
    model.buffers = [_AlignedBuffer(buffer.data) for buffer in model.buffers]
    builder = _SharingBuilder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
