"""Walk a Keras model's layers and ops. All that leans on Keras's private parts is here.

Calling a subclassed layer on symbolic tensors gives its real layers and `keras.ops`, so one walk
serves Functional models, subclassed ones, and any of Keras's layers that is built from others.
"""

import inspect
import re
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l.quant.conversion import naming
from w2l.quant.conversion.draft import RECURRENT, Draft, refusal
from w2l.quant.conversion.free_axes import WrongLength, read_at_two_lengths
from w2l.quant.conversion.from_keras import layers, operations
from w2l.quant.conversion.graph import TRAINING_ONLY, Graph, Node, Unsupported
from w2l.quant.layers.base import every_op
from w2l.quant.layers.fake_quant import FakeQuant

# Multiples of every usual stride. A shorter pair serves a model with a table of positions.
LENGTHS = ((2880, 5760), (480, 960), (240, 480), (96, 192), (24, 48))
BATCH = 7  # any size will do that is not likely to be another axis's


def read_keras(model: keras.Model, specs: Any) -> Graph:
    """`specs` has a `tf.TensorSpec` for each input. It may free an axis that the model fixed."""
    inputs, outputs = naming.ends(model)
    names = naming.names_of(specs, "input", inputs)
    batch = (inputs is not None and model.inputs[0].shape[0]) or BATCH

    def read(length: int) -> Graph:
        reader = KerasReader(batch)
        sources = [
            Node(None, naming.for_keras(name), (), (None, *(n or length for n in spec.shape[1:])))
            for name, spec in zip(names, tf.nest.flatten(specs), strict=True)
        ]
        for name in names:
            reader.unique(name)
        sources = tf.nest.pack_sequence_as(specs, sources)
        results = reader.model(model, sources)
        if reader.faults:
            raise refusal(reader.faults)
        return Graph(sources, results, tuple(naming.names_of(results, "output", outputs)))

    if all(None not in spec.shape[1:] for spec in tf.nest.flatten(specs)):
        return read(0)
    return read_at_two_lengths(read, LENGTHS)


