"""The script that a user would write around TensorFlow's converter: MODEL EXAMPLES FILE."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

from w2l.readers.from_keras.files import load_stock_model

if __name__ == "__main__":
    model, examples, out = map(Path, sys.argv[1:])
    converter = tf.lite.TFLiteConverter.from_keras_model(load_stock_model(model))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([x[None]] for x in np.load(examples))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.uint8
    out.write_bytes(converter.convert())
