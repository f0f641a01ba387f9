"""A user's own CTC model, in the shape that training and export expect of wav2letter."""

from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from w2l.config import MAX_STRIDE, ModelConfig, QuantConfig, StockModel
from w2l.errors import InputError
from w2l.model.quantizers import Quantizers
from w2l.model.wav2letter import Wav2Letter
from w2l.quant.conversion import naming
from w2l.quant.conversion.building import build
from w2l.quant.conversion.free_axes import WrongLength
from w2l.quant.conversion.graph import Graph, Node, make
from w2l.quant.conversion.layout import channels_last
from w2l.quant.conversion.sources import Source
from w2l.quant.layers import Shape
from w2l.quant.layers.attention import QuantLogSoftmax, QuantSoftmax
from w2l.quant.layers.moves import Rearrange

PROBE_FRAMES = 5760  # a multiple of every usual stride, and longer than any receptive field


class Frames(keras.layers.Layer):
    """Runs a model on [batch, time, features], whichever axes of size one it has besides."""

    def __init__(self, model: keras.Model) -> None:
        super().__init__(name="frames")
        self.model = model
        shape = model.inputs[0].shape
        self.spare_axes = _spare_axes(shape)
        self.feature_count = [n for a, n in enumerate(shape) if a not in self.spare_axes][-1]

    def to_model(self, features: Any) -> tf.Tensor:
        for axis in self.spare_axes:
            features = tf.expand_dims(features, axis)
        return features

    def call(self, features: tf.Tensor, training: bool | None = False) -> tf.Tensor:
        logits = self.model(self.to_model(features), training=training)
        spare = _spare_axes(self.model.outputs[0].shape)
        return tf.squeeze(logits, spare) if spare else logits


def _spare_axes(shape: Shape) -> list[int]:
    ones = [axis for axis in range(1, len(shape)) if shape[axis] == 1]
    if len(shape) != 3 and not (len(shape) == 4 and ones):
        raise InputError(
            f"a speech model takes and gives [batch, time, channels], with at most one more axis "
            f"of size 1, and this one has {list(shape)}; reshape its ends"
        )
    return ones[: len(shape) - 3]


class StockSpeech(keras.Model):
    """Features [batch, T, F] to logits [batch, ceil((T - trim) / stride), classes], blank last."""

    def __init__(self, quantized: keras.Model, config: ModelConfig | StockModel) -> None:
        super().__init__(name="stock")
        self.unordered = Frames(quantized)
        self.config, self.feature_count = config, self.unordered.feature_count
        self.built = True

    @classmethod
    def around(cls, quantized: keras.Model, classes: int, blank: int | None) -> "StockSpeech":
        if not getattr(quantized, "inputs", None) or None not in quantized.inputs[0].shape[1:]:
            raise InputError(
                "a speech file takes any length; start the model with keras.Input([None, features])"
            )
        if len(quantized.inputs) > 1 or len(quantized.outputs) > 1:
            raise InputError("a speech file has one input and one output; pass such a model")
        logits, last = quantized.outputs[0], (keras.layers.Softmax, QuantLogSoftmax)
        while isinstance(layer := naming.layer_of(logits), (keras.layers.Identity, *last)):
            logits = layer.input  # decoders want no probabilities
        quantized = keras.Model(quantized.inputs[0], logits)
        found = quantized.outputs[0].shape[-1]
        if found != classes:
            raise InputError(
                f"the model has {found} classes, and the alphabet {classes - 1} and the blank; "
                "give the alphabet that it was trained with, in its order"
            )
        if not 0 <= (blank or 0) < classes:
            raise InputError(f"the blank must be a class from 0 to {classes - 1}; correct it")
        stride, trim = _stride_and_trim(quantized)
        return cls(quantized, StockModel(stride, trim, None if blank == classes - 1 else blank))

    def frames_of(self, example: Any) -> Any:
        return np.squeeze(example, tuple(self.unordered.spare_axes))

    def call(
        self, features: tf.Tensor, training: bool | None = False, valid: tf.Tensor | None = None
    ) -> tf.Tensor:
        """A stock model knows nothing of padding, so `valid` is not used."""
        logits, blank = self.unordered(features, training=training), self.config.blank
        if blank is None:
            return logits
        parts = logits[..., :blank], logits[..., blank + 1 :], logits[..., blank : blank + 1]
        return tf.concat(parts, -1)


SpeechModel: TypeAlias = Wav2Letter | StockSpeech


