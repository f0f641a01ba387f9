"""Weights that were trained elsewhere, as a Keras or ONNX model, or as arrays in an `.npz` file."""

import dataclasses
import logging
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from w2l.config import DERIVED_ALPHABET, KERAS_SUFFIXES, FeatureConfig, ModelConfig, RunConfig
from w2l.errors import InputError
from w2l.model.front_ends import build_front_end
from w2l.model.stock import StockSpeech, speech_graph
from w2l.model.weights import folded_weights
from w2l.quant import Mode, use_mode
from w2l.quant.conversion.building import build
from w2l.quant.conversion.from_keras.files import architecture_of, load_stock_model
from w2l.quant.conversion.recipe import Recipe
from w2l.quant.conversion.sources import Source, source_of
from w2l.runs import released
from w2l.runs.archives import Arrays, Blueprint, FloatModel
from w2l.runs.models import model_from
from w2l.runtime.alphabet import Alphabet
from w2l.training.hub import HubFolder

PROBE_FRAMES = 96
PROBE_SAMPLES = 23_040  # a multiple of every usual stride
STATISTICS = ("features/mean", "features/deviation")

log = logging.getLogger(__name__)


def _check_alphabet_is_given(config: RunConfig, path: Path) -> None:
    if config.data.alphabet == DERIVED_ALPHABET:
        raise InputError(f"{path} does not say what its classes are; list them in data.alphabet")


def from_model_file(path: Path, config: RunConfig) -> FloatModel:
    """A Keras or ONNX file, for which `config` gives the features and the alphabet, or a folder
    whose JSON files do."""
    hub = HubFolder.read(path) if path.is_dir() else None
    if hub:
        path, features, alphabet, blank = hub.model, hub.features, hub.alphabet, None
    else:
        _check_alphabet_is_given(config, path)
        features, blank = config.features, config.data.blank
        alphabet = Alphabet.from_setting(config.data.alphabet)
    stock = load_stock_model(path) if path.suffix.lower() in KERAS_SUFFIXES else None
    log.info("Reading %s.", path)
    source = source_of(stock or path)
    try:
        if features.waveform:
            features = _with_hop_for(source, features)
        front_end = build_front_end(features)
        graph = speech_graph(source, front_end.hop if features.waveform else None)
        recipe = Recipe(keep_float=config.quant.keep_float)
        network = build(graph, recipe, "quantized")
        _check_same_probabilities(source, network, features.waveform)
        if hub:
            network = build(graph := hub.with_our_classes(graph), recipe, "quantized")
        model = StockSpeech.around(network, alphabet.classes, blank)
        if model.feature_count != front_end.size:
            raise InputError(
                f"it takes {model.feature_count} features, and the front end gives "
                f"{front_end.size}; pass the one that it was trained on, such as "
                "features=librosa_mfcc"
            )
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    parts = model.config, features, front_end, alphabet.characters
    blueprint = Blueprint(*parts, graph=graph.to_json(), pieces=alphabet.pieces)
    architecture = stock and not features.waveform and architecture_of(stock)
    if architecture and released.fits_format_2(graph, architecture):
        blueprint = dataclasses.replace(blueprint, graph=None, architecture=architecture)
    return FloatModel(blueprint, folded_weights(model))


def _output_for(source: Source, probe: np.ndarray) -> np.ndarray:
    outputs = source.run(tf.nest.pack_sequence_as(source.specs, [probe]))
    return np.asarray(tf.nest.flatten(outputs)[0])


def _with_hop_for(source: Source, features: FeatureConfig) -> FeatureConfig:
    """A frame of samples divides the model's stride, so that its output frames line up."""
    shape = tf.nest.flatten(source.specs)[0].shape[1:]
    if set(shape) - {1} != {None}:
        return features  # reading it will say what is wrong
    probes = (np.zeros([1, *(n or k * PROBE_SAMPLES for n in shape)], np.float32) for k in (1, 2))
    short, long = (_output_for(source, probe).shape for probe in probes)
    stride = round(PROBE_SAMPLES / max(*np.subtract(long, short), 1))
    shortest, longest = (features.sample_rate * ms // 1000 for ms in (5, 100))
    hops = [hop for hop in range(shortest, min(longest, 768) + 1) if not stride % hop]
    if not hops:
        raise InputError(f"it gives a frame every {stride} samples; pass a CTC speech model")
    return dataclasses.replace(
        features, hop_ms=hops[-1] * 1000 / features.sample_rate, window_ms=100
    )


def _check_same_probabilities(source: Source, network: keras.Model, waveform: bool) -> None:
    """`network` takes frames, and has lost its last softmax, if it had one."""
    shape = [1, *(size or PROBE_FRAMES for size in network.inputs[0].shape[1:])]
    theirs = probe = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    wanted = tf.nest.flatten(source.specs)[0].shape[1:]
    if waveform:
        theirs = probe.reshape([1, *(size if size == 1 else -1 for size in wanted)])
    elif wanted[-1] is None:
        theirs = probe.swapaxes(-1, -2)
    elif None not in wanted:
        theirs = probe = np.resize(probe, [1, *wanted])
    expected = _output_for(source, theirs)
    with use_mode(network, Mode.FLOAT):
        logits = network(probe).numpy()
    forms = [logits, tf.nn.softmax(logits).numpy(), tf.nn.log_softmax(logits).numpy()]
    forms = [
        x for form in forms for x in (form, form.swapaxes(-1, -2)) if x.shape == expected.shape
    ]
    nearest = min(forms, key=lambda form: np.abs(form - expected).max(), default=logits)
    dataclasses.replace(source, run=lambda _: expected).check_same_function(
        lambda _: nearest, probe
    )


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
