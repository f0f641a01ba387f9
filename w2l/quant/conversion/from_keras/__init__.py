"""Read a Keras model into the float graph."""

from w2l.quant.conversion.from_keras.walking import read_keras

__all__ = ["read_keras"]
