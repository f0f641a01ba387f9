"""Find, switch, calibrate and watch all the quantizers of a model."""

import contextlib
import functools
import warnings
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from w2l.errors import InputError, Notice
from w2l.quant.grids import ranges
from w2l.quant.layers.fake_quant import FakeQuant, Mode

LayerT = TypeVar("LayerT", bound=keras.layers.Layer)


def find_layers(model: keras.layers.Layer, kind: type[LayerT]) -> list[LayerT]:
    """Every layer of one kind at any depth, once each. Keras has no public call for this."""
    return [layer for layer in model._flatten_layers() if isinstance(layer, kind)]


def quantizers(model: keras.layers.Layer) -> list[FakeQuant]:
    return find_layers(model, FakeQuant)


def check_names(model: keras.layers.Layer) -> None:
    """Charts, reports and the exported file all know a range by its quantizer's name."""
    for name, count in Counter(quantizer.name for quantizer in quantizers(model)).items():
        if count > 1:
            raise InputError(f"{count} quantizers are named {name}; give each a name of its own")


@contextlib.contextmanager
def use_mode(model: keras.layers.Layer, mode: Mode) -> Iterator[None]:
    """Put every quantizer in `mode` for the calls and traces inside the block."""
    before = [(quantizer, quantizer.mode) for quantizer in quantizers(model)]
    for quantizer, _ in before:
        quantizer.mode = mode
    _forget_traces(model)
    try:
        yield
    finally:
        for quantizer, previous in before:
            quantizer.mode = previous
        _forget_traces(model)


@contextlib.contextmanager
def switched_off(some: Iterable[FakeQuant]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for quantizer in some:
            stack.enter_context(use_mode(quantizer, Mode.FLOAT))
        yield


def _forget_traces(layer: keras.layers.Layer) -> None:
    for model in find_layers(layer, keras.Model):
        model.train_function = model.test_function = model.predict_function = None


def calibrate(model: keras.layers.Layer, inputs: Any, **call_arguments: Any) -> None:
    """Fit every range to one batch. Each layer sees the quantized output of the one before."""
    if not any(ranges.varies(part) for part in tf.nest.flatten(inputs)):
        warnings.warn("a constant batch calibrates nothing; pass real inputs", Notice, 2)
        return
    with use_mode(model, Mode.CALIBRATE):
        model(inputs, **call_arguments)
    note_fitted(model, zip(*tf.nest.flatten(inputs), strict=True))


def _fingerprint(row: Sequence[Any]) -> int:
    return zlib.crc32(b"".join(np.asarray(x, np.float32).tobytes() for x in row))


def note_fitted(model: Any, rows: Iterable[Sequence[Any]]) -> None:
    """These examples have set ranges, so no figure may come from them. The note is saved too."""
    for holder in quantizers(model)[:1] if isinstance(model, keras.Layer) else [model]:
        holder.fitted_on = " ".join(f"{_fingerprint(row):x}" for row in rows)


def unfitted(model: Any, rows: Iterable[Any]) -> list[Any]:
    holders = quantizers(model) if isinstance(model, keras.Layer) else [model]
    fitted = {int(word, 16) for holder in holders for word in holder.fitted_on.split()}
    return [row for row in rows if _fingerprint(row) not in fitted]


@dataclass(frozen=True)
class Observation:
    """What passed through one quantizer."""

    before: NDArray[np.float32]
    after: NDArray[np.float32]
    valid: NDArray[np.bool_] | None  # [batch, time], False on padding


@contextlib.contextmanager
def observing(model: keras.layers.Layer) -> Iterator[dict[str, Observation]]:
    """Collect each quantizer's tensors by name, in the order they run in eager calls."""
    check_names(model)
    seen: dict[str, Observation] = {}

    def record(name: str, before: tf.Tensor, after: tf.Tensor, valid: tf.Tensor | None) -> None:
        mask = None if valid is None else np.asarray(valid)
        seen[name] = Observation(before.numpy(), after.numpy(), mask)

    for quantizer in quantizers(model):
        quantizer.observer = functools.partial(record, quantizer.name)
    try:
        yield seen
    finally:
        for quantizer in quantizers(model):
            quantizer.observer = None


def observe(
    model: keras.layers.Layer, inputs: Any, **call_arguments: Any
) -> dict[str, Observation]:
    """Run the model eagerly, and return each quantizer's tensors by name, in the order they ran."""
    with observing(model) as seen:
        model(inputs, **call_arguments)
    return seen
