"""What the data says about a range: its extremes, its best fit, and its rounding error."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from w2l.quant.grids.fusing import fusable
from w2l.quant.grids.grid import Grid, make_grid, sum_like

CANDIDATES = 24  # calibration tries this many ranges, each SHRINK times the one before
SHRINK = 0.88


def extremes(x: tf.Tensor, per_channel: bool) -> tuple[tf.Tensor, tf.Tensor]:
    """The tightest range that holds `x` and zero. Per-channel ranges are symmetric."""
    if per_channel:
        reach = tf.reduce_max(tf.abs(tf.reshape(x, [-1, x.shape[-1]])), axis=0)
        return -reach, reach
    return tf.minimum(tf.reduce_min(x), 0.0), tf.maximum(tf.reduce_max(x), 0.0)


def unpadded(x: tf.Tensor, valid: tf.Tensor | None) -> tf.Tensor:
    """Zero is on every grid, so zeroed padding adds no error and no extreme."""
    return x if valid is None else tf.where(valid[..., None], x, 0.0)


def varies(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_max(x) > tf.reduce_min(x)


def best_fit(
    x: tf.Tensor,
    bits: int,
    narrow: bool,
    per_channel: bool,
    counts: tf.Tensor | float = 1.0,
    grid_between: Callable[[tf.Tensor, tf.Tensor], Grid] | None = None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Shrink the extremes to the range with the least squared error.

    At 8 bits that is close to the extremes. At 2 bits it clips the tails. `counts` says how often
    each value occurs, where `x` stands for a histogram.
    """
    low, high = extremes(x, per_channel)
    factors = SHRINK ** tf.range(CANDIDATES, dtype=tf.float32)

    tried = tf.reshape(factors, [-1] + [1] * per_channel)
    ends = low * tried, high * tried
    grids = grid_between(*ends) if grid_between else make_grid(*ends, bits, narrow)

    @tf.autograph.experimental.do_not_convert
    def error_on(grid: Grid) -> tf.Tensor:
        error = grid.clamp(tf.round(grid.position(x))) * grid.scale - x
        return sum_like(counts * tf.square(error), low)

    errors = tf.map_fn(error_on, grids, parallel_iterations=1, fn_output_signature=tf.float32)
    best = tf.gather(factors, tf.argmin(errors, axis=0))
    return low * best, high * best


class Side(NamedTuple):
    """What lies on one side of zero. All but `extreme` are sums, in spacings of the grid."""

    extreme: tf.Tensor
    excess: tf.Tensor  # by which values pass the end
    clipping: tf.Tensor  # the squares of that
    rounding: tf.Tensor  # the squared error of all that is not clipped, on either side
    signal: tf.Tensor  # half of the squares of all values
    clipped: tf.Tensor  # a count
    count: tf.Tensor  # of all values
    peak: tf.Tensor  # the extreme of this side alone


def sides(
    x: tf.Tensor, grid: Grid, valid: tf.Tensor | None, every: int, matters: Sequence[Any]
) -> list[Side]:
    """Below zero and above it. It reads one frame in `every`, and none that `valid` marks as
    padding. A value counts for no more than `matters`, on each side."""
    parts = _sides(tf.stop_gradient(x), grid, valid, every, *matters)[None]
    if tf.distribute.has_strategy() and not tf.distribute.in_cross_replica_context():
        every_part = tf.distribute.get_replica_context().all_gather(parts, 0)
        parts = tf.ensure_shape(every_part, [None, *parts.shape[1:]])
    peaks, sums = tf.reduce_max(parts[:, :, 0], 0), tf.reduce_sum(parts[:, :, 1:], 0)
    extremes = tf.maximum(peaks, 0.0)
    if grid.low.shape.rank:  # a range per channel is symmetric, so its two sides are one
        extremes, sums = tf.maximum(extremes, extremes[::-1]), sums + sums[::-1]
    return [Side._make([extremes[n], *tf.unstack(sums[n]), peaks[n]]) for n in (0, 1)]


@fusable
def _sides(
    x: tf.Tensor, grid: Grid, valid: tf.Tensor | None, every: int, below: Any, above: Any
) -> tf.Tensor:
    if every > 1 and x.shape.rank > 2:
        x, valid = x[..., ::every, :], None if valid is None else valid[..., ::every]
    share = 1.0 if valid is None else tf.reduce_mean(tf.cast(valid, tf.float32))
    x = tf.reshape(unpadded(x, valid), [-1, *grid.low.shape])
    at = grid.position(tf.clip_by_value(x, -below, above))
    nearest = tf.round(at)
    beyond = nearest - grid.clamp(nearest)
    rounding = tf.reduce_sum(tf.where(beyond == 0, tf.square(nearest - at), 0.0), 0)
    signal = tf.reduce_sum(tf.square(at), 0) / 2
    count = tf.ones_like(signal) * (share * tf.cast(tf.shape(x)[0], tf.float32))

    def side(extreme: tf.Tensor, excess: tf.Tensor) -> list[tf.Tensor]:
        sums = tf.reduce_sum(excess, 0), tf.reduce_sum(tf.square(excess), 0)
        return [extreme, *sums, rounding, signal, tf.reduce_sum(tf.sign(excess), 0), count]

    low = side(-tf.reduce_min(x, 0), tf.nn.relu(-beyond))
    return tf.stack([low, side(tf.reduce_max(x, 0), tf.nn.relu(beyond))])


def sum_over_replicas(value: tf.Tensor) -> tf.Tensor:
    """Under `tf.distribute`, a statistic of the global batch must not depend on how it is split."""
    if tf.distribute.has_strategy() and not tf.distribute.in_cross_replica_context():
        return tf.distribute.get_replica_context().all_reduce("SUM", value)
    return value
