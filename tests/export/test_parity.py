"""Each of export's checks refuses the smallest fault that it is there for."""

import keras
import numpy as np
import pytest

from w2l.export import export_model, parity
from w2l.export.flatbuffer import pack, tensor_index
from w2l.quant import FakeQuant, QuantDense
from w2l.quant.lowering.walk import lower
from w2l.runtime.model.file import unpack

X = np.random.default_rng(0).normal(size=(4, 1, 16, 8)).astype(np.float32)


@pytest.fixture
def written():
    """A model of one layer, its file as objects, and its graph."""
    first, weights, output = FakeQuant(name="input"), FakeQuant(per_channel=True), FakeQuant()
    layer = QuantDense(4, name="head", input_quant=first, weight_quant=weights, output_quant=output)
    model = keras.Sequential([keras.Input(X.shape[1:]), first, layer])
    file = unpack(export_model(model, X).content)
    return model, file, lower(model, X[:1].shape, X[:1].shape)


def conclude(model, file, lowered, output_off_by=0):
    comparison, trained = parity.Comparison(pack(file), model, lowered), model(X[:1])
    codes = parity.stored(trained, file.subgraphs[0].tensors[file.subgraphs[0].outputs[0]])
    comparison.add(X[:1], trained, codes.astype(int) + output_off_by)
    return comparison.conclude()


def test_a_zero_point_that_is_one_off_is_named(written):
    model, file, lowered = written
    grid = file.subgraphs[0].tensors[tensor_index(file, "input")].quantization
    grid.zeroPoint = grid.zeroPoint + 1
    with pytest.raises(parity.Mismatch, match="input is the first .* zero point"):
        conclude(model, file, lowered)


def test_a_layer_that_is_one_code_off_is_refused_though_the_output_agrees(written):
    model, file, lowered = written
    assert conclude(model, file, lowered).equal_codes == 64
    bias = file.subgraphs[0].tensors[tensor_index(file, "head.bias")]
    half_a_code = float(model.layers[-1].output_quant.grid.scale) / 2 / bias.quantization.scale
    sums = file.buffers[bias.buffer].data.view(np.int32) + half_a_code.astype(np.int32)
    file.buffers[bias.buffer].data = sums.view(np.uint8)
    with pytest.raises(parity.Mismatch, match="by up to 1 code"):
        conclude(model, file, lowered)


def test_an_output_that_is_one_code_off_is_refused_though_each_layer_agrees(written):
    with pytest.raises(parity.Mismatch, match="the output is the first"):
        conclude(*written, output_off_by=1)


def test_a_float_file_may_differ_only_by_the_order_of_its_sums():
    parity.FloatComparison().add(X, X, X * (1 + 1e-5))
    with pytest.raises(parity.Mismatch, match="float file differs"):
        parity.FloatComparison().add(X, X, X * 1.01)
