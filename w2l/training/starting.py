"""Where a run starts: the float model that `init_from` names, and the first ranges."""

import dataclasses
import logging
from pathlib import Path

from w2l.config import MODEL_SUFFIXES, QuantConfig, RunConfig, is_hub_folder
from w2l.errors import InputError
from w2l.model.stock import SpeechModel
from w2l.model.weights import folded_weights, with_new_alphabet
from w2l.quant import calibrate, quantizers
from w2l.runs.archives import Blueprint, FloatModel, read_arrays
from w2l.runs.folder import RunFolder, read_float_model, stems_from
from w2l.runs.models import load_quantized
from w2l.training.batches import Batch
from w2l.training.importing import from_model_file, from_named_arrays

log = logging.getLogger(__name__)


def is_model_file(config: RunConfig) -> bool:
    start = config.init_from or ""
    return start.lower().endswith(MODEL_SUFFIXES) or bool(start and is_hub_folder(Path(start)))


def adopt_start(config: RunConfig) -> tuple[RunConfig, FloatModel | None]:
    """The start, and the config with that start's model and features."""
    if config.data.blank is not None and not is_model_file(config):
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
    if is_model_file(config):
        start = from_model_file(path, config)
    elif path.is_file() and "note" not in (arrays := read_arrays(path)):
        start = from_named_arrays(arrays, config, path)
    else:
        start = _what_a_run_learned(RunFolder(path)) or read_float_model(config.init_from)
        if (start.blueprint.model, start.blueprint.features) != (config.model, config.features):
            log.info("The model and features are those of init_from=%s.", config.init_from)
        origin = dataclasses.replace(start.blueprint, stems_from=stems_from(config.init_from))
        start = FloatModel(origin, start.weights)
    model, features = start.blueprint.model, start.blueprint.features
    if start.blueprint.pieces or is_hub_folder(path):
        data = dataclasses.replace(config.data, alphabet=start.blueprint.alphabet)
        config = dataclasses.replace(config, data=data)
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


def fitted_to_data(start: FloatModel, blueprint: Blueprint) -> FloatModel:
    old, new = start.blueprint.alphabet, blueprint.alphabet
    if blueprint.is_a_users and old != new:
        raise InputError(f"your model keeps its classes; set data.alphabet to {old!r}")
    return FloatModel(blueprint, with_new_alphabet(start.weights, old, new))


def start_ranges(model: SpeechModel, quant: QuantConfig, batch: Batch) -> None:
    if quant.init == "calibrate":
        calibrate(model, batch.features, valid=batch.valid)
    for quantizer in quantizers(model):
        if not quantizer.pinned:
            ends = quantizer.range_min.numpy(), quantizer.range_max.numpy()
            quantizer.set_range(*(quant.init_scale * end for end in ends))


def is_a_conversion(config: RunConfig) -> bool:
    """Whether the quantized steps start as `quantize` ends: with channel scales and careful
    rounding. Weights that have just been trained here go on training, and need neither. A study
    of bad starts or of widths that no file can hold wants to see the ranges alone."""
    quant = config.quant
    usual = (quant.init, quant.init_scale, quant.activation_bits, quant.weight_bits)
    given = config.init_from and not config.train.float_steps
    needs_it = quant.has_narrow_kernels or quant.products_only
    return usual == ("calibrate", 1, 8, 8) and bool(given or needs_it or quant.sweep_steps)
