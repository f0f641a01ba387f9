import keras
import numpy as np
import pytest
import tensorflow as tf

from w2l.quant import FakeQuant, RangeOptimizer, fake_quant

DATA = np.random.default_rng(0).normal(size=(256, 16)).astype(np.float32)


def ends(layer):
    return float(layer.range_min), float(layer.range_max)


def fit(layer, steps=200, optimizer=None, xla=False):
    model = keras.Sequential([keras.Input([16]), layer, keras.layers.Dense(1)])
    model.compile(optimizer or RangeOptimizer(keras.optimizers.Adam()), "mse", jit_compile=xla)
    batches = tf.data.Dataset.from_tensors((DATA, DATA[:, :1])).repeat()
    model.fit(batches, steps_per_epoch=steps, verbose=0, shuffle=False)
    return model


@pytest.mark.parametrize("start", [(0.0, 1.0), (-80.0, 80.0), (0.0, 0.01)])
def test_ranges_find_the_data_from_any_start_under_fit(start):
    layer = FakeQuant(initial_range=start)
    fit(layer, xla=start == (0.0, 1.0))
    assert ends(layer) == pytest.approx((DATA.min(), DATA.max()), rel=0.3)


def test_the_stock_gradient_never_shrinks_a_wide_range():
    layer = FakeQuant(rule="clipped", initial_range=(-80.0, 80.0))
    fit(layer, 30)
    assert ends(layer) == (-80, 80)


def test_ema_follows_the_extremes_and_frozen_stays():
    ema, frozen = (FakeQuant(rule=r, initial_range=(0, 1), ema_rate=0.2) for r in ("ema", "frozen"))
    for layer in (ema, frozen):
        fit(layer, 60)
    assert ends(ema) == pytest.approx((DATA.min(), DATA.max()), rel=1e-3)
    assert ends(frozen) == (0, 1)
    trained = ends(ema)
    ema(10 * DATA)  # not in training
    assert ends(ema) == trained


def test_a_channel_is_calibrated_by_its_largest_size_of_either_sign():
    layer = FakeQuant(per_channel=True)
    layer(np.float32([[-4, 1], [1, 2]]))
    assert layer.range_max.numpy().tolist() == [4, 2]


@pytest.mark.parametrize("low, high", [(12, 123), (-9, -2), (5, 5), (0, 0)])
def test_the_first_batch_calibrates_any_tensor(in_mode, low, high):
    layer, x = FakeQuant(), tf.linspace([float(low)], [float(high)], 50)
    layer.build(x.shape)
    call = in_mode(lambda x: layer(x, training=True))
    np.testing.assert_allclose(call(x), x, atol=max(abs(low), abs(high)) / 500)
    first = ends(layer)
    assert first[0] <= 0 <= first[1] and layer.grid.scale > 0
    call(100 * x)
    assert ends(layer) == first


def test_calibration_clips_the_tails_at_low_widths():
    layer = FakeQuant(bits=2)
    layer(DATA)
    assert 0.5 < ends(layer)[1] < 0.6 * DATA.max()


def test_no_step_can_cross_min_and_max():
    layer = FakeQuant(initial_range=(-1.0, 1.0))
    layer.build((1,))
    optimizer = RangeOptimizer("sgd", range_rate=50.0)
    for _ in range(3):
        optimizer.apply([tf.constant(-1e9), tf.constant(1e9)], layer.trainable_variables)
        assert ends(layer)[0] <= 0 <= ends(layer)[1] and layer.grid.scale > 0
    optimizer.apply([tf.constant(1e12), tf.constant(-1e12)], layer.trainable_variables)
    assert ends(layer)[0] < 0 < ends(layer)[1]


def test_the_weights_decay_does_not_reach_the_ranges():
    layer = FakeQuant(rule="clipped", initial_range=(-80.0, 80.0))
    fit(layer, 10, RangeOptimizer(keras.optimizers.AdamW(0.1, weight_decay=1.0)))
    assert ends(layer) == (-80, 80)


def test_the_local_term_is_the_log_error_for_the_range_alone():
    layer, x = FakeQuant(bits=4, initial_range=(-1.0, 9.0)), tf.constant(DATA)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        layer(x, training=True)
        (term,) = layer.losses
        variables = [layer.range_min.value, layer.range_max.value]
        plain = tf.math.log(tf.reduce_mean(tf.square(fake_quant(x, *variables, bits=4) - x)))
    assert float(term) == 0 and tape.gradient(term, x) is None
    np.testing.assert_allclose(*(tape.gradient(t, variables) for t in (term, plain)), rtol=1e-3)


def test_per_channel_ranges_stay_symmetric_and_follow_their_channel():
    layer = FakeQuant(per_channel=True, initial_range=(0.0, 1.0))
    x, optimizer = DATA[:, :2] * [0.01, 30] + [0.01, 0], RangeOptimizer("sgd")
    layer.build(x.shape)
    optimizer.build(layer.trainable_variables)

    @tf.function(autograph=False)
    def step():
        with tf.GradientTape() as tape:
            layer(x.astype(np.float32), training=True)
            loss = sum(layer.losses)
        optimizer.apply(tape.gradient(loss, layer.trainable_variables))

    for _ in range(200):
        step()
    assert np.array_equal(layer.range_min, -layer.range_max)
    np.testing.assert_allclose(layer.range_max, np.abs(x).max(axis=0), rtol=0.3)


def test_a_model_saves_and_loads_with_its_ranges_and_optimizer(tmp_path):
    model = fit(FakeQuant(bits=5), 5)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert np.array_equal(loaded(3 * DATA), model(3 * DATA))
    for ours, theirs in zip(model.optimizer.variables, loaded.optimizer.variables, strict=True):
        assert np.array_equal(ours, theirs)