class KerasReader(Draft):
    def __init__(self, batch: int) -> None:
        super().__init__()
        self.batch = batch
        self.faults: list[str] = []
        self.trains = True  # False inside a call with training=False
        self.stock_shape: tuple[int | None, ...] = ()  # of the input that the user's model had here

    def model(self, model: keras.Model, inputs: Any) -> Any:
        self.name = model.name
        if naming.ends(model)[0] is None:
            return self._guarded(model, (inputs,), {}, lambda: self._opened(model, (inputs,), {}))
        return self._functional(model, inputs)

    def _functional(self, model: keras.Model, given: Any) -> Any:
        inputs, outputs = naming.ends(model)
        if isinstance(given, dict) and not isinstance(inputs, dict):
            given = [given[tensor.name] for tensor in model.inputs]
        return self._walk(outputs, zip(model.inputs, tf.nest.flatten(given), strict=True), None)

    def _walk(self, outputs: Any, given: Any, op_name: Callable[[Any], str] | None) -> Any:
        known = {id(tensor): node for tensor, node in given}

        def value(x: Any) -> Any:
            if isinstance(x, keras.KerasTensor):
                return known[id(x)]
            return np.asarray(x) if isinstance(x, keras.Variable | tf.Tensor | tf.Variable) else x

        pending = [x for x in keras.tree.flatten(outputs) if isinstance(x, keras.KerasTensor)][::-1]
        while pending:
            if id(pending[-1]) in known:
                pending.pop()
                continue
            # Keras has no public way to ask which call made a tensor.
            op, number, _ = getattr(pending[-1], "_keras_history", (None, 0, 0))
            if op is None or not (call := op._inbound_nodes[number]).input_tensors:
                raise Unsupported("it reads a tensor that is none of its inputs")
            if missing := [x for x in call.input_tensors if id(x) not in known]:
                pending += reversed(missing)
                continue
            args, kwargs = keras.tree.map_structure(
                value, (call.arguments.args, call.arguments.kwargs)
            )
            self.stock_shape = call.input_tensors[0].shape
            name = op_name(op) if op_name and not isinstance(op, keras.Layer) else op.name
            made = tf.nest.flatten(self.visit(op, name, args, kwargs, call.outputs))
            known |= dict(zip(map(id, call.outputs), made, strict=True))
        return keras.tree.map_structure(value, outputs)

    def visit(self, op: Any, name: str, args: Any, kwargs: Any, outputs: Any = None) -> Any:
        outer, kwargs = (self.name, self.origin, self.trains), dict(kwargs)
        self.name = name
        self.trains &= kwargs.pop("training", None) is not False
        try:
            return self._guarded(
                op, args, kwargs, lambda: self._translated(op, args, kwargs), outputs
            )
        finally:
            self.name, self.origin, self.trains = outer

    def _guarded(self, op: Any, args: Any, kwargs: Any, read: Any, outputs: Any = None) -> Any:
        """Note a fault and go on with a stand-in, so that one message can name them all."""
        name = self.name
        try:
            return read()
        except Unsupported as fault:
            self.faults.append(f"{name} ({fault})")
        except WrongLength:
            raise
        except (ValueError, TypeError) as error:
            if not self.faults:
                raise WrongLength(f"cannot quantize {name}: {_first_line(error)}") from error
        if outputs is None:
            raise refusal(self.faults)
        return [Node(None, name, (), (None, *(n or 480 for n in y.shape[1:]))) for y in outputs]

    def _translated(self, op: Any, args: Any, kwargs: Any) -> Any:
        kind = _stock_kind(op)
        if isinstance(op, keras.layers.RNN | keras.layers.Bidirectional):
            raise Unsupported(f"{type(op).__name__}: {RECURRENT}")
        if kind and (kind in TRAINING_ONLY or _only_augments(op)) and not self.trains:
            return args[0]
        if kwargs.get("mask", None) is None:
            kwargs.pop("mask", None)
        table = layers.TRANSLATIONS if isinstance(op, keras.Layer) else operations.TRANSLATIONS
        if translate := table.get(kind) or _by_its_own_class(kind):
            if getattr(op, "data_format", None) == "channels_first":
                return self.along(args[0], 1, lambda x: translate(self, op, x, *args[1:], **kwargs))
            return translate(self, op, *args, **kwargs)
        if _only_augments(op):
            return args[0]
        if not isinstance(op, keras.Layer):
            raise Unsupported(type(op).__name__)
        self.origin += (self.name,)
        if isinstance(op, keras.Model) and naming.ends(op)[0] is not None and _is_stock(op):
            return self._functional(op, args[0])
        return self._opened(op, args, kwargs)

    def _opened(self, layer: Any, args: Any, kwargs: Any) -> Any:
        """Read a layer by calling it. Its ops are named for it."""
        if "training" in inspect.signature(layer.call).parameters and len(args) == 1:
            kwargs = kwargs | {"training": None}  # a default of False would switch its dropout off
        name = self.name

        def op_name(op: Any) -> str:
            return f"{name}_{re.sub('(?<=.)(?=[A-Z])', '_', type(op).__name__).lower()}"

        try:
            return self._called(layer.call, args, kwargs, op_name, build=layer)
        except Unsupported as fault:
            raise Unsupported(f"{type(layer).__name__}: {fault}") from fault

    def activated(self, function: Any, x: Node, name: str) -> Node:
        if isinstance(function, keras.Layer):
            return self.visit(function, function.name, (x,), {})
        if function is keras.activations.hard_silu:  # which alone refuses a symbolic tensor
            function = keras.ops.hard_silu
        return self._called(function, (x,), {}, lambda _: name)

    def symbolic(self, x: Any) -> Any:
        is_node = isinstance(x, Node)
        return keras.KerasTensor((self.batch, *x.shape[1:]), "float32") if is_node else x

    def _called(
        self, function: Any, args: Any, kwargs: Any, op_name: Any, build: Any = None
    ) -> Any:
        given = keras.tree.map_structure(self.symbolic, (tuple(args), kwargs))
        pairs = zip(keras.tree.flatten(given), keras.tree.flatten((args, kwargs)), strict=True)
        try:
            if build is not None and not build.built:
                build(*given[0], **given[1])
            outputs = function(*given[0], **given[1])
        except Exception as error:  # a user's code may raise anything
            if "KerasTensor" in str(error) or not isinstance(error, ValueError):
                cause = f"it cannot be called symbolically: {_first_line(error)}"
                raw = "TensorFlow function" in str(error)
                raise Unsupported("it calls tf, and not keras.ops" if raw else cause) from error
            raise
        return self._walk(outputs, [pair for pair in pairs if isinstance(pair[1], Node)], op_name)


def _first_line(error: Exception) -> str:
    lines = [line for line in re.sub(r"\x1b\[\d*m", "", str(error)).splitlines() if line.strip()]
    causes = [line for line in lines if not line.startswith("Exception encountered")]
    return causes[0].strip()[:200] if causes else type(error).__name__


def _is_stock(op: Any) -> bool:
    """Whether its `call` is Keras's own. A subclass that only sets arguments still is."""
    return bool(type(op).call.__module__.startswith("keras."))


def _stock_kind(op: Any) -> str:
    if isinstance(op, FakeQuant):
        return "FakeQuant"
    ours = (kind for kind in type(op).__mro__ if kind.__module__.startswith("keras."))
    return next(ours).__name__ if _is_stock(op) else ""


def _only_augments(op: Any) -> bool:
    kind = _stock_kind(op)
    return kind.startswith("Random") and kind != "RandomCrop"


def _by_its_own_class(kind: str) -> Any:
    """An op whose class in `layers/` lists this Keras name."""
    for op in every_op():
        if kind in op.keras_names:
            arguments = op.keras_names[kind].items()
            return lambda reader, stock, x, op=op, arguments=arguments: reader.add(
                op, x, **{ours: getattr(stock, theirs) for ours, theirs in arguments}
            )
    return None
