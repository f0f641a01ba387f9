"""The one graph, from the readers to the `.tflite` file.

It is NumPy and LiteRT's schema, and knows nothing of TensorFlow or of speech. A reader fills it
with float ops, whose kinds `kinds.py` lists. `spelling.py` turns those into TFLite's kernels, which
is also what quantized layers lower themselves to, and `writer.py` writes those.
"""
