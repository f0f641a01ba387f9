"""Weights that were trained elsewhere, as a Keras or ONNX model, or as arrays in an `.npz` file."""

import dataclasses
from pathlib import Path

import numpy as np

from w2l.config import DERIVED_ALPHABET, ModelConfig, RunConfig
from w2l.errors import InputError
from w2l.model.front_ends import build_front_end
from w2l.model.stock import StockSpeech
from w2l.model.users_model import UsersModel
from w2l.model.weights import folded_weights
from w2l.quant import Mode
from w2l.quant.conversion.building import build
from w2l.quant.conversion.planning import plan
from w2l.quant.conversion.recipe import Recipe
from w2l.quant.layers.float_ops import FloatOps
from w2l.quant.layers.recurrent import FloatRecurrent
from w2l.runs.archives import Arrays, Blueprint, FloatModel
from w2l.runs.models import model_from
from w2l.runtime.alphabet import Alphabet

NEWER_OPTIONS = {"kernel_constraint", "bias_constraint"}  # than format 3
STATISTICS = ("features/mean", "features/deviation")


def _check_alphabet_is_given(config: RunConfig, path: Path) -> None:
    if config.data.alphabet == DERIVED_ALPHABET:
        raise InputError(f"{path} does not say what its classes are; list them in data.alphabet")


def from_model_file(path: Path, config: RunConfig) -> FloatModel:
    """A Keras or ONNX file, for which `config` gives the features and the alphabet, or a folder
    whose JSON files do."""
    if path.is_dir():
        speech = UsersModel.from_folder(path)
    else:
        _check_alphabet_is_given(config, path)
        alphabet = Alphabet.from_setting(config.data.alphabet)
        speech = UsersModel.from_file(path, config.features, alphabet, config.data.blank)
    layers = plan(speech.graph)
    if any(node.placed for node in layers.nodes):
        raise InputError(f"{path}: it holds a FakeQuant; pass its float form, and set quant.bits")
    model = StockSpeech(
        build(layers, Recipe(keep_float=config.quant.keep_float), "quantized"), speech.config
    )
    parts = speech.config, speech.features, speech.front_end, speech.alphabet.characters
    newer = any(
        x.op in (FloatOps, FloatRecurrent) or x.shared or NEWER_OPTIONS & x.options.keys()
        for x in layers.nodes
    )
    blueprint = Blueprint(
        *parts, graph=layers.to_json(), pieces=speech.alphabet.pieces, float_ops=newer
    )
    return FloatModel(blueprint, folded_weights(model))


def from_named_arrays(arrays: Arrays, config: RunConfig, path: Path) -> FloatModel:
    """`config` says what the arrays mean: its model, features and alphabet."""
    _check_alphabet_is_given(config, path)
    front_end = build_front_end(config.features)
    blueprint = Blueprint(config.model, config.features, front_end, config.data.alphabet)
    template = folded_weights(model_from(blueprint, config.quant, Mode.FLOAT))
    shapes = {name: value.shape for name, value in template.items()}
    shapes |= dict.fromkeys(STATISTICS, (front_end.size,))
    taps = _taps(config)

    given = {name.replace(".", "/"): value for name, value in arrays.items()}
    weights, faults = {}, []
    for name, shape in shapes.items():
        layer = name.split("/")[0]
        spelling, expected, order = _convention(name, shape, taps.get(layer, 1), given)
        value = given.pop(spelling, None)
        if value is None:
            faults.append(f"{name} is missing")
        elif value.shape != expected:
            faults.append(f"{spelling} is {list(value.shape)}, not {list(expected)}")
        elif value.dtype.kind != "f" or not np.isfinite(value).all():
            faults.append(f"{spelling} is not all finite floats")
        else:
            weights[name] = value.transpose(order).reshape(shape).astype(np.float32)
    faults += [f"{name} has no place in the model" for name in given]
    if faults:
        more = f", and {len(faults) - 6} more" if len(faults) > 6 else ""
        raise InputError(
            f"{path}: {', '.join(faults[:6])}{more}; pass the model, features and data.alphabet "
            "that it was trained with, and name a kernel in PyTorch's order LAYER.weight"
        )
    mean, deviation = (tuple(map(float, weights.pop(name))) for name in STATISTICS)
    if min(deviation) <= 0:
        raise InputError(f"{path}: features/deviation must be above zero; correct it")
    front_end = dataclasses.replace(front_end, mean=mean, deviation=deviation)
    return FloatModel(dataclasses.replace(blueprint, front_end=front_end), weights)


def _taps(config: RunConfig) -> dict[str, int]:
    """The kernel size of each layer that looks over time."""
    assert isinstance(config.model, ModelConfig)
    taps = {}
    for number, block in enumerate(config.model.unrolled, 1):
        layer = "depthwise" if block.separable or block.expand else "conv"
        taps[f"block{number:02}_{layer}"] = block.kernel
    return taps


def _convention(
    name: str, shape: tuple[int, ...], taps: int, given: Arrays
) -> tuple[str, tuple[int, ...], tuple[int, ...] | None]:
    """An array's name in the file, its shape there, and the order that turns it into ours.

    The name decides the order, since a shape cannot when two of its axes are equally long.
    """
    if not name.endswith("/kernel"):
        return name, shape, None
    inputs, filters = shape[0] // taps, shape[1]
    if (pytorch := name.replace("/kernel", "/weight")) in given:
        linear = given[pytorch].ndim == 2 and taps == 1
        return pytorch, (filters, inputs) if linear else (filters, inputs, taps), None
    if name in given and given[name].ndim == 3:
        as_keras = (
            (taps, filters, 1) if name.endswith("depthwise/kernel") else (taps, inputs, filters)
        )
        return name, as_keras, (0, 1, 2)
    return name, shape, (0, 1)
