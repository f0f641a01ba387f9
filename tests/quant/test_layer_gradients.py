"""A layer's integer arithmetic must leave the gradients as docs/gradients.md derives them."""

import numpy as np
import pytest
import tensorflow as tf

from w2l import quant
from w2l.quant import FakeQuant, fake_quant
from w2l.quant.grids.fusing import fusing

X = tf.constant(np.random.default_rng(0).normal(size=(2, 64, 8)), tf.float32)
VALID = tf.sequence_mask([64, 40])


def conv(first, output):
    kernel = FakeQuant(initial_range=(-1.0, 1.0))
    layer = quant.QuantConv1D(8, 1, input_quant=first, weight_quant=kernel, output_quant=output)
    return layer, lambda x: x @ kernel(layer.kernel.value) + layer.bias


def add(first, output):
    layer = quant.QuantAdd(input_quants=[first, first], output_quant=output)
    return lambda x, **options: layer([x, x[:, ::-1]], **options), lambda x: x + x[:, ::-1]


def leaky(first, output):
    return quant.QuantLeakyReLU(
        0.25, input_quant=first, output_quant=output
    ), lambda x: tf.nn.leaky_relu(x, 0.25)


@pytest.mark.parametrize("make", [conv, add, leaky])
def test_a_wide_output_range_gets_the_gradient_of_its_rounding_error(make):
    first, output = FakeQuant(initial_range=(-8.0, 8.0)), FakeQuant(4, initial_range=(-7.0, 8.0))
    layer, real = make(first, output)
    layer(first(X))
    ends = [output.range_min.value, output.range_max.value]

    def gradients(quantized):
        with tf.GradientTape() as tape:
            x = first(X)
            loss = tf.reduce_sum(tf.square(quantized(x) - tf.stop_gradient(real(x))))
        return tape.gradient(loss, ends)

    ours, wanted = (gradients(f) for f in (layer, lambda x: fake_quant(real(x), *ends, bits=4)))
    assert wanted[1] > 1
    np.testing.assert_allclose(ours, wanted, rtol=0.05)


@pytest.mark.parametrize("make", [conv, add])
def test_fusing_changes_no_code_and_no_gradient(make):
    first = FakeQuant(initial_range=(-2.0, 2.0), sample_every=4)
    output = FakeQuant(4, initial_range=(-1.0, 2.0), sample_every=4)
    layer, source = make(first, output)[0], tf.Variable(X)
    layer(first(X))

    def step(fused):
        with fusing(fused):
            with tf.GradientTape() as tape:
                y = layer(first(source), training=True, valid=VALID)
                loss = tf.reduce_sum(y * X) + 100 * sum(output.losses)
            return y, tape.gradient(loss, [source, *first.trainable_weights, output.range_max])

    graph = tf.function(step, autograph=False)
    assert "_XlaMustCompile" in str(graph.get_concrete_function(True).graph.as_graph_def())
    (plain, wanted), (fused, gradients) = graph(False), graph(True)
    assert np.array_equal(plain, fused)
    for pair in zip(gradients, wanted, strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-4)


def test_inputs_weights_and_biases_get_the_gradients_of_the_float_layer():
    first, output = FakeQuant(initial_range=(-8.0, 8.0)), FakeQuant(initial_range=(-20.0, 20.0))
    layer, real = conv(first, output)
    layer(first(X))
    source = tf.Variable(X)

    def gradients(forward):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(forward(first(source)) * X[::-1])
        return tape.gradient(loss, [source, layer.kernel.value, layer.bias.value])

    for ours, wanted in zip(gradients(layer), gradients(real), strict=True):
        np.testing.assert_allclose(ours, wanted, rtol=1e-4, atol=1e-4)
