"""Choose 8, 4 or 2 bits for each kernel, so that the file fits a number of bytes."""

import dataclasses
import functools
import logging
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from w2l.config import QuantConfig
from w2l.errors import InputError
from w2l.graph.ops import Window
from w2l.model.sizes import file_bytes
from w2l.model.stock import SpeechModel
from w2l.model.weights import for_any_shape
from w2l.quant import FakeQuant, Mode
from w2l.quant.layers.weighted import WeightedLayer
from w2l.quant.learning.control import find_layers
from w2l.runs.archives import FloatModel
from w2l.runs.models import model_with
from w2l.training.batches import Batches
from w2l.training.losses import distillation_loss

PROBE_BATCHES = 2

log = logging.getLogger(__name__)


def fit(start: FloatModel | None, quant: QuantConfig, batches: Batches) -> QuantConfig:
    """Narrow first the kernels whose rounding changes the output least for each byte saved."""
    if start is None:
        raise InputError(
            "quant.budget_bytes measures a float model; pass init_from= or float steps"
        )
    wide = dataclasses.replace(quant, weight_bits=8, pointwise_bits=None)
    model = model_with(start, wide, Mode.FLOAT)
    size, budget = file_bytes(model, start.blueprint.front_end), quant.budget_bytes or 0
    layers = [each for each in find_layers(model, WeightedLayer) if not each.in_float]
    bits = {layer.weight_quant.name: layer.weight_quant.bits for layer in layers}
    named = {name for name in bits if {name, name.rpartition(".")[0]} & quant.bits.keys()}
    # A depthwise kernel is small, and has few weights in each sum to average their errors.
    free = [
        each
        for each in layers
        if each.weight_quant.name not in named and not getattr(each, "depthwise", False)
    ]
    # Each step halves one kernel. Only 1x1 kernels run fast below 8 bits, or at all at 2, so the
    # others are narrowed last.
    fast = [each for each in free if each.geometry(0)[0] == Window() and each.groups == 1]
    tiers = [
        [(x, 4) for x in fast] + [(x, 2) for x in fast],
        [(x, 4) for x in free if x not in fast],
    ]
    saving = {step: int(np.prod(step[0].kernel.shape)) * step[1] // 8 for t in tiers for step in t}
    if (least := size - sum(saving.values())) > budget:
        raise InputError(
            f"with its narrowest kernels the file takes {least:,} bytes; raise quant.budget_bytes"
        )
    if size - sum(saving[x, 4] for x in free) <= budget:  # 2 bits lose far more, so avoid them
        tiers[0] = tiers[0][: len(fast)]
    taken, cost = [], _costs(model, batches)
    for tier in tiers:
        for step in sorted(tier, key=lambda s: cost(*s) / saving[s]) if size > budget else []:
            if size > budget:
                taken.append(step)
                size -= saving[step]
    for layer, width in reversed(taken):  # the last one may have freed room for a smaller one
        name = layer.weight_quant.name
        if bits[name] == 8 and size + saving[layer, width] <= budget:
            size += saving[layer, width]
        else:
            bits[name] = min(bits[name], width)
    counts = [sum(width == n for width in bits.values()) for n in (4, 2)]
    log.info(
        "Budget: %d of %d kernels get 4 bits%s, for at most %s bytes.",
        *(counts[0], len(bits), f" and {counts[1]} get 2" * bool(counts[1]), f"{size:,}"),
    )
    return dataclasses.replace(quant, bits=quant.bits | bits)


def _costs(model: SpeechModel, batches: Batches) -> Callable[[WeightedLayer, int], float]:
    """How far the output moves if one kernel alone has so many bits."""
    infer, probes = for_any_shape(model), [batches.at(n).features for n in range(PROBE_BATCHES)]
    targets = list(map(infer, probes))

    @functools.cache
    def cost(layer: WeightedLayer, bits: int) -> float:
        kernel = layer.kernel.numpy()
        layer.kernel.assign(FakeQuant(bits, per_channel=True, all_codes=True)(kernel))
        pairs = zip(map(infer, probes), targets, strict=True)
        total = sum(float(distillation_loss(*pair, tf.constant(True))) for pair in pairs)
        layer.kernel.assign(kernel)
        return total if bits == 4 else max(total, cost(layer, 4))  # so that 4 bits come before 2

    return cost


def hold_narrow_ranges(model: SpeechModel) -> None:
    """Their kernels were rounded for these very grids, and any move would undo that."""
    for layer in find_layers(model, WeightedLayer):
        if not layer.in_float and layer.weight_quant.bits <= 4:
            layer.weight_quant.trainable = getattr(layer, "depthwise", False)
