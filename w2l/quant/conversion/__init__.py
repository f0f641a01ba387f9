"""From a trained float model, through the float graph, to a model of quantized layers."""
