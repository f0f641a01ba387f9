"""Round a graph's weights to few bits, one block after another, with no labels.

Each block gets what the rounded blocks before it give, and learns to give what the float model does
there. So it makes up for their errors too. Only one block is in memory, and the activations of both
models are on disk.
"""

import itertools
import shutil
import time
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from w2l import progress
from w2l.allocator import give_back_freed_memory
from w2l.errors import InputError
from w2l.graph.records import Graph, Op, Tensor
from w2l.quant.charts.board import Board
from w2l.quant.conversion.recipe import Recipe
from w2l.quant.dynamic.batches import Batches
from w2l.quant.dynamic.blocks import Block, blocks_of, on_batches
from w2l.quant.dynamic.harm import Harm, measure_harm, rows_of
from w2l.quant.dynamic.learning import Learner, Lesson, free
from w2l.quant.dynamic.start import Moments
from w2l.quant.dynamic.storing import Activations, load_codes, save_codes
from w2l.quant.dynamic.widths import (
    Widths,
    file_bytes,
    names_of,
    rounded_plainly,
    typical_frames,
    widened,
)
from w2l.readers.float_file import release
from w2l.readers.source import Row

STEPS = 64  # for each block; more gain little on the same examples
HARM_BATCHES = 3
EVEN = 0.2  # of a channel's weight in the loss, since its harm is measured on few frames


def swept(
    graph: Graph,
    widths: Widths,
    rows: Sequence[Row],
    recipe: Recipe,
    steps: int | None,
    log_dir: Path | None,
    work: Path,
    logits: bool,
) -> Graph:
    """`widths` are the least, which a budget of bytes widens."""
    spare = recipe.budget_bytes - file_bytes(graph, widths) if recipe.budget_bytes else 0
    if spare < 0:
        raise InputError(
            f"the smallest file of this model is {-spare:,} bytes too large; "
            "raise --bytes, or budget_bytes, by that much"
        )
    if not (layers := [op for op, bits in widths.items() if bits < 8]):
        return rounded_plainly(graph, widths)
    blocks, batches = blocks_of(graph, {*layers}), Batches.of(graph, rows, typical_frames(layers))
    began, steps = time.perf_counter(), STEPS if steps is None else steps
    harm = measure_harm(graph, blocks, some := batches.inputs[-HARM_BATCHES:], logits)
    # That was a pass forward and back, which a step of learning is too.
    seconds = (time.perf_counter() - began) / len(some) * (steps + len(batches.inputs) / 2)
    if spare:
        unnamed = [op for op in layers if not {*names_of(op)} & {*recipe.bits}]
        widths = widened(widths, {op: harm.of_layer[op] for op in unnamed}, spare)
    return Sweep(graph, blocks, batches, widths, harm, recipe, steps, log_dir).run(work, seconds)