def _stride_and_trim(model: keras.Model) -> tuple[int, int]:
    def length(frames: int) -> int:
        shape = (1, *(size or frames for size in model.inputs[0].shape[1:]))
        return int(np.prod(model.compute_output_shape(shape)[:-1]))

    growth = length(2 * PROBE_FRAMES) - length(PROBE_FRAMES)
    if not 1 <= growth <= PROBE_FRAMES:
        raise InputError("the model's output does not grow with its input; pass a CTC model")
    if (stride := round(PROBE_FRAMES / growth)) > MAX_STRIDE:
        raise InputError(
            f"the model gives one frame for every {stride}, and the limit is {MAX_STRIDE}; "
            "lower its strides"
        )
    longest = max(
        n for n in range(PROBE_FRAMES, PROBE_FRAMES + stride) if length(n) == length(PROBE_FRAMES)
    )
    return stride, longest - length(longest) * stride


def speech_graph(source: Source, hop: int | None = None) -> Graph:
    """From frames to logits, with a free time axis and the channels last.

    For a model that hears the waveform, a frame is `hop` samples.
    """
    if len(specs := tf.nest.flatten(source.specs)) != 1:
        raise InputError(
            f"the model has {len(specs)} inputs; pass one from features to logits, with no "
            "labels, lengths or loss in it"
        )
    shape, fixed = specs[0].shape.as_list(), None
    if None not in shape[1:]:
        spare = [a for a, n in enumerate(shape) if n == 1] if hop else _spare_axes(tuple(shape))
        time = next(axis for axis in range(1, len(shape)) if axis not in spare)
        fixed, shape[time] = shape[time], None
    if bool(hop) != (set(shape) <= {None, 1}):
        raise InputError(
            f"the model takes {shape}, which is {'not ' * bool(hop)}a waveform; "
            f"pass features={'librosa_mel, or what it was trained on' if hop else 'waveform'}"
        )
    try:
        graph = source.graph(tf.nest.pack_sequence_as(source.specs, [tf.TensorSpec(shape)]))
    except WrongLength as error:
        if fixed is None:
            raise
        raise InputError(
            f"the model takes only {fixed} frames, and speech comes in any length; build it on "
            "keras.Input([None, features]) without Flatten, or export it with a free time axis"
        ) from error
    if any(node.placed for node in graph.nodes):
        raise InputError("the model holds a FakeQuant; pass its float form, and set quant.bits")
    return _without_softmax(_time_before_channels(graph, hop))


def _time_before_channels(graph: Graph, hop: int | None) -> Graph:
    (old,), results = tf.nest.flatten(graph.inputs), tf.nest.flatten(graph.outputs)
    if len(results) != 1:
        raise InputError(f"the model has {len(results)} outputs; pass one that gives only logits")

    def swapped(x: Node, name: str) -> Node:
        rank = len(x.shape)
        return make(Rearrange, name, x, order=[*range(rank - 2), rank - 1, rank - 2])

    start = first = old
    if hop:
        start = Node(None, "input", (), (None, None, hop))
        sizes = [size or -1 for size in old.shape[1:]]
        first = make(keras.layers.Reshape, "samples", start, target_shape=sizes)
    elif old.shape[-1] is None:
        start = Node(None, "input", (), swapped(old, "input").shape)
        first = swapped(start, "channels_first")
    (logits,) = tf.nest.flatten(graph.rewrite(lambda x, was: first if was is old else x).outputs)
    if logits.shape[-1] is None:
        logits = swapped(logits, "channels_last")
    return channels_last(Graph(start, logits))


def _without_softmax(graph: Graph) -> Graph:
    """Without a last softmax, since decoders want the logits."""

    def is_last(node: Node | None) -> bool:
        return all(x is None or (x.op is Rearrange and is_last(x)) for x in graph.readers[node])  # type: ignore[index]

    def change(node: Node, old: Node) -> Node:
        if old is graph.inputs:
            return node.but(name="input")
        return node.inputs[0] if node.is_a(QuantSoftmax, QuantLogSoftmax) and is_last(old) else node

    return graph.rewrite(change)


def from_graph(graph: Graph, config: ModelConfig | StockModel, quant: QuantConfig) -> StockSpeech:
    return StockSpeech(build(graph, Quantizers(quant), "quantized"), config)


def network_of(model: SpeechModel) -> keras.layers.Layer:
    """What the file computes. A user's blank stays where their model has it."""
    return model.unordered if isinstance(model, StockSpeech) else model
