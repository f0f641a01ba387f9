"""Print, as JSON, what the toolkit makes of each stock model."""

import json

import numpy as np
import tensorflow as tf
import tensorflow_model_optimization as tfmot
import tf_keras

from benchmarks.stock_models import MODELS, settled


def agreement(model: tf_keras.Model, examples: np.ndarray) -> str:
    quantized = tfmot.quantization.keras.quantize_model(model)
    for layer in quantized.submodules:
        if hasattr(layer, "momentum"):
            layer.momentum = 0.0
    observe = tf.function(lambda x: quantized(x, training=True))
    # Its ranges are moving averages from -6..6, so they are left where a few batches put them.
    for _ in range(5):
        observe(examples)
    converter = tf.lite.TFLiteConverter.from_keras_model(quantized)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.inference_input_type = converter.inference_output_type = tf.uint8
    interpreter = tf.lite.Interpreter(model_content=converter.convert())
    interpreter.allocate_tensors()
    first, last = interpreter.get_input_details()[0], interpreter.get_output_details()[0]

    def codes(values: np.ndarray, tensor: dict) -> np.ndarray:
        scale, zero = tensor["quantization"]
        return (np.rint(values / scale) + zero).clip(0, 255).astype(np.uint8)

    shipped = []
    for example in examples:
        interpreter.set_tensor(first["index"], codes(example[None], first))
        interpreter.invoke()
        shipped.append(interpreter.get_tensor(last["index"]))
    steps = np.abs(np.concatenate(shipped).astype(int) - codes(quantized(examples).numpy(), last))
    return f"{np.mean(steps == 0):.1%}, up to {steps.max()} off"


def main() -> None:
    results = {}
    for name, build in MODELS.items():
        tf_keras.utils.set_random_seed(0)
        model = build(tf_keras)
        examples = np.random.default_rng(0).normal(size=(8, *model.input_shape[1:])).astype("f")
        try:
            results[name] = agreement(settled(model, examples), examples)
        except (RuntimeError, ValueError) as error:
            results[name] = f"refused: {str(error)[:90]}"
    print(json.dumps(results))


if __name__ == "__main__":
    main()
