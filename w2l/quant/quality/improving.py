"""Calibrate a model, and try each way to lose less. One is kept only if it helps on examples that
it did not see."""

import functools
import logging
from collections.abc import Callable, Collection, Sequence
from typing import Any

import keras

from w2l.quant.examples import Examples
from w2l.quant.layers.weighted import WeightedLayer
from w2l.quant.lowering.wiring import Wiring, trace
from w2l.quant.quality import channels, rounding
from w2l.quant.quality.balancing import balance
from w2l.quant.quality.calibration import Survey, fit_weights
from w2l.quant.quality.fidelity import Judge
from w2l.quant.quality.harm import HarmSurvey
from w2l.quant.quality.in_turn import round_in_turn
from w2l.quant.quality.rounding import Rounded

CAUTIONS = {"by least error": 1.0, "that clip little": 8.0, "that clip nothing": 1e9}
HOPELESS_DB = 3  # below it, what looks like a gain is chance, so the first choice stays
DOUBTS = {"by least harm": 0.002, "by least harm, with care": 0.05}

log = logging.getLogger(__name__)


def improve(
    model: keras.Layer, examples: Examples, kept: Collection[str] = (), check: Any = None
) -> Judge:
    """`kept` names quantizers whose range is to stay. Returns the judge of held-out examples."""
    wiring, (seen, unseen) = trace(model, examples.specs), examples.split()
    unseen = unseen or seen
    if check:
        check(wiring.float_outputs)
    judge = Judge(model, unseen.spread(128).few_batches(16), wiring.float_outputs)
    sample = seen.spread(192).few_batches(48)
    layers = [stage.layer for stage in wiring.stages if isinstance(stage.layer, WeightedLayer)]
    layers = [layer for layer in dict.fromkeys(layers) if not layer.in_float]

    def best(name: str, trials: dict[str, Callable[[], Any]]) -> None:
        scores: dict[str, float] = {}
        for choice, prepare in trials.items():
            prepare()
            scores[choice] = judge()
            log.info("%s %s: %.1f dB.", name, choice, scores[choice])
        if (chosen := max(scores, key=lambda each: max(scores[each], HOPELESS_DB))) != choice:
            trials[chosen]()

    survey, groups = Survey(wiring, sample, kept), channels.find_groups(wiring, kept)
    if channels.centre(groups, survey):
        survey = Survey(wiring, sample, kept)
    short = seen.spread(256).few_batches(16).shortened()  # for backward passes

    def as_they_were() -> None:
        channels.undo(groups)
        fit_weights(layers)
        survey.set_ranges()

    def balanced() -> None:
        balance(model, groups, survey, short)
        fit_weights(layers)
        Survey(wiring, sample, kept).set_ranges()

    if groups:
        best("Channels", {"as they were": as_they_were, "balanced": balanced})
    fit_weights(layers)
    survey = Survey(wiring, examples, kept)
    survey.set_ranges()
    harms = HarmSurvey(model, survey, short)

    def by_error(caution: float) -> None:
        harms.undo()
        fit_weights(layers)
        survey.set_ranges(caution)

    def by_harm(doubt: float) -> None:
        by_error(1.0)
        harms.apply(groups, doubt)
        fit_weights(layers)

    trials = {name: functools.partial(by_error, caution) for name, caution in CAUTIONS.items()}
    best("Ranges", trials | {name: functools.partial(by_harm, x) for name, x in DOUBTS.items()})
    best("Rounding", _roundings(wiring, layers, seen.spread(2048)))
    return []


def _roundings(
    wiring: Wiring, layers: Sequence[WeightedLayer], examples: Examples
) -> dict[str, Callable[[], None]]:
    def use(weights: dict[WeightedLayer, Rounded]) -> None:
        for layer, rounded in weights.items():
            rounded.give_to(layer)

    moments = rounding.measure(wiring, layers, examples)
    nearest = {layer: Rounded.of(layer) for layer in layers}
    shifted = {m.layer: nearest[m.layer]._replace(bias=m.rounded(False).bias) for m in moments}
    compensated = {each.layer: each.rounded(True) for each in moments}
    ways = {"to the nearest": nearest, "with bias correction": shifted, "by GPTQ": compensated}
    if narrow := [layer for layer in layers if layer.weight_quant.bits < 8]:
        ways["layer by layer"] = compensated | round_in_turn(wiring, narrow, examples)
    return {name: functools.partial(use, weights) for name, weights in ways.items()}
