"""Lower a speech model for whole utterances or for streaming, and add what a client must know."""

from collections.abc import Sequence

from w2l.config import TargetConfig
from w2l.errors import InputError
from w2l.export import building
from w2l.export.flatbuffer import attach_metadata, pack
from w2l.graph import passes, streaming
from w2l.graph.records import Graph
from w2l.model.stock import SpeechModel, network_of
from w2l.quant.lowering.walk import Lowered, lower
from w2l.runtime.audio.features import FrontEnd
from w2l.runtime.model.file import Metadata, ModelFile
from w2l.runtime.settings import Settings

WHOLE = TargetConfig(name=None, per_channel=None, streaming=False, chunk_frames=None)


def make_file(
    model: SpeechModel,
    alphabet: str,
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
    metadata = Metadata(
        scheme="float" if in_float else passes.scheme_of(lowered.graph),
        alphabet=alphabet,
        front_end=front_end,
        stride=config.stride,
        look_ahead=config.look_ahead,
        receptive_field=receptive_field or 1,
        chunk_frames=chunk,
        causal=receptive_field is not None,
        trim=config.trim,
        blank=config.blank,
    )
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
