import keras
import numpy as np
import pytest
import tensorflow as tf

from w2l.quant import FakeQuant, RangeOptimizer, quantize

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


@pytest.mark.parametrize("start", [(0.0, 1.0), (-80.0, 80.0)])
def test_ranges_find_the_data_under_a_plain_optimizer_too(start):
    layer = FakeQuant(initial_range=start)
    fit(layer, 60, keras.optimizers.SGD(1e-4))
    assert ends(layer) == pytest.approx((DATA.min(), DATA.max()), rel=0.15)


@pytest.mark.parametrize("bits", [2, 3, 4])
@pytest.mark.parametrize("start", [(0.0, 0.05), (-40.0, 40.0)])
def test_a_coarse_grid_comes_near_its_least_error(bits, start):
    layer, best = FakeQuant(bits, initial_range=start), FakeQuant(bits)
    fit(layer, 60, keras.optimizers.SGD(0.0))
    found, least = (np.square(each(DATA) - DATA).mean() for each in (layer, best))
    assert found < 1.6 * least


@pytest.mark.parametrize("plain", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_a_calibrated_range_holds_still_and_stays_within_a_hard_bound(seed, plain):
    rng, layer = np.random.default_rng(seed), FakeQuant()
    x = np.float32(rng.normal(size=(40 * 32, 16)).clip(-2.4, 3))
    model = keras.Sequential([keras.Input([16]), layer, keras.layers.Dense(4)])
    model(x)
    start, adam = ends(layer), keras.optimizers.Adam(0.01)
    model.compile(adam if plain else RangeOptimizer(adam), "mse", jit_compile=False)
    model.fit(x, rng.normal(size=(len(x), 4)), verbose=0)
    assert ends(layer) == pytest.approx(start, rel=0.05)
    assert ends(layer)[0] >= -2.4001 and ends(layer)[1] <= 3.0001


def test_an_end_does_not_stay_far_beyond_what_it_has_seen():
    layer = FakeQuant(initial_range=(1.6 * DATA.min(), 1.6 * DATA.max()))
    fit(layer, 40)
    assert ends(layer) == pytest.approx((1.1 * DATA.min(), 1.1 * DATA.max()), rel=0.05)


def test_a_range_that_is_far_too_narrow_clips_nothing_in_training_alone():
    layer = FakeQuant(initial_range=(0.0, 1.0))
    assert np.abs(layer(DATA, training=True) - DATA).max() < 0.01
    assert float(np.max(layer(DATA))) == 1


def test_what_calibration_clips_on_purpose_stays_clipped_after_saving(tmp_path):
    gate = [keras.layers.Dense(8, name="wide"), keras.layers.Activation("tanh")]
    model = keras.Sequential([keras.Input([16]), *gate, keras.layers.Dense(1)])
    gate[0].kernel.assign(30 * gate[0].kernel)
    quantize(model, DATA, "u8").save(tmp_path / "q.keras")
    loaded = keras.saving.load_model(tmp_path / "q.keras")
    start = ends(before_gate := loaded.get_layer("wide").output_quant)
    loaded.compile(RangeOptimizer(keras.optimizers.SGD(0.0)), "mse", jit_compile=False)
    loaded.fit(DATA, model(DATA), epochs=5, verbose=0)
    assert start[1] < 20 and ends(before_gate) == pytest.approx(start, rel=0.15)


def test_what_calibration_saw_counts_as_seen_though_training_never_shows_it():
    model = keras.Sequential([keras.Input([16]), keras.layers.Dense(4, name="only")])
    quantized = quantize(model, DATA, "u8")
    output, seen = quantized.get_layer("only").output_quant, np.asarray(model(DATA))
    quantized.compile(RangeOptimizer(keras.optimizers.SGD(0.0)), "mse", jit_compile=False)
    quantized.fit(DATA / 4, model(DATA / 4), epochs=5, verbose=0)
    assert ends(output) == pytest.approx((seen.min(), seen.max()), rel=0.25)


def test_per_channel_ranges_stay_symmetric_and_follow_their_channel():
    layer = FakeQuant(per_channel=True, initial_range=(0.0, 1.0))
    x, optimizer = DATA[:, :2] * [0.01, 30] + [0.01, 0], RangeOptimizer("sgd")
    layer.build(x.shape)
    optimizer.build(layer.trainable_variables)

    @tf.function(autograph=False)
    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(layer(x.astype(np.float32), training=True))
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