@dataclass
class Sweep:
    graph: Graph
    blocks: Sequence[Block]
    batches: Batches
    widths: Widths
    harm: Harm
    recipe: Recipe
    steps: int
    log_dir: Path | None
    done: dict[Op, Op] = field(default_factory=dict)  # each rounded layer, by the float one

    def run(self, work: Path, seconds: float) -> Graph:
        """What is done stays in the folder `work`, and the same job goes on from there."""
        folder = work / f"sweep-{self._fingerprint():08x}"
        for other in {*work.glob("sweep-*")} - {folder}:
            shutil.rmtree(other)
        folder.mkdir(parents=True, exist_ok=True)
        saved = [folder / f"block{number}.npz" for number in range(len(self.blocks))]
        start = len([*itertools.takewhile(Path.exists, saved)])
        if minutes := round(seconds * (1 - start / len(saved)) / 60):
            progress.say(f"{len(saved) - start} blocks to go, in about {minutes} minutes.")
        board = self.log_dir and Board(self.log_dir, start)
        between = [Activations(folder / str(n), self.batches) for n in range(len(saved) + 1)]
        for n in progress.track(range(start, len(saved)), "Learning block by block"):
            charts = self.log_dir and self.log_dir / f"block{n:02}"
            scores = self._fit(self.blocks[n], between[n], between[n + 1], charts)
            if board and scores:
                board.scalars(n, scores)
            save_codes(saved[n], [self.done[op] for op in self._narrow(self.blocks[n])])
            between[n].remove()
            self.done.clear()  # or memory would grow with the depth
            give_back_freed_memory()
        if board:
            board.close()
        for layers, path in zip(map(self._narrow, self.blocks), saved, strict=True):
            self.done |= zip(layers, load_codes(path, layers), strict=True)
        return self._rounded(self.graph)

    def _fingerprint(self) -> int:
        """Of all that decides the result."""
        kernels = [op.options["kernel"][0] for op in self.widths]
        settings = [*self.widths.values()], self.steps, self.recipe.rule, self.recipe.rules
        found = zlib.crc32(repr(settings).encode())
        for array in itertools.chain(kernels, *(each.values() for each in self.batches.inputs)):
            found = zlib.crc32(array.tobytes(), found)
        release([*self.widths])
        return found

    def _narrow(self, block: Block) -> list[Op]:
        return [op for op in block.layers if self.widths[op] < 8]

    def _rounded(self, graph: Graph) -> Graph:
        graph = replace(graph, ops=tuple(self.done.get(op, op) for op in graph.ops))
        return rounded_plainly(graph, dict.fromkeys(self.widths, 8))

    def _fit(
        self, block: Block, before: Activations, after: Activations, log_dir: Path | None
    ) -> dict[str, float]:
        moments, scores = self._run_in_float(block, before, after), {}
        give_back_freed_memory()
        if layers := self._narrow(block):
            learners = {}
            for x in dict.fromkeys(op.inputs[0] for op in layers):
                inputs = moments.pop(x).result()
                for op in (op for op in layers if op.inputs[0] is x):
                    learners[op] = Learner(op, self.widths[op], self._rule(op), inputs)
            lesson = Lesson(replace(block, layers=layers), learners, self._weights(block))
            scores = self._learn(lesson, before, after, log_dir)
        run = on_batches(self._rounded(block.graph))
        for number in range(len(self.batches.inputs)):
            values = before.read("rounded", number)
            after.write("rounded", number, self._alive(block, {**values, **run(values)}))
        return scores

    def _rule(self, op: Op) -> str:
        rules = self.recipe.rules
        return (*(rules[name] for name in names_of(op) if name in rules), self.recipe.rule)[0]

    def _weights(self, block: Block) -> dict[str, np.ndarray]:
        found = {
            k: self.harm.of_channel[k] for k in block.graph.outputs if k in self.harm.of_channel
        }
        mean = np.concatenate([*found.values()]).mean() + 1e-30
        return {
            name: ((1 - EVEN) * each / mean + EVEN).astype(np.float32)
            for name, each in found.items()
        }

    def _alive(self, block: Block, values: Mapping[str, Any]) -> dict[str, Any]:
        later = self.blocks[self.blocks.index(block) + 1 :]
        needed = {*block.graph.outputs, *(name for each in later for name in each.graph.inputs)}
        return {name: x for name, x in values.items() if name in needed}

    def _run_in_float(
        self, block: Block, before: Activations, after: Activations
    ) -> dict[Tensor, Moments]:
        """That gives the targets, and the moments of what each layer reads."""
        moments = {op.inputs[0]: Moments() for op in self._narrow(block)}
        taps = {x.name: x for x in moments if x.name not in block.graph.inputs}
        tapped = replace(block.graph, outputs={**block.graph.outputs, **taps})
        run = on_batches(tapped)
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
        held = list(before.paired(after, range(self.batches.held)))
        best, start = lesson.results(), lesson.decibels(held) if held else 0.0
        end = start
        if self.steps and held:
            lesson.learn(before.paired(after, self.batches.turns(self.steps)), self.steps, log_dir)
            if (end := lesson.decibels(held)) > start:
                best = lesson.results()
        free(lesson.model.variables)
        self.done |= zip(lesson.learners, best, strict=True)
        return {"held_out/before_db": start, "held_out/after_db": max(start, end)} if held else {}
