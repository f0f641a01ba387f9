"""Activations as layers of their own. A ReLU is free as the `activation` of the layer before."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l.graph import kernels, ops
from w2l.graph.records import Op, Tensor
from w2l.quant.grids.grid import Grid, rounding_to
from w2l.quant.layers.base import OneInputLayer, Position
from w2l.quant.layers.fake_quant import FakeQuant


def moved(x: tf.Tensor, source: FakeQuant) -> Position:
    """Where a tensor on the grid of `source` lands on another, as `ops.average` computes it."""
    return lambda grid: tf.round(x / source.grid.scale) * (source.grid.scale / grid.scale)


@keras.saving.register_keras_serializable("w2l")
class QuantReLU(OneInputLayer):
    """ReLU, clipped at `max_value` if there is one. With `activation=None` it only changes grid."""

    def __init__(
        self, max_value: float | None = None, activation: str | None = "relu", **kwargs: Any
    ) -> None:
        super().__init__(activation=activation, max_value=max_value, **kwargs)

    def forward(self, inputs: tf.Tensor) -> tuple[tf.Tensor, Position | None]:
        return inputs, moved(inputs, self.input_quants[0]) if self.is_integer() else None

    def inputs_that_scale(self) -> Sequence[int]:
        return () if self.max_value else (0,)

    def what_matters(self, x: np.ndarray) -> np.ndarray:
        return x.clip(0, self.max_value) if self.activation else x

    def lower(self, inputs: Sequence[Tensor]) -> list[Op]:
        return self.with_activation(
            lambda output, fused: ops.average(inputs[0], output, ops.Window(), fused)
        )

    def get_config(self) -> dict[str, Any]:
        return self.config_with("activation")


@keras.saving.register_keras_serializable("w2l")
class QuantLeakyReLU(OneInputLayer):
    """Multiplies values below zero by `negative_slope`."""

    scale_ratios = 2.0**-8, 2.0**7
    builtin = kernels.LEAKY_RELU

    def __init__(self, negative_slope: float = 0.3, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.negative_slope = float(negative_slope)

    def forward(self, inputs: tf.Tensor) -> tuple[tf.Tensor, Position | None]:
        def position(grid: Grid) -> tf.Tensor:
            """XNNPACK's kernel: a multiplier in 256ths for each sign, and halves round up."""
            scale = self.input_quants[0].grid.scale
            steps = tf.round(inputs / scale)
            ratio = self.scale_for_kernel(scale, grid.scale) / grid.scale
            above, below = (tf.round(256 * r) for r in (ratio, ratio * self._slope_at(ratio)))
            unrounded = steps * tf.where(steps > 0, above, below) / 256
            return rounding_to(tf.floor(unrounded + 0.5), unrounded)

        real = tf.nn.leaky_relu(inputs, self.negative_slope)
        return real, position if self.is_integer() else None

    def _slope_at(self, ratio: Any) -> tf.Tensor:
        """The multiplier below zero has the same limits as the one above."""
        return self.scale_for_kernel(self.negative_slope, 1 / ratio)

    def inputs_that_scale(self) -> Sequence[int]:
        return (0,)

    def lower(self, inputs: Sequence[Tensor]) -> list[Op]:
        output = self.output_record()
        steps, x = self.within_ratios(inputs[0], output.scale)
        slope = self.negative_slope if self.in_float else self._slope_at(x.scale / output.scale)
        return [*steps, ops.pointwise(self.builtin, [x], output, alpha=float(slope))]

    def get_config(self) -> dict[str, Any]:
        return self.config_with("negative_slope")
