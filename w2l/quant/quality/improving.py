"""Calibrate a model: even out its channels, fit each range, and round each kernel with care."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l.quant.examples import Examples
from w2l.quant.layers import tracing
from w2l.quant.layers.fake_quant import Mode
from w2l.quant.layers.recurrent import FloatRecurrent
from w2l.quant.layers.weighted import WeightedLayer
from w2l.quant.learning.control import use_mode
from w2l.quant.lowering.wiring import Stage, Wiring, trace
from w2l.quant.quality import channels
from w2l.quant.quality.balancing import balance
from w2l.quant.quality.calibration import Survey, fit_weights, quantizer_of
from w2l.quant.quality.fidelity import Judge
from w2l.quant.quality.harm import Harms
from w2l.quant.quality.in_turn import round_in_turn
from w2l.quant.quality.rounding import Moments, round_loop
from w2l.quant.sweep.harm import rows_of
from w2l.quant.sweep.static import Course, learning_layers
from w2l.quant.sweep.sweep import STEPS

# A slope tells only of small errors. Where a model saturates, clipping does far less harm.
CAUTIONS = 1.0, 0.15, 0.02
# What clipping more must gain, as the riskier choice. An output without frames shows little.
CLEAR_GAIN_DB = {True: 1.5, False: 6.0}
ENOUGH_STATES = 20_000  # of a recurrent layer


def improve(
    model: keras.Layer,
    examples: Examples,
    kept: Collection[str] = (),
    wiring: Wiring | None = None,
    steps: int | None = None,
    log_dir: Path | None = None,
    logits: bool = False,
) -> list[str]:
    """Returns the tensors, the noisiest first. `kept` names quantizers whose range is to stay.

    Narrow kernels then learn block by block, and with `steps` any others do. `logits` says that the
    output is those of classes.
    """
    wiring = wiring or trace(model, examples.specs)
    layers = [stage.layer for stage in wiring.stages if isinstance(stage.layer, WeightedLayer)]
    layers = [layer for layer in dict.fromkeys(layers) if not layer.in_float]
    harms = even_out(model, wiring, channels.find_groups(wiring, kept), examples)
    fit_weights(layers)

    moments = {layer: Moments(layer) for layer in layers}
    loops = (x for x in wiring.stages if isinstance(x.layer, FloatRecurrent))
    states: dict[Stage, list[Any]] = {x: [] for x in loops if x.layer.weight_quant}

    def add_moments(tensors: dict[Stage, tf.Tensor]) -> None:
        for stage in wiring.stages:
            if stage.layer in moments and not moments[stage.layer].has_enough:
                moments[stage.layer].add(tensors[stage.inputs[0]])
            if stage in states and sum(map(len, states[stage])) < ENOUGH_STATES:
                states[stage].append(rows_of(tensors[stage]))

    survey = Survey(wiring, examples.mixed(), kept, add_moments)
    survey.set_ranges(harms, _best_caution(model, survey, harms, examples))
    rounded = {layer: each.rounded(compensate=True) for layer, each in moments.items()}
    narrow = [layer for layer in layers if layer.weight_quant.bits < 8]
    steps = STEPS * bool(narrow) if steps is None else steps
    learning = [x for x in learning_layers(wiring) if steps and (x in narrow or not narrow)]
    course = Course(model, wiring, examples, learning, logits) if learning else None
    if narrow:
        seen, curvatures = (course.seen, course.curvatures) if course else (examples, {})
        rounded |= round_in_turn(wiring, narrow, seen.spread(2048), curvatures)
    for stage, x in wiring.run(next(iter(examples.mixed()))).items():
        if (quantizer := quantizer_of(stage)) in survey.histograms:
            quantizer.accept(x, survey.histograms[quantizer].extremes)
    for layer, weights in rounded.items():
        weights.give_to(layer)
    for stage, found in states.items():
        round_loop(stage.layer, np.concatenate(found))
    if course:
        course.take(steps, log_dir)
    return harms.noisiest()


def even_out(
    model: keras.Layer, wiring: Wiring, groups: list[channels.Group], examples: Examples
) -> Harms:
    """On half of the examples. Scales fit those that chose them, so ranges must see others too."""
    sample = examples.having(examples.rows[::2]).spread(96).few_batches(24)
    survey = Survey(wiring, sample, only_peaks=True)
    if channels.centre(groups, survey):
        survey = Survey(wiring, sample, only_peaks=True)
    harms = Harms(model, survey.peaks_by_quantizer, sample.spread(48).few_batches(3).shortened())
    if groups:
        balance(groups, survey, harms)
    return harms


def _best_caution(model: keras.Layer, survey: Survey, harms: Harms, examples: Examples) -> float:
    """By the output, with only the activations rounded, which is quick."""
    some = examples.having(examples.rows[1::2] or examples.rows).spread(24).few_batches(2)
    judge = Judge(model, some.shortened(), survey.wiring.float_outputs)

    def rounded(call: tracing.Call) -> Any:
        if call.layer not in grids:
            return None
        grid = grids[call.layer]
        return grid.clamp(tf.round(call.output / grid.scale)) * grid.scale

    scores: list[float] = []
    for caution in CAUTIONS:
        survey.set_ranges(harms, caution)
        grids = {quantizer: quantizer.grid for quantizer in survey.histograms}
        with use_mode(model, Mode.FLOAT), tracing.watching(rounded):
            scores.append(judge.score(model))
        if scores[-1] < max(scores[:-1], default=-1e9) + 0.5:
            break
    has_frames = all(y.shape.rank > 2 for y in tf.nest.flatten(judge.targets[0]))
    is_clear = max(scores) > scores[0] + CLEAR_GAIN_DB[has_frames]
    return CAUTIONS[scores.index(max(scores)) if is_clear else 0]
