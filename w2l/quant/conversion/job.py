"""One model on its way to a file: read and checked once, then quantized by any scheme."""

import functools
import math
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from w2l import progress
from w2l.errors import InputError, Notice
from w2l.graph import cells, writer
from w2l.graph.dynamic import Codes, with_stacked_taps
from w2l.graph.records import Graph
from w2l.graph.writer import MOST_BYTES
from w2l.quant.conversion.building import build
from w2l.quant.conversion.planning import plan
from w2l.quant.conversion.recipe import Recipe
from w2l.quant.dynamic.model import DynamicModel
from w2l.quant.dynamic.sweeping import swept
from w2l.quant.dynamic.widths import names_of, rounded_plainly, widths_for
from w2l.quant.examples import Examples
from w2l.quant.layers.fake_quant import FakeQuant
from w2l.quant.learning.control import note_fitted
from w2l.quant.lowering.file import FileRunner, Unexportable, build_flatbuffer, plain_graph
from w2l.quant.lowering.wiring import Wiring, trace
from w2l.quant.quality.calibration import NotFinite
from w2l.quant.quality.fidelity import POOR_DB, Figure
from w2l.quant.quality.improving import improve
from w2l.quant.state import Run, State
from w2l.readers.float_file import inputs_for, outputs_of, runner_for, weight_count

LARGE = 20_000_000  # weights; the static schemes take long on such a model, and ruin most
MOST_PRODUCTS = 1.5e12  # in the float model, for the examples that give the figure
MOST_HELD = 128
Quantized: TypeAlias = keras.Model | DynamicModel


@dataclass(frozen=True)
class Result:
    scheme: str
    model: Quantized
    figure: Figure | None = None  # on the file. Without an example to hold back, there is none.
    outputs: Sequence[Any] = ()  # the file's, for the examples that were held back
    why: str = ""  # `auto` chose this scheme
    noisiest: Sequence[str] = ()  # under a static scheme, the tensors that an estimate puts first
    wiring: Wiring | None = None  # of a Keras model, to spare another trace


