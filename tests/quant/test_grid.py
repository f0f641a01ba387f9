import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from w2l.quant import fake_quant, make_grid

GAUSSIAN = tf.constant(np.random.default_rng(0).normal(size=4096), tf.float32)
BITS = st.integers(2, 8)
ENDS = st.floats(0, 100, width=32)


def range_gradients(quantize, low, high, loss=lambda y: tf.reduce_mean(tf.square(y - GAUSSIAN))):
    x, ends = GAUSSIAN, [tf.constant(low), tf.constant(high)]
    with tf.GradientTape() as tape:
        tape.watch([x, *ends])
        value = loss(quantize(x, *ends))
    return tape.gradient(value, [*ends, x])


def test_a_range_that_is_too_wide_shrinks_where_the_stock_op_gives_nothing(in_mode):
    to_min, to_max, _ = in_mode(lambda: range_gradients(fake_quant, -50.0, 50.0))()
    assert to_min < 0 < to_max
    stock = range_gradients(tf.quantization.fake_quant_with_min_max_vars, -50.0, 50.0)
    assert float(stock[0]) == float(stock[1]) == 0


def test_a_range_that_is_too_narrow_grows(in_mode):
    to_min, to_max, _ = in_mode(lambda: range_gradients(fake_quant, -0.5, 0.5))()
    assert to_max < 0 < to_min


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("ends", [(-1.3, 2.1), (0.0, 1.0), (-7.0, 9.0)])
def test_gradients_equal_autodiff_with_a_straight_through_round(bits, ends):
    def rounded(x):
        return x + tf.stop_gradient(tf.round(x) - x)

    def plain(x, low, high):
        scale = (high - low) / (2**bits - 1)
        zero_point = rounded(-low / scale)
        codes = rounded(x / scale) + zero_point
        return (tf.clip_by_value(codes, 0, 2**bits - 1) - zero_point) * scale

    def loss(y):
        return tf.reduce_mean(y * tf.cos(tf.range(4096.0)))

    ours = range_gradients(lambda *args: fake_quant(*args, bits=bits), *ends, loss)
    for got, expected in zip(ours, range_gradients(plain, *ends, loss), strict=True):
        np.testing.assert_allclose(got, expected, atol=2e-6)


@given(ENDS, ENDS, BITS)
def test_grid_points_map_to_themselves_and_zero_is_one(low, high, bits):
    grid = make_grid(-low, high, bits)
    points = (np.arange(2**bits, dtype=np.float32) - grid.zero_point) * grid.scale
    assert np.array_equal(fake_quant(points, -low, high, bits), points)
    assert 0.0 in points.numpy()


@pytest.mark.parametrize("ends", [(0.0, 0.0), (1.0, 1.0), (-2.0, -1.0), (0.5, 1.0), (3.0, -3.0)])
def test_degenerate_ranges_stay_finite_with_an_exact_zero(in_mode, ends):
    values = in_mode(fake_quant)(tf.constant([-1.0, 0.0, 1.0]), *map(tf.constant, ends))
    assert np.isfinite(values).all() and values[1] == 0
    gradients = in_mode(lambda: range_gradients(fake_quant, *ends))()
    assert all(np.isfinite(gradient).all() for gradient in gradients)


def test_a_range_above_zero_is_widened_and_not_slid():
    assert float(fake_quant(123.0, 12.0, 123.0)) == pytest.approx(123.0)


def test_a_collapsed_range_can_open_again():
    to_min, to_max, _ = range_gradients(fake_quant, 0.0, 0.0)
    assert to_max < 0 < to_min


@pytest.mark.parametrize("bits", [1, 9, 4.5])
def test_other_bit_widths_are_refused(bits):
    with pytest.raises(ValueError, match="2 to 8"):
        fake_quant(GAUSSIAN, -1.0, 1.0, bits)


@pytest.mark.parametrize("xla", [False, True])
def test_a_symmetric_range_has_one_zero_point_however_it_is_run(xla):
    """Zero lies halfway between two codes, so the last bit of a division decides."""
    ends = tf.constant(np.random.default_rng(0).uniform(0.1, 100, 2000), tf.float32)

    def zero_points(low, high):
        return make_grid(low, high).zero_point

    traced = tf.function(zero_points, jit_compile=xla)
    assert np.array_equal(traced(-ends, ends), zero_points(-ends, ends))
