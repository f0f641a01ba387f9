"""Ranges need steps of another kind than weights do."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from w2l.quant.grids.grid import MIN_WIDTH
from w2l.quant.grids.watch import RANGE_RATE

Rate: TypeAlias = float | keras.optimizers.schedules.LearningRateSchedule


def is_range(variable: keras.Variable) -> bool:
    return hasattr(variable, "ends")


@keras.saving.register_keras_serializable("w2l")
class RelativeAdam(keras.optimizers.Optimizer):
    """Adam for ranges, with each step multiplied by the range's width.

    One rate then serves a range of 0.01 and a range of 100, and an end can leave zero. For an end
    that is found, the rate falls as 1 / (1 + (step / settle_steps)**2) to a fiftieth.
    """

    BETA = 0.9  # for both moments: gradients change by orders of magnitude as a range closes in
    STEADY_PACE = 1 / 15  # that of a 4-bit grid, for an end that clipping pulls out at every step

    def __init__(
        self, learning_rate: Rate = RANGE_RATE, settle_steps: int = 150, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.settle_steps = settle_steps

    def build(self, variables: Sequence[keras.Variable]) -> None:
        super().build(variables)
        self._means, self._squares = self.add_optimizer_variables(variables, ["mean", "square"])
        # The first end of each range to move notes its width, so that both take the same step.
        first: dict[int, keras.Variable] = {}
        for end in variables:
            first.setdefault(id(end.ends[0]), end)
            end.constraint = None
        self._widths = self.add_optimizer_variables(list(first.values()), "width")
        places = {key: place for place, key in enumerate(first)}
        roles = [(end, places[id(end.ends[0])], first[id(end.ends[0])] is end) for end in variables]
        self._role = roles.__getitem__  # behind a function, Keras does not take them for state

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: Any) -> None:
        index = self._get_variable_index(variable)
        end, place, is_first = self._role(index)
        low, high = end.ends
        mean, square, width = self._means[index], self._squares[index], self._widths[place]
        if is_first:
            self.assign(width, tf.maximum(high - low, MIN_WIDTH))
        self.assign_add(mean, (1 - self.BETA) * (gradient - mean))
        self.assign_add(square, (1 - self.BETA) * (tf.square(gradient) - square))
        step = tf.cast(self.iterations, tf.float32)
        # With equal betas the two bias corrections reduce to one, and |direction| <= 1.
        direction = mean / (tf.sqrt(square * (1 - self.BETA ** (step + 1))) + 1e-20)
        settling = tf.maximum(1 / (1 + tf.square(step / self.settle_steps)), 0.02)
        outwards = tf.nn.relu(-end.watch.side * direction)
        found = tf.maximum(end.watch.pace, self.STEADY_PACE * tf.square(outwards))
        pace = settling * tf.where(end.watch.state.width > 0, found, end.pace)
        self.assign(variable, end.watch.moved(variable, learning_rate * width, direction, pace))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"settle_steps": self.settle_steps}


@keras.saving.register_keras_serializable("w2l")
class RangeOptimizer(keras.optimizers.MultiOptimizer):
    """Sends weights to `optimizer` and ranges to their own rule, in `model.fit` or any loop.

    `optimizer`'s clipping and weight decay never touch a range. `range_rate` scales every step of
    an end, and may be a schedule.
    """

    def __init__(
        self,
        optimizer: keras.optimizers.Optimizer | str,
        range_rate: Rate = RANGE_RATE,
        settle_steps: int = 150,
        name: str | None = None,
    ) -> None:
        super().__init__(self._optimizer_for, name=name)
        self.weight_optimizer = keras.optimizers.get(optimizer)
        self.range_optimizer = RelativeAdam(range_rate, settle_steps)

    def _optimizer_for(self, variable: keras.Variable) -> keras.optimizers.Optimizer:
        return self.range_optimizer if is_range(variable) else self.weight_optimizer

    @property
    def optimizers(self) -> Any:
        """Hidden, since Keras's scheduling callbacks would set the rate of each one listed."""
        raise AttributeError("use weight_optimizer and range_optimizer")

    def __dir__(self) -> list[str]:
        """Keras saves and loads each optimizer listed here, by its name. This one's variables hold
        those of both, and under any name Keras would warn that older files lack them."""
        return [x for x in super().__dir__() if not x.endswith(("_optimizer", "_optimizers"))]

    @property
    def inner_optimizer(self) -> keras.optimizers.Optimizer:
        """`SwapEMAWeights` looks here for the weights' averages. Ranges keep none."""
        return self.weight_optimizer

    @property
    def learning_rate(self) -> Any:
        """The weights' rate, so that Keras's scheduling callbacks work."""
        return self.weight_optimizer.learning_rate

    @learning_rate.setter
    def learning_rate(self, value: Rate) -> None:
        self.weight_optimizer.learning_rate = value

    def get_config(self) -> dict[str, Any]:
        ranges = self.range_optimizer.get_config()
        return {
            "optimizer": keras.optimizers.serialize(self.weight_optimizer),
            "range_rate": ranges["learning_rate"],
            "settle_steps": ranges["settle_steps"],
            "name": self.name,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "RangeOptimizer":
        return cls(**keras.saving.deserialize_keras_object(config, custom_objects))
