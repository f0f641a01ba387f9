"""From what a user passes to a checked float graph, and examples in its form."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l import progress
from w2l.errors import InputError
from w2l.quant.examples import Examples, items_of, shapes_of
from w2l.quant.layers.fake_quant import FakeQuant, Mode
from w2l.quant.learning.control import use_mode
from w2l.quant.state import places_of
from w2l.readers.checking import check
from w2l.readers.from_keras.source import KerasSource
from w2l.readers.reading import Translation, source_of, translate
from w2l.readers.source import Row, Source, in_form


def open_source(model: Any, **options: Any) -> Source:
    return source_of(model, (FakeQuant,), **options)


def examples_for(
    source: Source, given: Any, free_time: bool = False, state: Mapping[str, str] | None = None
) -> Examples:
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
    return with_or_without_state(given, specs, [port.name for port in source.ports], state)


def with_or_without_state(
    given: Any, specs: Any, names: Sequence[str], state: Mapping[str, str] | None
) -> Examples:
    """The examples may leave out the inputs that are state, which then hold zeros."""
    places = places_of((state or {}).values(), names, "input")
    if not places or isinstance(given, Examples):
        return Examples.of(given, specs, names)
    items, flat = list(items_of(given, 1)), tf.nest.flatten(specs)
    with contextlib.suppress(InputError):
        return Examples.of(given if isinstance(given, list | tuple) else items, specs, names)
    others = [place for place in range(len(flat)) if place not in places]
    rest = Examples.of(
        given if isinstance(given, list | tuple) else items,
        [flat[n] for n in others],
        [names[n] for n in others],
    )
    zeros = [np.zeros([size or 1 for size in x.shape[1:]], np.float32) for x in flat]
    found = (dict(zip(others, row, strict=True)) for row in rest.rows)
    return Examples(specs, [tuple(row.get(n, x) for n, x in enumerate(zeros)) for row in found])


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
    source: Source, given: Any, as_they_are: bool = False, state: Mapping[str, str] | None = None
) -> tuple[Translation, Examples | None]:
    if given is None:
        if not source.ports:
            raise InputError("a subclassed model does not say what it takes; pass examples")
        return checked(source, []), None
    examples = examples_for(source, given, True, state)
    first = examples.rows[0][0].flat[0]
    if all(np.ptp(x) == 0 and x.flat[0] == first for row in examples.rows for x in row):
        raise InputError("the examples are constant, and calibrate nothing; pass real inputs")
    examples = examples if as_they_are or state else examples.without_wild_values()
    for place in places_of((state or {}).values(), [port.name for port in source.ports], "input"):
        port, shape = source.ports[place], examples.rows[0][place].shape
        source.ports[place] = port._replace(shape=(1,) * (len(port.shape) - len(shape)) + shape)
    translation = checked(source, list(examples.rows))
    return translation, examples.in_graph(translation.graph)
