"""The dynamic schemes: rounded weights, and float between the layers. They need no Keras model."""
