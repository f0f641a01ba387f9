"""From a float graph to a Keras model of the same layers that one would place by hand."""

import functools
import math
from collections import Counter
from typing import Any

import keras
import tensorflow as tf

from w2l.errors import InputError
from w2l.quant.conversion import naming, placing
from w2l.quant.conversion.graph import Graph, Node
from w2l.quant.conversion.recipe import Recipe
from w2l.quant.layers.attention import QuantSoftmax
from w2l.quant.layers.base import OneInputLayer, QuantLayer
from w2l.quant.layers.fake_quant import FakeQuant
from w2l.quant.layers.weighted import WeightedLayer


def build(graph: Graph, recipe: Recipe, name: str, reversible: bool = False) -> keras.Model:
    """Its ranges are yet to be calibrated. `reversible` goes to the layers with weights."""
    if recipe.products_only:
        graph = placing.with_channel_scales(graph, recipe)
    builder = _Builder(graph, recipe, reversible)
    for node in graph.nodes:
        try:
            builder.add(node)
        except ValueError as error:
            raise InputError(f"cannot quantize {node.name}: {str(error).strip()}") from error
    results = zip(tf.nest.flatten(graph.outputs), graph.output_names, strict=True)
    outputs = tf.nest.pack_sequence_as(graph.outputs, [builder.finish(*end) for end in results])
    recipe.check_names()
    return keras.Model(tf.nest.map_structure(builder.inputs.get, graph.inputs), outputs, name=name)


class _Builder:
    def __init__(self, graph: Graph, recipe: Recipe, reversible: bool) -> None:
        self.graph, self.recipe, self.reversible = graph, recipe, reversible
        self.floats = placing.float_nodes(graph, recipe)
        self.inputs: dict[Node, Any] = {}
        self.raw: dict[Node, Any] = {}  # each node's output, as its layer gives it
        self.rounded: dict[Node, tuple[Any, FakeQuant]] = {}  # and on a grid, with its quantizer
        self.names: dict[Node, str] = {}
        self.taken: Counter[str] = Counter()
        weighted = [node for node in graph.nodes if node.is_a(WeightedLayer)]
        weighted = [node for node in weighted if node not in self.floats]
        self.edges = {*weighted[:1], *weighted[-1:]}
        ranged = [n for n in graph.nodes if n.is_a(QuantLayer) and not self._is_last_softmax(n)]
        self.last = ranged[-1] if ranged else None
        self.is_single = len(graph.output_names) == 1

    @functools.cache  # noqa: B019 (a builder lives for one call)
    def _only_moves_follow(self, node: Node) -> bool:
        readers = self.graph.readers[node]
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
            alone = len(tf.nest.flatten(self.graph.inputs)) == 1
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
        self.taken[node.name] += 1
        count = self.taken[node.name]
        self.names[node] = name = node.name if count == 1 else f"{node.name}_{count}"
        if not self.is_single and name in self.graph.output_names and not self._gives(node, name):
            name += "_inner"
        if node.op is None:
            self.raw[node] = self.inputs[node] = naming.input_tensor(node.name, node.shape)
        elif node in self.floats or self._is_after_softmax(node):
            layer = node.layer(name=name)
            self.raw[node] = layer(node.argument([self.raw[x] for x in node.inputs]))
            node.fill(layer)
            if not node.is_a(QuantLayer) and (grid := self._shared_grid(node)):
                self.rounded[node] = self.raw[node], grid
        else:
            self._add_integer(node, name)
        if node.placed or (node.op is None and node not in self.floats):
            self.raw[node] = self._on_grid(node)[0]

    def _gives(self, node: Node, name: str) -> bool:
        result = tf.nest.flatten(self.graph.outputs)[self.graph.output_names.index(name)]
        return result is node and (self.recipe.products_only or node not in self.floats)

    def _shared_grid(self, move: Node) -> FakeQuant | None:
        tensor, quantizer = self.rounded.get(move.inputs[0], (None, None))
        return quantizer if tensor is self.raw[move.inputs[0]] else None

    def _is_after_softmax(self, node: Node) -> bool:
        below = node.inputs[0] if node.op and not node.is_a(QuantLayer) else None
        return bool(below and (self._is_last_softmax(below) or self._is_after_softmax(below)))

    def _add_integer(self, node: Node, name: str) -> None:
        tensors, below = zip(*map(self._on_grid, node.inputs), strict=True)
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
        layer = node.layer(name=name, **given)
        self.raw[node] = layer(node.argument(tensors))
        self.rounded[node] = self.raw[node], given.get("output_quant", below[0])
        node.fill(layer)
        if not layer.trainable:
            layer.trainable = False  # reaches the quantizers, which the constructor does not

    def finish(self, node: Node, name: str) -> Any:
        bare = self.recipe.products_only or "output" in self.recipe.keep_float
        if bare or self._is_last_softmax(node) or self._is_after_softmax(node):
            return naming.named_output(self.raw[node], name, self.is_single)
        return naming.named_output(self._on_grid(node)[0], name, self.is_single)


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
