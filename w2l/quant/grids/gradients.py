"""Give a function the gradient you choose. Works eagerly, in `tf.function` and under XLA."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

TensorFn = Callable[..., tf.Tensor]


def with_gradient(fn: TensorFn, grad_fn: Callable[..., Any]) -> TensorFn:
    """Return a function with `fn`'s values, whose gradient is `grad_fn(upstream, *inputs)`.

    `grad_fn` returns one gradient per positional input (None for no gradient), or a bare tensor
    for a single input. Keyword arguments go to `fn` alone, as constants. `fn` may be one op or
    many, and may use variables: the trainable ones get their usual gradient through `fn`, and the
    others are ignored.

    >>> flat_relu = with_gradient(tf.nn.relu, lambda upstream, x: tf.zeros_like(x))
    >>> x = tf.constant(3.0)
    >>> with tf.GradientTape() as tape:
    ...     tape.watch(x)
    ...     y = flat_relu(x)
    >>> float(y), float(tape.gradient(y, x))
    (3.0, 0.0)
    """

    def wrapped(*args: Any, **constants: Any) -> tf.Tensor:
        inputs = [tf.convert_to_tensor(arg) for arg in args]
        # `fn` runs once, outside tf.custom_gradient, which therefore never meets a variable.
        # Autodiff still reaches fn's variables through `value`, but not its inputs.
        value = fn(*map(tf.stop_gradient, inputs), **constants)

        @tf.custom_gradient
        def attach(value: tf.Tensor, *inputs: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
            def backward(upstream: tf.Tensor) -> list[tf.Tensor | None]:
                # tf.gather sends back IndexedSlices, which have no arithmetic.
                upstream = tf.convert_to_tensor(upstream)
                result = grad_fn(upstream, *inputs)
                gradients = list(result) if isinstance(result, list | tuple) else [result]
                if len(gradients) != len(inputs):
                    raise ValueError(
                        f"grad_fn returned {len(gradients)} gradients for {len(inputs)} inputs; "
                        "return one per input, or None for an input that gets none"
                    )
                return [upstream, *gradients]

            return tf.identity(value), backward

        return attach(value, *inputs)

    return wrapped


def straight_through(fn: TensorFn) -> TensorFn:
    """Return a function with `fn`'s values, whose gradient for its first input is the identity.

    `fn` may cast to an integer type and back. Unlike `x + stop_gradient(fn(x) - x)`, this keeps
    every bit of `fn`'s result.

    >>> truncate = straight_through(lambda x: tf.cast(tf.cast(x, tf.uint8), tf.float32))
    >>> x = tf.constant(7.9)
    >>> with tf.GradientTape() as tape:
    ...     tape.watch(x)
    ...     y = 2 * truncate(x)
    >>> float(y), float(tape.gradient(y, x))
    (14.0, 2.0)
    """
    return with_gradient(fn, lambda upstream, _, *rest: [upstream] + [None] * len(rest))
