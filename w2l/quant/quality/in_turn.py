"""Round narrow kernels one after the other, so that each makes up for the errors before it.

Two copies of the examples go through the model side by side: one through the float weights, and one
through those rounded so far. Each layer is then fitted to give the first copy's output from the
second copy's input. Before a residual sum, it also makes up for the error of the other branch.
"""

import dataclasses
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
import tensorflow as tf

from w2l.quant.examples import Examples
from w2l.quant.layers.arithmetic import QuantAdd
from w2l.quant.layers.weighted import WeightedLayer
from w2l.quant.lowering.wiring import Stage, Wiring
from w2l.quant.quality.rounding import Moments, Rounded

HELD_VALUES = 32_000_000  # in the widest tensor, over all the examples

Held = dict[str, tf.Tensor]  # of one batch, by name: the tensors that are still to be read


def round_in_turn(
    wiring: Wiring,
    layers: Collection[WeightedLayer],
    examples: Examples,
    curvatures: Mapping[WeightedLayer, np.ndarray],
) -> dict[WeightedLayer, Rounded]:
    """Leaves the layers as they are. One that is called twice has no turn."""
    uses, pieces, found = Counter(stage.layer for stage in wiring.stages), _Pieces(wiring), {}
    names = [stage.output.name for stage in wiring.inputs]
    batches = map(tf.nest.flatten, _as_many_as_fit(wiring, examples))
    exact = [dict(zip(names, batch, strict=True)) for batch in batches]
    rounded = list(exact)
    for stage in (each for each in wiring.stages if each.layer in layers and uses[each.layer] == 1):
        layer, x, y = stage.layer, stage.inputs[0].output.name, stage.output.name
        beside = [each.output.name for each in _added_to(stage, wiring)]
        advance, moments = pieces.up_to(stage, [x, *beside]), Moments(layer)
        for n, pair in enumerate(zip(exact, rounded, strict=True)):
            exact[n], rounded[n] = theirs, ours = tuple(map(advance, pair))
            wanted = layer.products(theirs[x], layer.kernel.value)
            residual = wanted - layer.products(ours[x], layer.kernel.value)
            for name in (name for name in beside if ours[name].shape == residual.shape):
                residual += theirs[name] - ours[name]
            moments.add(ours[x], residual)
            theirs[y] = layer.activate(wanted + layer.bias)
        found[layer] = result = moments.refitted(curvatures.get(layer))
        for ours in rounded:
            ours[y] = layer.activate(layer.products(ours[x], result.kernel) + result.bias)
    return found


def _as_many_as_fit(wiring: Wiring, examples: Examples) -> Examples:
    """Only a few tensors are held at a time, so the batches can be larger than usual."""
    first = examples.rows[:1]
    widest = max(int(tf.size(x)) for x in wiring.run(examples.batch(first)).values())
    sizes = [sum(x.size for x in row) for row in examples.rows]
    step = int(sum(sizes) * widest / sizes[0] / HELD_VALUES) + 1
    return dataclasses.replace(examples, rows=examples.rows[::step], growth=8 * widest / sizes[0])


def _added_to(stage: Stage, wiring: Wiring) -> list[Stage]:
    readers = wiring.readers[stage]
    if stage.layer.activation or [type(each.layer) for each in readers] != [QuantAdd]:
        return []
    return [each for each in readers[0].inputs if each is not stage]


class _Pieces:
    """Runs the traced graph from one layer's output to the next one's input."""

    def __init__(self, wiring: Wiring) -> None:
        self._graph = graph = wiring.inputs[0].output.graph
        self._definition = graph.as_graph_def()
        self._places = {op.name: place for place, op in enumerate(graph.get_operations())}
        self._held = [stage.output.name for stage in wiring.inputs]
        self._last_read = dict.fromkeys(self._held, 0)  # of each tensor that depends on the input
        # What the trace returns comes last, and keeps no tensor alive here.
        end = max(self._places[stage.output.op.name] for stage in wiring.stages)
        for place, op in enumerate(graph.get_operations()[: end + 1]):
            if read := [x.name for x in op.inputs if x.name in self._last_read]:
                self._last_read |= dict.fromkeys([*read, *(y.name for y in op.outputs)], place)

    def up_to(self, stage: Stage, also: Sequence[str]) -> Callable[[Held], Held]:
        """The caller adds the stage's own output to the result."""
        here, given = self._places[stage.output.op.name], self._held
        later = (name for name, last in self._last_read.items() if last > here)
        live = [name for name in later if self._places[name.partition(":")[0]] < here]
        wanted, self._held = list(dict.fromkeys([*live, *also])), [*live, stage.output.name]

        def run(*values: tf.Tensor) -> list[tf.Tensor]:
            weights = {inner.name: tf.identity(outer) for outer, inner in self._graph.captures}
            feeds = weights | dict(zip(given, values, strict=True))
            return list(tf.graph_util.import_graph_def(self._definition, feeds, wanted))

        specs = [
            tf.TensorSpec(x.shape, x.dtype) for x in map(self._graph.get_tensor_by_name, given)
        ]
        piece = tf.function(run, autograph=False).get_concrete_function(*specs)
        return lambda held: dict(zip(wanted, piece(*map(held.get, given)), strict=True))
