"""From a Keras model of quantized layers to its integer graph."""

from w2l.quant.lowering.walk import Lowered, lower, lower_ends

__all__ = ["Lowered", "lower", "lower_ends"]
