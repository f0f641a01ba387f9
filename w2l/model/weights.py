"""Build a model, and move float weights between its forms."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from w2l.config import ModelConfig, QuantConfig
from w2l.errors import InputError
from w2l.model.quantizers import Quantizers
from w2l.model.stock import SpeechModel
from w2l.model.wav2letter import Wav2Letter
from w2l.quant import Mode, fold_batch_norm, quantizers
from w2l.quant.layers import QuantLayer
from w2l.quant.learning.control import find_layers

Weights = dict[str, NDArray[np.float32]]  # "layer/kernel" and "layer/bias"


def build_model(
    config: ModelConfig,
    quant: QuantConfig,
    features: int,
    classes: int,
    mode: Mode = Mode.QUANTIZE,
    batch_norm: bool = False,
) -> Wav2Letter:
    quants = Quantizers(quant)
    model = Wav2Letter(config, features, classes, quants, batch_norm)
    quants.check_names()
    for quantizer in quantizers(model):
        quantizer.mode = Mode.FLOAT
    model(tf.zeros([1, 1, features]))  # creates the variables
    for quantizer in quantizers(model):
        quantizer.mode = mode
    return model


def for_any_shape(model: SpeechModel) -> Callable[[Any], NDArray[np.float32]]:
    """Inference as one graph for every batch size and length, traced at its first call."""
    signature = [tf.TensorSpec([None, None, model.feature_count])]
    graph = tf.function(lambda x: model(x), input_signature=signature, autograph=False)
    return lambda features: graph(features).numpy()


def folded_weights(model: SpeechModel) -> Weights:
    """The kernels and biases that give the same output with no batch norm.

    A kernel under 8 bits comes as it is rounded, since it has learned to be right only so.
    """
    norms = {block.conv.name: block.norm for block in getattr(model, "blocks", [])}
    weights: Weights = {}
    for layer in find_layers(model, QuantLayer):
        arrays = [variable.numpy() for variable in layer.stored.values()]
        if (quantizer := getattr(layer, "weight_quant", None)) and quantizer.bits < 8:
            arrays[0] = np.asarray(quantizer(arrays[0]))
        if norm := norms.get(layer.name):
            arrays = list(fold_batch_norm(arrays[0], arrays[1], norm))
        weights |= {f"{layer.name}/{k}": x for k, x in zip(layer.stored, arrays, strict=True)}
    return weights


def assign_weights(model: SpeechModel, weights: Weights) -> None:
    """Channel scales that `weights` lacks stay at 1."""
    layers = find_layers(model, QuantLayer)
    stored = {f"{each.name}/{key}": v for each in layers for key, v in each.stored.items()}
    if weights.keys() - stored.keys():
        raise InputError("these weights hold the channel scales of a w8a8 run; keep quant=w8a8")
    for name, value in weights.items():
        stored[name].assign(value)


def with_new_alphabet(weights: Weights, old: str, new: str) -> Weights:
    """Keep the output column of the blank and of each shared letter. New letters start unlikely."""
    if old == new:
        return weights
    columns = np.array([old.find(character) for character in new] + [len(old)])
    kernel, bias = weights["letters_conv/kernel"], weights["letters_conv/bias"]
    return weights | {
        "letters_conv/kernel": np.where(columns >= 0, kernel[:, columns], np.float32(0)),
        "letters_conv/bias": np.where(columns >= 0, bias[columns], bias.min()),
    }
