"""Make a Keras model of quantized layers from the steps of a stock one."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import keras
import numpy as np

from w2l.quant.conversion.folding import even_out
from w2l.quant.conversion.stock import CHANNEL_KEEPING, GRID_KEEPING, Step
from w2l.quant.layers import tracing
from w2l.quant.layers.activations import QuantLeakyReLU, QuantReLU
from w2l.quant.layers.arithmetic import QuantAdd
from w2l.quant.layers.base import Shape
from w2l.quant.layers.concatenate import QuantConcatenate
from w2l.quant.layers.fake_quant import FakeQuant, Mode
from w2l.quant.layers.pooling import QuantAveragePooling, QuantGlobalAveragePooling
from w2l.quant.learning.control import use_mode

# A positive factor on a channel passes through these unchanged, unless they clip.
SCALING = (QuantLeakyReLU, QuantReLU, QuantAveragePooling, QuantGlobalAveragePooling)


class Factory(Protocol):
    """Makes quantizers. An `edge` one is for the input, the output, or the first or last kernel."""

    def weights(self, name: str, edge: bool = False) -> FakeQuant: ...

    def activation(self, name: str, edge: bool = False) -> FakeQuant: ...


def rebuild(steps: Sequence[Step], shape: Shape, quants: Factory, name: str) -> keras.Model:
    """`shape` is the input's. It may free an axis that the stock model fixed."""
    weighted = [step for step in steps if step.weights]
    ranged = [step for step in steps if step.kind not in (*GRID_KEEPING, keras.layers.Softmax)]
    edges = {*weighted[:1], *weighted[-1:]}
    inputs = keras.Input(shape[1:], name="model_input", dtype="float32")
    made: dict[Step, tuple[Any, FakeQuant]] = {}  # each step's output, and its quantizer
    for step in steps:
        if step.kind is None:
            quant = _copy(step.placed) if step.placed else quants.activation("input", edge=True)
            made[step] = quant(inputs), quant
            continue
        tensors, below = map(list, zip(*(made[each] for each in step.inputs), strict=True))
        if step not in ranged:
            layer = step.kind(**_with_free_axis(step, tensors[0].shape), name=step.name)
            made[step] = layer(tensors[0]), below[0]
            continue
        many = step.kind in (QuantAdd, QuantConcatenate)
        wiring: dict[str, Any] = {"input_quants": below} if many else {"input_quant": below[0]}
        if step.weights:
            wiring["weight_quant"] = quants.weights(f"{step.name}.weights", edge=step in edges)
        if step.placed:
            quant = _copy(step.placed)
        else:
            quant = quants.activation(f"{step.name}.output", edge=step is ranged[-1])
        layer = step.kind(**step.options, **wiring, output_quant=quant, name=step.name)
        made[step] = layer(tensors if many else tensors[0]), quant
        if not layer.trainable:
            layer.trainable = False  # reaches the quantizers, which the constructor does not
    model = keras.Model(inputs, made[steps[-1]][0], name=name)
    _assign(model, steps)
    return model


def _copy(placed: FakeQuant) -> FakeQuant:
    quantizer = FakeQuant(**placed.get_config())
    quantizer.build(placed.range_min.shape)
    for ours, theirs in zip(quantizer.weights, placed.weights, strict=True):
        ours.assign(theirs)
    return quantizer


def _with_free_axis(step: Step, shape: Shape) -> dict[str, Any]:
    """A Reshape that spells out the length of an axis must give way when that axis is freed."""
    target = list(step.options.get("target_shape", [-1]))
    if -1 in target or None not in shape[1:]:
        return step.options
    length = step.shape[shape.index(None, 1)]
    if length in target:
        target[target.index(length)] = -1
    return step.options | {"target_shape": tuple(target)}


def _assign(model: keras.Model, steps: Sequence[Step]) -> None:
    for step in steps:
        if step.weights:
            layer = model.get_layer(step.name)
            layer.kernel.assign(step.weights.kernel)
            layer.bias.assign(step.weights.bias)


def equalize(model: keras.Model, steps: Sequence[Step], batches: Iterable[Any]) -> None:
    """Even out the channels between neighbouring layers, wherever that keeps the function."""
    readers = defaultdict(list)
    for step in steps:
        for below in step.inputs:
            readers[below].append(step)

    def next_weighted(step: Step) -> Step | None:
        if step.placed or step.options.get("max_value") or len(readers[step]) != 1:
            return None
        (reader,) = readers[step]
        if reader.weights:
            return reader
        return next_weighted(reader) if reader.kind in (*SCALING, *CHANNEL_KEEPING) else None

    peaks: dict[str, Any] = defaultdict(float)
    with use_mode(model, Mode.FLOAT):
        for batch in batches:
            with tracing.recording() as calls:
                model(batch)
            for call in calls:
                if not isinstance(call.layer, FakeQuant):
                    rows = np.abs(call.output).reshape(-1, call.output.shape[-1])
                    peaks[call.layer.name] = np.maximum(peaks[call.layer.name], rows.max(axis=0))
    pairs = [(step, next_weighted(step)) for step in steps]
    even_out(
        [(a.weights, b.weights, peaks[a.name]) for a, b in pairs if a.weights and b and b.weights]
    )
    _assign(model, steps)
