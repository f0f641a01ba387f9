"""What a quantized model lost against its float model, where, and what would win it back."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from w2l.quant.examples import Examples
from w2l.quant.layers.fake_quant import FakeQuant
from w2l.quant.learning.control import quantizers, switched_off
from w2l.quant.quality.fidelity import Judge
from w2l.quant.quality.remedies import Remedies
from w2l.quant.quality.slopes import slopes

SUSPECTS = 6  # tensors that are measured, of those that an estimate puts first
WORTH_SAYING_DB = 0.5


class Culprit(NamedTuple):
    name: str  # of the tensor's quantizer
    bits: int
    snr_db: float  # of the output, if this tensor alone were rounded


class Advice(NamedTuple):
    action: str
    gain_db: float  # measured, by switching off the quantizers that the action would remove


@dataclass(frozen=True)
class Report:
    snr_db: float  # of the output against the float model's; of the worst output, if several
    worst: tuple[Culprit, ...] = ()  # the tensors that hurt most, the worst first
    advice: tuple[Advice, ...] = ()  # the best first

    def __str__(self) -> str:
        width = max((len(each.name) for each in self.worst), default=0) + 6
        lines = [f"Signal to error at the output: {self.snr_db:.1f} dB.", ""]
        lines.append(f"{'tensor':{width}}bits  if it alone is rounded")
        lines += [f"{c.name:{width}}{c.bits:4}  {c.snr_db:19.1f} dB" for c in self.worst]
        lines += ["", *(f"To gain {a.gain_db:.1f} dB, {a.action}." for a in self.advice)]
        if not self.advice:
            lines.append(f"No one change gains {WORTH_SAYING_DB} dB: the loss is spread thinly.")
        return "\n".join(lines)


def report(
    model: keras.Layer, examples: Examples, reference: Callable[[Any], Any] | None
) -> Report:
    """`reference` is the float model. Without it, that is `model` with its quantizers off."""
    whole = Judge(model, examples.spread(512), reference)()
    few = examples.spread(48).few_batches(4).shortened()  # each trial runs them, with no trace
    judge, own = Judge(model, few, reference), Judge(model, few)
    every = quantizers(model)

    def alone(quantizer: FakeQuant) -> Culprit:
        with switched_off([each for each in every if each is not quantizer]):
            return Culprit(quantizer.name, quantizer.bits, own.score(model))

    suspects = _suspects(model, judge.batches[0])
    worst = sorted(map(alone, suspects), key=lambda culprit: culprit.snr_db)
    remedies, by_name = Remedies(judge, few), {each.name: each for each in suspects}
    advice: dict[str, float] = {}
    for culprit in worst[:3]:
        advice |= remedies.gains(by_name[culprit.name])
    ranked = sorted(map(Advice._make, advice.items()), key=lambda each: -each.gain_db)
    return Report(whole, tuple(worst), tuple(a for a in ranked if a.gain_db >= WORTH_SAYING_DB))


def _suspects(model: keras.Layer, batch: Any) -> list[FakeQuant]:
    """By an estimate of each tensor's harm, which takes one pass for all of them."""
    harm: dict[FakeQuant, float] = defaultdict(float)
    for call, slope in slopes(model, batch, lambda call: isinstance(call.layer, FakeQuant)):
        grid, x = call.layer.grid, call.output
        error = grid.clamp(tf.round(grid.position(x))) * grid.scale - x
        harm[call.layer] += float(tf.nn.l2_loss(error * slope))
    return sorted(harm, key=lambda quantizer: -harm[quantizer])[:SUSPECTS]
