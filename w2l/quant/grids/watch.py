"""The one rule for how an end of a range moves.

In training, each batch says whether the end is **lost**: it cuts off far more than rounding loses,
or it lies beyond all that its tensor has held. The task's loss cannot be trusted then, since a bad
range can flatten the output. So a lost end descends its own tensor's squared error, in large steps,
and clips nothing on its way. Once **found**, it follows the task's gradient, in fractions of the
grid's spacing.
"""

from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from w2l.quant.grids.grid import MIN_WIDTH, Grid
from w2l.quant.grids.ranges import Side

RANGE_RATE = 0.06  # of the width
LOST_PACE = 2.0  # times that rate
CLIPPING = 100.0  # times the rounding's squared error, which is 20 dB
HEADROOM, REST = 1.2, 1.1  # times what it has seen: beyond the first, an end walks to the second
FIRST_DOUBT, DOUBT_KEPT = 4.0, 0.85  # more headroom, while it has seen few batches
MEMORY = 0.998  # of an extreme, from one step to the next, so that a tensor may shrink
COARSEST = 7  # spacings; a found end of a coarser grid moves no faster
FINE = 32  # spacings; a coarser grid does better to clip than to leave headroom


class State(NamedTuple):
    """Sizes count outwards from zero, for the min too."""

    seen: Any = 0.0
    doubt: Any = FIRST_DOUBT
    heading: Any = 0.0  # while it is lost, 1 for outwards and -1 for inwards
    before: Any = 0.0  # the end, and the range's width, in the latest forward pass
    width: Any = 0.0
    matters: Any = np.inf  # calibration found that values beyond this make no difference
    vouched: Any = 0.0  # calibration saw this much, which padded batches may never show again
    # For the charts, from the latest batch. The last three are this end's part of the whole.
    peak: Any = 0.0
    signal: Any = 0.0
    noise: Any = 0.0
    clipped: Any = 0.0


class Watch(keras.constraints.Constraint):
    """`side` is -1 for a min and 1 for a max. `rescue` multiplies a lost end's steps, and with 0
    only the task's gradient moves it."""

    def __init__(self, side: int, shape: Any, rescue: float, matters: Any) -> None:
        self.side, self.rescue = side, rescue
        self.pace, self.rest = 1.0, 0.0  # a found end's share of the rate, and REST if it applies
        start = np.array(State(matters=matters or np.inf), np.float32)
        # No weight of the layer: files and other versions need not know of it.
        self.variable = keras.Variable(
            lambda *_, **__: np.multiply.outer(start, np.ones(shape, np.float32)),
            (len(start), *shape),
            "float32",
            trainable=False,
            aggregation="only_first_replica",
            name="watch",
        )

    @property
    def state(self) -> State:
        return State(*tf.unstack(self.variable.value))

    def _store(self, state: State) -> None:
        self.variable.assign(tf.stack(state))

    def look(self, end: tf.Tensor, grid: Grid, side: Side, is_kernel: bool) -> tf.Tensor:
        """Take in one batch. Returns whether the end is on its way out."""
        old, reach, spacings = self.state, self.side * end, grid.last_code - grid.first_code
        seen, doubt = tf.maximum(side.extreme, MEMORY * old.seen), DOUBT_KEPT * old.doubt
        seen = tf.maximum(seen, old.vouched)
        too_near = side.clipping > CLIPPING * side.rounding + 1
        too_far = reach > (HEADROOM + doubt) * seen + grid.scale / 2
        # The slope of the squared error. Clipped values pull an end out, and all others in.
        pull = side.excess - side.rounding / spacings
        # A kernel was rounded for its very grid, so however coarse that is, it moves as a fine one.
        self.pace = 1 / (255 if is_kernel else max(spacings, COARSEST))
        self.rest = REST * (spacings >= FINE)
        outwards = too_near | ((old.heading > 0) & (pull > 0))
        inwards = too_far | ((old.heading < 0) & (pull < 0) & (reach > 1.001 * self.rest * seen))
        heading = tf.where(outwards, 1.0, -tf.cast(inwards, tf.float32))
        width = tf.maximum(grid.high - grid.low, MIN_WIDTH)
        energies = (x * grid.scale**2 for x in (side.signal, side.clipping + side.rounding / 2))
        charted = side.peak, *energies, side.clipped / tf.maximum(side.count, 1.0)
        self._store(State(seen, doubt, heading, end, width, old.matters, old.vouched, *charted))
        return outwards

    def accept(self, end: tf.Tensor, side: Side, extreme: float) -> None:
        """What calibration cuts off on purpose, such as a sigmoid's far inputs, is no fault."""
        on_purpose = side.clipping > CLIPPING / 10 * side.rounding + 1
        matters = tf.where(on_purpose, self.side * end, np.inf)
        vouched = tf.clip_by_value(self.side * end, 0.0, max(self.side * extreme, 0.0))
        self._store(self.state._replace(matters=matters, vouched=vouched))

    def moved(self, end: tf.Tensor, step: tf.Tensor, direction: tf.Tensor, pace: Any) -> tf.Tensor:
        """`step` is the rate times the width. `direction`, from -1 to 1, is the task's gradient."""
        state, reach, outwards = self.state, self.side * end, -self.side * direction
        lost = self.rescue * state.heading if self.rescue else outwards
        new = reach + step * tf.where(state.heading != 0, LOST_PACE * lost, pace * outwards)
        # Nothing is gained beyond the values that it has seen, whatever the gradient says.
        new = tf.where(state.width > 0, tf.minimum(new, tf.maximum(reach, state.seen)), new)
        new = tf.where(
            state.heading < 0, tf.maximum(new, tf.minimum(reach, self.rest * state.seen)), new
        )
        if self.rest:  # a fine grid gains next to nothing by clipping what calibration kept
            new = tf.maximum(new, tf.minimum(reach, state.vouched))
        return self.side * tf.maximum(new, 0.0)  # so the two ends can never cross

    def __call__(self, end: tf.Tensor) -> tf.Tensor:
        """Keras calls this after a plain optimizer's step, which then gives only the direction.
        RangeOptimizer takes it off, and calls `moved` itself."""
        state = self.state
        step = RANGE_RATE * state.width
        direction = tf.clip_by_value((state.before - end) / (self.pace * step + 1e-30), -1, 1)
        unwatched = self.side * tf.maximum(self.side * end, 0.0)
        return tf.where(step > 0, self.moved(state.before, step, direction, self.pace), unwatched)