class Job:
    """`forms` says how the model takes its inputs and gives its outputs, as `in_form` takes it.
    `logits` says that its output is those of classes. `state` is as `quantize` takes it."""

    def __init__(
        self,
        graph: Graph,
        examples: Examples | None,
        name: str,
        forms: Any = (None, None),
        logits: bool = False,
        state: Mapping[str, str] | None = None,
    ) -> None:
        self.state = State.of(state, [*graph.inputs], [*graph.outputs]) if state else None
        if self.state and examples:
            runner = runner_for(graph)
            fed = self.state.in_order(
                lambda x: runner([*inputs_for(graph, x).values()]), examples.rows
            )
            examples = examples.having(fed[0])
        self.graph, self.name, self.forms = graph, name, forms
        self.examples, self.logits = examples, logits
        self.fitting: Examples | None
        self.fitting, held = examples.split() if examples else (None, None)
        self.held = self._affordable(held)
        self.is_large = weight_count(graph.ops) > LARGE

    def _affordable(self, examples: Examples | None) -> Examples | None:
        """As many as a large model gets through in under a minute."""
        if examples is None:
            return None
        work = sum(
            math.prod(map(int, op.output.shape)) * len(op.options.get("kernel", [0]))
            for op in self.graph.ops
        )
        size = sum(math.prod(map(int, x.shape)) for x in self.graph.inputs.values())
        typical = np.mean([sum(x.size for x in row) for row in examples.rows])
        return examples.spread(int(np.clip(MOST_PRODUCTS * size / work / typical, 8, MOST_HELD)))

    @functools.cached_property
    def expected(self) -> list[Any]:
        """The float file's outputs for the examples that are held back."""
        assert self.held is not None
        return self._float_outputs(self.held)

    def _float_outputs(self, examples: Examples) -> list[Any]:
        found = outputs_of(self.graph, examples.rows)
        for number, outputs in zip(examples.numbers, found, strict=True):
            if not all(np.isfinite(y).all() for y in outputs):
                raise InputError(
                    f"example {number} makes the float model give NaN or infinite values; "
                    "leave it out"
                )
        return found

    @property
    def float_bytes(self) -> int:
        arrays = [
            x for op in self.graph.ops for x in (*op.options.values(), *(t.data for t in op.inputs))
        ]
        gains = sum(op.options["gain"].size for op in self.graph.ops if "kernel" in op.options)
        return 4 * (
            sum({id(x): x.size for x in arrays if isinstance(x, np.ndarray)}.values()) - gains
        )

    def run(
        self,
        recipe: Recipe,
        steps: int | None = None,
        log_dir: str | Path | None = None,
        work: Path | None = None,
    ) -> Result:
        """A long job keeps what it has done in the folder `work`, and goes on from there."""
        if recipe.scheme == "auto":
            return self._chosen(recipe, lambda each: self.run(each, steps, log_dir, work))
        if recipe.budget_bytes and not recipe.dynamic:
            raise InputError(
                f"{recipe.scheme} cannot meet a budget of bytes; use the scheme dynamic"
            )
        if (size := self._least_bytes(recipe)) > MOST_BYTES:
            raise InputError(
                f"the file would take {size / 1e9:,.1f} GB, and the limit is "
                f"{MOST_BYTES / 1e9:g} GB; round more of the model, or use a smaller one"
            )
        charts = Path(log_dir).expanduser() if log_dir else None
        if recipe.dynamic:
            result = Result(recipe.scheme, self._dynamic(recipe, steps, charts, work))
        else:
            result = self._static(recipe, steps, charts)
        if self.held is None:
            return result
        with progress.stage(f"Measuring the {recipe.scheme} file"):
            expected, found = self.expected, self._outputs(result, self.held)
        judged = (self.state or State({})).answers
        pairs = ([*map(judged, each)] for each in (expected, found))
        figure = Figure.of(next(pairs), next(pairs), judged([*self.graph.outputs]))
        return replace(result, figure=figure, outputs=found)

    def _outputs(self, result: Result, held: Examples) -> list[Any]:
        """A file with a state is fed its own, so that errors add up as they do on a device."""
        run = runner_of(result.model, held, result.wiring)
        if not (self.state and self.examples):
            return list(map(run, held.rows))
        rows = self.examples.rows
        by_row = dict(zip(map(id, rows), self.state.in_order(run, rows)[1], strict=True))
        return [by_row[id(row)] for row in held.rows]

    def _least_bytes(self, recipe: Recipe) -> int:
        kept = [op for op in self.graph.ops if {*names_of(op)} & {*recipe.keep_float}]
        rounded = weight_count(self.graph.ops) - weight_count(kept)
        return self.float_bytes - int(rounded * (4 - (recipe.pointwise_bits or 8) / 8))

    def _chosen(self, recipe: Recipe, run: Callable[[Recipe], Result]) -> Result:
        """The simplest file that keeps enough."""
        placed = any(isinstance(op.options.get("layer"), FakeQuant) for op in self.graph.ops)
        if placed or (recipe.names_a_range and not recipe.budget_bytes):
            return replace(run(recipe.under("u8")), why="it was given ranges or rules of your own")
        if why := self._why_not_static(recipe):
            return replace(run(recipe.under("dynamic")), why=why)
        tried: list[Result] = []
        for scheme in ("u8", "int8", "dynamic"):
            tried.append(result := run(recipe.under(scheme)))
            if result.figure is None or not result.figure.is_poor:
                break
        else:
            best = max(tried, key=lambda each: each.figure.snr_db if each.figure else 0)
            return replace(best, why=f"no scheme keeps {POOR_DB:.0f} dB, and this one keeps most")
        losses = [_loss(each) for each in tried[:-1]]
        return replace(result, why=" and ".join(losses) or "it keeps enough")

    def _why_not_static(self, recipe: Recipe) -> str:
        if self.fitting is None:
            return "the others need examples"
        if self.is_large or recipe.budget_bytes:
            return "the model is large" if self.is_large else "it can mix widths"
        idle = self.fitting.idle_inputs([*self.graph.inputs])
        return f"{idle[0]} is the same in every example, so its range is unknown" if idle else ""

    def _static(self, recipe: Recipe, steps: int | None, log_dir: Path | None) -> Result:
        if self.fitting is None:
            raise InputError(f"{recipe.scheme} calibrates on examples; pass some, or use dynamic")
        for name in self.fitting.idle_inputs([*self.graph.inputs]):
            message = (
                f"the input {name} is the same in every example, so neither the ranges nor the "
                "figure hold for other values of it; pass real ones"
            )
            warnings.warn(message, Notice, stacklevel=4)
        unrolls = recipe.scheme == "int8"  # the scheme for TFLite Micro, which has no such loop
        layers = plan(cells.unrolled(self.graph, recipe.keep_float) if unrolls else self.graph)
        model = build(layers, recipe, f"{self.name}_quantized", True, self.forms)
        kept = {x.placed.name for x in layers.nodes if x.placed and x.placed.has_range()}
        del layers  # a second copy of all the weights
        fitting = self.fitting.in_graph(self.graph)
        if shorter := fitting.a_little_shorter():
            pairs = zip(shorter, outputs_of(self.graph, shorter, errors=True), strict=True)
            taken = [row for row, found in pairs if not isinstance(found, Exception)]
            fitting = fitting.having([*fitting.rows, *taken])
        with progress.stage(f"Calibrating {recipe.scheme}"):
            self._check_layers(wiring := trace(model, fitting.specs), fitting)
            try:
                noisiest = improve(model, fitting, kept, wiring, steps, log_dir, self.logits)
            except NotFinite:
                self._float_outputs(fitting)
                raise
        if self.state:
            self.state.tie(wiring)
        note_fitted(model, fitting.rows)
        return Result(recipe.scheme, model, noisiest=noisiest, wiring=wiring)

    def _check_layers(self, wiring: Wiring, examples: Examples) -> None:
        """With their quantizers off, the layers must give what the float file gives."""
        rows = examples.rows[:1]
        found = [[np.asarray(y)[0] for y in wiring.float_outputs(examples.batch(rows))]]
        expected = self._float_outputs(examples.having(rows))
        for wanted, got in zip(expected[0], found[0], strict=True):
            gap = np.abs(wanted.ravel() - got.ravel()).max() if wanted.size == got.size else np.inf
            if gap > 0.01 * max(np.abs(wanted).max(), 1e-3):
                raise InputError(
                    f"with its quantizers off, the new model differs from {self.name}; use the "
                    "scheme dynamic"
                )

    def _dynamic(
        self, recipe: Recipe, steps: int | None, log_dir: Path | None, work: Path | None
    ) -> DynamicModel:
        if not (recipe.is_narrow or steps or "expected" in vars(self)):
            self.held = self._affordable(self.examples)  # none of them sets anything
        graph = with_stacked_taps(self.graph)
        widths = widths_for(graph, recipe)
        if min([8, *widths.values()]) == 8 and not recipe.budget_bytes:
            return DynamicModel(recipe.scheme, rounded_plainly(graph, widths), graph, self.forms)
        if self.fitting is None:
            raise InputError(
                "fewer than 8 bits need examples to learn from; pass some, or use dynamic"
            )
        with tempfile.TemporaryDirectory() as folder:
            rows = self.fitting.rows
            rounded = swept(
                graph, widths, rows, recipe, steps, log_dir, work or Path(folder), self.logits
            )
        kernels = (op.options.get("kernel") for op in rounded.ops)
        bits = min([8, *(each.bits for each in kernels if isinstance(each, Codes))])
        model = DynamicModel("dynamic" + f"_w{bits}" * (bits < 8), rounded, graph, self.forms)
        note_fitted(model, rows)
        return model


def _loss(result: Result) -> str:
    assert result.figure is not None
    if result.figure.drowned:
        return f"{result.scheme} loses {result.figure.drowned[0]}"
    return f"{result.scheme} keeps only {result.figure.safe_db:.1f} dB"


def runner_of(model: Quantized, examples: Examples, wiring: Wiring | None = None) -> Run:
    """Its file. A study of widths that no file can hold is run in Keras."""
    if isinstance(model, DynamicModel):
        return model.runner
    try:
        graph, lowered = plain_graph(model, examples, wiring=wiring)
    except Unexportable:
        return lambda row: [*map(np.asarray, tf.nest.flatten(model(examples.batch([row]))))]
    return FileRunner(writer.pack(build_flatbuffer(graph, lowered.scheme)))
