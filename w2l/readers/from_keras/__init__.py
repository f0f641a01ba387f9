"""Read a Keras model into the float graph."""
