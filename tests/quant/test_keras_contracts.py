"""What Keras promises of any layer and optimizer must hold for ours."""

import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from w2l import quant
from w2l.errors import InputError
from w2l.export import export_model
from w2l.graph.ops import Window
from w2l.quant import FakeQuant, Mode, QuantAdd, QuantConv1D, QuantDense, RangeOptimizer, calibrate
from w2l.quant.layers import WeightedLayer

X = np.random.default_rng(0).normal(size=(32, 12, 4)).astype(np.float32)
Y = X[..., :3] * 2


def after(below, per_channel=False):
    weights = FakeQuant(per_channel=per_channel)
    return {"input_quant": below, "weight_quant": weights, "output_quant": FakeQuant()}


def make():
    keras.utils.set_random_seed(0)
    first = FakeQuant()
    conv = QuantConv1D(6, 3, padding="same", activation="relu", **after(first))
    last = QuantDense(3, **after(conv.output_quant))
    model = keras.Sequential([keras.Input(X.shape[1:]), first, conv, last])
    conv.bias.assign(np.linspace(0, 1, 6))
    return model


def ends(model):
    return [(q.range_min.numpy(), q.range_max.numpy()) for q in quant.quantizers(model)]


@pytest.mark.parametrize("value", [0, 1])
def test_a_constant_batch_calibrates_nothing(value):
    built, fresh = make(), make()
    built(np.full_like(X, value))
    assert np.array_equal(built(X), fresh(X)) and ends(built) == ends(fresh)
    with pytest.warns(UserWarning, match="constant"):
        calibrate(built, np.full_like(X, value))
    assert ends(built) == ends(fresh)


@pytest.mark.parametrize("per_channel", [False, True])
def test_tiny_weights_leave_room_for_a_large_bias(per_channel):
    first = FakeQuant()
    dense = QuantDense(3, **after(first, per_channel))
    model = keras.Sequential([keras.Input(X.shape[1:]), first, dense])
    dense.kernel.assign(dense.kernel * 3e-4)
    dense.bias.assign([2.0, 1.0, -2.0])
    np.testing.assert_allclose(model(X), X @ dense.kernel.numpy() + dense.bias.numpy(), atol=0.02)
    file = export_model(model, X)
    assert file.equal_codes == file.codes


@pytest.mark.parametrize(
    "callback",
    [
        keras.callbacks.LearningRateScheduler(lambda epoch: 1e-4),
        keras.callbacks.ReduceLROnPlateau("loss", 0.1, patience=1, min_delta=99),
    ],
)
def test_schedulers_move_the_weights_rate_alone(callback):
    model = make()
    model.compile(RangeOptimizer(keras.optimizers.Adam(1e-3)), "mse", jit_compile=False)
    history = model.fit(X, Y, epochs=3, callbacks=[callback], verbose=0).history
    assert history["learning_rate"][-1] == pytest.approx(1e-4)
    assert float(model.optimizer.range_optimizer.learning_rate) == pytest.approx(0.06)


def test_each_end_moves_by_its_own_gradient():
    layers = [FakeQuant(initial_range=(-1.0, 4.0)) for _ in range(3)]
    for layer in layers:
        layer.build((1,))
    variables = [layers[0].range_max, layers[1].range_max, layers[2].range_max, layers[2].range_min]
    RangeOptimizer("sgd").apply([tf.constant(g) for g in (0.0, 1.0, 0.0, 1.0)], variables)
    assert [float(v) for v in variables] == pytest.approx([4, 3.7, 4, -1.3], abs=1e-4)


def test_a_frozen_layer_freezes_its_own_ranges_only():
    _, conv, last = make().layers
    last.trainable = False
    assert conv.output_quant.trainable and len(conv.trainable_weights) == 6
    assert not last.trainable_weights and not last.output_quant.trainable


def test_calibration_leaves_a_frozen_range_that_was_given():
    given, open_ = FakeQuant(rule="frozen", initial_range=(-9.0, 9.0)), FakeQuant(rule="frozen")
    calibrate(keras.Sequential([given, open_]), X)
    assert ends(given) == [(-9, 9)] and 2 < ends(open_)[0][1] < 5


