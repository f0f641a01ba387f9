"""Export any Keras model that computes with `w2l.quant`'s layers."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l.config import FeatureConfig
from w2l.errors import InputError
from w2l.export import building, parity, speech_file
from w2l.export.flatbuffer import pack
from w2l.export.verification import codes_in_two_parts
from w2l.files import write_atomically
from w2l.graph import passes
from w2l.model import front_ends
from w2l.model.stock import StockSpeech
from w2l.quant.conversion import naming
from w2l.quant.conversion.sources import source_of
from w2l.quant.examples import Examples
from w2l.quant.lowering.walk import lower_ends
from w2l.quant.quality.fidelity import Judge, for_many_calls
from w2l.runtime.audio.features import FrontEnd
from w2l.runtime.model.network import Network, Runner


@dataclass(frozen=True)
class VerifiedFile:
    content: bytes = field(repr=False)
    scheme: str  # u8; or int8, w4, w2 or w8a8 where the weights have a range per channel
    equal_codes: int  # output codes that equal the Keras model's, over all the examples
    codes: int
    inexact_ops: tuple[str, ...] = ()  # such as SOFTMAX: each may be one code from the model
    float_ops: tuple[str, ...] = ()  # the layers that compute in float
    snr_db: float | None = None  # of the model's output, against that with its quantizers off


def export_model(
    model: keras.Model,
    examples: Any,
    path: str | Path | None = None,
    *,
    alphabet: str | None = None,
    front_end: str | FeatureConfig | FrontEnd | None = None,
    blank: int | None = None,
    streaming: bool = False,
    micro: bool = False,
) -> VerifiedFile:
    """Write a quantized model, after checking the file on `examples`.

    The file takes a batch of one, and keeps the names and the order of the model's inputs and
    outputs. An axis that is None in the model stays free. If the file is not the model, InputError
    names the first layer that differs, and nothing is written.

    With `alphabet` and `front_end`, such as "librosa_mfcc", the file is one that `w2l transcribe`
    runs. The model's classes are the alphabet in order, with the blank at `blank` or else last.
    `streaming` gives such a file a state for each layer that looks back.

    `micro` refuses what TFLite Micro would get wrong, and fixes each axis at the examples' size.
    """
    if (alphabet is None) != (front_end is None) or (streaming and alphabet is None):
        raise InputError("a speech file needs both alphabet= and front_end=; pass the other too")
    if micro and alphabet:
        raise InputError(
            "a speech file for TFLite Micro comes from a run; use w2l export export=micro"
        )
    if path and Path(path).is_dir():
        raise InputError(f"{path} is a folder; pass the name of a file, such as model.tflite")
    if not isinstance(model, keras.Layer):
        raise InputError("export_model takes a quantized model; pass what w2l.quant.quantize gives")
    given = source_of(model).examples(examples).sized_for(model)
    model(next(iter(given)))  # calibrates any range that waits for data
    if alphabet is None or front_end is None:
        content, comparison, scheme = _plain_file(model, given, micro)
    else:
        speech = StockSpeech.around(model, len(alphabet) + 1, blank)
        tables = front_ends.fixed_front_end(front_end)
        clips = [speech.frames_of(row[None]) for (row,) in given.rows]
        content, comparison, scheme = _speech_file(speech, clips, alphabet, tables, streaming)
    found, kept = comparison.conclude(), Judge(model, given.spread(64))()
    if path:
        write_atomically(Path(path), content)
    parts = found.equal_codes, found.codes, found.inexact_ops, found.float_ops
    return VerifiedFile(content, scheme, *parts, kept)


def _plain_file(
    model: keras.Model, examples: Examples, micro: bool
) -> tuple[bytes, parity.Comparison, str]:
    first, (inputs, outputs) = examples.batch(examples.rows[:1]), naming.ends(model)
    if micro and len({tuple(x.shape for x in row) for row in examples.rows}) > 1:
        raise InputError("TFLite Micro has no free axes; pass examples that all have one shape")
    names = naming.names_of(examples.specs, "input", inputs)
    sized = first if micro else examples.specs
    specs = tf.nest.map_structure(lambda x: tf.TensorSpec([1, *x.shape[1:]]), sized)
    shapes, free = (
        {name: tuple(x.shape) for name, x in zip(names, tf.nest.flatten(each), strict=True)}
        for each in (first, specs)
    )
    lowered = lower_ends(model, specs, shapes, naming.names_of(model(first), "output", outputs))
    building.check_exportable(lowered)
    graph = passes.with_end_shapes(lowered.graph, free, lowered.output_shapes)
    content = pack(building.build_flatbuffer(graph, micro=micro))
    comparison, runner = parity.Comparison(content, model, lowered), Runner(content)
    tensors = [comparison.file.subgraphs[0].tensors[detail["index"]] for detail in runner.inputs]
    run = for_many_calls(model, examples)
    for batch in examples:
        given, trained = (list(map(np.asarray, tf.nest.flatten(x))) for x in (batch, run(batch)))
        for row, wanted in zip(zip(*given, strict=True), zip(*trained, strict=True), strict=True):
            codes = [parity.stored(x[None], t) for x, t in zip(row, tensors, strict=True)]
            comparison.add(examples.batch([row]), wanted, runner(codes))
    return content, comparison, passes.scheme_of(graph)


def _speech_file(
    model: StockSpeech, clips: Sequence[Any], alphabet: str, front_end: FrontEnd, streaming: bool
) -> tuple[bytes, parity.Comparison, str]:
    if model.feature_count != front_end.size:
        raise InputError(
            f"the model takes {model.feature_count} features, and the front end gives "
            f"{front_end.size}; pass the front end that it was trained on"
        )
    file, lowered = speech_file.make_file(
        model, alphabet, front_end, replace(speech_file.WHOLE, streaming=streaming)
    )
    comparison = parity.Comparison(file.content, speech_file.network_of(model), lowered)
    network = Network(file)
    for clip in clips:
        features = np.asarray(clip)
        shipped = codes_in_two_parts(network, features[0])
        comparison.add(features, model(features), shipped)
    return file.content, comparison, file.metadata.scheme
