"""What training minimises. Each loss is a sum over the batch."""

from typing import Any

import tensorflow as tf

from w2l.config import ModelConfig, StockModel
from w2l.training import ctc
from w2l.training.batches import Batch


def output_frames(frames: Any, model: ModelConfig | StockModel) -> Any:
    return -((model.trim - frames) // model.stride)


def ctc_loss(logits: tf.Tensor, batch: Batch, model: ModelConfig | StockModel) -> tf.Tensor:
    """CTC with the text delayed by the look-ahead, and only blanks before it.

    Left free, a causal network guesses the first word in those frames before it has heard it,
    and then ignores the word itself.
    """
    delay = model.look_ahead // model.stride
    blanks = tf.nn.log_softmax(logits[:, :delay])[..., -1]
    # Sparse labels select the C++ kernel, whose loss for an impossible alignment is infinite.
    # The dense one would return a large, finite loss, and training would not notice.
    places = tf.where(batch.labels >= 0)
    shape = tf.shape(batch.labels, tf.int64)
    labels = tf.SparseTensor(places, tf.gather_nd(batch.labels, places), shape)
    frames = output_frames(batch.frames, model) - delay
    losses = tf.compat.v1.nn.ctc_loss(labels, logits[:, delay:], frames, time_major=False)
    return tf.reduce_sum(losses) - tf.reduce_sum(blanks)


def compilable_ctc_loss(
    logits: tf.Tensor, batch: Batch, model: ModelConfig | StockModel
) -> tf.Tensor:
    """`ctc_loss` for XLA and for GPUs. XLA compiles each shape anew, so scoring keeps the other."""
    frame, classes = tf.range(tf.shape(logits)[1])[:, None], logits.shape[-1]
    is_blank = tf.range(classes) == classes - 1
    # Padding is blank for certain, so every row can run to the last frame.
    inside = frame < output_frames(batch.frames, model)[:, None, None]
    allowed = is_blank | (inside & (frame >= model.look_ahead // model.stride))
    log_probs = tf.where(allowed, tf.where(inside, tf.nn.log_softmax(logits), 0.0), ctc.NEVER)
    return tf.reduce_sum(ctc.text_losses(log_probs, batch.labels))


def distillation_loss(logits: tf.Tensor, teacher: tf.Tensor, valid: tf.Tensor) -> tf.Tensor:
    """KL divergence from the float model's output, frame by frame."""
    target = tf.nn.log_softmax(teacher)
    divergence = tf.reduce_sum(tf.exp(target) * (target - tf.nn.log_softmax(logits)), axis=-1)
    return tf.reduce_sum(tf.where(valid, divergence, 0.0))