def test_predict_answers_in_each_mode():
    model = make()
    before = model.predict(X, verbose=0)
    with quant.use_mode(model, Mode.FLOAT):
        inside = model.predict(X, verbose=0)
        np.testing.assert_allclose(inside, model(X), atol=1e-5)
    assert np.abs(inside - before).max() > 1e-3
    assert np.array_equal(model.predict(X, verbose=0), before)


def test_a_default_quantizer_works_inside_a_users_layer():
    class Mine(keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.quantizer = FakeQuant()

        def call(self, x):
            return self.quantizer(2 * x)

    inputs = keras.Input(X.shape[1:])
    model = keras.Model(inputs, Mine()(inputs))
    np.testing.assert_allclose(model.predict(X, verbose=0), 2 * X, atol=0.05)


@pytest.mark.slow
def test_default_quantizers_fit_under_mirrored_strategy():
    script = """
import tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
from tests.quant.test_keras_contracts import *
with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
    model = make()
    model.compile(RangeOptimizer(keras.optimizers.Adam(0.02)), "mse", jit_compile=False)
losses = model.fit(X, Y, epochs=20, verbose=0).history["loss"]
assert losses[-1] < losses[0] / 2 and ends(model)[0][0] < -2, (losses, ends(model))
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])


def nested():
    first, conv, last = make().layers
    backbone = keras.Sequential([keras.Input(X.shape[1:]), first, conv])
    hidden, inputs = keras.Input([12, 6]), keras.Input(X.shape[1:])
    return keras.Model(inputs, keras.Model(hidden, last(hidden))(backbone(inputs)))


def reloaded(model, folder):
    model.save(folder / "m.keras")
    return keras.saving.load_model(folder / "m.keras")


@pytest.mark.parametrize(
    "build, way",
    [(make, "load"), (make, "clone"), (nested, "load"), (nested, "clone"), (nested, "config")],
)
def test_a_copy_is_equal_and_independent(tmp_path, build, way):
    model = build()
    expected = model(X)
    if way == "load":
        copy = reloaded(model, tmp_path)
    else:
        by_config = way == "config"
        copy = (
            type(model).from_config(model.get_config())
            if by_config
            else keras.models.clone_model(model)
        )
        copy.set_weights(model.get_weights())
    calibrate(model, 9 * X)
    assert np.array_equal(copy(X), expected) and len(copy.weights) == len(model.weights)
    file = export_model(copy, X[:2])
    assert file.equal_codes == file.codes


def test_a_head_saved_alone_keeps_the_grid_of_its_input(tmp_path):
    model = nested()
    backbone, head = model.layers[1:]
    hidden = backbone(X)
    expected = head(hidden)
    assert np.array_equal(reloaded(head, tmp_path)(hidden), expected)


@pytest.mark.filterwarnings("error:Skipping variable loading")
def test_a_keras_file_of_the_first_release_opens_with_its_optimizer():
    folder = Path(__file__).parent / "format1"
    model = keras.saving.load_model(folder / "model.keras")
    assert np.array_equal(model(X), np.load(folder / "outputs.npy"))
    assert int(model.optimizer.iterations) == 3 == int(model.optimizer.range_optimizer.iterations)
    assert all(slot.numpy().any() for slot in model.optimizer.weight_optimizer.variables)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
@pytest.mark.slow
def test_mixed_precision_leaves_the_integer_arithmetic_in_float32(policy):
    expected = make()(X)
    keras.config.set_dtype_policy(policy)
    try:
        model = make()
        assert np.array_equal(model(X), expected)
        model.compile(RangeOptimizer("adam"), "mse", jit_compile=False)
        before = ends(model)
        model.fit(X, Y, epochs=4, verbose=0)
    finally:
        keras.config.set_dtype_policy("float32")
    assert ends(model) != before and np.isfinite(ends(model)).all()


def test_a_subclassed_model_that_computes_its_shortcut_first_exports():
    class Residual(keras.Model):
        def __init__(self):
            super().__init__()
            self.first, self.pool = FakeQuant(), keras.layers.MaxPooling1D(2)
            self.branch = QuantConv1D(5, 3, padding="causal", **after(self.first))
            self.shortcut = QuantDense(5, **after(self.first))
            grids = [self.branch.output_quant, self.shortcut.output_quant]
            self.add = QuantAdd(input_quants=grids, output_quant=FakeQuant())

        def call(self, x):
            x = self.first(x)
            shortcut = self.shortcut(x)
            return keras.ops.softmax(self.pool(self.add([self.branch(x), shortcut]))[:, -1])

    assert export_model(Residual(), X).inexact_ops == ("SOFTMAX",)


def test_mistakes_in_wiring_are_named():
    first, other = FakeQuant(name="first"), FakeQuant(name="other")
    x = first(keras.Input(X.shape[1:]))
    with pytest.raises(InputError, match="wrong was given other .* comes from first"):
        QuantDense(4, name="wrong", **after(other))(x)
    twice = QuantDense(4, name="twice", **after(first))
    with pytest.raises(InputError, match="twice was given first .* one grid only"):
        twice(twice(x))
    skips = QuantDense(4, name="skips", **after(first))
    with pytest.raises(InputError, match="skips was given first"):
        export_model(keras.Sequential([first, twice, keras.layers.Flatten(), skips]), X)
    same = QuantDense(4, **after(first) | {"output_quant": FakeQuant(name="first")})
    with pytest.raises(InputError, match="2 quantizers are named first"):
        export_model(keras.Sequential([first, same]), X)
    with pytest.raises(ValueError, match="QuantConv2D"):
        QuantConv1D(4, 3, strides=2, **after(first))(first(keras.Input([49, 10, 1])))


def test_ranges_under_plain_adam_do_not_cross_zero():
    model = make()
    model.compile(keras.optimizers.Adam(0.5), "mse", jit_compile=False)
    model.fit(X, Y, epochs=5, verbose=0)
    assert all(low <= 0 <= high for low, high in ends(model))


def test_a_weighted_layer_of_ones_own_exports_by_its_products():
    class Mine(WeightedLayer):
        def build(self, shape):
            self.add_kernel_and_bias(6 * shape[-1], 5)

        def products(self, x, kernel):
            return tf.nn.conv2d(x, tf.reshape(kernel, [3, 2, -1, 5]), 2, "SAME")

        def geometry(self, channels):
            return Window((3, 2), (2, 2), "SAME"), False

        def compute_output_shape(self, shape):
            return (shape[0], 6, 2, 5)

    first = FakeQuant()
    file = export_model(keras.Sequential([first, Mine(**after(first))]), X[..., None])
    assert file.equal_codes == file.codes


def test_every_layer_can_be_placed_by_hand_saved_and_exported(tmp_path):
    def link(below):
        return {"input_quant": below.output_quant, "output_quant": FakeQuant()}

    first = FakeQuant()
    scale = quant.QuantRescaling([1.0, 2, 3, 4], 0.5, **after(first))
    extra = {"depthwise_quant": FakeQuant(), "filtered_quant": FakeQuant()}
    conv = quant.QuantSeparableConv1D(
        6, 3, depth_multiplier=2, **extra, **after(scale.output_quant)
    )
    leaky = quant.QuantLeakyReLU(0.1, **link(conv))
    pool = quant.QuantAveragePooling(3, padding="same", **link(leaky))
    clip = quant.QuantReLU(0.8, **link(pool))
    mean = quant.QuantGlobalAveragePooling(**link(clip))
    model = keras.Sequential(
        [keras.Input(X.shape[1:]), first, scale, conv, leaky, pool, clip, mean]
    )
    expected = model(X)
    copy = reloaded(model, tmp_path)
    assert np.array_equal(copy(X), expected) and np.std(expected) > 0.05
    file = export_model(copy, X)
    assert file.equal_codes == file.codes
