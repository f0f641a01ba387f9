"""Keras models to and from a run's files."""

import dataclasses

import keras
import numpy as np
import tensorflow as tf

from w2l.config import QuantConfig, StockModel
from w2l.errors import InputError
from w2l.model.stock import SpeechModel, from_plan
from w2l.model.weights import assign_weights, build_model
from w2l.quant import Mode, quantizers
from w2l.quant.conversion.from_layers import read_layers
from w2l.quant.conversion.plan import Plan
from w2l.runs import released
from w2l.runs.archives import Arrays, Blueprint, FloatModel
from w2l.runs.folder import RunFolder

BITS, DEV_LOSS = "/bits", "dev/loss"


def model_from(
    blueprint: Blueprint, quant: QuantConfig, mode: Mode = Mode.QUANTIZE, batch_norm: bool = False
) -> SpeechModel:
    config, features = blueprint.model, blueprint.front_end.size
    if isinstance(config, StockModel):
        text = blueprint.graph
        plan = Plan.from_json(text) if text else released.plan_of(blueprint.architecture or "")
    else:
        classes = len(blueprint.alphabet) + 1
        if batch_norm or not (quant.products_only or quant.keep_float):
            return build_model(config, quant, features, classes, mode, batch_norm)
        # Its quantizers are placed by hand, so float stretches take the way of a user's model.
        plain = build_model(config, dataclasses.replace(quant, bits={}), features, classes)
        plan = read_layers(plain, tf.TensorSpec([None, None, features]))
    model = from_plan(plan, config, quant)
    for quantizer in quantizers(model):
        quantizer.mode = mode
    return model


def model_with(float_model: FloatModel, quant: QuantConfig, mode: Mode) -> SpeechModel:
    model = model_from(float_model.blueprint, quant, mode)
    assign_weights(model, float_model.weights)
    return model


def named_variables(model: keras.Model) -> dict[str, keras.Variable]:
    """Keyed by `layer/variable`, which does not depend on how the layers are nested."""
    return {"/".join(variable.path.split("/")[-2:]): variable for variable in model.weights}


def restore(variables: dict[str, keras.Variable], saved: Arrays) -> None:
    for name, variable in variables.items():
        if name not in saved or np.shape(saved[name]) != tuple(variable.shape):
            raise InputError(
                f"the checkpoint does not fit the model at {name}; restore the run's config.yaml"
            )
        variable.assign(saved[name])


def load_quantized(folder: RunFolder, which: str = "auto") -> tuple[SpeechModel, int]:
    """The model of the "last" checkpoint, or of the "best" on dev, and that checkpoint's step."""
    config, info = folder.read_setup()
    if which == "best" and not folder.best.exists() and config.train.quant_steps:
        raise InputError(f"{folder.path} has kept no best checkpoint; export its last one")
    best = folder.read_checkpoint(folder.best) if which != "last" and folder.best.exists() else None
    # Earlier releases kept no loss there, and shipped the last step.
    takes_best = best and (which == "best" or DEV_LOSS in best.variables)
    checkpoint = best if takes_best else folder.latest_checkpoint()
    if checkpoint is None or not checkpoint.quantized:
        raise InputError(
            f"{folder.path} has no quantized checkpoint yet; resume it with the same train command"
        )
    model = model_from(info.blueprint, with_chosen_bits(config.quant, checkpoint.variables))
    restore(named_variables(model), checkpoint.variables)
    return model, checkpoint.step


def chosen_bits(model: SpeechModel, quant: QuantConfig) -> Arrays:
    """What a checkpoint must hold of widths that a byte budget or a layer's name chose."""
    chosen = quantizers(model) if quant.budget_bytes or quant.bits else []
    return {f"{each.name}{BITS}": np.array(each.bits) for each in chosen if not each.pinned}


def with_chosen_bits(quant: QuantConfig, saved: Arrays) -> QuantConfig:
    bits = {name.removesuffix(BITS): int(n) for name, n in saved.items() if name.endswith(BITS)}
    bits = bits or released.bits_by_quantizer(quant, saved)
    return dataclasses.replace(quant, bits=quant.bits | bits)
