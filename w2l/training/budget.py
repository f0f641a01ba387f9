"""Choose 4 or 8 bits for each kernel, so that the file fits a number of bytes."""

import dataclasses
import logging

import numpy as np
import tensorflow as tf

from w2l.config import QuantConfig
from w2l.errors import InputError
from w2l.model.sizes import file_bytes
from w2l.model.stock import SpeechModel
from w2l.model.weights import for_any_shape
from w2l.quant import FakeQuant, Mode
from w2l.quant.grids import ranges
from w2l.quant.layers.weighted import WeightedLayer
from w2l.quant.learning.control import find_layers
from w2l.quant.quality.rounding import round_kernels
from w2l.runs.archives import FloatModel
from w2l.runs.models import model_with
from w2l.training.batches import Batches
from w2l.training.losses import distillation_loss

PROBE_BATCHES, ROUNDING_BATCHES = 2, 16

log = logging.getLogger(__name__)


def fit(start: FloatModel | None, quant: QuantConfig, batches: Batches) -> QuantConfig:
    """Narrow first the kernels whose rounding changes the output least for each byte saved."""
    if start is None:
        raise InputError(
            "quant.budget_bytes measures a float model; pass init_from= or float steps"
        )
    model = model_with(start, dataclasses.replace(quant, weight_bits=8), Mode.FLOAT)
    infer, probes = for_any_shape(model), [batches.at(n).features for n in range(PROBE_BATCHES)]
    targets = list(map(infer, probes))

    def cost_per_byte(layer: WeightedLayer) -> float:
        kernel = layer.kernel.numpy()
        layer.kernel.assign(_in_four_bits(kernel))
        pairs = zip(map(infer, probes), targets, strict=True)
        cost = sum(
            float(distillation_loss(found, wanted, tf.constant(True))) for found, wanted in pairs
        )
        layer.kernel.assign(kernel)
        return cost / kernel.size

    size, budget = file_bytes(model, start.blueprint.front_end), quant.budget_bytes or 0
    layers = find_layers(model, WeightedLayer)
    bits = {layer.weight_quant.name: layer.weight_quant.bits for layer in layers}
    named = {name for name in bits if {name, name.rpartition(".")[0]} & quant.bits.keys()}
    # A depthwise kernel is small, and has few weights in each sum to average their errors.
    free = [
        each
        for each in layers
        if each.weight_quant.name not in named and not getattr(each, "depthwise", False)
    ]
    saving = {layer: int(np.prod(layer.kernel.shape)) // 2 for layer in free}
    if (least := size - sum(saving.values())) > budget:
        raise InputError(
            f"with 4-bit kernels the file takes {least:,} bytes; raise quant.budget_bytes"
        )
    narrowed = []
    for layer in sorted(free, key=cost_per_byte) if size > budget else []:
        if size > budget:
            narrowed.append(layer)
            size -= saving[layer]
    for layer in reversed(narrowed):  # the last one may have freed room for a smaller one
        if size + saving[layer] <= budget:
            size += saving[layer]
        else:
            bits[layer.weight_quant.name] = 4
    narrow = sum(width == 4 for width in bits.values())
    log.info(
        "Budget: %d of %d kernels get 4 bits, for at most %s bytes.", narrow, len(bits), f"{size:,}"
    )
    return dataclasses.replace(quant, bits=quant.bits | bits)


def round_narrow_kernels(model: SpeechModel, batches: Batches) -> None:
    """A few steps of training cannot find a good rounding, so start from one."""
    examples = (batches.at(step).features for step in range(ROUNDING_BATCHES))
    round_kernels(model, _narrow_layers(model), examples)


def hold_narrow_ranges(model: SpeechModel) -> None:
    """Their kernels were rounded for these very grids, and any move would undo that."""
    for layer in _narrow_layers(model):
        layer.weight_quant.trainable = False


def _narrow_layers(model: SpeechModel) -> list[WeightedLayer]:
    return [
        layer
        for layer in find_layers(model, WeightedLayer)
        if layer.weight_quant.bits <= 4 and not getattr(layer, "depthwise", False)
    ]


def _in_four_bits(kernel: np.ndarray) -> tf.Tensor:
    quantizer = FakeQuant(4, per_channel=True, initial_range=(-1.0, 1.0))
    quantizer.build(kernel.shape)
    quantizer.set_range(*ranges.best_fit(tf.constant(kernel), 4, narrow=True, per_channel=True))
    return quantizer(kernel)
