"""What a quantized model lost against its float model, where, and what would win it back."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from w2l.quant.examples import Examples
from w2l.quant.grids import ranges
from w2l.quant.layers import tracing
from w2l.quant.layers.fake_quant import FakeQuant, Mode
from w2l.quant.layers.rescaling import QuantRescaling
from w2l.quant.layers.weighted import WeightedLayer
from w2l.quant.learning.control import find_layers, quantizers, use_mode
from w2l.quant.lowering.wiring import Stage, Wiring, trace
from w2l.quant.quality.calibration import fit_weights, quantizer_of
from w2l.quant.quality.fidelity import Judge
from w2l.quant.quality.in_turn import round_in_turn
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
    judge, own, wiring = Judge(model, few, reference), Judge(model, few), trace(model, few.specs)
    every = quantizers(model)

    def alone(quantizer: FakeQuant) -> Culprit:
        with _switched_off([each for each in every if each is not quantizer]):
            return Culprit(quantizer.name, quantizer.bits, own.score(model))

    suspects = _suspects(model, judge.batches[0])
    worst = sorted(map(alone, suspects), key=lambda culprit: culprit.snr_db)
    before, by_name = judge.score(model), {each.name: each for each in suspects}
    advice = {
        action: trial(judge) - before
        for culprit in worst[:3]
        for action, trial in _remedies(by_name[culprit.name], wiring, few).items()
    }
    ranked = sorted(map(Advice._make, advice.items()), key=lambda each: -each.gain_db)
    return Report(whole, tuple(worst), tuple(a for a in ranked if a.gain_db >= WORTH_SAYING_DB))


@contextlib.contextmanager
def _switched_off(some: Collection[FakeQuant]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for quantizer in some:
            stack.enter_context(use_mode(quantizer, Mode.FLOAT))
        yield


def _suspects(model: keras.Layer, batch: Any) -> list[FakeQuant]:
    """By an estimate of each tensor's harm, which takes one pass for all of them."""
    harm: dict[FakeQuant, float] = defaultdict(float)
    for call, slope in slopes(model, batch, lambda call: isinstance(call.layer, FakeQuant)):
        grid, x = call.layer.grid, call.output
        error = grid.clamp(tf.round(grid.position(x))) * grid.scale - x
        harm[call.layer] += float(tf.nn.l2_loss(error * slope))
    return sorted(harm, key=lambda quantizer: -harm[quantizer])[:SUSPECTS]


def _layers_reading(stage: Stage, wiring: Wiring) -> list[Stage]:
    readers = wiring.readers[stage]
    return [
        x for each in readers for x in ([each] if each.layer else _layers_reading(each, wiring))
    ]


def _own_name(layer: Any) -> str:
    """A gate is two layers inside, and its user knows it as one."""
    return str(layer.output_quant.name.rpartition(".")[0] if layer.output_quant else layer.name)


def _remedies(
    quantizer: FakeQuant, wiring: Wiring, examples: Examples
) -> dict[str, Callable[[Judge], float]]:
    def without(*some: FakeQuant | None) -> Callable[[Judge], float]:
        def trial(judge: Judge) -> float:
            with _switched_off([each for each in some if each]):
                return judge.score(judge.model)

        return trial

    def weights(stages: list[Stage]) -> list[Any]:
        return [getattr(stage.layer, "weight_quant", None) for stage in stages]

    owners = [s for s in wiring.stages if quantizer in (quantizer_of(s), *weights([s]))]
    if not owners:
        return {}
    name = quantizer.name.rpartition(".")[0]
    if quantizer.narrow:
        if quantizer.bits == 8:
            return {f'keep {name} in float: keep_float=["{name}"]': without(quantizer)}
        layer: Any = owners[0].layer
        action = f'give {name} 8 bits: bits={{"{name}": 8}}'
        if layer.reversible:  # it came from `quantize`, and still knows its float kernel
            return {action: lambda judge: _rounded_again(judge, layer, wiring, examples)}
        return {action: lambda judge: _widened(judge, layer)}
    readers = _layers_reading(owners[0], wiring)
    if any(isinstance(stage.layer, FakeQuant) for stage in readers):
        return {}
    is_input = owners[0].layer is quantizer and not _follows_a_layer(owners[0])
    writers = [] if owners[0].layer is quantizer else owners
    names = [_own_name(stage.layer) for stage in (*writers, *readers)]
    is_output = not readers
    names = list(dict.fromkeys(["input"] * is_input + names + ["output"] * is_output))
    action = f"keep {quantizer.name} in float: keep_float={names}".replace("'", '"')
    remedies = {action: without(quantizer, *weights([*writers, *readers]))}
    if is_input:
        action = f"normalise each feature of {quantizer.name} before the model"
        # A layer that only did that scaling goes too, and with it its output's rounding.
        scalings = [quantizer_of(x) for x in readers if isinstance(x.layer, QuantRescaling)]
        trial = without(quantizer, *weights(readers), *scalings)
        remedies[action] = lambda judge: _normalised(judge, quantizer, trial)
    return remedies


def _follows_a_layer(stage: Stage) -> bool:
    return any(below.layer or _follows_a_layer(below) for below in stage.inputs)


def _widened(judge: Judge, layer: Any) -> float:
    quantizer, kernel = layer.weight_quant, layer.original("kernel")
    wide = FakeQuant(per_channel=quantizer.per_channel)(kernel)
    with (
        _switched_off([quantizer]),
        tracing.watching(lambda c: wide if c.layer is quantizer else None),
    ):
        return judge.score(judge.model)


def _rounded_again(judge: Judge, layer: WeightedLayer, wiring: Wiring, examples: Examples) -> float:
    """Narrow kernels make up for each other's errors, so one that is mended alone upsets the rest.
    Round them all again, with this one narrow and with it wide."""
    layers = [each for each in find_layers(judge.model, WeightedLayer) if not each.in_float]
    narrow = [each for each in layers if each.weight_quant.bits < 8]
    weights = judge.model.get_weights()

    def score(kept: list[WeightedLayer]) -> float:
        try:
            for each in narrow:
                each.correct(each.original("kernel"), each.original("bias"))
            fit_weights(narrow)
            for each, rounded in round_in_turn(wiring, kept, examples).items():
                rounded.give_to(each)
            return judge.score(judge.model) if layer in kept else _widened(judge, layer)
        finally:
            judge.model.set_weights(weights)

    gain = score([each for each in narrow if each is not layer]) - score(narrow)
    return judge.score(judge.model) + gain


def _normalised(judge: Judge, quantizer: FakeQuant, trial: Callable[[Judge], float]) -> float:
    """Round each feature on a grid of its own, as one grid does once they are alike in size."""

    def each_alone(call: tracing.Call) -> tf.Tensor | None:
        if call.layer is not quantizer:
            return None
        step = tf.maximum(ranges.extremes(call.output, per_channel=True)[1] / 127, 1e-30)
        return tf.round(call.output / step) * step

    with tracing.watching(each_alone):
        return trial(judge)
