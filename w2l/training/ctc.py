"""CTC in plain tensor ops, so that XLA compiles it with the network, on a CPU or a GPU.

TensorFlow's fast kernel runs on the CPU only and outside XLA, and its other one takes time in the
square of the text's length.
"""

import tensorflow as tf

from w2l.quant.grids.fusing import fusable
from w2l.quant.grids.gradients import with_gradient

NEVER = -1e30  # the log of zero, but finite, so that sums and differences of it are no NaN


def text_losses(log_probs: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """-log P(text) for each row, or infinity if the frames cannot spell it.

    `log_probs` is [rows, frames, classes] with the blank last, and `labels` is padded with -1.
    A path walks through the states blank, letter 1, blank, letter 2, ..., blank.
    """
    blank, rows = log_probs.shape[-1] - 1, tf.shape(labels)[0]
    blanks = tf.fill(tf.shape(labels), blank)
    pairs = tf.reshape(tf.stack([blanks, labels], axis=-1), [rows, -1])
    states = tf.concat([pairs, tf.fill([rows, 1], blank)], axis=1)
    scores = tf.einsum("btc,bsc->tbs", log_probs, tf.one_hot(states, blank + 1))
    last = 2 * tf.reduce_sum(tf.cast(labels >= 0, tf.int32), axis=1)
    place = tf.range(tf.shape(states)[1])
    known = tf.stop_gradient(tf.where(place <= last[:, None], scores, NEVER))

    # The walk back from the end is the same walk, with time and the states reversed.
    starts = tf.concat([tf.zeros_like(last), tf.size(place) - 1 - last], axis=0)
    reached = _walk(
        tf.concat([known, tf.reverse(known, [0, 2])], axis=1),
        tf.concat([states, tf.reverse(states, [1])], axis=0),
        tf.where(place == starts[:, None], 0.0, NEVER),
    )
    through = reached[:, :rows] + known + tf.reverse(reached[:, rows:], [0, 2])
    total = tf.reduce_logsumexp(through[0], axis=-1)
    # A score's gradient is the share of all paths that pass through its state in its frame.
    return with_gradient(
        lambda _: tf.where(total > NEVER / 2, -total, float("inf")),
        lambda upstream, _: -upstream[:, None] * tf.nn.softmax(through),
    )(scores)


@fusable
def _walk(scores: tf.Tensor, states: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
    """The log probability of arriving in each state at each frame, before that frame's score."""

    def moved(values: tf.Tensor, by: int, fill: float) -> tf.Tensor:
        return tf.pad(values, [[0, 0], [by, 0]], constant_values=fill)[:, :-by]

    # The blank between two letters may be skipped, unless they are the same letter.
    skip = tf.where(states != moved(states, 2, -2), 0.0, NEVER)

    def advance(arrived: tf.Tensor, score: tf.Tensor) -> tf.Tensor:
        stay = arrived + score
        one, two = moved(stay, 1, NEVER), moved(stay, 2, NEVER) + skip
        most = tf.maximum(stay, tf.maximum(one, two))
        return most + tf.math.log(tf.exp(stay - most) + tf.exp(one - most) + tf.exp(two - most))

    return tf.scan(advance, tf.pad(scores[:-1], [[1, 0], [0, 0], [0, 0]]), start)
