"""Lower a speech model for whole utterances or for streaming, and add what a client must know."""

from collections.abc import Sequence

from w2l.config import ModelConfig, StockModel, TargetConfig
from w2l.errors import InputError
from w2l.export.flatbuffer import attach_metadata, pack
from w2l.graph import passes, streaming
from w2l.graph.draft import Draft
from w2l.graph.dynamic import spelt
from w2l.graph.records import Graph
from w2l.graph.simplifying import replayed
from w2l.graph.sizes import Lengths
from w2l.model.speech_graph import most_frames, speech_graph, timing
from w2l.model.stock import SpeechModel, network_of
from w2l.quant.dynamic.model import DynamicModel
from w2l.quant.lowering.file import build_flatbuffer, check_exportable
from w2l.quant.lowering.walk import Lowered, lower
from w2l.runtime.alphabet import Alphabet
from w2l.runtime.audio.features import FrontEnd
from w2l.runtime.model.file import Metadata, ModelFile
from w2l.runtime.settings import Settings
from w2l.schema import parse, to_fields

WHOLE = TargetConfig(name=None, per_channel=None, streaming=False, chunk_frames=None)
EXAMPLE_FRAMES = 4  # of output, for the shapes that a file has before it is resized


def make_file(
    model: SpeechModel,
    alphabet: Alphabet,
    front_end: FrontEnd,
    target: TargetConfig,
    settings: Sequence[Settings] = (),
    in_float: bool = False,
) -> tuple[ModelFile, Lowered]:
    config, size = model.config, front_end.size
    frames = (
        target.chunk_frames or 0
    ) * config.stride or EXAMPLE_FRAMES * config.stride + config.trim
    lowered = lower(network_of(model), (1, None, size), (1, frames, size))
    if not in_float:
        check_exportable(lowered)
    scheme = "float" if in_float else lowered.scheme
    return _file_of(lowered.graph, scheme, config, alphabet, front_end, target, settings), lowered


def from_dynamic(
    model: DynamicModel,
    alphabet: Alphabet,
    front_end: FrontEnd,
    target: TargetConfig,
    blank: int | None,
) -> bytes:
    (x,), hop = model.graph.inputs.values(), front_end.hop if front_end.waveform else None
    graph = speech_graph(model.graph, hop if x.shape[-1] != hop else None)
    check_features(next(iter(graph.inputs.values())).shape[-1], front_end)
    config = timing(graph, alphabet.classes, blank)
    draft, frames = Draft(), Lengths([EXAMPLE_FRAMES * config.stride + config.trim]).axes[0]
    features = draft.input("input", (1, 1, frames, front_end.size))
    (logits,) = replayed(draft, graph, [draft.squeezed(features, 1)]).values()
    graph = spelt(draft.graph({"input": features}, {"output": draft.expanded(logits, 1)}))
    return _file_of(graph, model.scheme, config, alphabet, front_end, target).content


def check_features(count: int, front_end: FrontEnd) -> None:
    if count != front_end.size:
        raise InputError(
            f"the model takes {count} features, and the front end gives {front_end.size}; pass the "
            "front end that it was trained on"
        )


def _file_of(
    graph: Graph,
    scheme: str,
    config: ModelConfig | StockModel,
    alphabet: Alphabet,
    front_end: FrontEnd,
    target: TargetConfig,
    settings: Sequence[Settings] = (),
) -> ModelFile:
    receptive_field = streaming.receptive_field(graph)
    if streaming.remembers(graph) and not target.streaming:
        receptive_field = None  # no window of earlier frames can stand in for its state
    metadata = Metadata(
        scheme=scheme,
        alphabet=alphabet.characters,
        pieces=alphabet.pieces,
        max_frames=most_frames(graph),
        front_end=front_end,
        stride=config.stride,
        look_ahead=config.look_ahead,
        receptive_field=receptive_field or 1,
        chunk_frames=target.chunk_frames and target.chunk_frames * config.stride,
        causal=receptive_field is not None,
        trim=config.trim,
        blank=config.blank,
    )
    try:
        parse(Metadata, to_fields(metadata))
    except InputError as error:
        raise InputError(f"a speech file cannot hold this model: {error}") from error
    (features,), (logits,) = graph.inputs.values(), graph.outputs.values()
    graph = Graph({"features": features}, graph.ops, {"logits": logits})
    if target.streaming:
        if reason := metadata.why_it_cannot_stream:
            if layer := streaming.obstacle(graph):
                reason = f"{layer} reads frames that come later"
            raise InputError(f"this model cannot stream, since {reason}; export it whole")
        graph = streaming.with_state(graph)
    if target.chunk_frames:
        graph = passes.with_static_shapes(graph)
    flatbuffer = build_flatbuffer(graph, scheme, micro=target.name == "micro")
    attach_metadata(flatbuffer, metadata, settings)
    return ModelFile.parse(pack(flatbuffer))
