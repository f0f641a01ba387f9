"""Changes to float weights that keep a network's function, and make it easier to quantize."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]

SWEEPS = 12  # evening one pair disturbs its neighbours, less with each sweep


def fold_batch_norm(kernel: Array, bias: Array, norm: Any) -> tuple[Array, Array]:
    """The kernel and bias that give what `norm` makes of a layer's output, at inference.

    `norm` is a built `keras.layers.BatchNormalization`, or has the same attributes. The kernel's
    last axis is the output's channels.

    >>> import keras
    >>> norm = keras.layers.BatchNormalization(epsilon=3.0)
    >>> norm.build((None, 1))
    >>> fold_batch_norm(np.float32([[4]]), np.float32([1]), norm)
    (array([[2.]], dtype=float32), array([0.5], dtype=float32))
    """
    gamma = 1 if norm.gamma is None else np.asarray(norm.gamma)
    beta = 0 if norm.beta is None else np.asarray(norm.beta)
    gain = gamma / np.sqrt(np.asarray(norm.moving_variance) + np.float32(norm.epsilon))
    return kernel * gain, (bias - np.asarray(norm.moving_mean)) * gain + beta


@dataclass
class Weights:
    kernel: Array  # [taps x inputs, filters]
    bias: Array
    depthwise: bool

    def by_input(self, channels: int) -> Array:
        """A view of the kernel as [taps, input channels, the filters that read each]."""
        filters = self.kernel.shape[1]
        return self.kernel.reshape(-1, channels, filters // channels if self.depthwise else filters)


def even_out(pairs: list[tuple[Weights, Weights, Array]]) -> None:
    """Cross-layer equalization (Nagel and others, 2019), in place.

    Each pair is a layer, the only layer that reads it, and the peak of each channel between them.
    ReLU commutes with a positive factor, so a channel can shrink in one and grow in the other.
    """
    for _ in range(SWEEPS):
        for first, second, peaks in pairs:
            writes = np.abs(first.kernel).max(axis=0)
            reads = np.abs(second.by_input(len(peaks))).max(axis=(0, 2))
            live = (writes > 0) & (peaks > 0) & (reads > 0)
            if not live.any():
                continue
            # A channel that is mostly bias has small weights and large values: it must not grow.
            size = np.maximum(writes, peaks * np.median(writes[live] / peaks[live]))
            factor = np.ones_like(peaks)
            factor[live] = np.sqrt(size[live] / reads[live])
            # Only the differences matter. The layers keep their size, and so their learning rate.
            factor[live] /= np.exp(np.log(factor[live]).mean())
            first.kernel /= factor
            first.bias /= factor
            peaks /= factor
            second.by_input(len(peaks))[...] *= factor[:, None]
