"""The integer grid that a range defines, and fake quantization onto it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from w2l.quant.grids.fusing import fusable
from w2l.quant.grids.gradients import with_gradient

MIN_WIDTH = 1e-5  # keeps the step above zero for a constant or all-zero tensor


@dataclass(frozen=True)
class Grid:
    """The values `scale * (code - zero_point)` for each code from `first_code` to `last_code`.

    Tensors are float32: scalars, or one value per channel of the last axis.
    """

    low: tf.Tensor  # the range's min, widened to hold zero
    high: tf.Tensor  # the range's max, widened to hold zero
    scale: tf.Tensor  # the step between neighbouring values
    zero_point: tf.Tensor  # the code that stands for exactly 0
    first_code: int
    last_code: int
    opened: tf.Tensor | None = None  # codes beyond both ends, while a range is on its way out

    def position(self, x: tf.Tensor) -> tf.Tensor:
        """How many steps `x` lies from zero, before rounding."""
        return x / self.scale

    def clamp(self, steps: tf.Tensor) -> tf.Tensor:
        lowest, highest = self.first_code - self.zero_point, self.last_code - self.zero_point
        if self.opened is not None:
            lowest, highest = lowest - self.opened, highest + self.opened
        return tf.minimum(tf.maximum(steps, lowest), highest)

    # These two let a grid be an argument of a `tf.function`.
    def __tf_flatten__(self) -> tuple[tuple[int, int], tuple[tf.Tensor, ...]]:
        tensors = self.low, self.high, self.scale, self.zero_point
        return (self.first_code, self.last_code), (*tensors, self.opened)[
            : 5 - (self.opened is None)
        ]

    @classmethod
    def __tf_unflatten__(cls, codes: Any, tensors: Any) -> "Grid":
        return cls(*tensors[:4], *codes, *tensors[4:])


def make_grid(
    range_min: tf.Tensor, range_max: tf.Tensor, bits: int = 8, narrow: bool = False
) -> Grid:
    """The one place where a range becomes a scale and a zero point, by TFLite's own formula.

    `narrow` leaves out code 0, as TFLite's kernels require of weights.

    >>> grid = make_grid(-1.0, 2.0, bits=2)
    >>> float(grid.scale), float(grid.zero_point)
    (1.0, 1.0)
    """
    check_bits(bits)
    first_code, last_code = int(narrow), 2**bits - 1
    low = tf.minimum(tf.cast(range_min, tf.float32), 0.0)
    high = tf.maximum(tf.cast(range_max, tf.float32), 0.0)
    # A collapsed range still passes its gradient on, or it could never open again.
    high += tf.stop_gradient(tf.nn.relu(MIN_WIDTH - (high - low)))

    # In double precision, as TensorFlow's converter does: float32 would be a bit off at times.
    low64, high64 = (tf.cast(tf.stop_gradient(end), tf.float64) for end in (low, high))
    # The maximum and the abs change no value. They keep graph optimizers from rearranging the two
    # divisions, whose last bit decides the zero point of a symmetric range.
    scale = tf.abs((high64 - low64) / tf.maximum(np.float64(last_code - first_code), low64))
    zero_point = tf.floor(first_code - low64 / scale + 0.5)
    scale, zero_point = tf.cast(scale, tf.float32), tf.cast(zero_point, tf.float32)
    return Grid(low, high, scale, zero_point, first_code, last_code)


def check_bits(bits: int) -> None:
    if bits not in range(2, 9):
        raise ValueError(f"bits must be a whole number from 2 to 8, not {bits!r}")


def snap(
    x: tf.Tensor, grid: Grid, position: tf.Tensor | None = None, rounding_gradient: bool = True
) -> tf.Tensor:
    """Round `x` to its nearest grid value, with gradients for `x` and both ends of the range.

    `position` stands in for `x / scale` where an integer kernel computes that in its own way.
    Without `rounding_gradient`, only clipped elements reach the range, as in TensorFlow's
    stock op. docs/gradients.md has the derivation.
    """
    at = tf.stop_gradient(grid.position(x) if position is None else position)
    return with_gradient(
        lambda *_: _nearest_value(at, grid),
        lambda upstream, *_: snap_gradients(upstream, at, grid, rounding_gradient),
    )(x, grid.low, grid.high)


def rounding_to(nearest: tf.Tensor, unrounded: tf.Tensor) -> tf.Tensor:
    """A position for `snap`, where a kernel has its own way to round. It rounds to that kernel's
    `nearest`, and keeps the rounding error, which the range's gradient needs."""
    return nearest + tf.clip_by_value(unrounded - nearest, -0.499, 0.499)


@fusable
def _nearest_value(at: tf.Tensor, grid: Grid) -> tf.Tensor:
    return grid.clamp(tf.round(at)) * grid.scale


@fusable
def snap_gradients(
    upstream: tf.Tensor, at: tf.Tensor, grid: Grid, rounding_gradient: bool = True
) -> list[tf.Tensor]:
    """The gradients of `snap` for the input, the min and the max. `at` is the input in steps."""
    nearest = tf.round(at)
    steps = grid.clamp(nearest)
    below, above = nearest < steps, nearest > steps
    # A clipped element sits on an end of the range, and moves with it.
    by_low, by_high = tf.cast(below, tf.float32), tf.cast(above, tf.float32)
    if rounding_gradient:
        # A wider range means a larger step, which magnifies each element's rounding error.
        # What a clipped element rounds is the end of the range.
        rounded = tf.where(
            below, grid.position(grid.low), tf.where(above, grid.position(grid.high), at)
        )
        by_width = (steps - rounded) * (1 / (grid.last_code - grid.first_code))
        by_low, by_high = by_low - by_width, by_high + by_width
    to_x = tf.where(below | above, 0.0, upstream)
    return [to_x, sum_like(upstream * by_low, grid.low), sum_like(upstream * by_high, grid.high)]


def sum_like(values: tf.Tensor, end: tf.Tensor) -> tf.Tensor:
    """Sum `values` to the shape of a range's end: a scalar, or one value per channel."""
    return tf.reduce_sum(values, tf.range(tf.rank(values) - end.shape.rank))


def fake_quant(
    x: tf.Tensor, range_min: tf.Tensor, range_max: tf.Tensor, bits: int = 8
) -> tf.Tensor:
    """Quantize `x` per tensor and dequantize it, with plain gradients for all three arguments.

    Two bits over -1..2 give the grid -1, 0, 1, 2:

    >>> fake_quant([-3.0, 0.4, 0.6, 9.0], -1.0, 2.0, bits=2).numpy().tolist()
    [-1.0, 0.0, 1.0, 2.0]
    """
    low, high = (tf.reshape(end, []) for end in (range_min, range_max))
    return snap(tf.cast(x, tf.float32), make_grid(low, high, bits))


def to_steps(x: tf.Tensor, scale: tf.Tensor) -> tf.Tensor:
    """The whole number of steps in `x`, held in float32, with a straight-through gradient."""
    return with_gradient(lambda x: _whole(x, scale), lambda upstream, _: upstream * (1 / scale))(x)


@fusable
def _whole(x: tf.Tensor, scale: tf.Tensor) -> tf.Tensor:
    return tf.round(x / scale)
