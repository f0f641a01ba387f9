"""The CTC loss that XLA compiles, against TensorFlow's own kernel."""

import numpy as np
import pytest
import tensorflow as tf

from w2l.config import BlockConfig, ModelConfig
from w2l.quant.grids.fusing import fusing
from w2l.training.batches import Batch
from w2l.training.losses import compilable_ctc_loss, ctc_loss

MODEL = ModelConfig((BlockConfig(8, 9, stride=3),), look_ahead=6)


def with_its_gradient(loss, logits, batch):
    with tf.GradientTape() as tape:
        tape.watch(logits)
        value = loss(logits, batch, MODEL)
    return value, tape.gradient(value, logits)


@pytest.mark.parametrize("whole", [True, False], ids=["compiled whole", "only the walk"])
def test_the_loss_and_its_gradient_equal_the_stock_kernels(whole):
    @tf.function(jit_compile=whole, autograph=False)
    def compiled(logits, batch):
        with fusing(not whole):
            return with_its_gradient(compilable_ctc_loss, logits, batch)

    for seed in range(8):
        rng = np.random.default_rng(seed)
        labels = rng.integers(0, 3, (4, 9), np.int32)  # so few letters that many come twice
        labels[np.arange(9) >= rng.integers(1, 10, (4, 1))] = -1
        batch = Batch(None, rng.integers(60, 91, 4, np.int32), labels)
        logits = tf.constant(rng.normal(0, 3, (4, 30, 5)), tf.float32)
        wanted = with_its_gradient(ctc_loss, logits, batch)
        for ours, stock in zip(compiled(logits, batch), wanted, strict=True):
            np.testing.assert_allclose(ours, stock, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("loss", [ctc_loss, compilable_ctc_loss])
def test_a_double_letter_needs_a_frame_between_and_the_look_ahead_holds_none(loss):
    logits, labels = tf.zeros([1, 8, 5]), np.int32([[1, 1, 2, -1]])
    assert float(loss(logits, Batch(None, np.int32([18]), labels), MODEL)) == pytest.approx(
        6 * np.log(5)  # the one path is blank, blank, 1, blank, 1, 2
    )
    assert np.isposinf(loss(logits, Batch(None, np.int32([15]), labels), MODEL))
