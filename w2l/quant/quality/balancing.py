"""The channel scales with which rounding sends the least noise to the model's output.

Rounding adds noise in proportion to a tensor's range, and a backward pass says how much of each
channel's noise arrives. Scaling a channel down narrows its tensor's range and that of the kernel
that writes it, but makes its own noise count for more, and widens the kernel that reads it. The
logarithm of the sum is convex in the logarithms of the scales, so there is one best answer.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import keras
import numpy as np
import scipy.optimize
import tensorflow as tf

from w2l.quant.layers import tracing
from w2l.quant.layers.fake_quant import FakeQuant
from w2l.quant.layers.weighted import WeightedLayer
from w2l.quant.lowering.wiring import Stage
from w2l.quant.quality.calibration import Survey, quantizer_of
from w2l.quant.quality.channels import Group
from w2l.quant.quality.slopes import slopes

POWER = 16  # of the norm that stands in for a maximum, which has a slope for one channel only
DOUBT = 0.05  # a channel that these examples left idle still counts for this share of the mean
RELUCTANCE = 0.01  # a scale has to earn its keep, since even channels clip sooner on new inputs
FURTHEST = 10  # in logarithms, so that the powers stay within float64

Noise = Callable[[Callable[[Stage], Any]], tf.Tensor]  # given what divides each stage's channels


def balance(
    model: keras.Layer, groups: list[Group], survey: Survey, batches: Iterable[Any]
) -> None:
    """Scale each group's channels. That leaves `survey` and every range out of date."""
    reaching, variances = _measure(model, batches)
    noises: list[Noise] = []
    for stage, peaks in survey.peaks.items():
        if (quantizer := quantizer_of(stage)) in reaching and peaks.any():
            noises.append(_of_tensor(stage, peaks, reaching[quantizer]))
            if stage.layer in variances and stage.layer.kernel.numpy().any():
                noises.append(_of_kernel(stage, variances[stage.layer], reaching[quantizer]))
    sizes = [group.tensors[0].output.shape[-1] for group in groups]

    @tf.function(autograph=False)
    def cost(logs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        parts = dict(zip(groups, tf.split(logs, sizes), strict=True))
        factors = {stage: tf.exp(part) for group, part in parts.items() for stage in group.tensors}

        def factor(stage: Stage) -> tf.Tensor:
            return factors.get(stage, tf.ones(stage.output.shape[-1] or 1, tf.float64))

        value = tf.math.log(sum((noise(factor) for noise in noises), np.float64(1e-100)))
        value += RELUCTANCE * sum(tf.reduce_mean(part**2) for part in parts.values())
        return value, tf.gradients(value, logs)[0]

    found = scipy.optimize.minimize(
        lambda logs: [each.numpy() for each in cost(tf.constant(logs))],
        np.zeros(sum(sizes)),
        jac=True,
        bounds=scipy.optimize.Bounds(-FURTHEST, FURTHEST),
        options={"maxiter": 200},
    )
    for group, logs in zip(groups, np.split(found.x, np.cumsum(sizes)[:-1]), strict=True):
        group.divide(np.exp(logs))


def _measure(
    model: keras.Layer, batches: Iterable[Any]
) -> tuple[Mapping[Any, np.ndarray], Mapping[Any, np.ndarray]]:
    """By channel: the squared slopes at each quantizer, and the variance that each kernel reads."""
    reaching: dict[FakeQuant, Any] = defaultdict(float)
    moments: dict[WeightedLayer, Any] = defaultdict(float)

    def wanted(call: tracing.Call) -> bool:
        if isinstance(call.layer, WeightedLayer) and not call.layer.in_float:
            x = call.inputs[0].numpy().reshape(-1, call.inputs[0].shape[-1])
            sums = [np.full(x.shape[1], len(x)), *(y.sum(axis=0, dtype=float) for y in (x, x * x))]
            moments[call.layer] += np.stack(sums)
        return isinstance(call.layer, FakeQuant) and not call.layer.narrow

    for seed, batch in enumerate(batches):
        for call, slope in slopes(model, batch, wanted, seed):
            squares = np.square(slope * (call.output.numpy() != 0), dtype=float)  # zero is exact
            reaching[call.layer] += squares.reshape(-1, slope.shape[-1]).sum(axis=0)
    variances = {layer: b / n - (a / n) ** 2 for layer, (n, a, b) in moments.items()}
    return _doubted(reaching), _doubted(variances)


def _doubted(found: Mapping[Any, np.ndarray]) -> dict[Any, np.ndarray]:
    return {key: np.abs(values) + DOUBT * np.abs(values).mean() for key, values in found.items()}


def _largest(sizes: tf.Tensor) -> tf.Tensor:
    top = tf.stop_gradient(tf.reduce_max(sizes))
    return top * tf.reduce_sum((sizes / top) ** POWER) ** (1 / POWER)


def _of_tensor(stage: Stage, peaks: np.ndarray, reaching: np.ndarray) -> Noise:
    peaks = peaks.astype(float)
    if isinstance(stage.layer, WeightedLayer):
        # A channel that the examples hardly woke may yet wake: its weights say how far.
        writes = np.abs(stage.layer.kernel.numpy()).max(axis=0)
        if (live := (writes > 0) & (peaks > 0)).any():
            peaks = np.maximum(peaks, 0.5 * writes * np.median(peaks[live] / writes[live]))
    sides = 1 if getattr(stage.layer, "activation", None) else 2
    steps = peaks * sides / 2 ** quantizer_of(stage).bits  # type: ignore[union-attr]
    return lambda factor: (
        _largest(steps / factor(stage)) ** 2 * tf.reduce_sum(reaching * factor(stage) ** 2)
    )


def _of_kernel(stage: Stage, variances: np.ndarray, reaching: np.ndarray) -> Noise:
    layer, channels = stage.layer, len(variances)
    groups, sizes = layer.group_count(channels), np.abs(layer.by_input(channels))
    top, taps = float(sizes.max()), len(sizes)
    powers = (sizes.max(axis=0) / np.float64(top)) ** POWER
    powers = tf.constant(powers.reshape(groups, channels // groups, -1))

    def noise(factor: Callable[[Stage], Any]) -> tf.Tensor:
        before = tf.reshape(factor(stage.inputs[0]), [groups, 1, -1])
        after = tf.reshape(factor(stage), [groups, -1])
        reach = top * ((before**POWER @ powers)[:, 0] + 1e-200) ** (1 / POWER) / after  # by filter
        reach = reach if layer.weight_quant.per_channel else _largest(reach)
        read = taps * tf.reduce_sum(variances.reshape(groups, 1, -1) / before**2, axis=-1)
        step = 2 * reach / 2**layer.weight_quant.bits
        return tf.reduce_sum(step**2 * read * reaching.reshape(groups, -1) * after**2)

    return noise
