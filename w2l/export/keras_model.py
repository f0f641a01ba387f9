"""Export any Keras model that computes with `w2l.quant`'s layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np

from w2l.config import FeatureConfig
from w2l.errors import InputError
from w2l.export import building, parity, speech_file
from w2l.export.flatbuffer import pack
from w2l.files import write_atomically
from w2l.graph import passes
from w2l.model import front_ends
from w2l.model.stock import StockSpeech
from w2l.quant.conversion.quantizing import in_batches
from w2l.quant.layers.base import Shape
from w2l.quant.lowering.walk import lower
from w2l.runtime.audio.features import FrontEnd
from w2l.runtime.model.network import Network, Runner


@dataclass(frozen=True)
class VerifiedFile:
    content: bytes
    scheme: str  # u8, or int8 or w4 where the weights have a range per channel
    equal_codes: int  # output codes that equal the Keras model's, over all the examples
    codes: int
    inexact_ops: tuple[str, ...] = ()  # such as SOFTMAX: each may be one code from the model


def export_model(
    model: keras.Model,
    examples: Any,
    path: str | Path | None = None,
    *,
    alphabet: str | None = None,
    front_end: str | FeatureConfig | FrontEnd | None = None,
    blank: int | None = None,
) -> VerifiedFile:
    """Write a model with one input and one output, after checking the file on `examples`.

    The file takes a batch of one, in uint8. An axis that is None in the model stays free. If the
    file is not the model, InputError names the first layer that differs, and nothing is written.

    With `alphabet` and `front_end`, such as "librosa_mfcc", the file is one that `w2l transcribe`
    runs. The model's classes are the alphabet in order, with the blank at `blank` or else last.
    """
    if (alphabet is None) != (front_end is None):
        raise InputError("a speech file needs both alphabet= and front_end=; pass the other too")
    shape = _input_shape(model, examples)
    batches = list(in_batches(examples, shape))
    model(batches[0])  # builds it, and calibrates any range that waits for data
    if alphabet is None or front_end is None:
        content, comparison, scheme = _plain_file(model, batches, shape)
    else:
        speech = StockSpeech.around(model, len(alphabet) + 1, blank)
        tables = front_ends.fixed_front_end(front_end)
        clips = [speech.frames_of(row[None]) for batch in batches for row in batch]
        content, comparison, scheme = _speech_file(speech, clips, alphabet, tables)
    found = comparison.conclude()
    if path:
        write_atomically(Path(path), content)
    return VerifiedFile(content, scheme, found.equal_codes, found.codes, found.inexact_ops)


def _input_shape(model: keras.Model, examples: Any) -> Shape:
    """The model's own where it has one, and otherwise what the examples have in common."""
    inputs = getattr(model, "inputs", None)
    if inputs and len(inputs) > 1:
        raise InputError(f"{model.name} has {len(inputs)} inputs, and export takes one; split it")
    if inputs:
        return (1, *inputs[0].shape[1:])
    sizes = zip(*(np.shape(example) for example in examples), strict=False)
    return (1, *(each[0] if len(set(each)) == 1 else None for each in sizes))


def _plain_file(
    model: keras.Model, batches: Sequence[np.ndarray], shape: Shape
) -> tuple[bytes, parity.Comparison, str]:
    lowered = lower(model, shape, batches[0][:1].shape)
    building.check_exportable(lowered)
    graph = passes.with_end_shapes(lowered.graph, shape, lowered.output_shape)
    content = pack(building.build_flatbuffer(graph))
    comparison, runner = parity.Comparison(content, model, lowered), Runner(content)
    for batch in batches:
        for example, trained in zip(batch, np.asarray(model(batch)), strict=True):
            codes = parity.to_codes(example[None], graph.inputs["input"]).astype(np.uint8)
            comparison.add(example[None], trained, runner([codes])[0])
    return content, comparison, passes.scheme_of(graph)


def _speech_file(
    model: StockSpeech, clips: Sequence[Any], alphabet: str, front_end: FrontEnd
) -> tuple[bytes, parity.Comparison, str]:
    if model.feature_count != front_end.size:
        raise InputError(
            f"the model takes {model.feature_count} features, and the front end gives "
            f"{front_end.size}; pass the front end that it was trained on"
        )
    file, lowered = speech_file.make_file(model, alphabet, front_end, speech_file.WHOLE)
    comparison = parity.Comparison(file.content, speech_file.network_of(model), lowered)
    network = Network(file)
    for clip in clips:
        features = np.asarray(clip)
        shipped = network.session().feed(network.quantize(features[0]), last=True)
        comparison.add(features, model(features), shipped)
    return file.content, comparison, file.metadata.scheme
