"""Choose 8, 4 or 2 bits for each kernel, so that the file fits a number of bytes."""

import dataclasses
import logging

from w2l.config import QuantConfig
from w2l.errors import InputError
from w2l.graph.ops import Window
from w2l.model.sizes import file_bytes
from w2l.quant import Mode
from w2l.quant.dynamic.widths import widened
from w2l.quant.layers.weighted import WeightedLayer
from w2l.quant.lowering.wiring import trace
from w2l.quant.sweep.static import Course, learning_layers
from w2l.runs.archives import FloatModel
from w2l.runs.models import model_with
from w2l.training.batches import Batches

log = logging.getLogger(__name__)


def fit(start: FloatModel | None, quant: QuantConfig, batches: Batches) -> QuantConfig:
    """From the narrowest file, each spare byte goes where it removes most harm."""
    if start is None:
        raise InputError(
            "quant.budget_bytes measures a float model; pass init_from= or float steps"
        )
    wide = dataclasses.replace(quant, weight_bits=8, pointwise_bits=None)
    model, examples = model_with(start, wide, Mode.FLOAT), batches.examples()
    wiring, named = trace(model, examples.specs), quant.bits.keys()
    # A depthwise kernel is small, and has few weights in each sum to average their errors.
    free = [
        layer
        for layer in learning_layers(wiring)
        if not {name := layer.weight_quant.name, name.rpartition(".")[0]} & named
        and not getattr(layer, "depthwise", False)
    ]

    def saving(layer: WeightedLayer) -> int:
        return int(layer.kernel.numpy().size) * (8 - _least_bits(layer)) // 8

    spare = (quant.budget_bytes or 0) - file_bytes(model, start.blueprint.front_end)
    # Only 1x1 kernels run fast below 8 bits, so the others are narrowed only if they must be.
    if spare + sum(map(saving, fast := [x for x in free if _least_bits(x) == 2])) >= 0:
        free = fast
    if (spare := spare + sum(map(saving, free))) < 0:
        least = (quant.budget_bytes or 0) - spare
        raise InputError(
            f"with its narrowest kernels the file takes {least:,} bytes; raise quant.budget_bytes"
        )
    bits = {}
    if free:
        course = Course(model, wiring, examples, free, logits=True)
        widths = {op: _least_bits(op.origin.layer) for op in course.ops}
        widths = widened(widths, course.harm.of_layer, spare)
        bits = {op.origin.layer.weight_quant.name: width for op, width in widths.items()}
    counts = [[*bits.values()].count(width) for width in (4, 2)]
    log.info("Budget: %d kernels get 4 bits, and %d get 2.", *counts)
    return dataclasses.replace(quant, bits=quant.bits | bits)


def _least_bits(layer: WeightedLayer) -> int:
    return 2 if layer.geometry(0)[0] == Window() and layer.groups == 1 else 4
