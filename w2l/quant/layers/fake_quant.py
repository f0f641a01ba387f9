"""The Keras layer that owns one range."""

import dataclasses
import enum
import weakref
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l.graph.records import Tensor
from w2l.quant.grids import ranges
from w2l.quant.grids.grid import MIN_WIDTH, Grid, check_bits, make_grid, snap
from w2l.quant.grids.watch import Watch
from w2l.quant.layers import tracing

RULES = ("learned", "clipped", "ema", "frozen")
RANGE_NAMES = ("range_min", "range_max")

# Quantizers of a model that is being loaded or cloned, by name, until they get their values.
# Keras rebuilds layers one by one, and this is how a layer finds the new quantizer of its input.
BEING_REBUILT: "weakref.WeakValueDictionary[str, FakeQuant]" = weakref.WeakValueDictionary()


class Mode(enum.Enum):
    """What a quantizer does. It is read when a function is traced, so retrace after a change."""

    QUANTIZE = "round to the grid"
    FLOAT = "pass values through"
    CLIP = "clip to the range but do not round, as if there were bits to spare"
    CALIBRATE = "fit the range to this batch, then round"


@keras.saving.register_keras_serializable("w2l")
class FakeQuant(keras.layers.Layer):
    """Rounds a tensor to a grid of `2**bits` values between a min and a max that learn.

    Args:
        bits: 2 to 8.
        rule: how the range moves. "learned": by the full gradient, as `grids/watch.py` has it.
            "clipped": by the stock op's. "ema": a moving average of the extremes. "frozen": never.
        initial_range: (min, max) to start from. By default the first batch calibrates the range,
            unless that batch is constant.
        per_channel: one symmetric range for each channel of the last axis, for int8 weights.
        local_weight: multiplies the steps by which a lost range descends its own tensor's error.
            With 0, only the task's gradient moves it.
        sample_every: that error is from every n-th frame, to save time on long sequences.
        ema_rate: how far the "ema" rule moves towards each batch's extremes.
        all_codes: a range per channel also takes the code below its min, so that 2 bits hold
            -2, -1, 0 and 1 steps.

    >>> layer = FakeQuant(bits=2)
    >>> layer(tf.constant([[-1.0, 0.0, 1.0, 2.0]])).numpy().tolist()
    [[-1.0, 0.0, 1.0, 2.0]]
    >>> float(layer.range_min), float(layer.range_max)
    (-1.0, 2.0)
    """

    def __init__(
        self,
        bits: int = 8,
        rule: str = "learned",
        initial_range: tuple[float, float] | None = None,
        per_channel: bool = False,
        local_weight: float | None = None,
        sample_every: int = 1,
        ema_rate: float = 0.01,
        all_codes: bool = False,
        fitted_on: str = "",
        matters: tuple[float | None, float | None] = (None, None),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})  # 16-bit floats cannot hold a grid
        check_bits(bits)
        if rule not in RULES:
            raise ValueError(f"rule must be one of {', '.join(RULES)}, not {rule!r}")
        self.supports_masking = True
        self.bits = bits
        self.rule = rule
        self.initial_range = initial_range and tuple(initial_range)
        self.per_channel = per_channel
        self.local_weight = 1.0 if local_weight is None else local_weight
        self._matters = matters  # as `Watch.accept` left it, in a model that is being loaded
        self.sample_every = sample_every
        self.ema_rate = ema_rate
        self.all_codes = all_codes and per_channel
        self.fitted_on = fitted_on  # fingerprints of the examples that calibrated its model
        self.narrow = per_channel  # a layer also sets this on the quantizer of its weights
        self.pinned = rule == "frozen" and initial_range is not None  # calibration leaves it
        self.least_scale: Callable[[], tf.Tensor] | None = None  # a layer's, to fit its bias
        self._settled = initial_range is not None  # so no trace needs the branch that calibrates
        self.mode = Mode.QUANTIZE
        self.observer: Callable[[tf.Tensor, tf.Tensor, tf.Tensor | None], None] | None = None

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        if self.built:  # loading builds a shared quantizer once for each layer that holds it
            return
        low, high = self.initial_range or (0.0, 1.0)
        if self.per_channel:
            low, high = -max(-low, high), max(-low, high)
        self.range_min, self.range_max = (
            self.add_weight(
                name=name,
                shape=input_shape[-1:] if self.per_channel else (),
                initializer=keras.initializers.Constant(value),
                trainable=self.rule in ("learned", "clipped"),
                aggregation="mean",
            )
            for name, value in zip(RANGE_NAMES, (low, high), strict=True)
        )
        rescue = self.local_weight * (self.rule == "learned")
        for end, side, matters in zip(self.ends, (-1, 1), self._matters, strict=True):
            # This is how RangeOptimizer tells ranges from weights, and finds an end's other end.
            end.ends = self.ends
            end.watch = end.constraint = Watch(side, end.shape, rescue, matters)
            end.pace = 1.0  # its share of the rate, as long as no training batch has been watched
        if self.initial_range is None:
            self.calibrated = self.add_weight(
                name="calibrated", initializer="zeros", trainable=False, aggregation="mean"
            )

    @property
    def ends(self) -> tuple[keras.Variable, keras.Variable]:
        return self.range_min, self.range_max

    @property
    def offset(self) -> Any:
        """What the grid's zero stands for."""
        return 0.0

    @property
    def grid(self) -> Grid:
        low, high = self.range_min.value, self.range_max.value
        if self.per_channel:
            high = tf.maximum((high - low) / 2, MIN_WIDTH)
            low = -high
        grid = self.grid_between(low, high)
        if self.least_scale is None:
            return grid
        least = self.least_scale() if self.per_channel else tf.reduce_max(self.least_scale())
        wider = tf.stop_gradient(tf.maximum(least / grid.scale, 1.0))
        return self.grid_between(grid.low * wider, grid.high * wider)

    def grid_between(self, low: tf.Tensor, high: tf.Tensor) -> Grid:
        if self.all_codes:
            half = 2 ** (self.bits - 1)
            return make_grid(-high * (half / (half - 1)), high, self.bits)
        return make_grid(low, high, self.bits, self.narrow)

    def best_fit(self, x: tf.Tensor, counts: Any = 1.0) -> tuple[tf.Tensor, tf.Tensor]:
        return ranges.best_fit(
            x, self.bits, self.narrow, self.per_channel, counts, self.grid_between
        )

    def tensor(self, shape: tuple[int, ...] = ()) -> Tensor:
        """The record of a tensor on this grid, for the exported file."""
        grid = self.grid
        return Tensor(self.name, shape, grid.scale.numpy(), grid.zero_point.numpy().astype(int))

    def has_range(self) -> tf.Tensor:
        """False until data has calibrated a range that was given no start."""
        return tf.constant(True) if self.initial_range else self.calibrated.value > 0

    def set_range(self, low: tf.Tensor, high: tf.Tensor) -> None:
        self.range_min.assign(low)
        self.range_max.assign(high)
        if self.initial_range is None:
            self.calibrated.assign(1.0)
            self._settled |= tf.executing_eagerly()

    def call(
        self,
        x: tf.Tensor,
        training: bool | None = False,
        valid: tf.Tensor | None = None,
        position: Callable[[Grid], tf.Tensor] | None = None,
        typical: Callable[[], tf.Tensor] | None = None,
    ) -> tf.Tensor:
        """Quantize `x`.

        `valid` [batch, time] is False on padding, which then has no say in the range.
        `position` says where an integer kernel puts `x` on this grid, before rounding.
        `typical` says whether `x` comes from real data, and so may end the wait for calibration.
        """
        if tf.executing_eagerly() and BEING_REBUILT.get(self.name) is self:
            del BEING_REBUILT[self.name]
        y = self._quantize(x, bool(training), valid, position, typical)
        return tracing.record(self, x, y)

    def __call__(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        y = super().__call__(x, *args, **kwargs)
        if self.mode is not Mode.FLOAT or keras.backend.is_keras_tensor(y):
            y.quantizer_name = self.name  # so that the next layer can check its wiring
        return y

    def _quantize(
        self,
        x: tf.Tensor,
        training: bool,
        valid: tf.Tensor | None,
        position: Callable[[Grid], tf.Tensor] | None,
        typical: Callable[[], tf.Tensor] | None,
    ) -> tf.Tensor:
        if self.mode is Mode.FLOAT:
            return x
        if self.mode is Mode.CLIP:
            grid = self.grid
            return grid.clamp(grid.position(x)) * grid.scale

        if self.mode is Mode.CALIBRATE or not self._settled or (training and self.rule == "ema"):
            self._follow_data(ranges.unpadded(tf.stop_gradient(x), valid), training, typical)
        grid = self.grid
        if training:
            grid = self._watched(x, grid, valid)
        y = snap(x, grid, position and position(grid), rounding_gradient=self.rule == "learned")
        if self.observer:
            self.observer(x, y, valid)
        return y

    def _watched(self, x: tf.Tensor, grid: Grid, valid: tf.Tensor | None) -> Grid:
        """A range that is far too narrow clips nothing, so the layers after it get true values."""
        matters = [end.watch.state.matters for end in self.ends]
        sides = ranges.sides(x, grid, valid, self.sample_every, matters)
        low, high = (
            end.watch.look(end.value, grid, side, self.narrow)
            for end, side in zip(self.ends, sides, strict=True)
        )
        rescued = self.range_max.watch.rescue and self.range_max.trainable
        opened = tf.cast(low | high, tf.float32) * 2.0**16
        return dataclasses.replace(grid, opened=opened) if rescued else grid

    def accept(self, x: tf.Tensor, extremes: tuple[float, float]) -> None:
        """Calibration chose this range for values like these, so what it clips is meant."""
        sides = ranges.sides(x, self.grid, None, 1, [np.inf] * 2)
        for end, side, extreme in zip(self.ends, sides, extremes, strict=True):
            end.watch.accept(end.value, side, extreme)

    def _follow_data(
        self, x: tf.Tensor, training: bool, typical: Callable[[], tf.Tensor] | None
    ) -> None:
        def as_it_is() -> tuple[tf.Tensor, ...]:
            return tf.identity(self.range_min.value), tf.identity(self.range_max.value), 1.0

        def fitted() -> tuple[tf.Tensor, ...]:
            """A batch that only builds the model, such as zeros, must not have the last word."""
            fit = self.best_fit(x)
            final = ranges.varies(x) & (typical() if typical else True)
            first = self.mode is Mode.CALIBRATE or tf.equal(self.calibrated.value, 0)
            stored = tf.reduce_any(x != 0) & (final | first)
            low, high = (tf.where(stored, *pair) for pair in zip(fit, as_it_is(), strict=False))
            # `calibrated` is 0 at first, -1 while the range is only a stand-in, and then 1.
            return (
                low,
                high,
                tf.where(final, 1.0, -tf.cast(stored | tf.logical_not(first), tf.float32)),
            )

        if self.mode is Mode.CALIBRATE and not self.pinned:
            self.set_range(*fitted()[:2])
        elif not self._settled:
            # Keras and tf.distribute both need assignments to stay outside a cond.
            values = tf.cond(self.has_range(), as_it_is, fitted)
            state = (self.range_min, self.range_max, self.calibrated)
            for variable, value in zip(state, values, strict=True):
                variable.assign(value)
        if training and self.trainable and self.rule == "ema":
            low, high = ranges.extremes(x, self.per_channel)
            self.range_min.assign_add(self.ema_rate * (low - self.range_min))
            self.range_max.assign_add(self.ema_rate * (high - self.range_max))

    def stock_op(self, x: tf.Tensor) -> tf.Tensor:
        """TensorFlow's fake-quant op with this range as constants."""
        with tf.init_scope():
            grid = self.grid
            low, high = grid.low.numpy(), grid.high.numpy()
        op = (
            tf.quantization.fake_quant_with_min_max_vars_per_channel
            if self.per_channel
            else tf.quantization.fake_quant_with_min_max_vars
        )
        return op(x, low, high, num_bits=self.bits, narrow_range=bool(grid.first_code))

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        names = [
            "bits",
            "rule",
            "initial_range",
            "per_channel",
            "local_weight",
            "sample_every",
            "ema_rate",
        ]
        names += [name for name in ("all_codes", "fitted_on") if getattr(self, name)]
        config = super().get_config() | {name: getattr(self, name) for name in names}
        matters = [float(np.min(x.watch.state.matters)) for x in self.ends] if self.built else []
        if np.isfinite(matters).any():
            config["matters"] = [size if size < np.inf else None for size in matters]
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "FakeQuant":
        quantizer = cls(**config)
        BEING_REBUILT[quantizer.name] = quantizer
        return quantizer

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(store)
        BEING_REBUILT.pop(self.name, None)
