"""Takes a training step for each line of input. Arguments: BLOCKS BATCH.npz XLA."""

import json
import sys

import numpy as np
import tensorflow as tf
import tensorflow_model_optimization as tfmot
import tf_keras

from benchmarks.tfmot.network import build
from w2l.allocator import keep_freed_memory


def main() -> None:
    keep_freed_memory()
    blocks, batch, xla = json.loads(sys.argv[1]), dict(np.load(sys.argv[2])), sys.argv[3] == "1"
    model = tfmot.quantization.keras.quantize_model(build(blocks, batch["features"].shape[-1], 29))
    optimizer = tf_keras.optimizers.Adam(1e-4)
    optimizer.build(model.trainable_variables)
    forward = tf.function(lambda x: model(x[:, None], training=True)[:, 0], jit_compile=xla)
    update = tf.function(
        lambda g: optimizer.apply_gradients(zip(g, model.trainable_variables, strict=True)),
        jit_compile=xla,
    )
    labels = tf.RaggedTensor.from_tensor(batch["labels"], padding=-1).to_sparse()
    frames = batch["frames"] // np.prod([block["stride"] for block in blocks], dtype=np.int32)

    @tf.function
    def step(features: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            losses = tf.compat.v1.nn.ctc_loss(labels, forward(features), frames, time_major=False)
            loss = tf.reduce_mean(losses)
        update(tape.gradient(loss, model.trainable_variables))
        return loss

    for _ in sys.stdin:
        print(float(step(batch["features"])), flush=True)


if __name__ == "__main__":
    main()
