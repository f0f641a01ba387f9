"""wav2letter: causal convolutions from features to letter logits.

Each `quants.weights(...)` and `quants.activation(...)` below is one range of the exported file.
"""

from typing import Any

import keras
import tensorflow as tf

from w2l.config import BlockConfig, ModelConfig
from w2l.model.batch_norm import BatchNorm
from w2l.model.quantizers import Quantizers
from w2l.quant import FakeQuant, QuantAdd, QuantConv1D, with_gradient


def with_silence(x: tf.Tensor, before: int, after: int = 0) -> tf.Tensor:
    return tf.pad(x, [[0, 0]] * (x.shape.rank - 2) + [[before, after], [0, 0]])


def with_silent_past(x: tf.Tensor, frames: int) -> tf.Tensor:
    """An utterance starts from zeros. A streaming file has the previous chunk's frames there."""
    return with_silence(x, frames) if frames else x


def shortcut(x: tf.Tensor, frames: tf.Tensor, config: BlockConfig) -> tf.Tensor:
    """`x` delayed, so that the branch sees that far ahead of it. `frames` is `x` with its past."""
    start, delay = config.reach - config.delay, config.delay
    # TensorFlow's own gradient for a slice is ten times slower than this padding.
    delayed = with_gradient(
        lambda frames: frames[..., start:-delay, :],
        lambda upstream, _: with_silence(upstream, start, delay),
    )
    return delayed(frames) if delay else x


class Block(keras.layers.Layer):
    """Convolution, batch norm during the float warm-up, an optional residual, and ReLU."""

    def __init__(
        self,
        config: BlockConfig,
        input_quant: FakeQuant,
        input_channels: int,
        quants: Quantizers,
        batch_norm: bool,
        name: str,
        first: bool = False,
    ) -> None:
        super().__init__(name=name)
        self.config = config
        below = input_quant
        over_time: dict[str, Any] = {
            "kernel_size": config.kernel,
            "strides": config.stride,
            "dilation_rate": config.dilation,
        }
        self.depthwise = self.norm = self.add = None
        if config.separable:
            self.depthwise = QuantConv1D(
                input_channels,
                **over_time,
                depthwise=True,
                input_quant=below,
                weight_quant=quants.weights(f"{name}.depthwise"),
                output_quant=quants.activation(f"{name}.filtered"),
                name=f"{name}_depthwise",
            )
            below, over_time = self.depthwise.output_quant, {"kernel_size": 1}
        pointwise = config.separable or config.kernel == config.stride == 1
        self.conv = QuantConv1D(
            config.channels,
            **over_time,
            activation=None if config.residual or batch_norm else "relu",
            input_quant=below,
            weight_quant=quants.weights(f"{name}.weights", first, pointwise),
            output_quant=quants.activation(f"{name}.{'branch' if config.residual else 'output'}"),
            name=f"{name}_conv",
        )
        if batch_norm:
            # Residual branches start small, so that a deep stack begins close to the identity.
            self.norm = BatchNorm(gain=0.5 if config.residual else 1.0, name=f"{name}_norm")
        if config.residual:
            self.add = QuantAdd(
                activation="relu",
                input_quants=[input_quant, self.conv.output_quant],
                output_quant=quants.activation(f"{name}.output"),
                name=f"{name}_add",
            )
        self.output_quant = (self.add or self.conv).output_quant

    def call(self, x: tf.Tensor, valid: tf.Tensor | None = None) -> tf.Tensor:
        frames = with_silent_past(x, self.config.reach)
        y = self.depthwise(frames, valid=valid) if self.depthwise else frames
        y = self.conv(y, valid=valid)
        if self.norm:
            y = self.norm(y, valid=valid)
        if self.add:
            return self.add([shortcut(x, frames, self.config), y], valid=valid)
        return tf.nn.relu(y) if self.norm else y


class ExpandingBlock(keras.layers.Layer):
    """Filter each channel over time, widen, ReLU, narrow, and add the block's input."""

    def __init__(
        self,
        config: BlockConfig,
        input_quant: FakeQuant,
        input_channels: int,
        quants: Quantizers,
        batch_norm: bool,
        name: str,
    ) -> None:
        super().__init__(name=name)
        self.config = config
        self.depthwise = QuantConv1D(
            input_channels,
            config.kernel,
            dilation_rate=config.dilation,
            depthwise=True,
            input_quant=input_quant,
            weight_quant=quants.weights(f"{name}.depthwise"),
            output_quant=quants.activation(f"{name}.filtered"),
            name=f"{name}_depthwise",
        )
        self.expand = QuantConv1D(
            config.expand or 0,
            kernel_size=1,
            activation="relu",
            input_quant=self.depthwise.output_quant,
            weight_quant=quants.weights(f"{name}.expand", pointwise=True),
            output_quant=quants.activation(f"{name}.expanded"),
            name=f"{name}_expand",
        )
        self.conv = QuantConv1D(
            config.channels,
            kernel_size=1,
            input_quant=self.expand.output_quant,
            weight_quant=quants.weights(f"{name}.weights", pointwise=True),
            output_quant=quants.activation(f"{name}.branch"),
            name=f"{name}_conv",
        )
        self.add = QuantAdd(
            input_quants=[input_quant, self.conv.output_quant],
            output_quant=quants.activation(f"{name}.output"),
            name=f"{name}_add",
        )
        self.output_quant = self.add.output_quant
        self.norm = BatchNorm(gain=0.5, name=f"{name}_norm") if batch_norm else None

    def call(self, x: tf.Tensor, valid: tf.Tensor | None = None) -> tf.Tensor:
        frames = with_silent_past(x, self.config.reach)
        y = self.depthwise(frames, valid=valid)
        y = self.conv(self.expand(y, valid=valid), valid=valid)
        if self.norm:
            y = self.norm(y, valid=valid)
        return self.add([shortcut(x, frames, self.config), y], valid=valid)


class Wav2Letter(keras.Model):
    """Features [batch, T, F] to logits [batch, ceil(T / stride), classes].

    Output frame t depends on no input after frame t * stride, so padding at the end of a batch
    cannot reach it. Training delays the text by `config.look_ahead` frames instead.
    """

    def __init__(
        self,
        config: ModelConfig,
        features: int,
        classes: int,
        quants: Quantizers,
        batch_norm: bool = False,
    ) -> None:
        super().__init__(name="wav2letter")
        self.config = config
        self.feature_count = features
        self.input_quant = below = quants.activation("input", edge=True)
        self.blocks, channels = [], features
        for number, block_config in enumerate(config.unrolled, 1):
            parts = (block_config, below, channels, quants, batch_norm, f"block{number:02}")
            block = ExpandingBlock(*parts) if block_config.expand else Block(*parts, number == 1)
            self.blocks.append(block)
            below, channels = block.output_quant, block_config.channels
        self.letters = QuantConv1D(
            classes,
            kernel_size=1,
            input_quant=below,
            weight_quant=quants.weights("letters.weights", edge=True),
            output_quant=quants.activation("letters.output", edge=True),
            name="letters_conv",
        )

    def call(
        self,
        features: tf.Tensor,
        training: bool | None = False,
        valid: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """`valid` [batch, T] is False on padding. Keras hands `training` down to every layer."""
        x = self.input_quant(features, valid=valid)
        for block in self.blocks:
            valid = None if valid is None else valid[:, :: block.config.stride]
            x = block(x, valid=valid)
        return self.letters(x, valid=valid)
