"""What a user could change about a tensor that hurts, each tried to see how many dB it gains."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from w2l.quant.examples import Examples
from w2l.quant.grids import ranges
from w2l.quant.layers import tracing
from w2l.quant.layers.fake_quant import FakeQuant, Mode
from w2l.quant.layers.rescaling import QuantRescaling
from w2l.quant.layers.weighted import WeightedLayer
from w2l.quant.learning.control import find_layers, quantizers, switched_off, use_mode
from w2l.quant.lowering.wiring import Stage, Wiring, trace
from w2l.quant.quality import channels
from w2l.quant.quality.calibration import Survey, fit_weights, quantizer_of
from w2l.quant.quality.fidelity import Judge
from w2l.quant.quality.improving import even_out
from w2l.quant.quality.in_turn import round_in_turn

CLIPPING_DB = 4  # clipping alone leaves at most so much more than all the rounding does


class Remedies:
    """Each trial leaves the model as it was."""

    def __init__(self, judge: Judge, examples: Examples, wiring: Wiring | None) -> None:
        self.judge, self.examples, self.wiring = (
            judge,
            examples,
            wiring or trace(judge.model, examples.specs),
        )
        self._as_it_is = self._without()

    def gains(self, quantizer: FakeQuant) -> dict[str, float]:
        """By what the user is to do."""
        stages = self.wiring.stages
        owners = [s for s in stages if quantizer in (quantizer_of(s), *_weights([s]))]
        if not owners:
            return {}
        return (self._for_kernel if quantizer.narrow else self._for_tensor)(quantizer, owners)

    def for_clipping(self) -> dict[str, float]:
        """If these examples reach beyond the ranges, what calibrating on their like would gain."""
        model = self.judge.model
        kernels = [each for each in quantizers(model) if each.narrow]
        with use_mode(model, Mode.CLIP):
            only_clipped = self._without(*kernels)
        if only_clipped > self._as_it_is + CLIPPING_DB:
            return {}
        with _widened(model, None):
            Survey(self.wiring, self.examples).set_ranges()
            gain = self._without() - self._as_it_is
        return {"quantize on examples like these, which the ranges clip": gain}

    def _for_kernel(self, quantizer: FakeQuant, owners: list[Stage]) -> dict[str, float]:
        name, layer = quantizer.name.rpartition(".")[0], owners[0].layer
        if quantizer.bits == 8:
            action = f'keep {name} in float: keep_float=["{name}"]'
            return {action: self._without(quantizer) - self._as_it_is}
        action = f'give {name} 8 bits: bits={{"{name}": 8}}'
        if layer.reversible:  # it came from `quantize`, and still knows its float kernel
            return {action: self._rounded_again(layer) - self._all_narrow}
        with _widened(self.judge.model, layer):
            return {action: self._without() - self._as_it_is}

    def _for_tensor(self, quantizer: FakeQuant, owners: list[Stage]) -> dict[str, float]:
        readers = self._layers_reading(owners[0])
        if any(isinstance(stage.layer, FakeQuant) for stage in readers):
            return {}
        is_input = owners[0].layer is quantizer and not _follows_a_layer(owners[0])
        writers = [] if owners[0].layer is quantizer else owners
        names = [_own_name(stage.layer) for stage in (*writers, *readers)]
        is_output = not readers
        names = list(dict.fromkeys(["input"] * is_input + names + ["output"] * is_output))
        action = f"keep {quantizer.name} in float: keep_float={names}".replace("'", '"')
        scores = {action: self._without(quantizer, *_weights([*writers, *readers]))}
        if is_input:
            action = f"normalise each feature of {quantizer.name} before the model"
            # A layer that only did that scaling goes too, and with it its output's rounding.
            scalings = [quantizer_of(x) for x in readers if isinstance(x.layer, QuantRescaling)]
            with tracing.watching(lambda c: _each_alone(c) if c.layer is quantizer else None):
                scores[action] = self._without(quantizer, *_weights(readers), *scalings)
        return {action: score - self._as_it_is for action, score in scores.items()}

    def _layers_reading(self, stage: Stage) -> list[Stage]:
        readers = self.wiring.readers[stage]
        return [
            x for each in readers for x in ([each] if each.layer else self._layers_reading(each))
        ]

    def _without(self, *some: FakeQuant | None) -> float:
        with switched_off([each for each in some if each]):
            return self.judge.score(self.judge.model)

    @functools.cached_property
    def _all_narrow(self) -> float:
        return self._rounded_again(None)

    def _rounded_again(self, wide: WeightedLayer | None) -> float:
        """Narrow kernels make up for each other's errors, and channel scales share the burden out
        among them, so one that is mended alone upsets the rest. Do both again."""
        model, groups = self.judge.model, channels.find_groups(self.wiring)
        layers = [each for each in find_layers(model, WeightedLayer) if not each.in_float]
        with _widened(model, wide):
            for each in layers:
                each.correct(each.original("kernel"), each.original("bias"))
            harms = even_out(model, self.wiring, groups, self.examples)
            fit_weights(layers)
            Survey(self.wiring, self.examples).set_ranges(harms)
            for each, rounded in round_in_turn(self.wiring, layers, self.examples, {}).items():
                rounded.give_to(each)
            score = self._without()
            channels.undo(groups)  # their regularizers are not among the weights
        return score


@contextlib.contextmanager
def _widened(model: keras.Layer, layer: WeightedLayer | None) -> Iterator[None]:
    """With 8 bits for that layer's kernel. All weights are put back afterwards."""
    with contextlib.ExitStack() as afterwards:
        afterwards.callback(model.set_weights, model.get_weights())
        if layer:
            afterwards.callback(setattr, layer.weight_quant, "bits", layer.weight_quant.bits)
            layer.weight_quant.bits = 8
            fit_weights([layer])
        yield


def _weights(stages: list[Stage]) -> list[Any]:
    return [getattr(stage.layer, "weight_quant", None) for stage in stages]


def _own_name(layer: Any) -> str:
    """A gate is two layers inside, and its user knows it as one."""
    own = layer.output_quant and layer.output_quant.name.rpartition(".")[0]
    return str(own or layer.name)


def _follows_a_layer(stage: Stage) -> bool:
    return any(below.layer or _follows_a_layer(below) for below in stage.inputs)


def _each_alone(call: tracing.Call) -> tf.Tensor:
    """Round each feature on a grid of its own, as one grid does once they are alike in size."""
    step = tf.maximum(ranges.extremes(call.output, per_channel=True)[1] / 127, 1e-30)
    return tf.round(call.output / step) * step
