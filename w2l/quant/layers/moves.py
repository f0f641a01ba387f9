"""Layers that only move or pick values, where Keras has none. They need no range."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l.quant.layers.base import Shape


class Move(keras.layers.Layer):
    def __init__(self, name: str | None = None, **settings: Any) -> None:
        standard = {key: settings.pop(key) for key in ("dtype", "trainable") if key in settings}
        super().__init__(name=name, **standard)
        self._settings = lambda: settings  # behind a function, Keras leaves their lists alone

    def __getitem__(self, key: str) -> Any:
        return self._settings()[key]

    def get_config(self) -> dict[str, Any]:
        return keras.layers.Layer.get_config(self) | self._settings()


@keras.saving.register_keras_serializable("w2l")
class Slice(Move):
    """`parts` has a start, a stop and a step for each axis after the batch."""

    def call(self, x: tf.Tensor) -> tf.Tensor:
        y = x[(slice(None), *(slice(*part) for part in self["parts"]))]
        return tf.ensure_shape(y, self.compute_output_shape(tuple(x.shape)))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if "sizes" in self._settings() and None in input_shape[1:]:
            return (input_shape[0], *self["sizes"])

        def size_after(size: int | None, part: Sequence[int]) -> int | None:
            sizes = {len(range(size or long)[slice(*part)]) for long in (2**40, 2**41)}
            return sizes.pop() if len(sizes) == 1 else None

        return (input_shape[0], *map(size_after, input_shape[1:], self["parts"]))


@keras.saving.register_keras_serializable("w2l")
class Pad(Move):
    """`amounts` has the zeros before and after, for each axis after the batch."""

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return tf.pad(x, [[0, 0], *self["amounts"]])

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        pairs = zip(input_shape[1:], self["amounts"], strict=True)
        return (input_shape[0], *(n and n + sum(amounts) for n, amounts in pairs))


@keras.saving.register_keras_serializable("w2l")
class Max(Move):
    """The largest value over `axes`, which stay with a size of 1."""

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return tf.reduce_max(x, self["axes"], keepdims=True)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return tuple(1 if axis in self["axes"] else n for axis, n in enumerate(input_shape))


@keras.saving.register_keras_serializable("w2l")
class Join(Move):
    """Concatenates along `axis` tensors that are all on one grid."""

    def call(self, parts: Sequence[tf.Tensor]) -> tf.Tensor:
        return tf.concat(list(parts), self["axis"])

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        shape, sizes = list(input_shape[0]), [each[self["axis"]] for each in input_shape]
        shape[self["axis"]] = None if None in sizes else int(np.sum(sizes))
        return tuple(shape)


@keras.saving.register_keras_serializable("w2l")
class Rearrange(Move):
    """Permutes, expands and squeezes: `order` has the input's axis for each axis of the output.

    None makes a new axis of size 1, and an axis that is left out must have that size.
    """

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return rearranged(x, self["order"])

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return tuple(1 if axis is None else input_shape[axis] for axis in self["order"])


def rearranged(x: tf.Tensor, order: Sequence[int | None]) -> tf.Tensor:
    kept = [axis for axis in order if axis is not None]
    if dropped := [axis for axis in range(x.shape.rank) if axis not in kept]:
        x = tf.squeeze(x, dropped)
    if kept != sorted(kept):
        x = tf.transpose(x, [sorted(kept).index(axis) for axis in kept])
    for place in (place for place, axis in enumerate(order) if axis is None):
        x = tf.expand_dims(x, place)
    return x
