"""The examples that a sweep learns from."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from w2l.graph.records import Graph
from w2l.quant.sweep.blocks import Values
from w2l.readers.float_file import inputs_for
from w2l.readers.source import Row

FRAMES = 500  # that a typical layer gets in one step
LEAST_BATCHES = 8
MOST_HELD = 3


@dataclass(frozen=True)
class Batches:
    inputs: Sequence[Values]  # the model's
    held: int  # so many of the first only judge
    held_rows: Sequence[Row]

    @classmethod
    def of(cls, graph: Graph, rows: Sequence[Row], frames: int) -> "Batches":
        """`frames` is what a typical layer gets at the graph's own length.

        Examples of about one length go together, and are cut to the shortest.
        """
        share = frames / sum(math.prod(map(int, x.shape)) for x in graph.inputs.values())
        groups: list[list[Any]] = [[]]
        for row in sorted(rows, key=lambda row: -_size(row)):
            full = share * _size(row) * len(groups[-1]) >= FRAMES
            if groups[-1] and (full or len(groups[-1]) >= len(rows) / LEAST_BATCHES):
                groups.append([])
            groups[-1].append(row)
        groups = [groups[number] for number in np.random.default_rng(0).permutation(len(groups))]
        given = ([inputs_for(graph, row) for row in group] for group in groups)
        batches = [
            {x.name: _stacked([each[x] for each in rows]) for x in rows[0]} for rows in given
        ]
        held = min(math.ceil((len(batches) - 1) / LEAST_BATCHES), MOST_HELD)
        return cls(batches, held, [row for group in groups[:held] for row in group])

    def turns(self, count: int) -> list[int]:
        """Each has its turn before any has a second."""
        rng, numbers = np.random.default_rng(0), range(self.held, len(self.inputs))
        rounds = (rng.permutation(numbers) for _ in itertools.count())
        return list(itertools.islice(itertools.chain.from_iterable(rounds), count))


def _size(row: Row) -> int:
    return sum(x.size for x in row)


def _stacked(arrays: Sequence[np.ndarray]) -> np.ndarray:
    common = tuple(map(slice, np.min([x.shape for x in arrays], axis=0)))
    return np.stack([x[common] for x in arrays])
