"""From a plan to a Keras model of the same layers that one would place by hand."""

import functools
import itertools
import math
from typing import Any

import keras
import tensorflow as tf

from w2l.errors import InputError
from w2l.quant.conversion import placing
from w2l.quant.conversion.plan import Node, Plan
from w2l.quant.conversion.recipe import Recipe
from w2l.quant.layers.activations import QuantReLU
from w2l.quant.layers.attention import QuantSoftmax
from w2l.quant.layers.base import OneInputLayer, QuantLayer
from w2l.quant.layers.fake_quant import FakeQuant
from w2l.quant.layers.float_ops import FloatEnd
from w2l.quant.layers.recurrent import FloatRecurrent
from w2l.quant.layers.weighted import WeightedLayer
from w2l.readers.from_keras import ends
from w2l.readers.source import in_form


def build(
    plan: Plan, recipe: Recipe, name: str, reversible: bool = False, forms: Any = (None, None)
) -> keras.Model:
    """Its ranges are yet to be calibrated. `reversible` goes to the layers with weights.

    `forms` says how the model takes its inputs and gives its outputs, as `in_form` takes it.
    """
    if recipe.products_only:
        plan = placing.with_channel_scales(plan, recipe)
    builder = _Builder(plan, recipe, reversible)
    for node in plan.nodes:
        try:
            builder.add(node)
        except ValueError as error:
            raise InputError(f"cannot quantize {node.name}: {str(error).strip()}") from error
    outputs = [builder.finish(*end) for end in zip(plan.outputs, plan.output_names, strict=True)]
    recipe.check_names()
    inputs = [builder.inputs[node] for node in plan.inputs]
    return keras.Model(in_form(forms[0], inputs), in_form(forms[1], outputs), name=name)


