"""The layer for all that has no integer form: a few ops of the float graph, as they are."""

import itertools
import json
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l.graph import ops, sizes
from w2l.graph.draft import Draft
from w2l.graph.records import Graph, Op, Origin, Tensor, has_batch
from w2l.graph.simplifying import with_sizes
from w2l.graph.sizes import Formula, Size
from w2l.graph.spelling import Speller
from w2l.quant.layers import float_functions
from w2l.quant.layers.base import OneInputLayer, QuantLayer, Shape


def in_keras(shape: sizes.Shape) -> Shape:
    """A graph's first axis of size 1 becomes the batch. Any other shape gets a batch in front."""
    return (None, *sizes.with_none(shape[has_batch(shape) :]))


def described(graph: Graph, value_count: int) -> tuple[str, dict[str, np.ndarray]]:
    """A `FloatOps`'s program for this graph, and its weights."""
    weights: dict[str, np.ndarray] = {}
    places = {
        x: place for place, x in enumerate([*graph.inputs.values(), *(o.output for o in graph.ops)])
    }

    def encoded(value: Any) -> Any:
        if isinstance(value, Size):
            return {"formula": value.formula}
        if value.dtype != np.float32:
            return {"array": value.ravel().tolist(), "shape": value.shape}
        weights[name := f"constant{len(weights)}"] = value
        return {"weight": name, "shape": value.shape}

    def ends(x: Tensor) -> dict[str, Any]:
        free = [
            n.formula[1] if isinstance(n, Size) and n.formula[0] == "length" else None
            for n in x.shape
        ]
        return {"batched": has_batch(x.shape), "rank": x.ndim, "lengths": free}

    (y,) = graph.outputs.values()
    program = {
        "inputs": [*map(ends, graph.inputs.values())],
        "value_count": value_count,
        "steps": [
            [op.kind, [places.get(x, x.data) for x in op.inputs], op.options] for op in graph.ops
        ],
        "output": {"batched": has_batch(y.shape), "shape": in_keras(y.shape)},
    }
    return json.dumps(program, default=encoded), weights


@keras.saving.register_keras_serializable("w2l")
class FloatOps(QuantLayer):
    """Its `program` comes from `described`. Of the inputs after the first `value_count`, which are
    the model's own, it reads only the lengths."""

    has_integer_kernel = False

    def __init__(self, program: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.program, self.value_count = program, json.loads(program)["value_count"]

    def _parsed(self, weight: Any) -> dict[str, Any]:
        def decoded(fields: dict[str, Any]) -> Any:
            if "weight" in fields:
                return weight(fields["weight"], fields["shape"])
            if "array" in fields:
                return np.reshape(fields["array"], fields["shape"])
            return Formula(**fields) if "formula" in fields else fields

        return json.loads(self.program, object_hook=decoded)

    def build(self, input_shape: Any) -> None:
        self.constants: dict[str, keras.Variable] = {}

        def add(name: str, shape: Any) -> None:
            self.constants[name] = self.add_weight(
                tuple(shape), "zeros", trainable=False, name=name
            )

        self._parsed(add)

    @property
    def stored(self) -> dict[str, keras.Variable]:
        return dict(self.constants)

    def forward(self, inputs: Any) -> tuple[tf.Tensor, None]:
        program, given = (
            self._parsed(lambda name, _: self.constants[name].value),
            tf.nest.flatten(inputs),
        )
        pairs = zip(given, program["inputs"], strict=True)
        values = [x[:, None] if end["batched"] else x for x, end in pairs]
        lengths = self._lengths(program, [tf.unstack(tf.shape(x))[1:] for x in values])
        for kind, reads, options in program["steps"]:
            operands = [
                values[x] if isinstance(x, int) else float_functions.batched(x) for x in reads
            ]
            values.append(float_functions.compute(kind, operands, options, lengths))
        y = tf.squeeze(values[-1], 1) if program["output"]["batched"] else values[-1]
        y = y if self.value_count else float_functions.for_all_examples([y, given[0]])[0]
        return tf.ensure_shape(y, program["output"]["shape"]), None

    @staticmethod
    def _lengths(program: dict[str, Any], shapes: Sequence[Any]) -> dict[int, Any]:
        numbers = itertools.chain(*(end["lengths"] for end in program["inputs"]))
        return dict(zip(numbers, itertools.chain(*shapes), strict=True))

    def lower(self, inputs: Sequence[Tensor]) -> list[Op]:
        program, draft = self._parsed(lambda name, _: self.constants[name].numpy()), Draft()
        pairs = list(zip(inputs, program["inputs"], strict=True))
        shapes = [((1,) * end["rank"] + x.shape)[x.ndim :] for x, end in pairs]
        draft.origin, draft.data = Origin(self.name), set(inputs)
        values = [draft.reshaped(x, shape) for x, shape in zip(inputs, shapes, strict=True)]
        lengths = self._lengths(program, shapes)
        for kind, reads, options in program["steps"]:
            given = {
                k: with_sizes(x, lambda n: sizes.evaluate(n, lengths)) for k, x in options.items()
            }
            values.append(
                draft.op(kind, *(values[x] if isinstance(x, int) else x for x in reads), **given)
            )
        shape = (1, *values[-1].shape[program["output"]["batched"] :])
        y = draft.tensor(draft.reshaped(values[-1], ops.four_axes(shape)))
        graph = draft.graph(dict(enumerate(inputs)), {"output": y})  # type: ignore[arg-type]
        return list(Speller(inputs[self.value_count :], self.name).graph(graph).ops)

    def compute_output_shape(self, input_shape: Any) -> Shape:
        return tuple(json.loads(self.program)["output"]["shape"])

    def get_config(self) -> dict[str, Any]:
        return self.config_with("program")


@keras.saving.register_keras_serializable("w2l")
class FloatEnd(OneInputLayer):
    """Changes nothing. At an end of a model, it makes that end of the file float."""

    has_integer_kernel = False

    def forward(self, inputs: tf.Tensor) -> tuple[tf.Tensor, None]:
        return inputs, None

    def lower(self, inputs: Sequence[Tensor]) -> list[Op]:
        return []
