"""Export what `quantize` gives, or any Keras model that computes with `w2l.quant`'s layers."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l.config import FeatureConfig
from w2l.errors import InputError, Notice
from w2l.export import c_source, firmware, parity, speech_file
from w2l.export.flatbuffer import pack
from w2l.export.verification import codes_in_two_parts
from w2l.files import write_together
from w2l.graph import writer
from w2l.graph.dynamic import spelt
from w2l.graph.records import Graph
from w2l.model import front_ends
from w2l.model.stock import StockSpeech
from w2l.quant import Mode, quantizers, use_mode
from w2l.quant.conversion.job import Quantized
from w2l.quant.conversion.opening import examples_for, open_source, with_or_without_state
from w2l.quant.dynamic.model import DynamicModel
from w2l.quant.examples import Examples
from w2l.quant.learning.control import note_fitted, unfitted
from w2l.quant.lowering.file import FileRunner, build_flatbuffer, plain_graph
from w2l.quant.lowering.wiring import Wiring, trace
from w2l.quant.quality.fidelity import Figure, for_many_calls
from w2l.quant.quality.improving import improve
from w2l.quant.state import State
from w2l.readers.float_file import outputs_of
from w2l.readers.from_keras import ends as keras_ends
from w2l.runtime.alphabet import Alphabet
from w2l.runtime.audio.features import FrontEnd
from w2l.runtime.model.file import metadata_text
from w2l.runtime.model.network import Network

NOT_FOR_A_FILE = (".keras", ".h5", ".hdf5", ".onnx", ".npy", ".npz", ".py", ".json", ".h")
END_TYPES = ("uint8", "int8", "float32")
MOST_JUDGED = 128


@dataclass(frozen=True)
class VerifiedFile:
    content: bytes = field(repr=False)
    scheme: str
    equal_codes: int  # output codes that equal the quantized model's, over all the examples
    codes: int
    inexact_ops: tuple[str, ...] = ()  # such as SOFTMAX: each may be one code from the model
    float_ops: tuple[str, ...] = ()  # the layers that compute in float
    snr_db: float | None = None  # of the file's output. None if every example set a range.
    snr_examples: int = 0  # how many that is from
    measured_against: str = ""
    min_runtime_version: str = ""  # of TensorFlow Lite
    arena_bytes: int | None = None  # TFLite Micro's working memory, if that is installed


def export_model(
    model: Quantized,
    examples: Any = None,
    path: str | Path | None = None,
    *,
    alphabet: str | Alphabet | None = None,
    front_end: str | FeatureConfig | FrontEnd | None = None,
    blank: int | None = None,
    streaming: bool = False,
    micro: bool = False,
    state: Mapping[str, str] | None = None,
    input_type: str | None = None,
    output_type: str | None = None,
    wiring: Wiring | None = None,
) -> VerifiedFile:
    """Write a quantized model, after checking the file on `examples`.

    The file takes a batch of one, and keeps the names and the order of the model's inputs and
    outputs. An axis that is None in the model stays free. If the file is not the model, InputError
    names the first layer that differs, and nothing is written.

    With `alphabet` and `front_end`, such as "librosa_mfcc", the file is one that `w2l transcribe`
    runs. The model's classes are the alphabet in order, with the blank at `blank` or else last.
    `streaming` gives such a file a state for each layer that looks back.

    `micro` refuses what TFLite Micro would get wrong, and fixes each axis at the examples' size.
    A `path` that ends in .c implies that, and gets C source, with a header and golden vectors.

    `state` has, for each output that is fed back, its input. The model's two ranges become one.
    The examples are then one stream, in order, and may leave those inputs out. `input_type` and
    `output_type` are "uint8", "int8" or "float32".

    `wiring` is the model's trace, if one has been made.
    """
    if (alphabet is None) != (front_end is None) or (streaming and alphabet is None):
        raise InputError("a speech file needs both alphabet= and front_end=; pass the other too")
    path = path and checked_path(path)
    micro |= (in_c := bool(path and Path(path).suffix.lower() == ".c"))
    ends = Ends(state or {}, input_type, output_type)
    if alphabet and (state or input_type or output_type):
        raise InputError("a speech file has its own ends; leave out state and the types")
    if micro and alphabet:
        raise InputError(
            "a speech file for TFLite Micro comes from a run; use w2l export export=micro"
        )
    speech = None
    if alphabet is not None and front_end is not None:
        spelling = Alphabet(alphabet) if isinstance(alphabet, str) else alphabet
        speech = Speech(spelling, front_ends.fixed_front_end(front_end), blank, streaming)
    if isinstance(model, DynamicModel):
        file = _dynamic(model, examples, speech, micro, ends)
    elif isinstance(model, keras.Layer):
        given = _examples(model, examples, ends, wiring)
        file = _static(model, given, speech, micro, ends, wiring)
    else:
        raise InputError("export_model takes a quantized model; pass what w2l.quant.quantize gives")
    files: dict[Path, bytes | str] = {Path(path): file.content} if path else {}
    if micro:
        golden, arena = firmware.tried_on_micro(file.content, given.spread(MOST_JUDGED).rows)
        file = replace(file, arena_bytes=arena)
        files = firmware.files_for(Path(path or ""), file.content, golden, arena) if in_c else files
    write_together(files)
    version = metadata_text(file.content, writer.RUNTIME)
    return replace(file, min_runtime_version=version)


def checked_path(given: str | Path) -> Path:
    path = Path(given).expanduser()
    if path.is_dir():
        raise InputError(f"{given} is a folder; pass the name of a file, such as model.tflite")
    if path.suffix.lower() in NOT_FOR_A_FILE:
        raise InputError(f"{given} is no name for a TFLite file; pass {path.stem}.tflite")
    if path.suffix.lower() == ".c":
        c_source.identifier(path.stem)
    return path


@dataclass(frozen=True)
class Ends:
    state: Mapping[str, str]
    input_type: str | None
    output_type: str | None

    def __post_init__(self) -> None:
        for name in {self.input_type, self.output_type} - {None, *END_TYPES}:
            raise InputError(f"an end cannot be {name}; use one of {', '.join(END_TYPES)}")

    def types(self, graph: Graph) -> tuple[dict[str, str], dict[str, str]]:
        """Both ends of a state take the inputs' type, so that it can be copied back."""
        inputs = dict.fromkeys(graph.inputs, self.input_type)
        outputs = {
            k: self.input_type if k in self.state else self.output_type for k in graph.outputs
        }
        return {k: x for k, x in inputs.items() if x}, {k: x for k, x in outputs.items() if x}


