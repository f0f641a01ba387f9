"""Read and edit a written model through LiteRT's schema."""

import copy
from collections.abc import Collection, Sequence
from typing import Any

from ai_edge_litert import schema_py_generated as tflite

from w2l.graph import writer
from w2l.runtime.model import checksum
from w2l.runtime.model.file import METADATA_NAME, SETTINGS_NAMES, Metadata
from w2l.runtime.settings import Settings, to_json


def pack(model: Any) -> bytes:
    return checksum.sealed(writer.pack(model))


def attach_metadata(model: Any, metadata: Metadata, settings: Sequence[Settings] = ()) -> None:
    """Readers of format 1 know only the last entry, and pass over the others."""
    entries = {checksum.NAME: checksum.BLANK}
    entries |= {SETTINGS_NAMES[type(each)]: to_json(each) for each in settings}
    entries[METADATA_NAME] = metadata.to_json()
    others = [entry for entry in model.metadata if entry.name in (writer.RUNTIME, writer.SCHEME)]
    model.metadata = others + [
        tflite.MetadataT(name, writer.add_buffer(model, content))
        for name, content in entries.items()
    ]


def tensor_index(model: Any, name: str) -> int:
    return [tensor.name for tensor in model.subgraphs[0].tensors].index(name.encode())


def ops_behind(model: Any, output: int, boundary: Collection[int]) -> tuple[list[Any], list[int]]:
    """The ops that compute tensor `output` from the nearest `boundary` tensors, and those."""
    needed, operators = {output}, []
    for operator in reversed(model.subgraphs[0].operators):
        produced = operator.outputs[0]
        if produced in needed and (produced == output or produced not in boundary):
            operators.append(operator)
            needed.update(operator.inputs)
    return operators[::-1], sorted(index for index in needed - {output} if index in boundary)


def is_loop(operator: Any) -> bool:
    return isinstance(operator.builtinOptions, tflite.WhileOptionsT)


def cut_out(model: Any, operators: Sequence[Any], inputs: Sequence[int]) -> Any:
    """A model of just those ops, and of no tensor or weight but theirs."""
    part, graph = copy.copy(model), copy.copy(model.subgraphs[0])
    used = dict.fromkeys(index for each in operators for index in (*each.inputs, *each.outputs))
    places = {index: place for place, index in enumerate(used)}
    graph.tensors = [copy.copy(graph.tensors[index]) for index in used]
    inner = list(map(copy.copy, model.subgraphs[1:])) * any(map(is_loop, operators))
    for each in inner:
        each.tensors = list(map(copy.copy, each.tensors))
    tensors = [tensor for each in (graph, *inner) for tensor in each.tensors]
    part.buffers = [tflite.BufferT(), *(model.buffers[tensor.buffer] for tensor in tensors)]
    for place, tensor in enumerate(tensors, 1):
        tensor.buffer = place
    graph.operators = list(map(copy.copy, operators))
    for each in graph.operators:
        each.inputs, each.outputs = (
            [places[i] for i in end] for end in (each.inputs, each.outputs)
        )
    graph.inputs, graph.outputs = [places[index] for index in inputs], graph.operators[-1].outputs
    part.subgraphs, part.signatureDefs, part.metadata = [graph, *inner], None, None
    return part
