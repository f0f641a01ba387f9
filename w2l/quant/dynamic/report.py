"""Where a dynamic model loses most, and what would win it back."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from w2l.graph.dynamic import Codes, at_eight_bits
from w2l.graph.records import Graph, Op
from w2l.quant.dynamic.model import DynamicModel
from w2l.quant.quality.fidelity import Figure
from w2l.quant.quality.report import SUSPECTS, Advice, Culprit, Report, best_first
from w2l.readers.float_file import outputs_of, release
from w2l.readers.source import Row

MOST_ROWS = 200  # of a layer's input, for its own error


def noisiest(model: DynamicModel, row: Row) -> list[Op]:
    """The rounded layers, by the error that each adds to its own output."""
    floats = {op.output: op for op in model.in_float.ops}
    rounded = [op for op in model.graph.ops if isinstance(op.options.get("kernel"), Codes)]
    dense = [op for op in rounded if op.kind == "dense"]
    taps = {x.name: x for op in dense for x in (op.inputs[0], op.output)}
    tapped = Graph(model.graph.inputs, model.graph.ops, taps or model.graph.outputs).pruned()
    values = dict(zip(taps, outputs_of(tapped, [row])[0], strict=False))

    def noise(op: Op) -> float:
        x, y = (values[t.name].reshape(-1, t.shape[-1]) for t in (op.inputs[0], op.output))
        step, before = len(x) // MOST_ROWS + 1, floats[op.output].options
        wanted = x[::step] @ before["kernel"] * before["gain"] + before["bias"]
        release([floats[op.output]])
        return float(np.mean((y[::step] - wanted) ** 2) / (np.var(wanted) + 1e-30))

    return sorted(dense, key=noise, reverse=True) + [op for op in rounded if op not in dense]


def report(model: DynamicModel, rows: Sequence[Row], figure: Figure) -> Report:
    names, floats = [*model.graph.outputs], {op.output: op for op in model.in_float.ops}
    expected = outputs_of(model.in_float, rows)

    def score(graph: Graph, changed: Mapping[Any, Op]) -> float:
        mixed = Graph(
            graph.inputs, tuple(changed.get(op.output, op) for op in graph.ops), graph.outputs
        )
        return Figure.of(expected, outputs_of(mixed, rows), names).snr_db

    alone = {
        op: score(model.in_float, {op.output: op}) for op in noisiest(model, rows[0])[:SUSPECTS]
    }
    worst, as_it_is, advice = sorted(alone, key=alone.__getitem__), score(model.graph, {}), []
    for op in worst[:3]:
        name, before = op.origin.name, floats[op.output]
        if op.options["kernel"].bits == 8:
            action, better = f'keep {name} in float: keep_float=["{name}"]', before
        else:
            action, better = f'give {name} 8 bits: bits={{"{name}": 8}}', at_eight_bits(before)
        advice.append(Advice(action, score(model.graph, {op.output: better}) - as_it_is))
    culprits = (
        Culprit(f"{op.origin.name}.weights", op.options["kernel"].bits, alone[op]) for op in worst
    )
    return Report(figure, tuple(culprits), best_first(advice))
