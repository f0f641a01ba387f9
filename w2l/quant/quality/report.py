"""What a quantized model lost against its float model, where, and what would win it back."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from w2l.quant.examples import Examples
from w2l.quant.layers.fake_quant import FakeQuant
from w2l.quant.learning.control import quantizers, switched_off
from w2l.quant.lowering.wiring import Wiring
from w2l.quant.quality.fidelity import Figure, Judge
from w2l.quant.quality.remedies import Remedies
from w2l.quant.quality.slopes import slopes

SUSPECTS = 6  # tensors that are measured, of those that an estimate puts first
WORTH_SAYING_DB = 0.5
QUOTES = '[" ]'


class Culprit(NamedTuple):
    name: str  # of the tensor's quantizer
    bits: int
    snr_db: float  # of the output, if this tensor alone were rounded


class Advice(NamedTuple):
    action: str
    gain_db: float  # measured, by switching off the quantizers that the action would remove

    def for_the_shell(self) -> str:
        """With `w2l quantize`'s flags in the place of Python's arguments."""
        text = re.sub(r'bits=\{"(.+)": (\d)\}', r"--bits \1=\2", self.action)
        return re.sub(
            r"keep_float=\[(.+)\]", lambda x: f"--keep-float {re.sub(QUOTES, '', x[1])}", text
        )


@dataclass(frozen=True)
class Report:
    figure: Figure
    worst: tuple[Culprit, ...] = ()  # the tensors that hurt most, the worst first
    advice: tuple[Advice, ...] = ()  # the best first

    @property
    def snr_db(self) -> float:
        """Of the file's output against the float model's; of the worst output, if several."""
        return self.figure.snr_db

    def __str__(self) -> str:
        width, figure = max((len(each.name) for each in self.worst), default=0) + 6, self.figure
        lines = [
            f"Signal to error at the output: {self.snr_db:.1f} dB, on {figure.examples} examples."
        ]
        lines += [f"Note: {remark}." for remark in figure.remarks]
        lines += [
            f"Lost: {channel}, which is far smaller than the others." for channel in figure.drowned
        ]
        lines += ["", f"{'tensor':{width}}bits  if it alone is rounded"]
        lines += [f"{c.name:{width}}{c.bits:4}  {c.snr_db:19.1f} dB" for c in self.worst]
        lines += ["", *(f"To gain {a.gain_db:.1f} dB, {a.action}." for a in self.advice)]
        if not self.advice:
            lines.append(f"No one change gains {WORTH_SAYING_DB} dB: the loss is spread thinly.")
        return "\n".join(lines)

    def in_short(self) -> str:
        if self.figure.drowned:
            return (
                f"the file loses {' and '.join(self.figure.drowned[:3])}, beside far larger ones; "
                "give it an output of its own, or use the scheme dynamic."
            )
        remedies = [f"to gain {each.gain_db:.0f} dB, {each.action}" for each in self.advice[:2]]
        remedies = remedies or ["try a scheme that rounds less"]
        parts = [
            f"the quantized model keeps only {self.figure.safe_db:.1f} dB of the float model's "
            "output"
        ]
        parts += [f"{each.name} hurts most: {'; '.join(remedies)}" for each in self.worst[:1]]
        return ". ".join([parts[0], *self.figure.remarks, *parts[1:]]) + "."


def best_first(advice: Iterable[Advice]) -> tuple[Advice, ...]:
    worth_it = (each for each in advice if each.gain_db >= WORTH_SAYING_DB)
    return tuple(sorted(worth_it, key=lambda each: -each.gain_db))


def report(
    model: keras.Layer, examples: Examples, figure: Figure, wiring: Wiring | None = None
) -> Report:
    few = examples.spread(48).few_batches(2).shortened()  # each trial runs them, with no trace
    judge = Judge(model, few)
    every = quantizers(model)

    def alone(quantizer: FakeQuant) -> Culprit:
        with switched_off([each for each in every if each is not quantizer]):
            return Culprit(quantizer.name, quantizer.bits, judge.score(model))

    suspects = suspects_in(model, judge.batches[0])
    worst = sorted(map(alone, suspects), key=lambda culprit: culprit.snr_db)
    remedies, by_name = Remedies(judge, few, wiring), {each.name: each for each in suspects}
    advice = remedies.for_clipping()
    for culprit in worst[:3]:
        advice |= remedies.gains(by_name[culprit.name])
    return Report(figure, tuple(worst), best_first(map(Advice._make, advice.items())))


def suspects_in(model: keras.Layer, batch: Any) -> list[FakeQuant]:
    """By an estimate of each tensor's harm, which takes one pass for all of them."""
    harm: dict[FakeQuant, float] = defaultdict(float)
    for call, slope in slopes(model, batch, lambda call: isinstance(call.layer, FakeQuant)):
        grid, x = call.layer.grid, call.output
        error = grid.clamp(tf.round(grid.position(x))) * grid.scale - x
        harm[call.layer] += float(tf.nn.l2_loss(error * slope))
    return sorted(harm, key=lambda quantizer: -harm[quantizer])[:SUSPECTS]
