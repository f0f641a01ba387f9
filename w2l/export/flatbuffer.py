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
    model.metadata = [
        tflite.MetadataT(name, writer.add_buffer(model, content))
        for name, content in entries.items()
    ]


def tensor_index(model: Any, name: str) -> int:
    return [tensor.name for tensor in model.subgraphs[0].tensors].index(name.encode())


def cut_out(model: Any, output: int, boundary: Collection[int]) -> Any:
    """A model of just the ops that compute tensor `output` from the nearest `boundary` tensors."""
    graph = copy.copy(model.subgraphs[0])
    needed = {output}
    operators: list[Any] = []
    for operator in reversed(graph.operators):
        produced = operator.outputs[0]
        if produced in needed and (produced == output or produced not in boundary):
            operators.insert(0, operator)
            needed |= set(operator.inputs)
    graph.operators, graph.outputs = operators, [output]
    graph.inputs = sorted((needed - {output}) & set(boundary))
    part = copy.copy(model)
    part.subgraphs, part.signatureDefs, part.metadata = [graph], None, None
    # Other layers' weights stay out, or a large model would be copied once for each layer.
    used = {graph.tensors[index].buffer for index in needed}
    part.buffers = [b if i in used else tflite.BufferT() for i, b in enumerate(model.buffers)]
    return part
