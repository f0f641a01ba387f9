"""`quantize`: a trained stock Keras model to one of quantized layers, in one call."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from w2l.errors import InputError
from w2l.quant.charts.statistics import measure
from w2l.quant.conversion.building import equalize, rebuild
from w2l.quant.conversion.stock import read_steps
from w2l.quant.grids import ranges
from w2l.quant.layers import tracing
from w2l.quant.layers.fake_quant import FakeQuant, Mode
from w2l.quant.layers.weighted import WeightedLayer
from w2l.quant.learning.control import find_layers, observe, quantizers, use_mode
from w2l.schema import did_you_mean

Batch = NDArray[np.float32]

SCHEMES = {"u8": (False, 8), "int8": (True, 8), "w4": (True, 4)}  # per channel, and weight bits
BATCH_VALUES = 500_000  # of input; every tensor of a batch is held at once
BINS = 4096
TOLERANCE = 1e-3  # of the largest output; folding and equalizing round in float32


def quantize(
    model: keras.Model,
    examples: Any,
    scheme: str = "u8",
    bits: Mapping[str, int] | None = None,
    rule: str | Mapping[str, str] = "learned",
    verbose: bool = False,
) -> keras.Model:
    """A new model with the same weights, and a calibrated range on every tensor.

    Args:
        model: a Sequential or Functional model of stock layers. It is not changed.
        examples: inputs to calibrate on: an array, or a list of arrays that may differ in length.
        scheme: "u8", "int8" or "w4".
        bits: widths by name. A layer's name sets its weights, and `layer.output` its output.
        rule: how ranges move in training; or that by the name of a layer or a quantizer.
        verbose: print each tensor with its range and its error.
    """
    if scheme not in SCHEMES:
        raise InputError(f"there is no scheme {scheme}; {did_you_mean(scheme, SCHEMES)}")
    steps = read_steps(model)
    shape = tuple(model.inputs[0].shape)
    batches = list(in_batches(examples, shape))
    if not any(map(ranges.varies, batches)):
        raise InputError("the examples are constant, and calibrate nothing; pass real inputs")
    factory = _Factory(scheme, bits or {}, rule)
    result = rebuild(steps, shape, factory, f"{model.name}_quantized")
    factory.check_names()
    equalize(result, steps, batches)
    check_same_function(model, result, batches[0])
    placed = [step.placed for step in steps if step.placed]
    calibrate_on_all(result, batches, skip={q.name for q in placed if q.has_range()})
    if verbose:
        _print_fits(result, batches[0])
    return result


def in_batches(examples: Any, shape: Sequence[int | None]) -> Iterator[Batch]:
    """Examples of one shape go together. Each may come with a batch axis, or without."""
    groups: dict[tuple[int, ...], list[Batch]] = {}
    for example in examples:
        array = np.asarray(example, np.float32)
        for row in array if array.ndim == len(shape) else [array]:
            sizes = zip(shape[1:], row.shape, strict=False)
            if row.ndim != len(shape) - 1 or any(a not in (None, b) for a, b in sizes):
                raise InputError(
                    f"an example has the shape {row.shape}, and the model takes "
                    f"{tuple(shape[1:])}; pass its inputs alone, without labels"
                )
            if not np.isfinite(row).all():
                raise InputError("an example holds NaN or infinite values; leave it out")
            groups.setdefault(row.shape, []).append(row)
    if not groups:
        raise InputError("there are no examples; pass some real inputs")
    for rows in groups.values():
        size = max(BATCH_VALUES // rows[0].size, 1)
        yield from (np.stack(rows[start : start + size]) for start in range(0, len(rows), size))


def check_same_function(original: keras.Model, rebuilt: keras.Model, batch: Batch) -> None:
    with use_mode(original, Mode.FLOAT), use_mode(rebuilt, Mode.FLOAT):
        expected, found = (np.asarray(model(batch), np.float32) for model in (original, rebuilt))
    half = any(layer.compute_dtype != "float32" for layer in find_layers(original, keras.Layer))
    error = np.abs(found - expected).max() / max(np.abs(expected).max(), 1e-30)
    if not error <= (0.1 if half else TOLERANCE):
        raise InputError(
            f"with its quantizers off, the new model differs from {original.name} by {error:.2%} "
            "of the largest output; check for NaN weights, or a layer called with training=True"
        )


def calibrate_on_all(model: keras.Model, batches: list[Batch], skip: Collection[str] = ()) -> None:
    """Fit each range to the float tensors of all the batches, through a histogram of them."""
    for layer in find_layers(model, WeightedLayer):
        quant = layer.weight_quant
        quant.set_range(*ranges.best_fit(layer.kernel.value, quant.bits, True, quant.per_channel))

    def activations() -> Iterator[tuple[FakeQuant, Batch]]:
        with use_mode(model, Mode.FLOAT):
            for batch in batches:
                with tracing.recording() as calls:
                    model(batch)
                for call in calls:
                    layer = call.layer
                    if isinstance(layer, FakeQuant) and not (layer.narrow or layer.name in skip):
                        yield layer, call.output.numpy()

    ends: dict[FakeQuant, tuple[float, float]] = {}
    for quant, values in activations():
        low, high = ends.get(quant, (0.0, 0.0))
        ends[quant] = min(low, float(values.min())), max(high, float(values.max()))
    counts = {quant: np.zeros(BINS, np.float32) for quant in ends}
    for quant, values in activations():
        # Zero is on every grid, so it has no error, though the centre of its bin would.
        counts[quant] += np.histogram(values[values != 0].astype(float), BINS, ends[quant])[0]
    for quant, (low, high) in ends.items():
        values = tf.linspace(low, high, BINS)
        quant.set_range(*ranges.best_fit(values, quant.bits, False, False, counts[quant]))


def _print_fits(model: keras.Model, batch: Batch) -> None:
    by_name = {quantizer.name: quantizer for quantizer in quantizers(model)}
    width = max(map(len, [*by_name, "tensor"]))
    print(f"{'tensor':{width}}  bits        min        max  clipped  signal/error")
    for name, seen in observe(model, batch).items():
        fit = measure(by_name[name], seen)
        ends = f"{fit.min:10.4g} {fit.max:10.4g}"
        error = f"{fit.clipped_share:8.2%} {fit.snr_db:10.1f} dB"
        print(f"{name:{width}}  {by_name[name].bits:4} {ends} {error}")


class _Factory:
    def __init__(self, scheme: str, bits: Mapping[str, int], rule: str | Mapping[str, str]) -> None:
        self._per_channel, self._weight_bits = SCHEMES[scheme]
        self._bits = bits
        self._rule, self._rules = (rule, {}) if isinstance(rule, str) else ("learned", dict(rule))
        self._names: set[str] = set()

    def weights(self, name: str, edge: bool = False) -> FakeQuant:
        bits = self._bits.get(name.rpartition(".")[0], 8 if edge else self._weight_bits)
        return self._make(name, bits, self._per_channel)

    def activation(self, name: str, edge: bool = False) -> FakeQuant:
        layer = name.rpartition(".")[0]
        has_weights = f"{layer}.weights" in self._names
        return self._make(name, 8 if has_weights else self._bits.get(layer, 8), False)

    def _make(self, name: str, bits: int, per_channel: bool) -> FakeQuant:
        layer = name.rpartition(".")[0] or name
        self._names |= {name, layer}
        rule = self._rules.get(name, self._rules.get(layer, self._rule))
        return FakeQuant(self._bits.get(name, bits), rule, per_channel=per_channel, name=name)

    def check_names(self) -> None:
        for name in {*self._bits, *self._rules} - self._names:
            raise InputError(
                f"no layer with a range is named {name}; {did_you_mean(name, self._names)}"
            )
