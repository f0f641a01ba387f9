"""The optimizer and learning-rate schedule of each phase."""

from dataclasses import dataclass

import keras
import tensorflow as tf

from w2l.config import RunConfig, TrainConfig
from w2l.quant import RangeOptimizer

RAMP_SHARE = 0.05
DECAY_SHARE = 0.7


@dataclass
class Trapezoid(keras.optimizers.schedules.LearningRateSchedule):
    """Zero for `hold` steps, a ramp up, a plateau, and a straight line down to zero."""

    peak: float
    steps: int
    hold: int = 0
    ramp_share: float = RAMP_SHARE

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        done, moving = tf.cast(step, tf.float32) - self.hold, max(self.steps - self.hold, 1)
        rising = (done + 1) / max(self.ramp_share * moving, 1)
        falling = (moving - done) / (DECAY_SHARE * moving)
        return self.peak * tf.clip_by_value(tf.minimum(rising, falling), 0.0, 1.0)


def float_optimizer(config: RunConfig) -> keras.optimizers.Optimizer:
    train = config.train
    return _for_weights(
        train, Trapezoid(train.learning_rate, train.float_steps), train.weight_decay
    )


def quantized_optimizer(config: RunConfig) -> RangeOptimizer:
    train = config.train
    weight_rate = Trapezoid(train.quant_learning_rate, train.quant_steps, train.hold_steps)
    range_rate = Trapezoid(config.quant.range_rate, train.quant_steps, ramp_share=0)
    # No decay: without batch norm, nothing would undo its shrinking of every layer.
    return RangeOptimizer(_for_weights(train, weight_rate, None), range_rate)


def _for_weights(
    config: TrainConfig, rate: Trapezoid, decay: float | None
) -> keras.optimizers.Optimizer:
    if config.optimizer == "muon":
        # Muon moves the hidden kernels, and hands the rest to Adam.
        return keras.optimizers.Muon(
            rate,
            weight_decay=decay,
            adam_weight_decay=None,
            adam_beta_2=0.98,
            momentum=0.9,
            ns_steps=4,
            exclude_layers=["letters", "depthwise"],
        )
    # Folding batch norm leaves kernels of very different sizes, and LAMB scales its step to each.
    kind = keras.optimizers.Lamb if config.optimizer == "lamb" else keras.optimizers.Adam
    adam = kind(rate, beta_2=0.98, weight_decay=decay)
    adam.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
    return adam
