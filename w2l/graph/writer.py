"""Write a graph as a TFLite flatbuffer, through LiteRT's schema."""

import copy
from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as tflite

from w2l.graph.loops import with_loops
from w2l.graph.records import Graph, Op, Tensor
from w2l.graph.sizes import at_example, with_none
from w2l.graph.versions import least_runtime, version_of

ALIGNMENT = 16  # TFLite Micro reads weights in place, and needs them aligned

RUNTIME, SCHEME = b"min_runtime_version", b"w2l_scheme"  # entries of the metadata
MOST_BYTES = 2_000_000_000  # that a flatbuffer holds, less room for its tables
PACKED_BITS = {"int4": 4, "int2": 2}
ENUMS = {"padding": tflite.Padding, "fusedActivationFunction": tflite.ActivationFunctionType}


def to_flatbuffer(graph: Graph, scheme: str = "float") -> Any:
    """The graph as mutable objects of the schema. `pack` turns those into bytes."""
    graph, model = with_loops(graph), tflite.ModelT()
    model.version, model.description = 3, b"w2l"
    model.subgraphs, model.buffers = [], [tflite.BufferT()]  # buffer 0 means "no data"
    ops = (op for each in graph.with_inner for op in each.ops)
    codes = list(dict.fromkeys((op.kind, version_of(op)) for op in ops))
    model.operatorCodes = [_operator_code(*code) for code in codes]
    _add_subgraph(graph, model, codes, {})

    signature = tflite.SignatureDefT()
    signature.signatureKey = b"serving_default"
    for side, ends in (("inputs", graph.inputs), ("outputs", graph.outputs)):
        pairs = zip(ends, getattr(model.subgraphs[0], side), strict=True)
        setattr(signature, side, [tflite.TensorMapT(key.encode(), n) for key, n in pairs])
    model.signatureDefs = [signature]
    notes = {RUNTIME: least_runtime(graph).encode().ljust(16, b"\0"), SCHEME: scheme.encode()}
    model.metadata = [tflite.MetadataT(key, add_buffer(model, x)) for key, x in notes.items()]
    return model


def _add_subgraph(
    graph: Graph, model: Any, codes: Sequence[tuple[str, int]], buffers: dict[bytes, int]
) -> int:
    """Equal constants share one of `buffers`, as those of a layer that is used twice do."""
    place, subgraph = len(model.subgraphs), tflite.SubGraphT()
    model.subgraphs.append(subgraph)
    subgraph.name, subgraph.operators = b"part%d" % place if place else b"main", []
    index = {tensor: number for number, tensor in enumerate(graph.tensors)}
    subgraph.tensors = [_tensor(tensor, model, buffers) for tensor in index]
    subgraph.inputs, subgraph.outputs = (
        [index[x] for x in ends.values()] for ends in (graph.inputs, graph.outputs)
    )
    for op in graph.ops:
        unread = [
            x.but(name=f"{x.name}.last", data=None) for x in op.inputs[1:] if op.kind == "WHILE"
        ]
        if unread:
            inner = {k: _add_subgraph(x, model, codes, buffers) for k, x in op.options.items()}
            op = op.but(options=inner)
        subgraph.operators.append(operator := _operator(op, index, codes))
        operator.outputs += range(len(subgraph.tensors), len(subgraph.tensors) + len(unread))
        subgraph.tensors += [_tensor(x, model, buffers) for x in unread]
    return place


def add_buffer(model: Any, content: bytes) -> int:
    model.buffers.append(tflite.BufferT(np.frombuffer(content, np.uint8)))
    return len(model.buffers) - 1


def _tensor(tensor: Tensor, model: Any, buffers: dict[bytes, int]) -> Any:
    result = tflite.TensorT()
    result.name, result.shape = tensor.name.encode(), list(at_example(tensor.shape))
    result.type = getattr(tflite.TensorType, tensor.dtype.upper())
    if tensor.free:
        result.shapeSignature = [-1 if size is None else size for size in with_none(tensor.shape)]
    if tensor.scale is not None:
        result.quantization = grid = tflite.QuantizationParametersT()
        grid.scale = np.atleast_1d(tensor.scale).astype(np.float32)
        grid.zeroPoint = np.broadcast_to(tensor.zero_point, grid.scale.shape).astype(np.int64)
        grid.quantizedDimension = 0 if tensor.dtype == "uint8" else tensor.axis  # for XNNPACK
    if tensor.data is not None:
        if (content := _stored(tensor.data.ravel(), tensor.dtype)) not in buffers:
            buffers[content] = add_buffer(model, content)
        result.buffer = buffers[content]
    return result


def _stored(codes: np.ndarray, dtype: str) -> bytes:
    if dtype not in PACKED_BITS:
        return codes.astype(dtype, copy=False).tobytes()
    bits = PACKED_BITS[dtype]  # the first value goes in a byte's lowest bits
    parts = codes.astype(np.int8).view(np.uint8) & (2**bits - 1)
    parts = np.pad(parts, (0, -len(parts) % (8 // bits))).reshape(-1, 8 // bits)
    return sum(column << place * bits for place, column in enumerate(parts.T)).tobytes()  # type: ignore[union-attr]


def _operator_code(kind: str, version: int) -> Any:
    code = tflite.OperatorCodeT()
    code.builtinCode, code.version = getattr(tflite.BuiltinOperator, kind), version
    code.deprecatedBuiltinCode = min(code.builtinCode, 127)  # this older field is one byte
    return code


def _operator(op: Op, index: dict[Tensor, int], codes: Sequence[tuple[str, int]]) -> Any:
    result = tflite.OperatorT()
    result.opcodeIndex = codes.index((op.kind, version_of(op)))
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
    """Writes equal lists of zero points once, and the scales of a layer that is used often."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self._written: dict[bytes, int] = {}

    def CreateNumpyVector(self, values: np.ndarray) -> int:
        if values.dtype not in (np.int64, np.float32) or values.size == 1:
            return int(super().CreateNumpyVector(values))
        if (key := values.tobytes() + values.dtype.char.encode()) not in self._written:
            self._written[key] = super().CreateNumpyVector(values)
        return self._written[key]


def pack(model: Any) -> bytes:
    model = copy.copy(model)
    model.buffers = [_AlignedBuffer(buffer.data) for buffer in model.buffers]
    size = sum(len(buffer.data) for buffer in model.buffers if buffer.data is not None)
    builder = _SharingBuilder(int(1.03 * size) + 1024)  # to grow, it would copy itself
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(memoryview(builder.Bytes)[builder.Head() :])