class _Builder:
    def __init__(self, plan: Plan, recipe: Recipe, reversible: bool) -> None:
        self.plan, self.recipe, self.reversible = plan, recipe, reversible
        self.floats = placing.float_nodes(plan, recipe)
        self.inputs: dict[Node, Any] = {}
        self.raw: dict[Node, Any] = {}  # each node's output, as its layer gives it
        self.rounded: dict[Node, tuple[Any, FakeQuant]] = {}  # and on a grid, with its quantizer
        self.names: dict[Node, str] = {}
        self.shared: dict[str, Any] = {}
        weighted = [node for node in plan.nodes if node.is_a(WeightedLayer)]
        weighted = [node for node in weighted if node not in self.floats]
        self.edges = {*weighted[:1], *weighted[-1:]}
        ranged = [n for n in plan.nodes if n.is_a(QuantLayer) and not self._is_last_softmax(n)]
        self.last = ranged[-1] if ranged else None
        self.is_single = len(plan.output_names) == 1

    @functools.cache  # noqa: B019 (a builder lives for one call)
    def _only_moves_follow(self, node: Node) -> bool:
        readers = self.plan.readers[node]
        return all(
            not x or (not x.is_a(QuantLayer) and self._only_moves_follow(x)) for x in readers
        )

    def _is_last_softmax(self, node: Node) -> bool:
        """It needs no range, and a loss can then take the log of a small probability."""
        plain = node.op is QuantSoftmax and not node.placed and node not in self.floats
        return plain and self._only_moves_follow(node)

    def _quantizer(self, node: Node) -> FakeQuant:
        name = f"{self.names[node]}.output"
        if node.placed:
            return _copy(node.placed)
        if node.op is None:
            alone = len(self.plan.inputs) == 1
            return self.recipe.activation("input" if alone else f"{node.name}.input", edge=True)
        if getattr(node.op, "fixed_range", None) and node not in self.floats:
            return node.op.standard_output(name)
        return self.recipe.activation(name, edge=node is self.last)

    def _on_grid(self, node: Node) -> tuple[Any, FakeQuant]:
        if node not in self.rounded:
            quantizer = self._quantizer(node)
            self.rounded[node] = quantizer(self.raw[node]), quantizer
        return self.rounded[node]

    def add(self, node: Node) -> None:
        numbered = (f"{node.name}_{count}" for count in itertools.count(2))
        taken = {*self.names.values(), *(["input", "model_input"] if node.op else [])}
        name = next(x for x in itertools.chain([node.name], numbered) if x not in taken)
        self.names[node] = name
        if not self.is_single and name in self.plan.output_names and not self._gives(node, name):
            name += "_inner"
        if node.op is None:
            bare = node.name in map(ends.for_keras, self.plan.bare)
            self.raw[node] = self.inputs[node] = ends.input_tensor(node.name, node.shape, bare)
            if "input" in self.recipe.keep_float:
                self.raw[node] = FloatEnd(name=f"{name}_float")(self.raw[node])
        elif node in self.floats or self._is_after_softmax(node):
            layer = self._layer(node, name, **self._for_a_loop(node))
            lengths = [self.inputs[x] for x in node.inputs[len(node.values) :]]
            self.raw[node] = layer(node.argument([*(self.raw[x] for x in node.values), *lengths]))
            node.fill(layer)
            if not node.is_a(QuantLayer) and (grid := self._shared_grid(node)):
                self.rounded[node] = self.raw[node], grid
        else:
            self._add_integer(node, name)
        if node.placed or (node.op is None and node not in self.floats):
            self.raw[node] = self._on_grid(node)[0]

    def _layer(self, node: Node, name: str, **quantizers: Any) -> Any:
        if not node.shared:
            return node.layer(name=name, **quantizers)
        if node.name not in self.shared:
            self.shared[node.name] = node.layer(name=name, **quantizers)
        return self.shared[node.name]

    def _for_a_loop(self, node: Node) -> dict[str, FakeQuant]:
        """It computes in float, but its kernel is rounded."""
        if node.op is not FloatRecurrent or {node.name, *node.origin} & {*self.recipe.keep_float}:
            return {}
        name = f"{self.names[node]}.weights"
        return {"weight_quant": self.recipe.weights(name, pointwise=True, per_channel=True)}

    def _on_shared_grid(self, node: Node, name: str) -> tuple[Any, FakeQuant]:
        """A layer reads one grid, so each tensor that it is called on moves to that one first."""
        (x, below), known = self._on_grid(node.inputs[0]), self.shared.get(node.name)
        grid = known.input_quants[0] if known else self.recipe.activation(f"{name}.input")
        move = QuantReLU(
            activation=None, input_quant=below, output_quant=grid, name=f"{name}_input"
        )
        return move(x), grid

    def _gives(self, node: Node, name: str) -> bool:
        result = self.plan.outputs[self.plan.output_names.index(name)]
        return result is node and (self.recipe.products_only or node not in self.floats)

    def _shared_grid(self, move: Node) -> FakeQuant | None:
        tensor, quantizer = self.rounded.get(move.inputs[0], (None, None))
        return quantizer if tensor is self.raw[move.inputs[0]] else None

    def _is_after_softmax(self, node: Node) -> bool:
        below = node.inputs[0] if node.op and not node.is_a(QuantLayer) else None
        return bool(below and (self._is_last_softmax(below) or self._is_after_softmax(below)))

    def _add_integer(self, node: Node, name: str) -> None:
        given_on = (
            [self._on_shared_grid(node, name)] if node.shared else map(self._on_grid, node.inputs)
        )
        tensors, below = zip(*given_on, strict=True)
        if self._is_last_softmax(node):
            self.raw[node] = keras.layers.Softmax(name=name, dtype="float32")(tensors[0])
            return
        given: dict[str, Any] = {}
        if node.is_a(WeightedLayer):
            given["reversible"] = self.reversible
            given["weight_quant"] = self.recipe.weights(
                f"{self.names[node]}.weights", node in self.edges, _is_pointwise(node)
            )
        if node.is_a(QuantLayer):
            one = node.is_a(OneInputLayer)
            given |= {"input_quant": below[0]} if one else {"input_quants": below}
            given["output_quant"] = self._quantizer(node)
        if "signed" in node.options:
            given["signed"] = self.recipe.per_channel
        layer = self._layer(node, name, **given)
        self.raw[node] = layer(node.argument(tensors))
        self.rounded[node] = self.raw[node], getattr(layer, "output_quant", below[0])
        node.fill(layer)
        if not layer.trainable:
            layer.trainable = False  # reaches the quantizers, which the constructor does not

    def finish(self, node: Node, name: str) -> Any:
        in_float = self.recipe.products_only or "output" in self.recipe.keep_float
        unrounded = in_float or self._is_last_softmax(node) or self._is_after_softmax(node)
        y = self.raw[node] if unrounded else self._on_grid(node)[0]
        if "output" in self.recipe.keep_float:
            y = FloatEnd(name=f"{ends.for_keras(name)}_float")(y)
        return ends.named_output(y, name, self.is_single, name in self.plan.bare)


def _is_pointwise(node: Node) -> bool:
    options = node.options
    sizes = tf.nest.flatten([options.get(key, 1) for key in ("kernel_size", "strides", "groups")])
    return placing.is_product(node) and math.prod(sizes) == 1 and not options.get("depthwise")


def _copy(placed: FakeQuant) -> FakeQuant:
    quantizer = FakeQuant(**placed.get_config())
    quantizer.build(placed.range_min.shape)
    for ours, theirs in zip(quantizer.weights, placed.weights, strict=True):
        ours.assign(theirs)
    return quantizer
