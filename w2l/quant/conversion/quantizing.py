"""`quantize` and `compare`: a trained float model to a quantized one, and what that lost."""

import contextlib
import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from w2l import progress
from w2l.errors import InputError, Notice
from w2l.quant.charts.statistics import examine
from w2l.quant.conversion.job import Job, Quantized, Result, runner_of
from w2l.quant.conversion.opening import open_source, opened_source
from w2l.quant.conversion.recipe import Recipe
from w2l.quant.dynamic import report as dynamic
from w2l.quant.dynamic.model import DynamicModel
from w2l.quant.examples import Examples
from w2l.quant.learning.control import observe, quantizers, unfitted
from w2l.quant.lowering.wiring import Wiring
from w2l.quant.quality.fidelity import Figure
from w2l.quant.quality.report import Report, report
from w2l.readers.float_file import outputs_of


def quantize(
    model: keras.Model | str | Path,
    examples: Any = None,
    scheme: str = "auto",
    bits: Mapping[str, int] | None = None,
    rule: str | Mapping[str, str] = "learned",
    verbose: bool = False,
    *,
    steps: int | None = None,
    keep_float: Collection[str] = (),
    log_dir: str | Path | None = None,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    fill: Mapping[str, float] | None = None,
    budget_bytes: int | None = None,
    state: Mapping[str, str] | None = None,
) -> Quantized:
    """A new, quantized model. If its file keeps under 20 dB on held-back examples, it warns.

    Under a static scheme it is a Keras model, with a calibrated range on every tensor. Under a
    dynamic one it can be called, compared and exported.

    Args:
        model: a Keras model, which is not changed, or a `.keras`, `.h5` or `.onnx` file.
        examples: real inputs: an array, a list of arrays that may differ in length, a `tf.data`
            set, or a function that yields them. With several inputs, each is a tuple or a dict.
        scheme: "u8", "int8", "w4", "w2", "w8a8", "dynamic", "dynamic_w4" or "dynamic_w2". "auto"
            takes the first of u8, int8 and dynamic that keeps 20 dB.
        bits: widths by name. A layer's name sets its weights, and `layer.output` its output.
        rule: how ranges move in training; or that by the name of a layer or a quantizer.
        verbose: print each tensor with its range and its error, and then `compare`'s report.
        steps: for each block, to match the float model with no labels. 64 below 8 bits, else 0.
        keep_float: layers that are to stay in float. "input" and "output" make the ends float.
        log_dir: where those steps write their TensorBoard charts.
        inputs, outputs: tensors of an ONNX model at which to cut it.
        fill: for inputs of an ONNX model that are no data, such as masks, the value of each.
        budget_bytes: under a dynamic scheme, mix 8, 4 and 2 bits so that the file fits.
        state: for each output that is fed back, its input. The examples are then one stream, in
            order, and may leave those inputs out.
    """
    if steps is not None and (not isinstance(steps, int | np.integer) or steps < 0):
        raise InputError(f"steps must be a whole number, 0 or more, not {steps!r}")
    choices = {"rule": rule} if isinstance(rule, str) else {"rules": rule}
    keep_float = [keep_float] if isinstance(keep_float, str) else keep_float
    recipe = Recipe.of(
        scheme, bits=bits or {}, keep_float=keep_float, budget_bytes=budget_bytes, **choices
    )
    source = open_source(model, inputs=inputs, outputs=outputs, fill=fill)
    translation, given = opened_source(source, examples, state=state)
    forms = source.inputs_as, source.outputs_as
    job = Job(translation.graph, given, source.name, forms, state=state)
    with (
        progress.shown()
        if steps or (recipe.is_narrow and steps is None)
        else contextlib.nullcontext()
    ):
        result = job.run(recipe, steps, log_dir)
    if result.why and (verbose or result.scheme != "u8"):
        message = f"the scheme is {result.scheme}, since {result.why}"
        print(f"T{message[1:]}.") if verbose else warnings.warn(message, Notice, stacklevel=2)
    if job.held and result.figure and (verbose or result.figure.is_poor):
        found = report_on(result.model, job.held, result.figure, result.wiring)
        if verbose:
            _print_fits(result, job.held)
            print(found)
        if result.figure.is_poor:
            warnings.warn(f"{found.in_short()} w2l.quant.compare says more.", Notice, stacklevel=2)
    return result.model


def compare(
    model: keras.Model | str | Path, quantized: Quantized, examples: Any, **options: Any
) -> Report:
    """What the file of `quantized` lost against the float `model`, where, and what to do.

    Print the result. Examples that `quantize` fitted to are left out. `options` are the `inputs`,
    `outputs` and `fill` that an ONNX model was given.
    """
    is_static = isinstance(quantized, keras.Layer) and quantizers(quantized)
    if not (is_static or isinstance(quantized, DynamicModel)):
        raise InputError("the second model has no quantizer; pass the float model first")
    with warnings.catch_warnings(action="ignore", category=Notice):  # `quantize` gave those
        translation, given = opened_source(
            open_source(model, **options), examples, as_they_are=True
        )
    assert given is not None
    if not (given := given.having(unfitted(quantized, given.rows))).rows:
        raise InputError("the model was fitted to all of these examples; pass others")
    graph, given = translation.graph, given.spread(512)
    figure = Figure.of(
        outputs_of(graph, given.rows),
        [*map(runner_of(quantized, given), given.rows)],
        [*graph.outputs],
    )
    return report_on(quantized, given, figure)


def report_on(
    model: Quantized, examples: Examples, figure: Figure, wiring: Wiring | None = None
) -> Report:
    if isinstance(model, DynamicModel):
        return dynamic.report(model, examples.spread(48).few_batches(4).rows, figure)
    return report(model, examples, figure, wiring)


def _print_fits(result: Result, examples: Examples) -> None:
    if isinstance(model := result.model, DynamicModel):
        return
    by_name = {quantizer.name: quantizer for quantizer in quantizers(model)}
    width = max(map(len, [*by_name, "tensor"]))
    print(f"{'tensor':{width}}  bits        min        max  clipped  signal/error")
    for name, seen in observe(model, next(iter(examples))).items():
        fit = examine(by_name[name], seen).fit
        ends = f"{fit.min:10.4g} {fit.max:10.4g}"
        error = f"{fit.clipped_share:8.2%} {fit.snr_db:10.1f} dB"
        print(f"{name:{width}}  {by_name[name].bits:4} {ends} {error}")
    print()
