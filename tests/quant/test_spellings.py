"""Each way to write an op gives a file that is near the float model, at an unseen length."""

import keras
import numpy as np
import pytest
from keras import layers as L
from keras import ops

from tests.quant.files import noise, through_a_file
from tests.quant.stock_models import as_if_trained

C = 6
RAMP = np.linspace(0.5, 2, C).astype("f")


def image(*layers):
    stack = keras.Sequential(list(layers))
    return lambda x: L.Reshape([-1, C])(stack(L.Reshape([-1, 3, 2])(x)))


def first(layer):
    return lambda x: L.Permute((2, 1))(layer(L.Permute((2, 1))(x)))


def attention_by_hand(x):
    query, key, value = (L.Reshape([-1, 2, 3])(L.Dense(C)(x)) for _ in range(3))
    weights = ops.softmax(ops.einsum("bthd,bshd->bhts", query, key) / 3**0.5)
    return L.Reshape([-1, C])(ops.transpose(weights @ ops.swapaxes(value, 1, 2), (0, 2, 1, 3)))


def norm_by_hand(x):
    centred = x - ops.mean(x, -1, keepdims=True)
    return centred / ops.sqrt(ops.mean(centred**2, -1, keepdims=True) + 1e-5) * RAMP + 0.1


def pooled_statistics(x):
    weights = L.Softmax(axis=1)(L.Dense(1)(ops.tanh(x)))
    return ops.concatenate([ops.sum(x * weights, 1), ops.std(x, 1)], -1)


class Shifted(L.Conv1D):
    def call(self, x):
        return super().call(x) - 1


EXACT = {
    "multiply": lambda x: x * L.Dense(C)(x),
    "subtract": lambda x: L.Subtract()([x, L.Dense(C)(x)]),
    "broadcast": lambda x: L.Add()([x, L.GlobalMaxPooling1D()(x)]) * L.Dense(1)(x),
    "constants": lambda x: (1 - ops.relu(x) / 2 + RAMP) * -RAMP + 1.0,
    "clip": lambda x: ops.clip(x, -0.5, 1) + ops.maximum(x, 0.0) + ops.minimum(x, 0.3),
    "hard sigmoid": lambda x: x * L.Activation("hard_sigmoid")(L.Dense(C)(x)),
    "average": lambda x: L.Average()([x, ops.square(x), ops.relu6(x)]),
    "mean of channels": lambda x: x - ops.mean(x, -1, keepdims=True) + ops.sum(x, 2, True),
    "maxima": lambda x: ops.concatenate([ops.max(x, 1), ops.max(x, 2)[:, -3:]], -1),
    "groups": lambda x: L.Conv1D(4, 3, groups=2)(L.Conv1D(C, 3, groups=C)(x)),
    "groups in 2-D": image(L.Conv2D(4, 3, padding="same", groups=2)),
    "transposed": lambda x: L.Conv1DTranspose(4, 5, 2, "same")(L.Conv1DTranspose(3, 4, 3)(x)),
    "short transposed": lambda x: L.Conv1DTranspose(4, 2, 3, activation="relu")(x),
    "transposed in 2-D": image(L.Conv2DTranspose(2, (3, 2), 2, "same")),
    "upsampling": lambda x: image(L.UpSampling2D((2, 3)))(L.UpSampling1D(3)(x)),
    "slices": lambda x: x[:, 1:][:, ::2, :4] + x[:, -1, None, 2:] + x[:, :1, ::-1][..., :4],
    "last frame": lambda x: ops.squeeze(ops.expand_dims(x[:, -1, :], 1), 1),
    "stack": lambda x: ops.stack(ops.unstack(x, axis=-1)[::-1], -1),
    "padding": lambda x: ops.pad(
        ops.pad(x, [(0, 0), (2, 3), (0, 0)], "reflect"), [(0, 0), (1, 0), (1, 1)]
    ),
    "channels first": first(
        keras.Sequential(
            [
                L.BatchNormalization(axis=1),
                L.ZeroPadding1D(1, data_format="channels_first"),
                L.ReLU(),
                L.MaxPooling1D(2, data_format="channels_first"),
            ]
        )
    ),
    "normalization": L.Normalization(mean=RAMP, variance=RAMP),
    "noise": lambda x: L.GaussianDropout(0.2)(L.Dense(C)(L.GaussianNoise(0.1)(x))),
    "time distributed": L.TimeDistributed(L.Activation("relu")),
    "a subclass of a convolution": Shifted(4, 3, padding="causal", activation="relu"),
    "einsum dense": L.EinsumDense("abc,cde->abde", (None, 2, 3), bias_axes="de"),
    "prelu": L.PReLU("ones", shared_axes=[1]),
    "five axes": lambda x: L.Dense(2)(L.Permute((1, 3, 2, 4))(L.Reshape([-1, 3, 2, 1])(x))),
}
NEARLY_EXACT = {
    "sigmoid": ops.sigmoid,
    "tanh": L.Dense(C, "tanh"),
    "swish": lambda x: x * ops.sigmoid(x),
    "gelu": lambda x: ops.gelu(L.Activation("gelu")(x)),
    "hard swish": L.Dense(C, "hard_swish"),
    "glu": ops.glu,
    "mean over time": lambda x: ops.mean(x, 1),
    "softmax in the middle": lambda x: L.Dense(3)(L.Softmax(axis=(-1,))(x)),
    "softmax before flatten": lambda x: L.Flatten()(L.Softmax()(x)),
    "log softmax": ops.log_softmax,
}
IN_FLOAT = {
    "layer norm": L.LayerNormalization(),
    "rms norm": L.RMSNormalization(),
    "group norm": L.GroupNormalization(2),
    "instance norm": L.GroupNormalization(-1),
    "norm by hand": norm_by_hand,
    "attention": lambda x: L.MultiHeadAttention(2, 3, 4)(x, x[:, ::2]),
    "causal attention": lambda x: L.MultiHeadAttention(1, 4)(x, x, use_causal_mask=True),
    "attention by hand": attention_by_hand,
    "plain attention": lambda x: L.Attention()([x, x]),
    "pooled statistics": pooled_statistics,
    "elu": L.ELU(),
}
SPELLINGS = EXACT | NEARLY_EXACT | IN_FLOAT
QUICK = {("multiply", "int8"), ("subtract", "u8"), ("gelu", "u8"), ("group norm", "int8")}
CASES = [
    pytest.param(name, scheme, marks=[] if (name, scheme) in QUICK else [pytest.mark.slow])
    for name in SPELLINGS
    for scheme in ("u8", "int8")
]


@pytest.mark.parametrize("name, scheme", CASES)
def test_a_spelling(name, scheme):
    inputs = keras.Input([None, C])
    model = as_if_trained(keras.Model(inputs, SPELLINGS[name](L.Conv1D(C, 2)(inputs))))
    file, decibels = through_a_file(model, noise(200, 21, C), noise(4, 26, C, seed=1), scheme)
    assert decibels > 25
    assert bool(file.float_ops) == (name in IN_FLOAT)
    if name in EXACT:
        assert not file.inexact_ops and file.equal_codes == file.codes
    assert file.equal_codes > 0.9 * file.codes
