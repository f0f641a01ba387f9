"""A plan: the quantized layers to build for a model, before any recipe has given them quantizers.

Run folders store it. Axis 0 of every node is the batch, and a size of None is free.
"""

import dataclasses
import functools
import json
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np

from w2l.quant.layers.base import QuantLayer, Shape, every_op
from w2l.quant.layers.fake_quant import FakeQuant
from w2l.quant.layers.float_ops import FloatOps
from w2l.quant.layers.moves import Move
from w2l.readers.from_keras.tracing import TRAINING_ONLY

# Keras's own layers that stay on their input's grid, and so serve as they are.
STOCK_MOVES = (
    *(f"{name}{rank}D" for name in ("MaxPooling", "GlobalMaxPooling") for rank in (1, 2)),
    *(f"{name}{rank}D" for name in ("ZeroPadding", "Cropping") for rank in (1, 2)),
    *("Reshape", "Flatten"),
)


@dataclass(frozen=True, eq=False)
class Node:
    """One layer, and the value that it gives."""

    op: Any  # the class of the layer that computes it; None for an input of the model
    name: str
    inputs: tuple["Node", ...]
    shape: Shape
    options: Mapping[str, Any] = field(default_factory=dict)  # that layer's arguments
    weights: Mapping[str, np.ndarray] = field(default_factory=dict)  # as its `stored` names them
    origin: tuple[str, ...] = ()  # the user's layers that it is part of, or has taken in
    in_float: bool = False  # it is part of a norm or of attention
    placed: FakeQuant | None = None  # the user's own quantizer for its output
    shared: bool = False  # each node of this name is the same layer

    def but(self, **changes: Any) -> "Node":
        return dataclasses.replace(self, **changes)

    @property
    def values(self) -> tuple["Node", ...]:
        """The inputs whose values it reads, and not only their lengths."""
        count = json.loads(self.options["program"])["value_count"] if self.op is FloatOps else None
        return self.inputs[:count]

    def is_a(self, *kinds: type) -> bool:
        return self.op is not None and issubclass(self.op, kinds)

    def layer(self, **more: Any) -> Any:
        """In float, unless `more` holds quantizers."""
        return self.op(**{**self.options, "name": self.name, **more})

    def argument(self, values: Any) -> Any:
        """A layer with one input takes it bare."""
        return list(values) if len(self.inputs) > 1 else values[0]

    def fill(self, layer: Any) -> None:
        for name, value in self.weights.items():
            layer.stored[name].assign(np.broadcast_to(value, layer.stored[name].shape))


def make(op: Any, name: str, *inputs: Node, weights: Any = None, **options: Any) -> Node:
    """A node, with the shape that its layer says it has."""
    node = Node(op, name, inputs, (), options, weights or {})
    layer, shapes = node.layer(), node.argument([x.shape for x in inputs])
    if isinstance(layer, QuantLayer) and not weights:
        layer.build(shapes)
    shape = tuple(layer.compute_output_shape(shapes))
    if any(size is not None and size < 1 for size in shape):
        raise ValueError(f"the input is too short for {name}")
    return node.but(shape=shape)


@dataclass(frozen=True)
class Plan:
    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    output_names: tuple[str, ...] = ("output",)
    bare: frozenset[str] = frozenset()  # the ends that have no batch axis in the file

    @functools.cached_property
    def nodes(self) -> list[Node]:
        """The inputs, and all that the outputs depend on, each after the nodes that it reads."""
        done, pending = dict.fromkeys(self.inputs), list(reversed(self.outputs))
        while pending:
            if missing := [x for x in pending[-1].inputs if x not in done]:
                pending += reversed(missing)
            else:
                done[pending.pop()] = None
        return list(done)

    @functools.cached_property
    def readers(self) -> dict[Node, list[Node | None]]:
        """None stands for the model's caller."""
        found: dict[Node, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for below in node.values:
                found[below].append(node)
        for node in self.outputs:
            found[node].append(None)
        return found

    def rewrite(self, change: Callable[[Node, Node], Node]) -> "Plan":
        """`change` gets each node with its inputs already changed, and that node as it was."""
        new: dict[Node, Node] = {}
        for node in self.nodes:
            new[node] = change(node.but(inputs=tuple(new[x] for x in node.inputs)), node)
        inputs, outputs = (tuple(new[x] for x in end) for end in (self.inputs, self.outputs))
        return dataclasses.replace(self, inputs=inputs, outputs=outputs)

    def to_json(self) -> str:
        """A plan with one input and one output, without its weights' values."""
        places = {node: place for place, node in enumerate(self.nodes)}
        return json.dumps(
            [
                {key: getattr(node, key) for key in ("name", "shape", "origin", "in_float")}
                | {"op": node.op and node.op.__name__, "inputs": [places[x] for x in node.inputs]}
                | ({"shared": True} if node.shared else {})
                | {"options": keras.saving.serialize_keras_object(dict(node.options))}
                for node in self.nodes
            ]
        )

    @classmethod
    def from_json(cls, text: str) -> "Plan":
        ops = {op.__name__: op for op in (*every_op(), *Move.__subclasses__())}
        ops |= {name: getattr(keras.layers, name) for name in (*STOCK_MOVES, *TRAINING_ONLY)}
        nodes: list[Node] = []
        for fields in json.loads(text):
            fields["op"] = fields["op"] and ops[fields["op"]]
            fields["inputs"] = tuple(nodes[place] for place in fields["inputs"])
            fields["options"] = keras.saving.deserialize_keras_object(fields["options"])
            nodes.append(Node(**fields | {k: tuple(fields[k]) for k in ("shape", "origin")}))
        return cls((nodes[0],), (nodes[-1],))