@dataclass(frozen=True)
class Speech:
    alphabet: Alphabet
    front_end: FrontEnd
    blank: int | None
    streaming: bool

    @property
    def target(self) -> Any:
        return replace(speech_file.WHOLE, streaming=self.streaming)


def _figure(file: VerifiedFile, expected: Sequence[Any], found: Sequence[Any], against: str) -> Any:
    if not found:
        return file
    figure = Figure.of(expected, found, [""] * len(found[0]))
    return replace(
        file, snr_db=figure.safe_db, snr_examples=figure.examples, measured_against=against
    )


def _dynamic(
    model: DynamicModel, examples: Any, speech: Speech | None, micro: bool, ends: Ends
) -> VerifiedFile:
    """The model is its file, so there is no parity to check."""
    if {ends.input_type, ends.output_type} - {None, "float32"}:
        raise InputError(f"a {model.scheme} file has float ends; quantize with the scheme int8")
    if micro:
        raise InputError(f"TFLite Micro cannot run {model.scheme}; quantize with the scheme int8")
    if speech:
        content = speech_file.from_dynamic(
            model, speech.alphabet, speech.front_end, speech.target, speech.blank
        )
    else:
        content = model.content
    expected: Sequence[Any] = []
    found: Sequence[Any] = []
    if examples is not None:
        names = [*model.graph.inputs], [*model.graph.outputs]
        given = with_or_without_state(examples, model.specs, names[0], ends.state).in_graph(
            model.graph
        )
        if ends.state:
            in_float = FileRunner(writer.pack(writer.to_flatbuffer(spelt(model.in_float))))
            state = State.of(ends.state, *names)
            runs = (state.in_order(run, given.rows)[1] for run in (in_float, model.runner))
            expected, found = ([*map(state.answers, each)] for each in runs)
        elif rows := given.having(unfitted(model, given.rows)).spread(MOST_JUDGED).rows:
            expected, found = outputs_of(model.in_float, rows), list(map(model.runner, rows))
    count = sum(y.size for outputs in found for y in outputs)
    file = VerifiedFile(content, model.scheme, count, count, (), model.float_ops)
    return _figure(file, expected, found, "the float model")


