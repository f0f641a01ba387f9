"""Call a Keras model on symbolic tensors, and note which layer each TensorFlow op comes from.

So the graph is what the model computes, whatever arguments its layers were given. A few layers are
taken whole: those that only training needs, recurrent ones, and norms, which are many ops.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers as stock

from w2l.graph.draft import Draft
from w2l.graph.recording import Unsupported, Value
from w2l.graph.records import Origin
from w2l.readers.from_keras import recurrent

TRAINING_ONLY = (
    *("Dropout", "SpatialDropout1D", "SpatialDropout2D", "AlphaDropout"),
    *("GaussianDropout", "GaussianNoise", "ActivityRegularization"),
)
Whole = Callable[..., Any]  # takes the draft and the layer's inputs


def is_stock(op: Any) -> bool:
    """Whether its `call` is Keras's own. A subclass that only sets arguments still is."""
    return bool(type(op).call.__module__.startswith("keras."))


def _calls_of(layer: Any) -> list[Any]:
    """The `training` of each call in a Functional model. Keras has no public way to ask."""
    return [node.arguments.kwargs.get("training") for node in layer._inbound_nodes]


class Trace:
    """`marks` are layers to keep as they are. With `freed`, the model was built for one length."""

    def __init__(self, marks: tuple[type, ...], freed: bool) -> None:
        self.origins: dict[tf.Operation, Origin] = {}
        self.wholes: dict[tf.Operation, tuple[list[tf.Tensor], Whole]] = {}  # by their last ops
        self._marks, self._freed, self._trains = marks, freed, True
        self.failed_in = ""

    def record(self, model: keras.Layer, specs: Any) -> None:
        self._stack = [Origin(model.name)]

        def call(inputs: Any) -> Any:
            with self._watching(model):
                self.results = model(inputs)
            self._note_ops()
            return self.results

        inlining = tf.config.functions_run_eagerly()
        tf.config.run_functions_eagerly(True)  # so that inner functions leave their ops here
        try:
            self.function = tf.function(call, autograph=False).get_concrete_function(specs)
        finally:
            tf.config.run_functions_eagerly(inlining)

    @contextlib.contextmanager
    def _watching(self, model: keras.Layer) -> Iterator[None]:
        layers = model._flatten_layers()
        inner = (op for layer in layers for op in getattr(layer, "operations", ()))
        with contextlib.ExitStack() as undo:
            for op in dict.fromkeys([*layers, *inner]):
                for name, wrap in (("call", self._called), ("activation", self._activated)):
                    before, function = vars(op).get(name), getattr(op, name, None)
                    if callable(function) and not isinstance(function, keras.Layer):
                        undo.callback(_restore, op, name, before)
                        watched = functools.partial(wrap, op, function)
                        vars(op)[name] = functools.wraps(function)(watched)
            yield

    def _note_ops(self) -> None:
        for op in tf.compat.v1.get_default_graph().get_operations()[len(self.origins) :]:
            self.origins[op] = self._stack[-1]

    @contextlib.contextmanager
    def _inside(self, name: str, layer: Any) -> Iterator[None]:
        self._note_ops()
        outer, trains = self._stack[-1], self._trains
        self._stack.append(Origin(name, (*outer.within, outer.name), layer))
        self._trains &= not (_calls_of(layer) and all(x is False for x in _calls_of(layer)))
        try:
            yield
            self._note_ops()
        except Exception:
            self.failed_in = self.failed_in or name
            raise
        finally:
            self._stack.pop()
            self._trains = trains

    def _activated(self, layer: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
        own = isinstance(layer, stock.Activation)
        with self._inside(self._stack[-1].name + "_activation" * (not own), layer):
            return function(*args, **kwargs)

    def _called(self, op: Any, call: Any, *args: Any, **kwargs: Any) -> Any:
        outer, name = self._stack[-1], op.name
        if isinstance(outer.layer, stock.TimeDistributed):
            name = outer.name
        elif isinstance(outer.layer, keras.Layer) and not isinstance(outer.layer, keras.Model):
            is_part = is_stock(outer.layer) and op is not getattr(outer.layer, "activation", None)
            name = f"{outer.name}_{name}" if is_part else name
        with self._inside(name, op):
            if isinstance(op, stock.RNN) and is_stock(op):
                return self._recurrent(op, call, *args, **kwargs)
            if (whole := self._whole(op, *args[:1], **kwargs)) is not None:
                y = tf.identity(call(*args, **kwargs))
                self.wholes[y.op] = tf.nest.flatten(args)[:1], whole
                return y
            if type(op) is stock.TimeDistributed and kwargs.get("mask") is None:
                return op.layer(args[0][0])[None]  # its own call is a loop over time
            if type(op) is stock.Reshape and self._freed:
                return _reshaped(op, args[0])
            return call(*args, **kwargs)

    def _recurrent(
        self, layer: Any, call: Any, sequences: Any, initial_state: Any = None, **kwargs: Any
    ) -> Any:
        results = call(sequences, initial_state=initial_state, **kwargs)
        ends = tf.identity_n(tf.nest.flatten(results))
        given = [x for x in tf.nest.flatten([sequences, initial_state]) if x is not None]
        whole = functools.partial(recurrent.translated, layer, kwargs.get("mask") is not None)
        self.wholes[ends[0].op] = list(map(tf.convert_to_tensor, given)), whole
        return tf.nest.pack_sequence_as(results, ends)

    def _whole(self, layer: Any, x: Any = None, **kwargs: Any) -> Whole | None:
        if isinstance(layer, self._marks):
            return lambda draft, x: draft.op("mark", x, layer=layer)
        if not (is_stock(layer) and tf.is_tensor(x)):
            return None
        kind = next(k for k in type(layer).__mro__ if k.__module__.startswith("keras.")).__name__
        if kwargs.get("training") and (kind in TRAINING_ONLY or kind == "BatchNormalization"):
            return functools.partial(_refused, "it is called with training=True")
        if kind in TRAINING_ONLY:
            return (lambda draft, x: draft.op("mark", x, layer=layer)) if self._trains else _same
        if kind == "LayerNormalization" and not layer.rms_scaling:
            return functools.partial(_layer_norm, layer)
        if kind == "GroupNormalization" and kwargs.get("mask") is None:
            return functools.partial(_group_norm, layer)
        return None


def _restore(op: Any, name: str, before: Any) -> None:
    vars(op).pop(name) if before is None else vars(op).update({name: before})


def _same(draft: Draft, x: Value) -> Value:
    return x


def _refused(cause: str, draft: Draft, x: Value) -> Value:
    raise Unsupported(cause)


def _reshaped(layer: Any, x: tf.Tensor) -> tf.Tensor:
    """A Reshape that spells out the length of an axis must give way when that axis is freed."""
    target = list(layer.target_shape)
    for fixed, now in zip(layer.input.shape[1:], x.shape[1:], strict=False):
        if now is None and fixed in target and -1 not in target:
            target[target.index(fixed)] = -1
    return tf.reshape(x, [1, *target])


def _affine(layer: Any, draft: Draft, x: Value, axes: Any) -> Value:
    shape = [size if axis in np.mod(axes, x.ndim) else 1 for axis, size in enumerate(x.shape)]
    for kind, values in (("mul", layer.gamma), ("add", layer.beta)):
        x = x if values is None else draft.op(kind, x, np.array(values).reshape(shape))
    return x


def _layer_norm(layer: Any, draft: Draft, x: Value) -> Value:
    return _affine(layer, draft, draft.normed(x, layer.axis, layer.epsilon), layer.axis)


def _group_norm(layer: Any, draft: Draft, x: Value) -> Value:
    groups = x.shape[layer.axis] if layer.groups == -1 else layer.groups
    y = draft.along(x, layer.axis, lambda x: draft.group_normed(x, groups, layer.epsilon))
    return _affine(layer, draft, y, [layer.axis])
