"""Where a run starts: the float model that `init_from` names, and the first ranges."""

import dataclasses
import logging
from pathlib import Path

from w2l.config import KERAS_SUFFIXES, QuantConfig, RunConfig
from w2l.errors import InputError
from w2l.model.stock import SpeechModel
from w2l.model.weights import folded_weights, with_new_alphabet
from w2l.quant import calibrate, quantizers
from w2l.runs.archives import Blueprint, FloatModel, read_arrays
from w2l.runs.folder import RunFolder, read_float_model
from w2l.runs.models import load_quantized
from w2l.training.batches import Batch
from w2l.training.dataset import Dataset
from w2l.training.importing import from_keras_file, from_named_arrays

EVENING_CLIPS = 24  # enough to see how large each channel of a Keras model gets

log = logging.getLogger(__name__)


def is_keras_file(config: RunConfig) -> bool:
    return (config.init_from or "").lower().endswith(KERAS_SUFFIXES)


def adopt_start(config: RunConfig) -> tuple[RunConfig, FloatModel | None]:
    """The start, and the config with that start's model and features."""
    if config.data.blank is not None and not is_keras_file(config):
        raise InputError(
            "data.blank describes a Keras file; pass init_from=MODEL.keras, or drop it"
        )
    if not config.init_from:
        if config.quant.distill and not config.train.float_steps:
            raise InputError(
                "quant.distill needs a float model to learn from; pass init_from=, or set "
                "train.float_steps above 0, or quant.distill=0"
            )
        return config, None
    path = Path(config.init_from).expanduser()
    if is_keras_file(config):
        start = from_keras_file(path, config)
    elif path.is_file() and "note" not in (arrays := read_arrays(path)):
        start = from_named_arrays(arrays, config, path)
    else:
        start = _what_a_run_learned(RunFolder(path)) or read_float_model(config.init_from)
        if (start.blueprint.model, start.blueprint.features) != (config.model, config.features):
            log.info("The model and features are those of init_from=%s.", config.init_from)
    model, features = start.blueprint.model, start.blueprint.features
    return dataclasses.replace(config, model=model, features=features), start


def _what_a_run_learned(folder: RunFolder) -> FloatModel | None:
    """A run with no float steps holds only a copy of its own start as float weights."""
    if not folder.info_file.is_file():
        return None
    config, info = folder.read_setup()
    if config.train.float_steps or config.quant.distill == 1:
        return None
    model, step = load_quantized(folder)
    log.info("%s has no float steps, so the weights are those of its step %d.", folder.path, step)
    return FloatModel(info.blueprint, folded_weights(model))


def fitted_to_data(
    start: FloatModel, config: RunConfig, dataset: Dataset, blueprint: Blueprint
) -> FloatModel:
    old, new = start.blueprint.alphabet, blueprint.alphabet
    if blueprint.architecture and old != new:
        raise InputError(f"a Keras model keeps its classes; set data.alphabet to {old!r}")
    if is_keras_file(config):
        examples = dataset.train[:: -(-len(dataset.train) // EVENING_CLIPS)]
        clips = [blueprint.front_end.from_energies(dataset.store.read(each)) for each in examples]
        start = from_keras_file(Path(config.init_from or "").expanduser(), config, clips)
    return FloatModel(blueprint, with_new_alphabet(start.weights, old, new))


def start_ranges(model: SpeechModel, quant: QuantConfig, batch: Batch) -> None:
    if quant.init == "calibrate":
        calibrate(model, batch.features, valid=batch.valid)
    for quantizer in quantizers(model):
        ends = quantizer.range_min.numpy(), quantizer.range_max.numpy()
        quantizer.set_range(*(quant.init_scale * end for end in ends))
