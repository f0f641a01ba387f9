"""Each step of calibration, on its own."""

import keras
import numpy as np
import pytest
import scipy.optimize
import tensorflow as tf
from keras import layers as L

from tests.quant.files import decibels, noise
from w2l.quant import FakeQuant, Mode, QuantConv1D, calibrate, quantize, use_mode
from w2l.quant.quality import balancing
from w2l.quant.quality.harm import Harm
from w2l.quant.quality.histogram import Histogram
from w2l.quant.quality.rounding import Moments


def best_range(values, harm=None):
    histogram = Histogram()
    histogram.add(values)
    return histogram.best_range(8, harm, 1.0)


def test_headroom_falls_with_the_count_of_examples():
    rooms = [best_range(x := noise(count, 8))[1] / x.max() for count in (3, 30, 3000)]
    assert rooms[0] > 1.4 and rooms[0] > rooms[1] > rooms[2] and rooms[2] < 1.2


def test_a_bound_that_examples_share_gets_no_headroom():
    assert best_range(noise(8, 100).clip(0, 1)) == (0, 1)


def test_large_values_that_do_no_harm_are_clipped():
    x = noise(50, 2000, 1)
    x[:, 0] = np.linspace(20, 21, 50)[:, None]
    harm = Harm(np.abs(x).max(axis=(0, 1)))
    harm.add(x, np.where(np.abs(x) > 10, 0, 1))
    histogram = Histogram()
    histogram.add(x)
    assert histogram.best_range(8, harm, 0.02)[1] < 0.8 * best_range(x)[1]


@pytest.mark.parametrize("per_channel", [True, False])
@pytest.mark.parametrize("compensate, gain", [(False, 1.5), (True, 3)])
def test_careful_rounding_beats_the_nearest(per_channel, compensate, gain):
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(6, 16))  # sixteen channels that hold six signals, and an offset
    seen, unseen = np.float32(rng.normal(size=(2, 4, 200, 6)) @ mixing + 5)
    first, kernel = FakeQuant(), FakeQuant(4, per_channel=per_channel)
    layer = QuantConv1D(8, 3, input_quant=first, weight_quant=kernel, output_quant=FakeQuant())
    model = keras.Sequential([keras.Input([None, 16]), first, layer])
    calibrate(model, seen)
    with use_mode(model, Mode.FLOAT):
        wanted = model(unseen)
    before, moments = np.linalg.norm(model(unseen) - wanted), Moments(layer)
    moments.add(tf.constant(seen))
    moments.rounded(compensate).give_to(layer)
    assert np.linalg.norm(model(unseen) - wanted) < before / gain


@pytest.mark.parametrize("scheme", ["u8", "int8"])
def test_channel_scales_follow_the_true_slope_and_keep_the_function(scheme, monkeypatch):
    minimize, errors = scipy.optimize.minimize, []

    def checked(cost, start, **options):
        near = noise(len(start)).astype(float) / 3
        errors.append(scipy.optimize.check_grad(lambda x: cost(x)[0], lambda x: cost(x)[1], near))
        return minimize(cost, start, **options)

    monkeypatch.setattr(balancing.scipy.optimize, "minimize", checked)
    layers = [L.Conv1D(6, 3, activation="relu"), L.DepthwiseConv1D(3), L.Dense(3)]
    model, x = keras.Sequential([keras.Input([None, 4]), *layers]), noise(16, 20, 4)
    with use_mode(quantized := quantize(model, x, scheme), Mode.FLOAT):
        assert decibels(model(x), quantized(x)) > 90
    assert len(errors) == 1 and errors[0] < 1e-4
