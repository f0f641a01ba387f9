"""Run a float graph in LiteRT. A large one runs piece by piece, so that its weights are never all
in memory at once."""

import contextlib
import mmap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from w2l.graph import writer
from w2l.graph.dynamic import spelt
from w2l.graph.records import Graph, Op, Tensor, has_batch
from w2l.parallel import network_threads
from w2l.readers.source import Row
from w2l.runtime.model.network import Runner

PIECE_WEIGHTS = 25_000_000


def weight_count(ops: Sequence[Op]) -> int:
    return sum(op.options["kernel"].size for op in ops if "kernel" in op.options)


def release(ops: Sequence[Op]) -> None:
    """Weights that are mapped from a file count as memory once read, until the system is told."""
    for base in (op.options["kernel"] for op in ops if "kernel" in op.options):
        while isinstance(base, np.ndarray | memoryview):
            base = base.obj if isinstance(base, memoryview) else base.base
        if isinstance(base, mmap.mmap):
            with contextlib.suppress(AttributeError):  # Windows has no such call
                base.madvise(mmap.MADV_DONTNEED)


def piece_of(graph: Graph, start: int, stop: int) -> Graph:
    """Those ops, from the tensors that earlier ones give to those that later ones read.

    It also has the graph's inputs, and computes again whatever follows from their lengths alone.
    """
    data = data_in(graph)
    given = {x for op in graph.ops[start:stop] for x in op.inputs if x in data}
    given -= {op.output for op in graph.ops[start:stop]}
    later = {*graph.outputs.values(), *(x for op in graph.ops[stop:] for x in op.inputs)}
    ends = later & (data | {*graph.outputs.values()})
    outputs = {op.output.name: op.output for op in graph.ops[start:stop] if op.output in ends}
    inputs = {x.name: x for x in (*graph.inputs.values(), *sorted(given, key=lambda x: x.name))}
    return Graph(inputs, graph.ops[:stop], outputs).pruned()


def data_in(graph: Graph) -> set[Tensor]:
    """The tensors that depend on the input's values."""
    data = set(graph.inputs.values())
    for op in graph.ops:
        data.update([op.output] * (not data.isdisjoint(op.inputs)))
    return data


def _pieces(graph: Graph) -> Iterator[Graph]:
    start = 0
    for stop in range(1, len(graph.ops) + 1):
        full = "kernel" in graph.ops[stop - 1].options
        if (full and weight_count(graph.ops[start:stop]) > PIECE_WEIGHTS) or stop == len(graph.ops):
            yield piece_of(graph, start, stop)
            start = stop


def runner_for(graph: Graph) -> Runner:
    runner = Runner(writer.pack(writer.to_flatbuffer(spelt(graph))), network_threads())
    release(graph.ops)
    return runner


def inputs_for(graph: Graph, row: Row) -> dict[Tensor, np.ndarray]:
    pairs = zip(graph.inputs.values(), row, strict=True)
    return {x: np.asarray(each[None] if has_batch(x.shape) else each) for x, each in pairs}


def outputs_of(graph: Graph, rows: Sequence[Row], errors: bool = False) -> list[Any]:
    """For each row, a list of the outputs. With `errors`, what LiteRT raises takes that place."""
    held: list[Any] = [inputs_for(graph, row) for row in rows]
    last_read: Mapping[Any, int] = {x: n for n, op in enumerate(graph.ops) for x in op.inputs}
    places, kept = {op.output: n for n, op in enumerate(graph.ops)}, {*graph.outputs.values()}
    for piece in (each for each in _pieces(graph) if each.outputs):
        runner, done = runner_for(piece), places[piece.ops[-1].output]
        for number, values in enumerate(held):
            if isinstance(values, Exception):
                continue
            try:
                results = runner([values[x] for x in piece.inputs.values()])
            except (RuntimeError, ValueError) as error:
                if not errors:
                    raise
                held[number], runner = error, runner_for(piece)
                continue
            values |= zip(piece.outputs.values(), results, strict=True)
            for x in [x for x in values if last_read.get(x, 0) <= done and x in places]:
                values.pop(x) if x not in kept else None
    ends = graph.outputs.values()
    return [x if isinstance(x, Exception) else [x[y] for y in ends] for x in held]
