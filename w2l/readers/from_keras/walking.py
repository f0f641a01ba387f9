"""Go through the TensorFlow ops of a traced model, and hand each to its translation."""

import dataclasses
import inspect
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l.graph.draft import Draft, numbers, scalars
from w2l.graph.recording import Unsupported, Value, as_value
from w2l.graph.records import Origin, Tensor
from w2l.graph.windows import Sliding
from w2l.readers.from_keras import operations
from w2l.readers.from_keras.operations import TRANSLATIONS
from w2l.readers.from_keras.tracing import Trace, is_stock
from w2l.readers.source import LOOP, LOST, Reading


def walk(reading: Reading, trace: Trace, inputs: Sequence[Tensor]) -> list[Value]:
    graph, values, draft = trace.function.graph, reading.values, reading.draft
    values |= {x.name: y for x, y in zip(graph.inputs, inputs, strict=False)}
    for outer, inner in graph.captures:
        if outer.dtype == tf.resource:
            dtype = tf.as_dtype(outer._handle_data.shape_and_type[0].dtype)
            outer = tf.raw_ops.ReadVariableOp(resource=outer, dtype=dtype)
        values[inner.name] = as_value(outer.numpy())
    results = tf.nest.flatten(trace.results)
    needed = {y.op for y in results}
    for op in reversed(graph.get_operations()):
        needed.update(x.op for x in _read_by(trace, op) if op in needed)
    for op in (op for op in graph.get_operations() if op in needed and op.type != "Placeholder"):
        draft.origin, names = _origin(trace.origins[op], op), [y.name for y in op.outputs]
        given, layer = [values[x.name] for x in _read_by(trace, op)], draft.origin.layer
        kind = type(layer).__name__ if op in trace.wholes else op.type
        with reading.op(draft.origin.name, kind, names):
            if not (op in trace.wholes or op.type in (*TRANSLATIONS, "BatchToSpaceND")):
                raise Unsupported(LOOP * (op.type.endswith("While")))
            if not any(x is LOST for x in given):
                made = _translated(draft, trace, op, given)
                values |= zip(names, made if isinstance(made, list) else [made], strict=True)
    reading.check("move them out of the model")
    return [values[y.name] for y in results]


def _origin(origin: Origin, op: tf.Operation) -> Origin:
    """A separable convolution is two layers in the file, and a user's own layer may be many."""
    if hasattr(origin.layer, "pointwise_kernel") and _dilated(op, op).type.startswith("Depthwise"):
        return origin._replace(
            name=f"{origin.name}_depthwise", within=(*origin.within, origin.name)
        )
    if (
        origin.layer is None
        or not is_stock(origin.layer)
        or type(origin.layer) is keras.layers.Lambda
    ):
        name = f"{origin.name}_{op.type.lower().removesuffix('v2')}"
        return origin._replace(name=name, within=(*origin.within, origin.name))
    return origin


def _dilated(op: tf.Operation, otherwise: Any = None) -> Any:
    """TensorFlow dilates a convolution by moving parts of its input into the batch, and back."""
    if op.type != "BatchToSpaceND":
        return otherwise
    below = op.inputs[0].op
    return below.inputs[0].op if below.type == "Squeeze" else below


def _read_by(trace: Trace, op: tf.Operation) -> Sequence[tf.Tensor]:
    if op in trace.wholes:
        return trace.wholes[op][0]
    if (convolution := _dilated(op)) is None:
        return op.inputs
    split = convolution.inputs[0].op
    split = split.inputs[0].op if split.type == "ExpandDims" else split
    return [*split.inputs, convolution.inputs[1], op.inputs[2]]


def _translated(draft: Draft, trace: Trace, op: tf.Operation, given: list[Value]) -> Any:
    if op in trace.wholes:
        return trace.wholes[op][1](draft, *given)
    if op.type == "BatchToSpaceND":
        return _dilated_convolution(draft, _dilated(op), *given)
    translate, options = TRANSLATIONS[op.type], {}
    parameters = inspect.signature(translate).parameters
    for each in op.op_def.attr:
        value, counts = op.get_attr(each.name), each.name == "N"
        is_default = op.node_def.attr[each.name] == each.default_value
        if each.name in parameters or ("how" in parameters and each.type != "type"):
            options[each.name] = value.decode() if isinstance(value, bytes) else value
        elif not (is_default or counts or "type" in each.type or each.name.startswith("grad_")):
            raise Unsupported(f"w2l does not know its option {each.name}")
    return translate(draft, *given, **options)


def _dilated_convolution(
    draft: Draft, op: tf.Operation, x: Value, rates: Value, pads: Value, kernel: Value, cuts: Value
) -> Value:
    if op.get_attr("data_format") != b"NHWC":
        raise Unsupported("a dilated convolution with its channels first")
    amounts = np.reshape(np.array(scalars(draft.sub(pads, cuts)), object), (-1, 2))
    kernel = draft.reshaped(kernel, kernel.shape[-x.ndim :])
    axes = [
        dataclasses.replace(Sliding(taps, 1, rate), before=before, after=after)
        for taps, rate, (before, after) in zip(kernel.shape, numbers(rates), amounts, strict=False)
    ]
    translate = operations.convolution if op.type == "Conv2D" else operations.depthwise
    return translate(draft, x, kernel, axes)
