"""The channel scales with which rounding sends the least noise to the model's output.

Rounding adds noise in proportion to a tensor's range, and a backward pass says how much of each
channel's noise arrives. Scaling a channel down narrows its tensor's range and that of the kernel
that writes it, but makes its own noise count for more, and widens the kernel that reads it. The
logarithm of the sum is convex in the logarithms of the scales, so there is one best answer.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import scipy.optimize

from w2l.quant.layers.weighted import WeightedLayer
from w2l.quant.lowering.wiring import Stage
from w2l.quant.quality.calibration import Survey, quantizer_of
from w2l.quant.quality.channels import Group
from w2l.quant.quality.harm import Harms

POWER = 16  # of the norm that stands in for a maximum, which has a slope for one channel only
DOUBT = 0.05  # a channel that these examples left idle still counts for this share of the mean
L2_PENALTY = 0.01  # keeps scales near 1, since even channels clip sooner on new inputs
MOST_ROOM = 3  # the quieter a channel, the further it may yet go, up to so many times its peak
FURTHEST = 10  # in logarithms, so that the powers stay within float64

# From what divides each stage's channels: a noise, and its slopes by the logarithms of those.
Noise = Callable[[Callable[[Stage], np.ndarray]], tuple[float, dict[Stage, np.ndarray]]]


def balance(groups: list[Group], survey: Survey, harms: Harms) -> None:
    """Scale each group's channels. That leaves `survey` out of date."""
    reaching = _doubted({quantizer: harm.by_channel for quantizer, harm in harms.of.items()})
    variances, noises = _doubted(harms.variances), []
    for stage, peaks in survey.peaks.items():
        if (quantizer := quantizer_of(stage)) in reaching and peaks.any():
            noises.append(_of_tensor(stage, peaks, reaching[quantizer]))
            if stage.layer in variances and stage.layer.kernel.numpy().any():
                noises.append(_of_kernel(stage, variances[stage.layer], reaching[quantizer]))
    sizes = [group.tensors[0].output.shape[-1] for group in groups]
    parts = [slice(end - size, end) for end, size in zip(np.cumsum(sizes), sizes, strict=True)]
    places = {x: part for group, part in zip(groups, parts, strict=True) for x in group.tensors}
    ones = {
        x: np.ones(x.output.shape[-1] or 1) for x in (*survey.wiring.inputs, *survey.wiring.stages)
    }
    penalty = L2_PENALTY / np.repeat(sizes, sizes)

    def cost(logs: np.ndarray) -> tuple[float, np.ndarray]:
        factors, total, slope = np.exp(logs), 1e-100, np.zeros_like(logs)
        for noise in noises:
            value, slopes = noise(lambda x: factors[places[x]] if x in places else ones[x])
            total += value
            for stage in slopes.keys() & places.keys():
                slope[places[stage]] += slopes[stage]
        return np.log(total) + penalty @ logs**2, slope / total + 2 * penalty * logs

    bounds, start = scipy.optimize.Bounds(-FURTHEST, FURTHEST), np.zeros(sum(sizes))
    found = scipy.optimize.minimize(cost, start, jac=True, bounds=bounds, options={"maxiter": 100})
    for group, part in zip(groups, parts, strict=True):
        group.divide(factor := np.exp(found.x[part]))
        for quantizer in harms.of.keys() & {*map(quantizer_of, group.tensors)}:
            harms.of[quantizer].divide(factor)


def _doubted(found: Mapping[Any, np.ndarray]) -> dict[Any, np.ndarray]:
    return {key: np.abs(values) + DOUBT * np.abs(values).mean() for key, values in found.items()}


def _largest(sizes: np.ndarray) -> tuple[float, np.ndarray]:
    """A smooth maximum, and the share that each size has in it."""
    powers = (sizes / sizes.max()) ** POWER
    return sizes.max() * powers.sum() ** (1 / POWER), powers / powers.sum()


def _of_tensor(stage: Stage, peaks: np.ndarray, reaching: np.ndarray) -> Noise:
    peaks = peaks.astype(float)
    if isinstance(stage.layer, WeightedLayer):
        # A channel that the examples hardly woke may yet wake: its weights say how far.
        writes = np.abs(stage.layer.kernel.numpy()).max(axis=0)
        if (live := (writes > 0) & (peaks > 0)).any():
            peaks = np.maximum(peaks, writes * np.median(peaks[live] / writes[live]))
    if stage.layer is not quantizer_of(stage):  # after a norm, a quiet channel stays so
        peaks = peaks * np.minimum(np.sqrt(peaks.max() / (peaks + 1e-30)), MOST_ROOM)
    sides = 1 if getattr(stage.layer, "activation", None) else 2
    steps = peaks * sides / 2 ** quantizer_of(stage).bits  # type: ignore[union-attr]

    def noise(factor: Callable[[Stage], np.ndarray]) -> tuple[float, dict[Stage, np.ndarray]]:
        step, shares = _largest(steps / factor(stage))
        each = step**2 * reaching * factor(stage) ** 2
        return each.sum(), {stage: 2 * (each - each.sum() * shares)}

    return noise


def _of_kernel(stage: Stage, variances: np.ndarray, reaching: np.ndarray) -> Noise:
    layer, channels, quantizer = stage.layer, len(variances), stage.layer.weight_quant
    groups, sizes = layer.group_count(channels), np.abs(layer.by_input(channels))
    top, taps = float(sizes.max()), len(sizes)
    powers = ((sizes.max(axis=0) / np.float64(top)) ** POWER).reshape(
        groups, channels // groups, -1
    )
    gain = taps * (2 * top / 2**quantizer.bits) ** 2 * reaching.reshape(groups, 1, -1)

    def noise(factor: Callable[[Stage], np.ndarray]) -> tuple[float, dict[Stage, np.ndarray]]:
        before, after = (factor(x).reshape(groups, 1, -1) for x in (stage.inputs[0], stage))
        strength, read = before**POWER, variances.reshape(groups, 1, -1) / before**2
        sums = strength @ powers + 1e-200
        reach, shares = sums ** (1 / POWER) / after, None  # of each filter
        if not quantizer.per_channel:
            reach, shares = _largest(reach)
        each = gain * (reach * after) ** 2 * read.sum(axis=-1, keepdims=True)
        by_reach = 2 * (each if shares is None else each.sum() * shares)
        by_before = strength * ((by_reach / sums) @ powers.mT)
        by_before -= (
            2
            * read
            * each.sum(axis=-1, keepdims=True)
            / (read.sum(axis=-1, keepdims=True) + 1e-200)
        )
        return each.sum(), {
            stage.inputs[0]: by_before.ravel(),
            stage: (2 * each - by_reach).ravel(),
        }

    return noise
