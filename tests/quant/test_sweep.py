"""The dynamic schemes, and learning block by block below 8 bits."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers as L
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.quant.files import file_decibels, kept, noise, run_file
from w2l.export import export_model
from w2l.graph.dynamic import Codes
from w2l.quant import quantize
from w2l.quant.conversion.job import Job
from w2l.quant.conversion.opening import open_source, opened_source
from w2l.quant.conversion.recipe import Recipe
from w2l.quant.dynamic.learner import FreeFakeQuant
from w2l.quant.sweep import blocks, sweep

pytestmark = pytest.mark.filterwarnings("ignore::w2l.errors.Notice")
MIX = noise(6, 16, seed=5)
X = [noise(60 + n % 40, 6, seed=n) @ MIX for n in range(120)]
FRESH = noise(700, 6, seed=999) @ MIX


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_WEIGHTS", (4000, 4000))


def residual(gains=(1.0, 1.0)):
    keras.utils.set_random_seed(0)
    x = L.Dense(32)(inputs := keras.Input([None, 16]))
    for number, gain in enumerate(gains):
        inner = L.Dense(96, "gelu", name=f"up{number}")(L.LayerNormalization()(x))
        x = x + gain * L.Dense(32, name=f"down{number}")(inner)
    return keras.Model(inputs, L.Dense(5)(x))


def score(model, quantized):
    return kept(model(FRESH[None]), run_file(export_model(quantized).content, FRESH)[0])


def bits_of(quantized):
    rounded = (op for op in quantized.graph.ops if isinstance(op.options.get("kernel"), Codes))
    return {op.origin.name: op.options["kernel"].bits for op in rounded}


def test_a_quiet_frame_keeps_as_much_as_a_loud_one():
    model = keras.Sequential([keras.Input([None, 16]), L.Conv1D(64, 3, use_bias=False)])
    x = noise(200, 16) * np.repeat([1, 1e-3], 100).astype("f")[:, None]
    (found,) = run_file(export_model(quantize(model, scheme="dynamic")).content, x)
    assert kept(model(x[None])[:, 100:], found[:, 100:]) > 35


def test_a_free_grid_runs_from_its_min_to_its_max_and_both_have_gradients():
    quantizer = FreeFakeQuant(2, initial_range=(-1, 1), per_channel=True)
    x = tf.constant([[-9.0], [0.1], [0.6], [9.0]])
    quantizer(x), quantizer.set_range([-0.3], [1.2])
    with tf.GradientTape() as tape:
        y = quantizer(x)
        ends = y[0] + 2 * y[3]
    assert np.allclose(y[:, 0], [-0.3, 0.2, 0.7, 1.2])
    assert np.allclose(tape.gradient(ends, [*quantizer.trainable_weights]), [[1], [2]], atol=1e-5)


def test_learning_gains_over_gptq_and_the_ranges_move_in_tensorboard(tmp_path):
    model = residual()
    start = score(model, quantize(model, X, "dynamic_w2", steps=0))
    learned = score(model, quantize(model, X, "dynamic_w2", log_dir=tmp_path))
    assert 15 < start < learned - 1
    assert score(model, quantize(model, X, "dynamic_w4")) > learned + 6

    top, block = (EventAccumulator(str(x)).Reload() for x in (tmp_path, tmp_path / "block01"))
    before, after = (top.Scalars(f"held_out/{when}_db") for when in ("before", "after"))
    assert len(before) == 2 and all(x.value < y.value for x, y in zip(before, after, strict=True))
    assert len({each.value for each in block.Scalars("up0.weights/max")}) > 5


def test_what_does_harm_is_not_kept(monkeypatch):
    model = residual([1.0])
    start = quantize(model, X, "dynamic_w2", steps=0)
    monkeypatch.setattr("w2l.quant.sweep.learning.WEIGHT_RATE", 30.0)
    assert quantize(model, X, "dynamic_w2", steps=8).content == start.content


def test_a_budget_goes_to_the_layers_that_do_most_harm():
    model = residual([0.01, 1.0, 0.01])
    budget = len(quantize(model, X, "dynamic_w2", steps=0).content) + 1600
    mixed = quantize(model, X, steps=0, budget_bytes=budget)
    assert budget - 800 < len(export_model(mixed).content) <= budget
    inner = {name: bits for name, bits in bits_of(mixed).items() if name[-2] in "pn"}
    assert inner == {"up0": 2, "down0": 2, "up1": 4, "down1": 4, "up2": 2, "down2": 2}


def test_it_goes_on_after_a_kill_to_the_same_file(tmp_path, monkeypatch):
    translation, examples = opened_source(open_source(residual()), X)
    job, fit, fitted = Job(translation.graph, examples, "m"), sweep.Sweep._fit, []
    whole = job.run(Recipe.of("dynamic_w4"), 4).model.content

    def counted(self, block, *others):
        fitted.append(self.blocks.index(block))
        found = fit(self, block, *others)
        if fitted == [0, 1, 2]:
            raise KeyboardInterrupt
        return found

    monkeypatch.setattr(sweep.Sweep, "_fit", counted)
    with pytest.raises(KeyboardInterrupt):
        job.run(Recipe.of("dynamic_w4"), 4, work=tmp_path)
    assert job.run(Recipe.of("dynamic_w4"), 4, work=tmp_path).model.content == whole
    assert fitted == [0, 1, 2, 2, 3]


@pytest.mark.parametrize("count", [1, 2, 40])
def test_images_two_inputs_a_shared_layer_and_few_examples(count):
    keras.utils.set_random_seed(0)
    image, extra, twice = keras.Input([8, 8, 3]), keras.Input([7]), L.Dense(30, "tanh")
    x = L.Conv2D(30, 1, activation="relu")(L.Conv2D(13, 3, activation="relu")(image))
    x = twice(twice(L.GlobalAveragePooling2D()(x)) + L.Dense(30)(extra))
    model = keras.Model([image, extra], [L.Dense(2)(x), L.Dense(3)(x)])
    rows = list(zip(noise(count, 8, 8, 3), noise(count, 7), strict=True))
    quantized, fresh = (
        quantize(model, rows, "dynamic_w4", steps=4),
        [noise(50, 8, 8, 3), noise(50, 7)],
    )
    assert 4 in bits_of(quantized).values()
    assert min(map(kept, model(fresh), quantized(fresh))) > 12


def test_a_block_loses_less_with_its_ranges_learning_than_with_them_frozen(tmp_path):
    def after(rule):
        quantize(residual([1.0]), X, "dynamic_w2", rule=rule, log_dir=tmp_path / rule)
        (found,) = EventAccumulator(str(tmp_path / rule)).Reload().Scalars("held_out/after_db")
        return found.value

    assert after("learned") > after("frozen") + 0.1


@pytest.mark.slow
def test_a_static_sweep_passes_through_every_kind_of_move():
    ops, L = keras.ops, keras.layers
    x = inputs = keras.Input([None, 6])
    x = L.Conv2D(8, 1, activation="relu")(L.Conv2D(8, 3, padding="same")(ops.expand_dims(x, -1)))
    x = L.UpSampling2D()(L.MaxPooling2D()(L.ZeroPadding2D()(x)))
    x = L.Dense(8)(ops.concatenate(ops.split(ops.transpose(x, [0, 2, 1, 3]), 2, -1)[::-1], -1))
    x = L.Concatenate()([L.GlobalAveragePooling2D()(x), L.GlobalMaxPooling2D()(ops.flip(x, 1))])
    model, examples = keras.Model(inputs, L.Dense(3)(L.Dense(8, "relu")(x))), noise(64, 10, 6)
    file = export_model(quantize(model, examples, "w4", steps=2), examples[:2])
    assert file.scheme == "w4" and file_decibels(model, file.content, noise(8, 10, 6, seed=1)) > 10
