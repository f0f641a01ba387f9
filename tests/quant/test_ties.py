"""Random grids almost never put a value halfway between two codes. These do, for every code."""

import keras
import numpy as np
import pytest

from w2l import quant
from w2l.export import export_model
from w2l.quant import FakeQuant

EVERY_CODE = np.random.default_rng(0).permutation(np.arange(-128, 128, dtype=np.float32))
X = np.stack([EVERY_CODE, np.roll(EVERY_CODE, 1)], -1)[None]


def grid(scale):
    return FakeQuant(rule="frozen", initial_range=(-128 * scale, 127 * scale))


def add(x, first):
    parts = [keras.layers.Cropping1D(ends)(x) for ends in ((1, 0), (0, 1))]
    return quant.QuantAdd(input_quants=[first, first], output_quant=grid(2))(parts)


def leaky(x, first):
    return quant.QuantLeakyReLU(0.25, input_quant=first, output_quant=grid(2))(x)


def pool(x, first):
    return quant.QuantAveragePooling(2, 1, "same", input_quant=first, output_quant=grid(1))(x)


def dense(x, first):
    layer = quant.QuantDense(2, input_quant=first, weight_quant=grid(1), output_quant=grid(2))
    y = layer(x)
    layer.weight_quant.set_range(-127.0, 127.0)
    layer.kernel.assign(np.eye(2))
    layer.bias.assign([0.7, -2.7])
    return y


@pytest.mark.parametrize("layer", [add, leaky, pool, dense])
def test_halves_round_as_they_do_in_the_file(layer):
    inputs, first = keras.Input(X.shape[1:]), grid(1)
    file = export_model(keras.Model(inputs, layer(first(inputs), first)), X)
    assert file.equal_codes == file.codes > 500
