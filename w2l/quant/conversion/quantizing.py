"""`quantize` and `compare`: a trained float model to a quantized one, and what that lost."""

import contextlib
import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l.errors import InputError
from w2l.quant.charts.statistics import measure
from w2l.quant.conversion.building import build
from w2l.quant.conversion.free_axes import WrongLength
from w2l.quant.conversion.graph import Graph
from w2l.quant.conversion.recipe import Recipe
from w2l.quant.conversion.sources import FAINT, Source, source_of
from w2l.quant.examples import Examples
from w2l.quant.layers.fake_quant import Mode
from w2l.quant.learning.control import observe, quantizers, use_mode
from w2l.quant.learning.matching import match
from w2l.quant.quality.fidelity import POOR_DB, Judge
from w2l.quant.quality.improving import improve
from w2l.quant.quality.report import Report, report


def quantize(
    model: keras.Model | str | Path,
    examples: Any,
    scheme: str = "u8",
    bits: Mapping[str, int] | None = None,
    rule: str | Mapping[str, str] = "learned",
    verbose: bool = False,
    *,
    steps: int = 0,
    keep_float: Collection[str] = (),
    log_dir: str | Path | None = None,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
) -> keras.Model:
    """A new model with a calibrated range on every tensor. Below 20 dB, it warns.

    Args:
        model: a Keras model, which is not changed, or a `.keras`, `.h5` or `.onnx` file.
        examples: real inputs: an array, a list of arrays that may differ in length, a `tf.data`
            set, or a function that yields them. With several inputs, each is a tuple or a dict.
        scheme: "u8", "int8", "w4", "w2" or "w8a8".
        bits: widths by name. A layer's name sets its weights, and `layer.output` its output.
        rule: how ranges move in training; or that by the name of a layer or a quantizer.
        verbose: print each tensor with its range and its error, and then `compare`'s report.
        steps: of learning to match the float model, with no labels.
        keep_float: layers that are to stay in float. "input" and "output" make the ends float.
        log_dir: where those steps write their TensorBoard charts.
        inputs, outputs: tensors of an ONNX model at which to cut it.
    """
    if not isinstance(steps, int | np.integer) or steps < 0:
        raise InputError(f"steps must be a whole number, 0 or more, not {steps!r}")
    rules = {"rule": rule} if isinstance(rule, str) else {"rules": rule}
    keep_float = [keep_float] if isinstance(keep_float, str) else keep_float
    recipe = Recipe.of(scheme, bits=bits or {}, keep_float=keep_float, **rules)
    source = source_of(model, inputs=inputs, outputs=outputs)
    graph, given = _read(source, source.examples(examples))
    if all(np.ptp(x) == 0 and x.flat[0] == given.rows[0][0].flat[0] for x, *_ in given.rows):
        raise InputError("the examples are constant, and calibrate nothing; pass real inputs")
    result = build(graph, recipe, f"{source.name}_quantized", reversible=True)
    with use_mode(result, Mode.FLOAT):
        given = given.sized_for(result).without_wild_values()
        source.check_same_function(result, next(iter(given.spread(4))))
    placed = [node.placed for node in graph.nodes if node.placed]
    del graph  # a second copy of all the weights
    judge = improve(result, given, kept={each.name for each in placed if each.has_range()})
    if steps:
        match(result, given, judge, steps, log_dir)
    if verbose:
        _print_fits(result, judge.batches[0])
        print(f"\n{report(result, given, None)}")
    if (kept := judge()) < POOR_DB:
        warnings.warn(_poor(kept, judge, given), stacklevel=2)
    return result


def compare(
    model: keras.Model | str | Path, quantized: keras.Model, examples: Any, **cuts: Sequence[str]
) -> Report:
    """What `quantized` lost against the float `model`, the tensors that hurt, and what to do.

    Print the result. For a fair figure, pass examples that `quantize` did not see. `cuts` are the
    `inputs` and `outputs` at which an ONNX model was cut.
    """
    source, ours = source_of(model, **cuts), source_of(quantized)
    if not quantizers(quantized):
        raise InputError("the second model has no quantizer; pass the float model first")
    with use_mode(quantized, Mode.FLOAT):
        given = (ours if ours.specs is not None else source).examples(examples).sized_for(quantized)
    return report(quantized, given, source.run)


def _read(source: Source, examples: Examples) -> tuple[Graph, Examples]:
    """A subclassed model does not say whether it takes any length, so try that first."""

    def freed(spec: tf.TensorSpec) -> tf.TensorSpec:
        sequence = spec.shape.rank > 2 and None not in spec.shape[1:]
        return tf.TensorSpec([None, None, *spec.shape[2:]]) if sequence else spec

    if source.specs is None:
        source.run(examples.batch(examples.rows[:1]))  # it may have no weights yet
        with contextlib.suppress(InputError):
            specs = tf.nest.map_structure(freed, examples.specs)
            return source.graph(specs), Examples(specs, examples.rows)
    try:
        return source.graph(examples.specs), examples
    except WrongLength:  # it may still take the one length that the examples have
        if len({tuple(x.shape for x in row) for row in examples.rows}) > 1:
            raise
    specs = [tf.TensorSpec([None, *x.shape]) for x in examples.rows[0]]
    fixed = Examples(tf.nest.pack_sequence_as(examples.specs, specs), examples.rows)
    graph = source.graph(fixed.specs)
    warnings.warn("the model takes only the examples' length, and so will its file", stacklevel=3)
    return graph, fixed


def _poor(snr_db: float, judge: Judge, examples: Examples) -> str:
    loss = f"the quantized model keeps only {snr_db:.1f} dB of the float model's output"
    peak = max(np.abs(y).max() for y in tf.nest.flatten(judge.targets))
    if peak < FAINT:  # a detector that was shown nothing to detect
        return f"{loss}, which stays under {peak:.1g} here; add examples that make it answer."
    found = report(judge.model, examples.spread(48).few_batches(4), None)
    remedies = [f"to gain {each.gain_db:.0f} dB, {each.action}" for each in found.advice[:2]]
    remedies = remedies or ["try steps=200, or a scheme that rounds less"]
    return (
        f"{loss}. {found.worst[0].name} hurts most: {'; '.join(remedies)}. "
        "w2l.quant.compare says more."
    )


def _print_fits(model: keras.Model, batch: Any) -> None:
    by_name = {quantizer.name: quantizer for quantizer in quantizers(model)}
    width = max(map(len, [*by_name, "tensor"]))
    print(f"{'tensor':{width}}  bits        min        max  clipped  signal/error")
    for name, seen in observe(model, batch).items():
        fit = measure(by_name[name], seen)
        ends = f"{fit.min:10.4g} {fit.max:10.4g}"
        error = f"{fit.clipped_share:8.2%} {fit.snr_db:10.1f} dB"
        print(f"{name:{width}}  {by_name[name].bits:4} {ends} {error}")
