"""Channel scales: make a tensor's channels alike in size, so that one range suits them all.

If one channel reaches 100 and the others 1, those others get three codes each. Divide the weights
that write it by 100, and multiply those that read it by 100: the function is the same, and every
channel has all the codes. The reading weights are now the uneven ones, so `balancing` finds how far
to go. This is cross-layer equalization (Nagel and others, 2019) and SmoothQuant (Xiao and
others, 2023), extended over residual sums and gates.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from w2l.quant.layers.fake_quant import FakeQuant
from w2l.quant.layers.norm import FloatNorm
from w2l.quant.layers.rescaling import QuantRescaling
from w2l.quant.layers.weighted import WeightedLayer
from w2l.quant.lowering.wiring import Stage, Wiring
from w2l.quant.quality.calibration import Survey, quantizer_of

FAR_FROM_ZERO = 0.3  # a typical channel's mean, over its peak


@dataclass(eq=False)
class Group:
    """Tensors whose channels can only be scaled together, and the weights around them."""

    tensors: list[Stage]
    writers: list[WeightedLayer] = field(default_factory=list)
    readers: list[WeightedLayer] = field(default_factory=list)
    fixed: bool = False  # something in it would not come out the same
    applied: Any = 1.0  # what each channel has been divided by

    def divide(self, factor: np.ndarray) -> None:
        factor = factor.astype(np.float32)
        for layer in self.writers:
            layer.rescale(outputs=1 / factor)
        for layer in self.readers:
            layer.rescale(inputs=factor)
        self.applied = self.applied * factor


def find_groups(wiring: Wiring, kept: Collection[str] = ()) -> list[Group]:
    group = {stage: Group([stage]) for stage in (*wiring.inputs, *wiring.stages)}
    uses = Counter(stage.layer for stage in wiring.stages)

    def merge(stage: Stage, below: Stage) -> None:
        ours, theirs = group[stage], group[below]
        if ours is not theirs:
            theirs.tensors += ours.tensors
            theirs.writers += ours.writers
            theirs.readers += ours.readers
            theirs.fixed |= ours.fixed or stage.output.shape[-1] != below.output.shape[-1]
            group.update(dict.fromkeys(ours.tensors, theirs))

    for stage in wiring.stages:
        layer, quantizer = stage.layer, quantizer_of(stage)
        group[stage].fixed = bool(quantizer and (quantizer.pinned or quantizer.name in kept))
        if isinstance(layer, WeightedLayer) and uses[layer] == 1:
            group[stage].writers.append(layer)
            group[stage].fixed |= bool(layer.max_value or layer.activity_regularizer)
            group[stage].fixed |= layer.is_constrained
            group[stage.inputs[0]].readers.append(layer)
            group[stage.inputs[0]].fixed |= isinstance(layer, FloatNorm) or layer.is_constrained
            continue
        passes = stage.keeps_channels or isinstance(layer, FakeQuant)
        tied = [0] if passes else layer.inputs_that_scale() if layer else []
        group[stage].fixed |= not tied
        for number, below in enumerate(stage.inputs):
            if number in tied:
                merge(stage, below)
            else:
                group[below].fixed = True
    for stage in (*wiring.inputs, *wiring.outputs):
        group[stage].fixed = True
    return [
        each
        for each in dict.fromkeys(group.values())
        if not each.fixed and each.readers and any(map(quantizer_of, each.tensors))
        if each.tensors[0].output.shape[-1] not in (None, 1)
    ]


def centre(groups: list[Group], survey: Survey) -> bool:
    """Where channels stand far from zero, as attention's keys may, a float layer after the product
    adds their means instead. Returns whether any did."""
    moved = False
    for group in groups:
        if {len(group.tensors), len(group.writers), len(group.readers)} != {1}:
            continue
        (stage,), (writer,), (reader,) = group.tensors, group.writers, group.readers
        if writer.activation or not (isinstance(reader, QuantRescaling) and reader.in_float):
            continue
        means = survey.means[stage]
        if np.median(np.abs(means) / (survey.peaks[stage] + 1e-30)) > FAR_FROM_ZERO:
            writer.bias.assign(writer.bias - means)
            reader.bias.assign(reader.bias + means * reader.kernel[0])
            moved = True
    return moved


def undo(groups: list[Group]) -> None:
    for group in groups:
        if np.ndim(group.applied):
            group.divide(1 / group.applied)
