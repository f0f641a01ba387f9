"""Cut a float graph into blocks, and run one in TensorFlow, where it has gradients."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from w2l.graph.records import Graph, Op, Tensor
from w2l.graph.sizes import Size, with_none
from w2l.quant.layers.float_functions import batched, compute
from w2l.readers.float_file import data_in, piece_of, runner_for, weight_count

MOST_BLOCKS = 32
BLOCK_WEIGHTS = (200_000, 20_000_000)  # the least and the most at which a block ends

Values = Mapping[str, np.ndarray]  # by the names of tensors, with an axis in front for the batch


@dataclass(frozen=True, eq=False)
class Block:
    graph: Graph
    layers: Sequence[Op]  # the products that are to learn

    @property
    def specs(self) -> dict[str, tf.TensorSpec]:
        inputs = self.graph.inputs.items()
        return {name: tf.TensorSpec([None, *with_none(x.shape)], x.dtype) for name, x in inputs}

    def given(self, values: Values) -> dict[str, tf.Tensor]:
        return {name: tf.constant(values[name]) for name in self.graph.inputs}

    def __call__(
        self,
        inputs: Mapping[str, tf.Tensor],
        layer: Callable[..., tf.Tensor] | None = None,
        training: bool = False,
    ) -> dict[str, tf.Tensor]:
        """`layer` computes each of `layers`."""
        values = {x: inputs[name] for name, x in self.graph.inputs.items()}
        lengths = {
            size.formula[1]: tf.shape(value)[axis]
            for x, value in values.items()
            for axis, size in enumerate(x.shape, 1)
            if isinstance(size, Size) and size.formula[0] == "length"
        }
        for op in self.graph.ops:
            operands = [values[x] if x in values else batched(x.data) for x in op.inputs]
            if layer and op in self.layers:
                y = _without_own_batch(functools.partial(layer, op), op, operands)
            else:
                y = computed(op, operands, lengths, training)
            values[op.output] = tf.ensure_shape(y, [None, *with_none(op.output.shape)])
        return {name: values[y] for name, y in self.graph.outputs.items()}


def computed(op: Op, operands: Any, lengths: Any = None, training: bool = False) -> tf.Tensor:
    if op.kind != "call":
        return compute(op.kind, operands, op.options, lengths or {})
    return _without_own_batch(functools.partial(op.options["function"], training), op, operands)


def _without_own_batch(function: Callable[..., tf.Tensor], op: Op, operands: Any) -> tf.Tensor:
    """Keras's layers know only of one batch axis."""
    if op.kind != "call":
        return function(*operands)
    return tf.expand_dims(function(*(tf.squeeze(x, 1) for x in operands)), 1)


def on_batches(graph: Graph) -> Callable[[Values], Values]:
    """In LiteRT if it can, which needs less time and memory, and rounds frames as a device does."""
    if any(op.kind == "call" for op in graph.ops):
        block = Block(graph, ())
        traced = tf.function(lambda x: block(x), autograph=False).get_concrete_function(block.specs)
        return lambda values: {k: y.numpy() for k, y in traced(block.given(values)).items()}
    runner = runner_for(graph)

    def run(values: Values) -> Values:
        rows = zip(*(values[name] for name in graph.inputs), strict=True)
        columns = zip(*(runner(list(row)) for row in rows), strict=True)
        return dict(zip(graph.outputs, map(np.stack, columns), strict=True))

    return run


def multiplied(op: Op) -> Tensor:
    """What its kernel reads. A recurrent op's are the first values of its own output."""
    return op.output if op.kind == "recurrent" else op.inputs[0]


def frames_of(x: Tensor) -> int:
    """At the length that the graph was read with."""
    return math.prod(map(int, x.shape[:-1]))


def typical_frames(layers: Collection[Op]) -> int:
    """How many frames the median weight multiplies."""
    frames, sizes = zip(
        *((frames_of(op.output), op.options["kernel"].size) for op in layers), strict=True
    )
    return int(np.quantile(frames, 0.5, weights=sizes, method="inverted_cdf"))


def blocks_of(graph: Graph, layers: Collection[Op]) -> list[Block]:
    """What comes before the first of `layers`, and after the last, is a block with none."""
    least = np.clip(weight_count([*layers]) / MOST_BLOCKS, *BLOCK_WEIGHTS)
    places = [place for place, op in enumerate(graph.ops) if op in layers]
    necks = _necks(graph)
    first = max(neck for neck in necks if neck <= places[0])
    last = min(neck for neck in necks if neck > places[-1])
    cuts = [0, first]
    for neck in (neck for neck in necks if first < neck <= places[-1]):
        if weight_count([op for op in graph.ops[cuts[-1] : neck] if op in layers]) >= least:
            cuts.append(neck)
    cuts = sorted({*cuts, last, len(graph.ops)})
    pieces = [piece_of(graph, start, stop) for start, stop in zip(cuts, cuts[1:], strict=False)]
    blocks, taken = [], set[Op]()
    for piece in (each for each in pieces if each.outputs):
        # A layer that reads only lengths is computed again by each block that needs it.
        own = [op for op in piece.ops if op in layers and op not in taken]
        blocks.append(Block(piece, own))
        taken.update(own)
    return blocks


def _necks(graph: Graph) -> list[int]:
    """The places between ops where all data is in one tensor, such as the residual stream. Outputs
    that are done, and the model's inputs, do not count."""
    data = data_in(graph) - {*graph.inputs.values()}
    waiting = Counter(x for op in graph.ops for x in op.inputs if x in data)
    alive, necks = set[Tensor](), [0]
    for place, op in enumerate(graph.ops, 1):
        waiting.subtract(op.inputs)
        alive = {x for x in (*alive, op.output) if waiting[x] > 0}
        if len(alive) <= 1 and op.output in data:
            necks.append(place)
    return [*necks, len(graph.ops)]
