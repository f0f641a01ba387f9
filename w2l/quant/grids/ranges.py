"""What the data says about a range: its extremes, its best fit, and its rounding error."""

from collections.abc import Callable

import tensorflow as tf

from w2l.quant.grids.fusing import fusable
from w2l.quant.grids.gradients import with_gradient
from w2l.quant.grids.grid import Grid, make_grid, snap_gradients, sum_like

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


def local_term(
    x: tf.Tensor, grid: Grid, valid: tf.Tensor | None = None, every: int = 1
) -> tf.Tensor:
    """A loss of value zero, whose gradient is that of log(squared error), for the range alone.

    A bad range can flatten the network's output, and with it the task's gradient. This term needs
    nothing from the other layers, and the log makes its pull the same for tensors of any size.
    It reads one frame in `every`, and none that `valid` marks as padding.
    """
    squared, *gradients = _squared_error(tf.stop_gradient(x), grid, valid, every)
    # A tensor that lies on the grid has no error at all.
    pull = 2 / (grid.scale * (sum_over_replicas(squared) + 1e-3))
    return with_gradient(
        lambda *_: tf.zeros([]), lambda upstream, *_: [upstream * pull * g for g in gradients]
    )(grid.low, grid.high)


@fusable
def _squared_error(
    x: tf.Tensor, grid: Grid, valid: tf.Tensor | None, every: int
) -> list[tf.Tensor]:
    """In steps, with the error's pull on the min and on the max."""
    real = unpadded(x, valid)
    at = grid.position(real[..., ::every, :] if every > 1 else real)
    error = grid.clamp(tf.round(at)) - at
    return [sum_like(tf.square(error), grid.low), *snap_gradients(error, at, grid)[1:]]


def sum_over_replicas(value: tf.Tensor) -> tf.Tensor:
    """Under `tf.distribute`, a statistic of the global batch must not depend on how it is split."""
    if tf.distribute.has_strategy() and not tf.distribute.in_cross_replica_context():
        return tf.distribute.get_replica_context().all_reduce("SUM", value)
    return value
