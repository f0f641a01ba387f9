"""Fit a model's rounding one block after another, with no labels.

Each block gets what the rounded blocks before it give, and learns to give what the float model does
there. So it makes up for their errors too. Only one block is in memory, and the activations of both
models are on disk.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from w2l import progress
from w2l.allocator import give_back_freed_memory
from w2l.graph.records import Graph, Op, Tensor
from w2l.quant.charts.board import Board
from w2l.quant.sweep.batches import Batches
from w2l.quant.sweep.blocks import Block, Values, multiplied, on_batches
from w2l.quant.sweep.harm import Harm, rows_of
from w2l.quant.sweep.learning import Lesson
from w2l.quant.sweep.moments import Moments
from w2l.quant.sweep.storing import Activations

STEPS = 64  # for each block; more gain little on the same examples
EVEN = 0.2  # of a channel's weight in the loss, since its harm is measured on few frames


@dataclass
class Sweep:
    """A subclass says what learns in a block, and where the result goes."""

    blocks: Sequence[Block]
    batches: Batches
    harm: Harm
    steps: int
    log_dir: Path | None

    def layers_of(self, block: Block) -> Sequence[Op]:
        return block.layers

    def lesson(self, block: Block, moments: dict[Tensor, Moments]) -> Lesson:
        raise NotImplementedError

    def finish(self, block: Block, lesson: Lesson | None) -> Callable[[Values], Values]:
        """Take what has been learned. Returns the rounded block."""
        raise NotImplementedError

    def done(self, number: int) -> None:
        """That block's outputs are on disk."""

    def run(self, folder: Path, start: int = 0) -> None:
        board = self.log_dir and Board(self.log_dir, start)
        between = [Activations(folder / str(n), self.batches) for n in range(len(self.blocks) + 1)]
        for n in progress.track(range(start, len(self.blocks)), "Learning block by block"):
            charts = self.log_dir and self.log_dir / f"block{n:02}"
            scores = self._fit(self.blocks[n], between[n], between[n + 1], charts)
            if board and scores:
                board.scalars(n, scores)
            self.done(n)
            between[n].remove()
            give_back_freed_memory()
        if board:
            board.close()

    def _fit(
        self, block: Block, before: Activations, after: Activations, log_dir: Path | None
    ) -> dict[str, float]:
        moments = self.run_in_float(block, before, after)
        give_back_freed_memory()
        lesson = self.lesson(block, moments) if moments else None
        scores = self._learn(lesson, before, after, log_dir) if lesson else {}
        run = self.finish(block, lesson)
        for number in range(len(self.batches.inputs)):
            values = before.read("rounded", number)
            after.write("rounded", number, self._alive(block, {**values, **run(values)}))
        return scores

    def weights(self, block: Block) -> dict[str, np.ndarray]:
        """Of each channel that it gives, in its loss."""
        found = {
            k: self.harm.of_channel[k] for k in block.graph.outputs if k in self.harm.of_channel
        }
        mean = np.concatenate([x.diagonal() if x.ndim == 2 else x for x in found.values()]).mean()
        even = {name: np.eye(len(x)) if x.ndim == 2 else 1 for name, x in found.items()}
        return {
            name: ((1 - EVEN) * each / (mean + 1e-30) + EVEN * even[name]).astype(np.float32)
            for name, each in found.items()
        }

    def _alive(self, block: Block, values: Mapping[str, Any]) -> dict[str, Any]:
        later = self.blocks[self.blocks.index(block) + 1 :]
        needed = {*block.graph.outputs, *(name for each in later for name in each.graph.inputs)}
        return {name: x for name, x in values.items() if name in needed}

    def run_in_float(
        self, block: Block, before: Activations, after: Activations
    ) -> dict[Tensor, Moments]:
        """That gives the targets, and the moments of what each layer reads."""
        moments = {multiplied(op): Moments() for op in self.layers_of(block)}
        taps = {x.name: x for x in moments if x.name not in block.graph.inputs}
        run = on_batches(
            Graph(block.graph.inputs, block.graph.ops, {**block.graph.outputs, **taps})
        )
        for number in range(len(self.batches.inputs)):
            values = before.read("float", number)
            values |= run(values)
            after.write("float", number, self._alive(block, values))
            for x, each in moments.items() if number >= self.batches.held else ():
                each.add(rows_of(values[x.name]))
        return moments

    def _learn(
        self, lesson: Lesson, before: Activations, after: Activations, log_dir: Path | None
    ) -> dict[str, float]:
        """What is learned is kept only if it helps on examples that it has not seen."""
        if not (held := list(before.paired(after, range(self.batches.held)))):
            return {}
        start = end = lesson.decibels(held)
        if self.steps:
            first = lesson.model.get_weights()
            lesson.learn(before.paired(after, self.batches.turns(self.steps)), self.steps, log_dir)
            if not (end := lesson.decibels(held)) > start:
                lesson.model.set_weights(first)
        return {"held_out/before_db": start, "held_out/after_db": max(start, end)}
