"""The integer graph: what layers lower themselves to, and what the `.tflite` file is written from.

It is NumPy and LiteRT's schema, and knows nothing of TensorFlow or of speech.
"""
