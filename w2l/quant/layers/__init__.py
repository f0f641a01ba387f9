"""The quantized layers. Each op has one class, which holds all that w2l knows of it."""

from w2l.quant.layers.base import OneInputLayer, Position, QuantLayer, Shape
from w2l.quant.layers.weighted import MAX_BIAS_STEPS, WeightedLayer

__all__ = ["MAX_BIAS_STEPS", "OneInputLayer", "Position", "QuantLayer", "Shape", "WeightedLayer"]
