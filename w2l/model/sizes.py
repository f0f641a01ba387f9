"""How large a model's file will be."""

import json

import numpy as np

from w2l.graph import streaming, writer
from w2l.model.stock import SpeechModel, network_of
from w2l.quant.lowering.file import build_flatbuffer
from w2l.quant.lowering.walk import lower
from w2l.runtime.audio.features import FrontEnd
from w2l.schema import to_fields

SLACK = 2_000  # bytes for the alphabet, the checksum and the rest of the metadata


def file_bytes(model: SpeechModel, front_end: FrontEnd) -> int:
    """At most this, in its largest form, which is the streaming one."""
    frames = model.config.stride + model.config.trim
    graph = lower(network_of(model), (1, None, front_end.size), (1, frames, front_end.size)).graph
    if streaming.receptive_field(graph):
        graph = streaming.with_state(graph)
    file, rng = build_flatbuffer(graph, "int8"), np.random.default_rng(0)
    for grid in filter(None, (tensor.quantization for tensor in file.subgraphs[0].tensors)):
        grid.scale = rng.random(len(grid.scale), np.float32)  # equal ones would share their bytes
    return len(writer.pack(file)) + len(json.dumps(to_fields(front_end))) + SLACK
