"""Export what `quantize` gives, or any Keras model that computes with `w2l.quant`'s layers."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l.config import FeatureConfig
from w2l.errors import InputError
from w2l.export import parity, speech_file
from w2l.export.flatbuffer import pack
from w2l.export.verification import codes_in_two_parts
from w2l.files import write_atomically
from w2l.graph import writer
from w2l.model import front_ends
from w2l.model.stock import StockSpeech
from w2l.quant import Mode, quantizers, use_mode
from w2l.quant.conversion.job import Quantized
from w2l.quant.conversion.opening import examples_for, open_source
from w2l.quant.dynamic.model import DynamicModel
from w2l.quant.examples import Examples
from w2l.quant.learning.control import note_fitted, unfitted
from w2l.quant.lowering.file import FileRunner, plain_file
from w2l.quant.lowering.wiring import Wiring
from w2l.quant.quality.fidelity import Figure, for_many_calls
from w2l.readers.float_file import outputs_of
from w2l.runtime.alphabet import Alphabet
from w2l.runtime.audio.features import FrontEnd
from w2l.runtime.model.file import metadata_entry
from w2l.runtime.model.network import Network

NOT_FOR_A_FILE = (".keras", ".h5", ".hdf5", ".onnx", ".npy", ".npz", ".py", ".json", ".c", ".h")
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
    `wiring` is the model's trace, if one has been made.
    """
    if (alphabet is None) != (front_end is None) or (streaming and alphabet is None):
        raise InputError("a speech file needs both alphabet= and front_end=; pass the other too")
    if micro and alphabet:
        raise InputError(
            "a speech file for TFLite Micro comes from a run; use w2l export export=micro"
        )
    path = path and checked_path(path)
    speech = None
    if alphabet is not None and front_end is not None:
        spelling = Alphabet(alphabet) if isinstance(alphabet, str) else alphabet
        speech = Speech(spelling, front_ends.fixed_front_end(front_end), blank, streaming)
    if isinstance(model, DynamicModel):
        file = _dynamic(model, examples, speech, micro)
    elif isinstance(model, keras.Layer):
        file = _static(model, examples, speech, micro, wiring)
    else:
        raise InputError("export_model takes a quantized model; pass what w2l.quant.quantize gives")
    if path:
        write_atomically(Path(path), file.content)
    version = metadata_entry(file.content, writer.RUNTIME).rstrip(b"\0").decode()
    return replace(file, min_runtime_version=version)


def checked_path(given: str | Path) -> Path:
    path = Path(given).expanduser()
    if path.is_dir():
        raise InputError(f"{given} is a folder; pass the name of a file, such as model.tflite")
    if path.suffix.lower() in NOT_FOR_A_FILE:
        raise InputError(f"{given} is no name for a TFLite file; pass {path.stem}.tflite")
    return path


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
    model: DynamicModel, examples: Any, speech: Speech | None, micro: bool
) -> VerifiedFile:
    """The model is its file, so there is no parity to check."""
    if micro:
        raise InputError(f"TFLite Micro cannot run {model.scheme}; quantize with the scheme int8")
    if speech:
        content = speech_file.from_dynamic(
            model, speech.alphabet, speech.front_end, speech.target, speech.blank
        )
    else:
        content = model.content
    rows: Sequence[Any] = []
    if examples is not None:
        given = Examples.of(examples, model.specs, [*model.graph.inputs]).in_graph(model.graph)
        rows = given.having(unfitted(model, given.rows)).spread(MOST_JUDGED).rows
    found = list(map(model.runner, rows)) if rows else []
    count = sum(y.size for outputs in found for y in outputs)
    file = VerifiedFile(content, model.scheme, count, count, (), model.float_ops)
    return _figure(file, outputs_of(model.in_float, rows) if rows else [], found, "the float model")


def _static(
    model: keras.Layer, examples: Any, speech: Speech | None, micro: bool, wiring: Wiring | None
) -> VerifiedFile:
    if examples is None:
        raise InputError("export checks the file on examples; pass some real inputs")
    given = examples_for(open_source(model), examples)
    waiting = not all(each.built and each.has_range() for each in quantizers(model))
    given = given if wiring else given.sized_for(model)
    if waiting:
        model(batch := next(iter(given)))
        note_fitted(model, list(zip(*map(np.asarray, tf.nest.flatten(batch)), strict=True)))
    judged = given.having(unfitted(model, given.rows)).spread(MOST_JUDGED)
    if speech is None:
        content, comparison, expected, found = _plain_file(model, given, judged, micro, wiring)
    else:
        content, comparison, expected, found = _speech_file(model, given, judged, speech)
    parts = (agreement := comparison.conclude()).equal_codes, agreement.codes, agreement.inexact_ops
    scheme = metadata_entry(content, writer.SCHEME).decode()
    file = VerifiedFile(content, scheme, *parts, agreement.float_ops)
    return _figure(file, expected, found, "this model with its quantizers off")


def _one_by_one(run: Any, examples: Examples) -> Any:
    """Each example, with the outputs that it gives in a batch."""
    for batch in examples:
        given, found = (list(map(np.asarray, tf.nest.flatten(x))) for x in (batch, run(batch)))
        yield from zip(zip(*given, strict=True), zip(*found, strict=True), strict=True)


def _plain_file(
    model: keras.Model, examples: Examples, judged: Examples, micro: bool, wiring: Wiring | None
) -> Any:
    flatbuffer, lowered = plain_file(model, examples, micro, wiring)
    content = pack(flatbuffer)
    comparison, runner = parity.Comparison(content, model, lowered), FileRunner(content)
    for row, wanted in _one_by_one(for_many_calls(model, examples), examples):
        comparison.add(examples.batch([row]), wanted, runner.codes(row))
    with use_mode(model, Mode.FLOAT):
        pairs = list(_one_by_one(for_many_calls(model, judged), judged))
    return content, comparison, [wanted for _, wanted in pairs], [runner(row) for row, _ in pairs]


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
