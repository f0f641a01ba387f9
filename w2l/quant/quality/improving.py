"""Calibrate a model, and try each way to lose less. One is kept only if it helps on examples that
it did not see."""

import functools
import logging
from collections.abc import Callable, Collection, Sequence
from typing import Any

import keras

from w2l.quant.examples import Examples
from w2l.quant.layers.weighted import WeightedLayer
from w2l.quant.lowering.wiring import trace
from w2l.quant.quality import channels, rounding
from w2l.quant.quality.calibration import Survey, fit_weights
from w2l.quant.quality.fidelity import Judge
from w2l.quant.quality.harm import HarmSurvey

STRENGTHS = (0.5, 0.75, 1.0)
CAUTIONS = {"by least error": 1.0, "that clip little": 8.0, "that clip nothing": 1e9}
HOPELESS_DB = 3  # below it, what looks like a gain is chance, so the first choice stays
DOUBTS = {"by least harm": 0.002, "by least harm, with care": 0.05}

log = logging.getLogger(__name__)


def improve(model: keras.Layer, examples: Examples, kept: Collection[str] = ()) -> Judge:
    """`kept` names quantizers whose range is to stay. Returns the judge of held-out examples."""
    wiring, (seen, unseen) = trace(model, examples.specs), examples.split()
    judge, sample = Judge(model, unseen.spread(128), wiring.float_outputs), seen.spread(192)
    layers = [stage.layer for stage in wiring.stages if isinstance(stage.layer, WeightedLayer)]
    layers = [layer for layer in dict.fromkeys(layers) if not layer.in_float]

    def best(name: str, trials: dict[Any, Callable[[], Any]], in_order: bool = False) -> None:
        """Trials `in_order` go further and further, so the first that is clearly worse ends it."""
        scores: dict[Any, float] = {}
        for choice, prepare in trials.items():
            prepare()
            scores[choice] = judge()
            log.info("%s %s: %.1f dB.", name, choice, scores[choice])
            if in_order and scores[choice] < max(scores.values()) - 0.5:
                break
        if (chosen := max(scores, key=lambda each: max(scores[each], HOPELESS_DB))) != choice:
            trials[chosen]()

    surveys, groups = {0.0: Survey(wiring, sample, kept)}, channels.find_groups(wiring, kept)
    if channels.centre(groups, surveys[0]):
        surveys[0] = Survey(wiring, sample, kept)

    def even_out(strength: float) -> None:
        channels.undo(groups)
        if strength:
            channels.even_out(groups, surveys[0].peaks, strength)
        if strength not in surveys:
            surveys[strength] = Survey(wiring, sample, kept)
        fit_weights(layers)
        surveys[strength].set_ranges()

    strengths = (0.0, *STRENGTHS) if groups else (0.0,)
    best("Channel scales at", {s: functools.partial(even_out, s) for s in strengths}, True)
    surveys.clear()
    survey = Survey(wiring, examples, kept)
    survey.set_ranges()
    harms = HarmSurvey(model, survey, seen.spread(256).few_batches(16).shortened())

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
    best("Rounding", _roundings(rounding.measure(wiring, layers, seen.spread(2048))))
    return judge


def _roundings(moments: Sequence[rounding.Moments]) -> dict[str, Callable[[], None]]:
    def use(weights: list[Any]) -> None:
        for each, (kernel, bias) in zip(moments, weights, strict=True):
            each.layer.correct(kernel, bias)

    nearest = [(each.layer.kernel.numpy(), each.layer.bias.numpy()) for each in moments]
    shifted = [(k, each.rounded(False)[1]) for each, (k, _) in zip(moments, nearest, strict=True)]
    compensated = [each.rounded(True) for each in moments]
    ways = {"to the nearest": nearest, "with bias correction": shifted, "by GPTQ": compensated}
    return {name: functools.partial(use, weights) for name, weights in ways.items()}
