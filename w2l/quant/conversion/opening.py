"""From what a user passes to a checked float graph, and examples in its form."""

import contextlib
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l import progress
from w2l.errors import InputError
from w2l.quant.examples import Examples, shapes_of
from w2l.quant.layers.fake_quant import FakeQuant, Mode
from w2l.quant.learning.control import use_mode
from w2l.readers.checking import check
from w2l.readers.from_keras.source import KerasSource
from w2l.readers.reading import Translation, source_of, translate
from w2l.readers.source import Row, Source, in_form


def open_source(model: Any, **options: Any) -> Source:
    return source_of(model, (FakeQuant,), **options)


def examples_for(source: Source, given: Any, free_time: bool = False) -> Examples:
    """A subclassed model does not say what it takes, so the examples have to."""
    if isinstance(source, KerasSource) and not source.ports:
        built = (source.model.get_build_config() or {}).get("input_shape")
        rank = len(built) if built and not any(map(tf.nest.is_nested, built)) else None
        specs, given = shapes_of(given, rank)
        source.takes(tf.nest.map_structure(_with_free_time, specs) if free_time else specs)
    shapes = [
        [None, *(n if isinstance(n, int) else None for n in x.row_shape)] for x in source.ports
    ]
    specs = in_form(source.inputs_as, list(map(tf.TensorSpec, shapes)))
    return Examples.of(given, specs, [port.name for port in source.ports])


def _with_free_time(spec: tf.TensorSpec) -> tf.TensorSpec:
    sequence = spec.shape.rank > 2 and None not in spec.shape[1:]
    return tf.TensorSpec([None, None, *spec.shape[2:]]) if sequence else spec


def checked(source: Source, rows: list[Row]) -> Translation:
    model = getattr(source, "model", None)
    with (
        use_mode(model, Mode.FLOAT) if isinstance(model, keras.Layer) else contextlib.nullcontext()
    ):
        with progress.stage("Reading the model"):
            translation = translate(source, [[x.shape for x in row] for row in rows])
        with progress.stage("Checking its float file against it"):
            check(translation, rows[0] if rows else None)
    return translation


def opened_source(
    source: Source, given: Any, as_they_are: bool = False
) -> tuple[Translation, Examples | None]:
    if given is None:
        if not source.ports:
            raise InputError("a subclassed model does not say what it takes; pass examples")
        return checked(source, []), None
    examples = examples_for(source, given, free_time=True)
    first = examples.rows[0][0].flat[0]
    if all(np.ptp(x) == 0 and x.flat[0] == first for row in examples.rows for x in row):
        raise InputError("the examples are constant, and calibrate nothing; pass real inputs")
    examples = examples if as_they_are else examples.without_wild_values()
    translation = checked(source, list(examples.rows))
    return translation, examples.in_graph(translation.graph)
