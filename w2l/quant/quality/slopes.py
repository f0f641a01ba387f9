"""One backward pass says, for every value in a model, how far an error in it reaches the output."""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l.quant.layers import tracing
from w2l.quant.layers.fake_quant import Mode
from w2l.quant.learning.control import use_mode


def slopes(
    model: keras.Layer, batch: Any, wanted: Callable[[tracing.Call], bool], seed: int = 0
) -> Iterator[tuple[tracing.Call, np.ndarray]]:
    """Each wanted call of the float model, with the slope of a random mix of the outputs against
    its values. An error times that slope, squared, is on average the harm that it does."""
    calls: list[tracing.Call] = []

    def note(call: tracing.Call) -> None:
        if wanted(call):
            tape.watch(call.output)
            calls.append(call)

    rng = np.random.default_rng(seed)
    tape = tf.GradientTape(watch_accessed_variables=False)
    with use_mode(model, Mode.FLOAT), tape, tracing.watching(note):
        outputs = tf.nest.flatten(model(batch))
    probes = [rng.choice([-1, 1], y.shape) / (np.linalg.norm(y) + 1e-30) for y in outputs]
    found = tape.gradient(outputs, [call.output for call in calls], list(map(np.float32, probes)))
    for call, slope in zip(calls, found, strict=True):
        if slope is not None:
            yield call, np.nan_to_num(tf.convert_to_tensor(slope).numpy())
