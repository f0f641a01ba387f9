"""Quantization-aware training with the toolkit's defaults. Arguments: BLOCKS FOLDER RATE.

Reads `weights.npz`, `batches.npz` and `clips.npz` in FOLDER, and writes the trained model's
`logits.npz` and `model.tflite` there.
"""

import json
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
import tensorflow_model_optimization as tfmot
import tf_keras

from benchmarks.tfmot.network import build
from w2l.allocator import keep_freed_memory


def main() -> None:
    keep_freed_memory()
    blocks, folder, rate = json.loads(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3])
    weights = np.load(folder / "weights.npz")
    batches, clips = (list(np.load(folder / f"{n}.npz").values()) for n in ("batches", "clips"))
    features = clips[0].shape[-1]
    teacher = build(blocks, features, len(weights["letters_conv/bias"]))
    for layer in teacher.layers:
        if layer.weights:
            kernel = weights[f"{layer.name}/kernel"].reshape(layer.kernel.shape)
            layer.set_weights([kernel, weights[f"{layer.name}/bias"]])
    student = tf_keras.models.clone_model(teacher)
    student.set_weights(teacher.get_weights())
    model = tfmot.quantization.keras.quantize_model(student)
    optimizer = tf_keras.optimizers.Adam(
        tf_keras.optimizers.schedules.PolynomialDecay(rate, len(batches), 0)
    )
    any_shape = [tf.TensorSpec([None, 1, None, features])]

    @tf.function(input_signature=any_shape)
    def step(x: tf.Tensor) -> None:
        target = tf.nn.softmax(teacher(x))
        with tf.GradientTape() as tape:
            logits = model(x, training=True)
            loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(target, logits))
        optimizer.minimize(loss, model.trainable_variables, tape)

    for batch in batches:
        step(batch[:, None])
    infer = tf.function(model, input_signature=any_shape)
    np.savez(folder / "logits.npz", *(infer(clip[None, None])[0, 0] for clip in clips))

    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.inference_input_type = converter.inference_output_type = tf.uint8
    (folder / "model.tflite").write_bytes(converter.convert())


if __name__ == "__main__":
    main()
