"""How much an error anywhere in a float graph moves its output, by one pass back through it."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from w2l import progress
from w2l.allocator import give_back_freed_memory
from w2l.graph.records import Graph, Op
from w2l.quant.sweep.blocks import Block, Values, computed, on_batches
from w2l.readers.float_file import release

HARM_BATCHES = 3
SAMPLE = 256  # of a layer's inputs, to see how correlated they are
ENOUGH_FRAMES = 2  # for each channel, to tell how errors in two of them add up
SOFTER = 2.0  # divides logits: most frames are so sure that they would show nothing


@dataclass
class Harm:
    of_layer: dict[Op, float] = field(default_factory=lambda: defaultdict(float))
    """Of an error as large as its weights, after GPTQ has hidden what it can."""
    of_channel: dict[str, np.ndarray] = field(default_factory=dict)
    """Of an error of 1, in each tensor that a block gives."""
    of_filter: dict[Op, np.ndarray] = field(default_factory=dict)
    """The same for each layer's sums. Each is a `curvature`: where that is a matrix, the harm of
    errors `e` in all channels together is `e @ matrix @ e`."""
    seconds: float = 0.0
    """That one batch took on its way forward."""


def measure_harm(
    graph: Graph, blocks: Sequence[Block], batches: Sequence[Values], logits: bool
) -> Harm:
    """With `logits`, a change counts by what it does to the probabilities."""
    harm, rng, values = Harm(), np.random.default_rng(0), [dict(each) for each in batches]
    began = time.perf_counter()
    for block in progress.track(blocks, "Running the float model"):
        run = on_batches(block.graph)
        for each in values:
            each |= run(each)
    harm.seconds = (time.perf_counter() - began) / len(batches)
    ends = [y.name for y in graph.outputs.values()]
    slopes = [{name: _probe(each[name], rng, logits) for name in ends} for each in values]
    learning = next(place for place, block in enumerate(blocks) if block.layers)
    for block in progress.track(blocks[learning:][::-1], "Weighing each layer's harm"):
        for name in {*block.graph.outputs} & {*slopes[0]}:
            harm.of_channel[name] = curvature([each[name] for each in slopes])
        found = [_back_through(block, *pair, harm) for pair in zip(values, slopes, strict=True)]
        harm.of_filter |= {op: curvature([each[op] for each in found]) for op in found[0]}
        release(block.graph.ops)
        give_back_freed_memory()
    return harm


def _probe(y: Any, rng: np.random.Generator, logits: bool) -> np.ndarray:
    """A random slope, whose mean square is the curvature of the loss."""
    noise = rng.standard_normal(y.shape, np.float32)
    if not logits:
        return noise / (np.std(y) + np.float32(1e-20))
    shares = tf.nn.softmax(y / SOFTER).numpy()
    noise *= np.sqrt(shares)
    return noise - shares * noise.sum(axis=-1, keepdims=True)


def curvature(slopes: Sequence[Any]) -> np.ndarray:
    """A matrix over the channels, or its diagonal where the frames are too few to tell more."""
    rows = np.concatenate([*map(rows_of, slopes)])
    rows = rows[np.isfinite(rows).all(axis=1)]  # a square root has no slope at zero
    # Frames count by their size, since a classifier's slopes lie in the few inputs that it doubts.
    sizes = np.square(rows).sum(axis=1, dtype=float)
    enough = sizes.sum() ** 2 > ENOUGH_FRAMES * rows.shape[1] * (sizes @ sizes)
    return rows.T @ rows if enough else np.square(rows).sum(axis=0)


def _back_through(
    block: Block, values: Values, slopes: dict[str, Any], harm: Harm
) -> dict[Op, tf.Tensor]:
    """Adds the slopes of the block's inputs to `slopes`, and returns those of its layers' sums."""
    inputs, seen = block.given(values), dict[Op, Any]()
    inputs_with_slopes = {name: x for name, x in inputs.items() if x.dtype == tf.float32}

    def watched(op: Op, x: tf.Tensor, *state: tf.Tensor) -> tf.Tensor:
        if state:  # an error in a recurrent product counts as one in the sums that it joins
            tape.watch(x)
            y = computed(op, [x, *state])
            seen[op] = y[..., : len(op.options["kernel"])], x
            return y
        y = op.options["function"](False, x) if op.kind == "call" else computed(op, [x])
        tape.watch(y)
        seen[op] = x, y
        return y

    with tf.GradientTape() as tape:
        tape.watch(inputs_with_slopes)
        outputs = {k: y for k, y in block(inputs, watched).items() if k in slopes}
        loss = sum(tf.reduce_sum(y * slopes[name]) for name, y in outputs.items())
    sources = [inputs_with_slopes, [y for _, y in seen.values()]]
    by_input, by_layer = tape.gradient(loss, sources, unconnected_gradients="zero")
    for name, slope in by_input.items():
        slopes[name] = slopes.get(name, 0) + slope.numpy()
    for (op, (x, _)), slope in zip(seen.items(), by_layer, strict=True):
        kernel = op.options["kernel"]
        sizes = np.var(kernel[:: len(kernel) // SAMPLE + 1], axis=0) * op.options["gain"] ** 2
        by_filter = np.square(rows_of(slope)).sum(axis=0)
        taps = len(kernel) / x.shape[-1]
        harm.of_layer[op] += float(by_filter @ sizes) * _unexplained(rows_of(x)) * taps
    return dict(zip(seen, by_layer, strict=True))


def _unexplained(rows: np.ndarray) -> float:
    """The variance of the inputs that others cannot stand in for."""
    few = rows[:, :: rows.shape[1] // SAMPLE + 1].astype(float)
    covariance = np.atleast_2d(np.cov(few, rowvar=False, bias=True))
    covariance += np.eye(len(covariance)) * (0.01 * covariance.diagonal().mean() + 1e-20)
    left = np.square(np.linalg.cholesky(covariance).diagonal()).sum() / covariance.trace()
    return float(left * rows.var(axis=0).sum())


def rows_of(x: Any) -> np.ndarray:
    return np.asarray(x).reshape(-1, x.shape[-1])