def _examples(model: keras.Layer, examples: Any, ends: Ends, wiring: Wiring | None) -> Examples:
    """After this, every range is set, and a state's two are one."""
    if examples is None:
        raise InputError("export checks the file on examples; pass some real inputs")
    given = examples_for(open_source(model), examples, state=ends.state)
    waiting = not all(each.built and each.has_range() for each in quantizers(model))
    given = given if wiring else given.sized_for(model)
    if waiting:
        model(batch := next(iter(given)))
        note_fitted(model, list(zip(*map(np.asarray, tf.nest.flatten(batch)), strict=True)))
    if not ends.state or wiring:
        return given
    wiring, state = trace(model, given.specs), _state(model, given, ends)
    given = given.having(
        state.in_order(lambda x: wiring.float_outputs(given.batch([x])), given.rows)[0]
    )
    for (_, grid), place in zip(state.grids(wiring), state.feeds.values(), strict=False):
        values, (low, high) = np.array([row[place] for row in given.rows]), map(float, grid.ends)
        spans = (high - low) / max(np.ptp(values), 1e-30)
        if np.mean((values < 1.1 * low) | (values > 1.1 * high)) > 0.01 or spans > 4:
            message = "the examples lead to other states than set the ranges, so those are set anew"
            warnings.warn(message, Notice, stacklevel=3)
            improve(model, fitting := given.split()[0], wiring=wiring)
            note_fitted(model, fitting.rows)
            break
    state.tie(wiring)
    return given


def _state(model: keras.Layer, examples: Examples, ends: Ends) -> State:
    inputs, outputs = keras_ends.ends(model)
    given = model(examples.batch(examples.rows[:1])) if outputs is None else outputs
    names = keras_ends.names_of(examples.specs, "input", inputs)
    return State.of(ends.state, names, keras_ends.names_of(given, "output", outputs))


def _static(
    model: keras.Layer,
    given: Examples,
    speech: Speech | None,
    micro: bool,
    ends: Ends,
    wiring: Wiring | None,
) -> VerifiedFile:
    judged = given.having(unfitted(model, given.rows)).spread(MOST_JUDGED)
    if speech is None:
        content, comparison, expected, found = _plain_file(
            model, given, judged, micro, ends, wiring
        )
    else:
        content, comparison, expected, found = _speech_file(model, given, judged, speech)
    parts = (agreement := comparison.conclude()).equal_codes, agreement.codes, agreement.inexact_ops
    scheme = metadata_text(content, writer.SCHEME)
    file = VerifiedFile(content, scheme, *parts, agreement.float_ops)
    return _figure(file, expected, found, "this model with its quantizers off")


def _one_by_one(run: Any, examples: Examples) -> Any:
    """Each example, with the outputs that it gives in a batch."""
    for batch in examples:
        given, found = (list(map(np.asarray, tf.nest.flatten(x))) for x in (batch, run(batch)))
        yield from zip(zip(*given, strict=True), zip(*found, strict=True), strict=True)


def _plain_file(
    model: keras.Model,
    examples: Examples,
    judged: Examples,
    micro: bool,
    ends: Ends,
    wiring: Wiring | None,
) -> Any:
    graph, lowered = plain_graph(model, examples, micro, wiring)
    content = pack(build_flatbuffer(graph, lowered.scheme, micro))
    comparison, runner = parity.Comparison(content, model, lowered), FileRunner(content)
    for row, wanted in _one_by_one(for_many_calls(model, examples), examples):
        comparison.add(examples.batch([row]), wanted, runner.codes(row))
    with use_mode(model, Mode.FLOAT):
        pairs = list(_one_by_one(for_many_calls(model, judged), judged))
    if any(types := ends.types(graph)):
        content = pack(build_flatbuffer(graph, lowered.scheme, micro, types))
        parity.compare_ends(runner, runner := FileRunner(content), examples.rows[0])
    expected, found = [wanted for _, wanted in pairs], [runner(row) for row, _ in pairs]
    if ends.state and judged.rows and len({x.shape for row in judged.rows for x in row[:1]}) == 1:
        outputs = (state := _state(model, examples, ends)).in_order(runner, examples.rows)[1]
        by_row = dict(zip(map(id, examples.rows), outputs, strict=True))
        found = [state.answers(by_row[id(row)]) for row in judged.rows]
        expected = list(map(state.answers, expected))
    return content, comparison, expected, found


def _speech_file(quantized: Any, examples: Examples, judged: Examples, speech: Speech) -> Any:
    model = StockSpeech.around(quantized, speech.alphabet.classes, speech.blank, examples.length)
    speech_file.check_features(model.feature_count, speech.front_end)
    file, lowered = speech_file.make_file(model, speech.alphabet, speech.front_end, speech.target)
    comparison = parity.Comparison(file.content, speech_file.network_of(model), lowered)
    network, expected, found = Network(file), [], []
    for (row,) in examples.rows:
        features = model.unordered.of(row[None])
        comparison.add(features, model(features), codes := codes_in_two_parts(network, features[0]))
        if any(row is each for (each,) in judged.rows):
            with use_mode(model, Mode.FLOAT):
                expected.append([model(features)[0].numpy()])
            found.append([network.dequantize(codes)])
    return file.content, comparison, expected, found
