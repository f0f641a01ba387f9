"""A user's own CTC model, in the shape that training and export expect of wav2letter."""

from typing import Any, TypeAlias

import keras
import tensorflow as tf

from w2l.config import ModelConfig, QuantConfig, StockModel
from w2l.errors import InputError
from w2l.model.quantizers import Quantizers
from w2l.model.speech_graph import ENDS, timing
from w2l.model.wav2letter import Wav2Letter
from w2l.quant.conversion.building import build
from w2l.quant.conversion.plan import Plan
from w2l.quant.layers import Shape
from w2l.quant.layers.attention import QuantLogSoftmax
from w2l.quant.layers.moves import rearranged
from w2l.quant.lowering.walk import lower
from w2l.readers.from_keras.ends import layer_of


class Frames(keras.layers.Layer):
    """Runs a model on [batch, time, features], whatever order and axes of size 1 its ends have."""

    def __init__(self, model: keras.Model) -> None:
        super().__init__(name="frames")
        self.model = model
        self._orders = lambda: [_frames_in(x[0].shape) for x in (model.inputs, model.outputs)]
        self.feature_count = model.inputs[0].shape[self._orders()[0][-1]]

    def of(self, example: Any) -> Any:
        return rearranged(tf.constant(example), self._orders()[0]).numpy()

    def call(self, features: tf.Tensor, training: bool | None = False) -> tf.Tensor:
        (ours, theirs), rank = self._orders(), len(self.model.inputs[0].shape)
        x = rearranged(features, [ours.index(a) if a in ours else None for a in range(rank)])
        return rearranged(self.model(x, training=training), theirs)


def _frames_in(shape: Shape) -> list[int]:
    """The axes of the batch, the time and the channels."""
    long = [axis for axis, size in enumerate(shape) if axis and size != 1]
    if len(long) != 2 or [shape[axis] for axis in long].count(None) != 1:
        raise InputError(f"{ENDS}, and this one has {list(shape)}; reshape its ends")
    return [0, *sorted(long, key=lambda axis: shape[axis] is not None)]


class StockSpeech(keras.Model):
    """Features [batch, T, F] to logits [batch, ceil((T - trim) / stride), classes], blank last."""

    def __init__(self, quantized: keras.Model, config: ModelConfig | StockModel) -> None:
        super().__init__(name="stock")
        self.unordered = Frames(quantized)
        self.config, self.feature_count = config, self.unordered.feature_count
        self.built = True

    @classmethod
    def around(
        cls, quantized: keras.Model, classes: int, blank: int | None, length: int
    ) -> "StockSpeech":
        """`length` is a count of frames that it takes."""
        if not getattr(quantized, "inputs", None) or None not in quantized.inputs[0].shape[1:]:
            raise InputError(
                "a speech file takes any length; start the model with keras.Input([None, features])"
            )
        if len(quantized.inputs) > 1 or len(quantized.outputs) > 1:
            raise InputError("a speech file has one input and one output; pass such a model")
        logits, last = quantized.outputs[0], (keras.layers.Softmax, QuantLogSoftmax)
        while isinstance(layer := layer_of(logits), (keras.layers.Identity, *last)):
            logits = layer.input  # decoders want no probabilities
        quantized = keras.Model(quantized.inputs[0], logits)
        frames = Frames(quantized)
        shape = (1, None, frames.feature_count)
        graph = lower(frames, shape, (1, length, frames.feature_count)).graph
        return cls(quantized, timing(graph, classes, blank))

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


def from_plan(plan: Plan, config: ModelConfig | StockModel, quant: QuantConfig) -> StockSpeech:
    return StockSpeech(build(plan, Quantizers(quant), "quantized"), config)


def network_of(model: SpeechModel) -> keras.layers.Layer:
    """What the file computes. A user's blank stays where their model has it."""
    return model.unordered if isinstance(model, StockSpeech) else model
