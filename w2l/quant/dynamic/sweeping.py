"""The sweep for a dynamic scheme, which rounds the weights of a float graph and can resume."""

import itertools
import shutil
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from w2l import progress
from w2l.errors import InputError
from w2l.files import replacing
from w2l.graph.dynamic import Codes, with_codes
from w2l.graph.records import Graph, Op, Tensor
from w2l.quant.conversion.recipe import Recipe
from w2l.quant.dynamic.learner import FreeLearner
from w2l.quant.dynamic.widths import Widths, file_bytes, names_of, rounded_plainly, widened
from w2l.quant.sweep.batches import Batches
from w2l.quant.sweep.blocks import Block, Values, blocks_of, multiplied, on_batches, typical_frames
from w2l.quant.sweep.harm import HARM_BATCHES, measure_harm
from w2l.quant.sweep.learning import Lesson, free
from w2l.quant.sweep.moments import Moments
from w2l.quant.sweep.sweep import STEPS, Sweep
from w2l.readers.float_file import release
from w2l.readers.source import Row

STEP_COST, EXAMPLE_COST = 3.6, 1.7  # in passes of one batch through the float model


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
    """`widths` are the least, which a budget of bytes widens. What is done stays in the folder
    `work`, and the same job goes on from there."""
    spare = recipe.budget_bytes - file_bytes(graph, widths) if recipe.budget_bytes else 0
    if spare < 0:
        raise InputError(
            f"the smallest file of this model is {-spare:,} bytes too large; "
            "raise --bytes, or budget_bytes, by that much"
        )
    if not (layers := [op for op, bits in widths.items() if bits < 8]):
        return rounded_plainly(graph, widths)
    blocks, batches = blocks_of(graph, {*layers}), Batches.of(graph, rows, typical_frames(layers))
    steps = STEPS if steps is None else steps
    harm = measure_harm(graph, blocks, batches.inputs[-HARM_BATCHES:], logits)
    if spare:
        unnamed = [op for op in layers if not {*names_of(op)} & {*recipe.bits}]
        widths = widened(widths, {op: harm.of_layer[op] for op in unnamed}, spare)
    return DynamicSweep(blocks, batches, harm, steps, log_dir, widths, recipe, work).of(graph)


@dataclass
class DynamicSweep(Sweep):
    widths: Widths
    recipe: Recipe
    work: Path
    _latest: dict[Op, Op] = field(default_factory=dict)  # one block's layers, by the float ones

    def of(self, graph: Graph) -> Graph:
        self.work /= f"sweep-{self._fingerprint():08x}"
        for other in {*self.work.parent.glob("sweep-*")} - {self.work}:
            shutil.rmtree(other)
        self.work.mkdir(parents=True, exist_ok=True)
        saved = [self._path(number) for number in range(len(self.blocks))]
        start = len([*itertools.takewhile(Path.exists, saved)])
        passes = STEP_COST * self.steps + EXAMPLE_COST * len(self.batches.inputs)
        if (minutes := round(self.harm.seconds * passes * (1 - start / len(saved)) / 60)) > 1:
            progress.say(f"{len(saved) - start} blocks to go, in about {minutes} minutes.")
        self.run(self.work, start)
        for layers, path in zip(map(self.layers_of, self.blocks), saved, strict=True):
            self._latest |= zip(layers, _load_codes(path, layers), strict=True)
        return self._rounded(graph)

    def _path(self, number: int) -> Path:
        return self.work / f"block{number}.npz"

    def _fingerprint(self) -> int:
        """Of all that decides the result."""
        kernels = [
            op.options["kernel"][:: len(op.options["kernel"]) // 8 + 1] for op in self.widths
        ]
        settings = [*self.widths.values()], self.steps, self.recipe.rule, self.recipe.rules
        found = zlib.crc32(repr(settings).encode())
        for array in itertools.chain(kernels, *(each.values() for each in self.batches.inputs)):
            found = zlib.crc32(array.tobytes(), found)
        release([*self.widths])
        return found

    def _rounded(self, graph: Graph) -> Graph:
        graph = replace(graph, ops=tuple(self._latest.get(op, op) for op in graph.ops))
        return rounded_plainly(graph, dict.fromkeys(self.widths, 8))

    def _rule(self, op: Op) -> str:
        rules = self.recipe.rules
        return (*(rules[name] for name in names_of(op) if name in rules), self.recipe.rule)[0]

    def layers_of(self, block: Block) -> list[Op]:
        return [op for op in block.layers if self.widths[op] < 8]

    def lesson(self, block: Block, moments: dict[Tensor, Moments]) -> Lesson:
        layers, learners = self.layers_of(block), {}
        for x in list(moments):
            inputs = moments.pop(x).result()
            for op in (op for op in layers if multiplied(op) is x):
                learners[op] = FreeLearner(op, self.widths[op], self._rule(op), inputs)
        return Lesson(replace(block, layers=layers), learners, self.weights(block))

    def finish(self, block: Block, lesson: Lesson | None) -> Callable[[Values], Values]:
        if lesson:
            self._latest = {op: each.result(op) for op, each in lesson.learners.items()}
            free(lesson.model.variables)
        return on_batches(self._rounded(block.graph))

    def done(self, number: int) -> None:
        arrays = []
        for op in map(self._latest.pop, self.layers_of(self.blocks[number])):
            kernel = op.options["kernel"]
            arrays += [kernel.codes, kernel.scale, kernel.offset, kernel.bits, op.options["bias"]]
        with replacing(self._path(number)) as file:
            np.savez(file, *arrays)


def _load_codes(path: Path, layers: Sequence[Op]) -> Iterator[Op]:
    with np.load(path) as stored:
        arrays = iter(stored.values())
        for op in layers:
            codes, scale, offset, bits, bias = (next(arrays) for _ in range(5))
            yield with_codes(op, Codes(codes, scale, offset, int(bits)), bias)
