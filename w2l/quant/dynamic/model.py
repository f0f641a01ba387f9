"""What `quantize` returns for a dynamic scheme."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from w2l.graph import writer
from w2l.graph.dynamic import Codes, spelt
from w2l.graph.kinds import WEIGHTED
from w2l.graph.records import Graph, has_batch
from w2l.quant.layers.float_ops import in_keras
from w2l.quant.lowering.file import FileRunner
from w2l.readers.source import in_form


@dataclass(eq=False)
class DynamicModel:
    """Call it on a batch, as the Keras model. That runs its file, so the two cannot differ."""

    scheme: str
    graph: Graph
    in_float: Graph  # the same ops, with the weights as they were
    forms: Any = (None, None)  # of its inputs and its outputs, as `in_form` takes them
    fitted_on: str = ""  # fingerprints of the examples that it learned from

    @functools.cached_property
    def content(self) -> bytes:
        return writer.pack(writer.to_flatbuffer(spelt(self.graph), self.scheme))

    @functools.cached_property
    def runner(self) -> FileRunner:
        return FileRunner(self.content)

    @property
    def specs(self) -> Any:
        shapes = (in_keras(x.shape) for x in self.graph.inputs.values())
        return in_form(self.forms[0], list(map(tf.TensorSpec, shapes)))

    @property
    def float_ops(self) -> tuple[str, ...]:
        """The layers whose weights are not rounded."""
        products = (op for op in self.graph.ops if op.kind in WEIGHTED)
        kept = (op for op in products if not isinstance(op.options["kernel"], Codes))
        return tuple(dict.fromkeys(op.origin.name for op in kept))

    def __call__(self, inputs: Any, training: Any = False) -> Any:
        arrays = [np.asarray(x, np.float32) for x in _flat(inputs, len(self.graph.inputs))]
        columns = zip(*map(self.runner, zip(*arrays, strict=True)), strict=True)
        pairs = zip(columns, self.graph.outputs.values(), strict=True)
        stacked = [(np.concatenate if has_batch(y.shape) else np.stack)(x) for x, y in pairs]
        return in_form(self.forms[1], list(map(tf.constant, stacked)))

    def predict(self, inputs: Any, **_: Any) -> Any:
        return tf.nest.map_structure(np.asarray, self(inputs))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"a model of the scheme {self.__dict__.get('scheme')} is no Keras model, and has no "
            f'{name}; for one that trains and saves, pass scheme="u8" or "int8" to quantize'
        )


def _flat(inputs: Any, count: int) -> Sequence[Any]:
    return tf.nest.flatten(inputs) if count > 1 or isinstance(inputs, dict) else [inputs]
