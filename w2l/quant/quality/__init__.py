"""Lose less and say what was lost, for any model of quantized layers."""
