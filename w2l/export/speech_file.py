"""Lower a speech model for whole utterances or for streaming, and add what a client must know."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from w2l.config import TargetConfig
from w2l.errors import InputError
from w2l.export import building
from w2l.export.flatbuffer import attach_metadata, pack
from w2l.graph import passes, streaming
from w2l.graph.records import Graph
from w2l.model.stock import SpeechModel, network_of
from w2l.quant.layers.constant import SLICE
from w2l.quant.lowering.walk import Lowered, lower
from w2l.runtime.alphabet import Alphabet
from w2l.runtime.audio.features import FrontEnd
from w2l.runtime.model.file import Metadata, ModelFile
from w2l.runtime.settings import Settings
from w2l.schema import parse, to_fields

WHOLE = TargetConfig(name=None, per_channel=None, streaming=False, chunk_frames=None)


def make_file(
    model: SpeechModel,
    alphabet: str | Alphabet,
    front_end: FrontEnd,
    target: TargetConfig,
    settings: Sequence[Settings] = (),
    in_float: bool = False,
) -> tuple[ModelFile, Lowered]:
    config, size = model.config, front_end.size
    chunk = target.chunk_frames and target.chunk_frames * config.stride
    frames = chunk or config.stride + config.trim
    lowered = lower(network_of(model), (1, None, size), (1, frames, size))
    if not in_float:
        building.check_exportable(lowered)
    receptive_field = streaming.receptive_field(lowered.graph)
    spelling = Alphabet(alphabet) if isinstance(alphabet, str) else alphabet
    metadata = Metadata(
        scheme="float" if in_float else passes.scheme_of(lowered.graph),
        alphabet=spelling.characters,
        pieces=spelling.pieces,
        max_frames=_max_frames(model, lowered.graph),
        front_end=front_end,
        stride=config.stride,
        look_ahead=config.look_ahead,
        receptive_field=receptive_field or 1,
        chunk_frames=chunk,
        causal=receptive_field is not None,
        trim=config.trim,
        blank=config.blank,
    )
    try:
        parse(Metadata, to_fields(metadata))
    except InputError as error:
        raise InputError(f"a speech file cannot hold this model: {error}") from error
    (features,), (logits,) = lowered.graph.inputs.values(), lowered.graph.outputs.values()
    graph = Graph({"features": features}, lowered.graph.ops, {"logits": logits})
    if target.streaming:
        if reason := metadata.why_it_cannot_stream:
            if layer := streaming.obstacle(graph):
                reason = f"{layer} reads frames that come later"
            raise InputError(f"this model cannot stream, since {reason}; export it whole")
        graph = streaming.with_state(graph)
    if chunk:
        graph = passes.with_static_shapes(graph)
    flatbuffer = building.build_flatbuffer(graph, in_float, micro=target.name == "micro")
    attach_metadata(flatbuffer, metadata, settings)
    return ModelFile.parse(pack(flatbuffer)), lowered


def _max_frames(model: SpeechModel, graph: Graph) -> int | None:
    """A table of positions limits the input. Its rows count output frames, or else input frames."""
    rows = [op.inputs[0].shape[op.output.time] for op in graph.ops if op.kind is SLICE]
    if not rows:
        return None
    try:
        model(np.zeros((1, min(rows) * model.config.stride, model.feature_count), np.float32))
    except tf.errors.InvalidArgumentError:
        return min(rows)
    return min(rows) * model.config.stride
