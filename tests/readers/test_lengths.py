"""Models whose slices, reshapes, masks and positions follow the length, put together by a seed.

Each block takes and gives [1, time, C], and is written once for Keras and once for ONNX.
"""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers as L
from keras import ops

from tests.quant.files import decibels, noise, run_file
from tests.readers.onnx_models import Model, original
from w2l.export import export_model
from w2l.quant import quantize

C, FRAMES = 8, 24
SLOPES = np.float32([0.5, 0.1])[:, None, None]


class Block(L.Layer):
    def __init__(self, function, size):
        super().__init__()
        self.function, self.size, self.dense = function, size, L.Dense(C)

    def call(self, x):
        return self.dense(self.function(x, ops.shape(x)[1], self.size))

    def compute_output_shape(self, shape):
        return (shape[0], None, C)


def attended(x, bias):
    heads = ops.transpose(ops.reshape(x, (1, -1, 2, C // 2)), (0, 2, 1, 3))
    weights = ops.softmax(heads @ ops.swapaxes(heads, 2, 3) / 4 + bias)
    return x + ops.reshape(ops.transpose(weights @ heads, (0, 2, 1, 3)), (1, -1, C))


def apart(frames):
    return ops.cast(ops.abs(ops.arange(frames)[:, None] - ops.arange(frames)), "float32")


KERAS = {
    "crop": lambda x, t, n: x[:, : 12 * n],
    "last frames": lambda x, t, n: x[:, -9 * n :],
    "stack": lambda x, t, n: ops.reshape(x[:, : t // n * n], (1, t // n, n * C)),
    "every nth": lambda x, t, n: ops.take(x, ops.arange(0, t, n), axis=1),
    "pad to a multiple": lambda x, t, n: ops.reshape(
        tf.pad(x, [[0, 0], [0, -t % n], [0, 0]]), (1, -1, n * C)
    ),
    "window": lambda x, t, n: attended(x, ops.where(apart(t) <= 10 * n, 0.0, -1e9)),
    "alibi": lambda x, t, n: attended(x, -apart(t) * SLOPES),
    "positions": lambda x, t, n: (
        x * ops.cos(ops.cast(ops.arange(t), "float32")[:, None] / np.arange(n, n + C, dtype="f"))
    ),
    "mean beside": lambda x, t, n: ops.concatenate(
        [x, ops.broadcast_to(ops.sum(x, 1, True) / ops.cast(t, "float32"), ops.shape(x))], -1
    ),
}


def onnx_attended(m, x, bias):
    heads = m.Transpose(m.Reshape(x, m.row(1, m.length(x), 2, -1)), perm=[0, 2, 1, 3])
    scores = m.Div(m.MatMul(heads, m.Transpose(heads, perm=[0, 1, 3, 2])), 4.0)
    mixed = m.Transpose(m.MatMul(m.Softmax(bias(scores)), heads), perm=[0, 2, 1, 3])
    return m.Add(x, m.Reshape(mixed, m.Shape(x))), C


def onnx_apart(m, t):
    return m.Cast(m.Abs(m.Sub(m.Unsqueeze(m.Range(0, t, 1), [1]), m.Range(0, t, 1))), to=1)


def onnx_pooled(m, x, t, n):
    options = {"kernel_shape": [n], "strides": [n], "pads": [1, 1], "ceil_mode": 1}
    return m.Transpose(m.MaxPool(m.Transpose(x, perm=[0, 2, 1]), **options), perm=[0, 2, 1]), C


def onnx_repeating_the_end(m, x, t, n):
    """As Zipformer pads."""
    spare = m.Expand(m.Slice(x, [-1], [2**62], [1]), m.row(1, m.Mod(m.Neg(t), n), C))
    return m.Reshape(m.Concat(x, spare, axis=1), [1, -1, n * C]), n * C


def onnx_rotary(m, x, t, n):
    """With six axes, as Moonshine has it."""
    angles = m.Mul(m.Unsqueeze(m.Cast(m.Range(0, t, 1), to=1), [1]), 1 / np.arange(n, n + C // 2))
    pairs = m.Reshape(x, m.row(1, t, 2, 1, 2, 2))
    turned = m.Concat(m.Neg(m.Slice(pairs, [1], [2], [5])), m.Slice(pairs, [0], [1], [5]), axis=5)
    cos, sin = (m.Reshape(f(angles), m.row(1, t, 2, 1, 2, 1)) for f in (m.Cos, m.Sin))
    return m.Reshape(m.Add(m.Mul(pairs, cos), m.Mul(turned, sin)), m.Shape(x)), C


ONNX = {
    "crop": lambda m, x, t, n: (m.Slice(x, [0], [12 * n], [1]), C),
    "stack": lambda m, x, t, n: (
        m.Reshape(m.Slice(x, [0], m.row(m.Mul(m.Div(t, n), n)), [1]), m.row(1, m.Div(t, n), -1)),
        n * C,
    ),
    "every nth": lambda m, x, t, n: (m.Gather(x, m.Range(0, t, n), axis=1), C),
    "pooled": onnx_pooled,
    "repeating the end": onnx_repeating_the_end,
    "window": lambda m, x, t, n: onnx_attended(
        m, x, lambda s: m.Where(m.LessOrEqual(onnx_apart(m, t), 10.0 * n), s, -np.inf)
    ),
    "alibi": lambda m, x, t, n: onnx_attended(
        m, x, lambda s: m.Sub(s, m.Mul(onnx_apart(m, t), SLOPES))
    ),
    "rotary": onnx_rotary,
    "mean beside": lambda m, x, t, n: (
        m.Concat(x, m.Expand(m.ReduceMean(x, [1]), m.Shape(x)), axis=2),
        2 * C,
    ),
}


def bounded(count, frames):
    """So that no rare value clips, which has nothing to do with lengths."""
    return np.tanh(noise(count, frames, C, seed=count + frames)) * 1.5


def chosen(table, seed):
    """Each has its turn to come first."""
    names = sorted(table)
    return [names[seed % len(names)], np.random.default_rng(seed).choice(names)]


def blocks(table, seed):
    return [(table[name], 2 + (seed // 9 + n) % 2) for n, name in enumerate(chosen(table, seed))]


def from_keras(seed, path):
    x = inputs = keras.Input([None, C])
    for function, size in blocks(KERAS, seed):
        x = Block(function, size)(x)
    model = keras.Model(inputs, x)
    return model, lambda x: model(x).numpy()


def from_onnx(seed, path):
    m = Model(seed=seed)
    x = m.dense(m.input("x", ["batch", "time", C]), C, C)
    for function, size in blocks(ONNX, seed):
        x = m.dense(*function(m, x, m.length(x), size), C)
    return m.save(path, x), lambda x: original(path, x)[0]


QUICK = {(0, "dynamic"), (4, "int8"), (8, "dynamic")}
CASES = [
    pytest.param(seed, scheme, marks=[] if (seed, scheme) in QUICK else [pytest.mark.slow])
    for seed in range(18)
    for scheme in ("dynamic", ("int8", "u8")[seed % 2])
]


@pytest.mark.filterwarnings("error::w2l.errors.Notice")
@pytest.mark.parametrize("build", [from_keras, from_onnx])
@pytest.mark.parametrize("seed, scheme", CASES)
def test_the_file_agrees_with_the_model_at_every_length(build, seed, scheme, tmp_path):
    model, run = build(seed, tmp_path / "m.onnx")
    examples = list(bounded(128, FRAMES))
    if scheme != "dynamic" and "mean beside" in chosen(
        KERAS if build is from_keras else ONNX, seed
    ):
        examples += [*bounded(64, 3), *bounded(64, 4)]  # or a short input's mean would clip
    content = export_model(quantize(model, examples, scheme), examples[:2]).content
    taken = 0
    for frames in (1, 2, 3, 4, 9, 13, 25, 37, 50 * FRAMES + 1):
        x = bounded(1, frames)
        try:
            expected = run(x)
        except Exception:  # it is too short for the original
            continue
        if expected.size:
            taken += 1
            (found,) = run_file(content, x[0])
            assert decibels(expected, found) > (20 if frames > 4 else 12), frames
    assert taken >= 5
    long = bounded(3, 20 * FRAMES)
    if scheme == "dynamic":
        assert len(export_model(quantize(model, long, scheme)).content) < len(content) + 100
    assert len(content) < 25_000
