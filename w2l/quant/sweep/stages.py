"""A Keras model of quantized layers as a graph that a sweep can cut. Each op holds a function."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import tensorflow as tf

from w2l.graph.records import Graph, Op, Origin, Tensor
from w2l.graph.sizes import Lengths
from w2l.quant.examples import Examples
from w2l.quant.layers.fake_quant import FakeQuant, Mode
from w2l.quant.layers.recurrent import FloatRecurrent
from w2l.quant.layers.weighted import WeightedLayer
from w2l.quant.lowering.wiring import Stage, Wiring

PASSING = ("Identity", "IdentityN", "StopGradient")
AXES = ("squeeze_dims", "reduction_indices", "dim", "split_dim")  # which raw_ops calls axis


def graph_of(wiring: Wiring, examples: Examples, layers: Collection[WeightedLayer]) -> Graph:
    """Each of `layers` becomes an op for its sums, which holds its float weights as they are now,
    and one for the rest."""
    sample = wiring.run(examples.batch(examples.rows[:1]))
    free = functools.cache(lambda size: Lengths([size]).axes[0])
    tensors: dict[Any, Tensor] = {}
    ops: list[Op] = []

    def tensor(stage: Stage, name: str) -> Tensor:
        sizes = sample[stage].shape if stage in sample else [1] * stage.output.shape.rank
        pairs = list(zip(stage.output.shape, sizes, strict=True))[1:]
        return Tensor(name, (1, *(free(n) if k is None else k for k, n in pairs)), dtype="float32")

    def add(stage: Stage, inputs: Sequence[Tensor], function: Any, **options: Any) -> Tensor:
        origin = Origin(stage.layer.name, layer=stage.layer) if stage.layer else Origin()
        output = tensor(stage, f"stage{len(ops)}")
        ops.append(Op("call", (*inputs,), output, {"function": function, **options}, origin=origin))
        return output

    for number, stage in enumerate(wiring.inputs):
        tensors[stage.output.ref()] = tensor(stage, f"input{number}")
    inputs = {x.name: x for x in tensors.values()}
    for stage in wiring.stages:
        layer, below = stage.layer, [tensors[x.output.ref()] for x in stage.inputs]
        if layer is None and stage.output.op.type in PASSING:
            y = below[0]
        elif layer is None:
            read = _leaves(stage.output, tensors)
            y = add(stage, [tensors[x] for x in read], _replayed(stage.output, read))
        elif layer in layers:
            kernel, bias = (layer.original(name).numpy() for name in ("kernel", "bias"))
            sums = add(stage, below, _sums(layer, kernel, bias), kernel=kernel, gain=1.0)
            y = add(stage, [sums], _rest(layer))
        else:
            y = add(stage, below, _whole(layer))
        tensors[stage.output.ref()] = y
    outputs = {f"output{n}": tensors[y.output.ref()] for n, y in enumerate(wiring.outputs)}
    return Graph(inputs, tuple(ops), outputs)


def activations_in(graph: Graph) -> list[FakeQuant]:
    """With the quantizers of recurrent kernels, whose ranges alone learn here."""
    layers = [op.origin.layer for op in graph.ops]
    found = [x if isinstance(x, FakeQuant) else getattr(x, "output_quant", None) for x in layers]
    found += [x.weight_quant for x in layers if isinstance(x, FloatRecurrent)]
    return [each for each in dict.fromkeys(found) if each]


def _whole(layer: Any) -> Callable[..., tf.Tensor]:
    return lambda training, *xs: layer.call(list(xs) if xs[1:] else xs[0], training=training)


def _sums(layer: WeightedLayer, kernel: Any, bias: Any) -> Callable[..., tf.Tensor]:
    def function(_: bool, x: tf.Tensor) -> tf.Tensor:
        if layer.weight_quant.mode is Mode.FLOAT:
            return layer.products(x, tf.constant(kernel)) + bias
        return layer.products(x, layer.weight_quant(layer.kernel.value)) + layer.bias

    return function


def _rest(layer: WeightedLayer) -> Callable[..., tf.Tensor]:
    return lambda training, y: layer.output_quant.call(layer.activate(y), training=training)


def _leaves(y: tf.Tensor, known: Collection[Any]) -> list[Any]:
    """The stages whose values, or only shapes, a plain op reads."""
    found = ([x.ref()] if x.ref() in known else _leaves(x, known) for x in y.op.inputs)
    return list(dict.fromkeys(leaf for each in found for leaf in each))


def _replayed(y: tf.Tensor, leaves: Sequence[Any]) -> Callable[..., tf.Tensor]:
    def again(y: tf.Tensor, known: dict[Any, tf.Tensor]) -> tf.Tensor:
        if y.ref() in known:
            return known[y.ref()]
        op, given = y.op, iter([again(x, known) for x in y.op.inputs])
        if op.type == "Const":
            return tf.constant(tf.get_static_value(y), y.dtype)
        slots = op.op_def.input_arg
        implied = {name for x in slots for name in (x.type_attr, x.number_attr)}
        arguments = {x.name: op.get_attr(x.name) for x in op.op_def.attr if x.name not in implied}
        for x in slots:
            count = op.get_attr(x.number_attr) if x.number_attr else None
            arguments[x.name] = [next(given) for _ in range(count)] if count else next(given)
        arguments = {"axis" if key in AXES else key: value for key, value in arguments.items()}
        return tf.nest.flatten(getattr(tf.raw_ops, op.type)(**arguments))[y.value_index]

    return lambda _, *xs: again(y, dict(zip(leaves, xs, strict=True)))
