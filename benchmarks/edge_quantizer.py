"""Google's ai-edge-quantizer at 8 bits. It pins another LiteRT, so it runs in a venv of its own.

python edge_quantizer.py FLOAT.tflite EXAMPLES.npy OUT.tflite
"""

import sys

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from ai_edge_quantizer import quantizer, recipe

source, examples, target = sys.argv[1:]
((key, signature),) = Interpreter(source).get_signature_list().items()
feeds = [{signature["inputs"][0]: x[None]} for x in np.load(examples)]
tool = quantizer.Quantizer(source, recipe.static_wi8_ai8())
with open(target, "wb") as file:
    file.write(tool.quantize(tool.calibrate({key: feeds})).quantized_model)
