"""A Keras model, or its file, as a `Source`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l.errors import InputError, first_line
from w2l.graph.recording import Value
from w2l.graph.records import Tensor
from w2l.graph.sizes import WrongLength, with_none
from w2l.readers.from_keras import ends
from w2l.readers.from_keras.files import load_stock_model
from w2l.readers.from_keras.tracing import Trace
from w2l.readers.from_keras.walking import walk
from w2l.readers.source import Port, Reading, Refused, Row, Source


class KerasSource(Source):
    """A subclassed model does not say what it takes, so it has no `ports` before `takes`."""

    def __init__(self, model: Any, marks: tuple[type, ...] = ()) -> None:
        if isinstance(model, str | os.PathLike):
            model = load_stock_model(Path(model).expanduser())
        if not isinstance(model, keras.Layer):
            raise InputError(
                f"a {type(model).__name__} is no Keras 3 model; "
                "pass one or a .keras, .h5 or .onnx path"
            )
        self.model, self.name, self._marks, self.ports = model, model.name, marks, []
        self.in_half = any(layer.compute_dtype != "float32" for layer in model._flatten_layers())
        self._symbolic = ends.ends(model)
        if self._symbolic[0] is not None:
            self.takes(self._symbolic[0])

    def takes(self, specs: Any) -> None:
        """`specs` is the model's argument, with anything that has a `shape` for each tensor."""
        flat, names = tf.nest.flatten(specs), ends.names_of(specs, "input", self._symbolic[0])
        self.inputs_as = tf.nest.pack_sequence_as(specs, [*range(len(flat))])
        self.ports = [
            Port(name, (1, *(n or f"{name}[{axis}]" for axis, n in enumerate(x.shape[1:], 1))))
            for name, x in zip(names, flat, strict=True)
        ]

    def _argument(self, values: Sequence[Any]) -> Any:
        return tf.nest.pack_sequence_as(self.inputs_as, list(values))

    def read(self, reading: Reading, inputs: Sequence[Tensor]) -> dict[str, Value]:
        specs = [tf.TensorSpec(with_none(x.shape)) for x in inputs]
        built = tf.nest.flatten(self._symbolic[0]) if self._symbolic[0] is not None else []
        freed = any(x.free and None not in y.shape[1:] for x, y in zip(inputs, built, strict=False))
        self._trace = Trace(self._marks, freed)
        try:
            if not self.model.built:
                self.model(self._argument([tf.zeros([*map(int, x.shape)]) for x in inputs]))
            self._trace.record(self.model, self._argument(specs))
        except InputError:
            raise
        except Exception as error:  # a user's code may raise anything
            free = [x.shape[axis].formula[1] for x in inputs for axis in x.free]
            where = self._trace.failed_in or self.name
            if free:
                raise WrongLength(f"{where}: it needs a fixed length", free[-1]) from error
            raise WrongLength(f"{where}: {first_line(error)}") from error
        results = self._trace.results
        self.outputs_as = tf.nest.pack_sequence_as(results, [*range(len(tf.nest.flatten(results)))])
        names = ends.names_of(results, "output", self._symbolic[1])
        return dict(zip(names, walk(reading, self._trace, inputs), strict=True))

    def run(self, row: Row, tensors: Sequence[Any] = ()) -> list[np.ndarray]:
        """The trace is the model's own call, and is quicker than that."""
        graph = self._trace.function.graph
        function = self._trace.function
        batch = [tf.constant(x[None]) for x in row]
        try:
            if not tensors:
                return [
                    np.asarray(y, np.float32)
                    for y in tf.nest.flatten(function(self._argument(batch)))
                ]
            feeds = dict(
                zip(
                    (x.name for x in graph.inputs), [*batch, *function.captured_inputs], strict=True
                )
            )
            definition = graph.as_graph_def()
            inner = tf.function(
                lambda: tf.graph_util.import_graph_def(
                    definition, {k: tf.identity(x) for k, x in feeds.items()}, list(tensors)
                ),
                autograph=False,
            )
            return [y.numpy() for y in inner()]
        except (tf.errors.OpError, ValueError, TypeError) as error:
            raise Refused(
                f"Keras cannot run the model ({first_line(error)}); check the examples"
            ) from error
