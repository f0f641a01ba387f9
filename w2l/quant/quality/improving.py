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

STRENGTHS = (0.5, 0.75, 1.0)
# How much worse clipping is than rounding, and whether each error counts by its harm.
RANGES = {
    "by least error": (1.0, False),
    "that clip little": (8.0, False),
    "that clip nothing": (1e9, False),
    "by least harm": (1.0, True),
    "by least harm, that clip little": (8.0, True),
}

log = logging.getLogger(__name__)


def improve(model: keras.Layer, examples: Examples, kept: Collection[str] = ()) -> Judge:
    """`kept` names quantizers whose range is to stay. Returns the judge of held-out examples."""
    wiring, (seen, unseen) = trace(model, examples.specs), examples.split()
    judge, sample = Judge(model, unseen.spread(128)), seen.spread(192)
    layers = [stage.layer for stage in wiring.stages if isinstance(stage.layer, WeightedLayer)]
    layers = [layer for layer in dict.fromkeys(layers) if not layer.in_float]

    def best(name: str, trials: dict[Any, Callable[[], Any]]) -> Any:
        scores = {}
        for choice, prepare in trials.items():
            prepare()
            scores[choice] = judge()
            log.info("%s %s: %.1f dB.", name, choice, scores[choice])
        if (chosen := max(scores, key=scores.__getitem__)) != choice:
            trials[chosen]()
        return chosen

    surveys, groups = {0.0: Survey(model, wiring, sample, kept)}, channels.find_groups(wiring, kept)
    if channels.centre(groups, surveys[0]):
        surveys[0] = Survey(model, wiring, sample, kept)

    def even_out(strength: float) -> None:
        channels.undo(groups)
        if strength:
            channels.even_out(groups, surveys[0].peaks, strength)
        if strength not in surveys:
            surveys[strength] = Survey(model, wiring, sample, kept)
        fit_weights(layers)
        surveys[strength].set_ranges()

    strengths = (0.0, *STRENGTHS) if groups else (0.0,)
    best("Channel scales at", {s: functools.partial(even_out, s) for s in strengths})
    surveys.clear()
    survey = Survey(model, wiring, examples, kept)
    survey.measure_harm(model, sample.spread(128).shortened())
    best("Ranges", {name: functools.partial(survey.set_ranges, *r) for name, r in RANGES.items()})
    best("Rounding", _roundings(rounding.measure(model, layers, seen.spread(2048))))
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
