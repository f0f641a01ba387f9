"""Models and examples in the forms that people have them in, and with the scales they come to."""

import json

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from keras import layers as L
from keras import ops

from tests.quant.files import decibels, file_decibels, noise, run_file, through_a_file
from tests.quant.stock_models import as_if_trained
from w2l import quant
from w2l.errors import InputError
from w2l.export import export_model, feature_config
from w2l.quant import quantize
from w2l.runtime import Recognizer

X, UNSEEN = noise(40, 12, 4), noise(4, 12, 4, seed=1)


def stack(*layers, frames=None):
    return as_if_trained(keras.Sequential([keras.Input([frames, 4]), *layers]))


def signature(content):
    return Interpreter(model_content=content).get_signature_list()["serving_default"]


def test_several_inputs_and_outputs_keep_their_names_and_order():
    frames, speaker = keras.Input([None, 4], name="frames"), keras.Input([4], name="a_speaker")
    x = L.Add()([L.Dense(4, name="model_input")(frames), speaker])
    outputs = [L.Dense(3, "softmax", name="words")(x), L.Dense(1, name="energy")(x)]
    model = keras.Model([frames, speaker], outputs)
    pairs = list(zip(X, X[:, 0], strict=True))
    quantized = quantize(model, pairs)
    file = export_model(quantized, {"a_speaker": X[:2, 0], "frames": X[:2]})
    assert quantized.output_names == ["words", "energy"]
    assert {k: set(v) for k, v in signature(file.content).items()} == {
        "inputs": {"frames", "a_speaker"},
        "outputs": {"words", "energy"},
    }
    found = run_file(file.content, *pairs[3])
    assert min(map(decibels, model([X[3:4], X[3:4, 0]]), found)) > 28


def test_dicts_at_the_ends_and_a_nested_model_with_a_spare_output():
    inner = keras.Input([None, 4])
    both = keras.Model(inner, [L.Dense(3)(inner), L.Dense(5)(inner)])
    inputs = keras.Input([None, 4])
    model = keras.Model({"a": inputs}, {"y": both(inputs)[0]})
    quantized = quantize(model, X)
    assert decibels(model({"a": UNSEEN})["y"], quantized({"a": UNSEEN})["y"]) > 28
    assert signature(export_model(quantized, X[:1]).content) == {"inputs": ["a"], "outputs": ["y"]}


def test_examples_as_a_dataset_or_a_function_and_a_path_for_a_model(tmp_path):
    model = stack(L.TimeDistributed(L.Dense(3), name="each"))
    model.save(tmp_path / "m.keras")
    expected = quantize(model, X).get_weights()
    labelled = tf.data.Dataset.from_tensor_slices((X, np.arange(len(X))))
    for examples in (labelled, labelled.batch(7), lambda: ([x[None]] for x in X)):
        found = quantize(tmp_path / "m.keras", examples)
        assert all(map(np.array_equal, found.get_weights(), expected))
    assert found.get_layer("each").units == 3


@pytest.mark.parametrize(
    "examples, cause",
    [
        ([X[0], X[0, :0]], "example 1 is empty"),
        ([X[0], X[0], X[0, :2]], "example 2, of shape .2, 4., is too short"),
        ([X[0, :, :3]], "the model takes"),
        ("clips", "holds no examples"),
        (tf.data.Dataset.from_tensors(X).repeat(), "never end"),
    ],
)
def test_examples_that_cannot_serve_get_one_line(examples, cause):
    with pytest.raises(InputError, match=cause):
        quantize(stack(L.Conv1D(3, 5)), examples)


def test_a_folder_for_a_file_gets_one_line(tmp_path):
    with pytest.raises(InputError, match="a folder"):
        quantize(tmp_path, X)
    with pytest.raises(InputError, match="is a folder"):
        export_model(quantize(stack(L.Dense(2)), X), X, tmp_path)


def test_the_penalty_is_the_users_after_folding(tmp_path):
    conv = L.Conv1D(8, 3, kernel_regularizer="l2", bias_regularizer="l1")
    model = stack(
        conv, norm := L.BatchNormalization(), L.ReLU(), L.Dense(3, kernel_regularizer="l2")
    )
    norm.moving_variance.assign(np.geomspace(0.01, 0.1, 8))
    quantize(model, X).save(tmp_path / "q.keras")
    found = keras.saving.load_model(tmp_path / "q.keras").losses
    assert float(sum(found)) == pytest.approx(float(sum(model.losses)), rel=1e-4)


@pytest.mark.parametrize("options", [{"training": False}, {}])
def test_call_arguments_are_kept(options):
    base, inputs = stack(L.Dense(8), L.Dropout(0.5)), keras.Input([None, 4])
    quantized = quantize(keras.Model(inputs, L.Dense(2)(base(inputs, **options))), X)
    assert np.array_equal(quantized(X, training=True), quantized(X)) == bool(options)


def dead(kind):
    inputs, layer = keras.Input([None, 4]), L.Dense(4, "relu" if kind != "gamma 0" else None)
    branch = layer(inputs)
    if kind == "gamma 0":
        branch = L.BatchNormalization(gamma_initializer="zeros")(branch)
    elif kind == "nearly silent":
        layer.kernel.assign(layer.kernel * 1e-7)
    else:
        layer.bias.assign(np.full(4, -50.0))
    tails = {
        "dead gate": lambda: inputs + inputs * branch + ops.mean(ops.silu(branch), 1, True),
        "dead sum": lambda: inputs + ops.hard_silu(ops.relu(branch - ops.relu(inputs) - 9)),
        "faint slope": lambda: L.LeakyReLU(0.001)(inputs) + L.LeakyReLU(0.2)(branch),
    }
    return keras.Model(inputs, L.Dense(3)(tails.get(kind, lambda: inputs + branch)()))


@pytest.mark.parametrize("scheme", ["u8", pytest.param("int8", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "kind", ["gamma 0", "dead", "nearly silent", "dead gate", "dead sum", "faint slope"]
)
def test_no_model_is_refused_for_its_scales(kind, scheme):
    examples = noise(54, 12, 4)  # so that 40 are left to fit on
    file, kept = through_a_file(dead(kind), examples, UNSEEN / 2, scheme)
    assert kept > 28 and file.equal_codes >= file.codes * (0.97 if file.inexact_ops else 1)


def test_saving_a_quantized_model_as_h5_says_to_use_keras(tmp_path):
    quantized = quantize(stack(L.Conv1D(8, 3, activation="swish"), L.Dense(3)), X)
    with pytest.raises(InputError, match="use .keras"):
        quantized.save(tmp_path / "q.h5")


def test_an_h5_file_of_keras_2_with_a_depthwise_layer_loads(tmp_path):
    model = keras.Sequential([keras.Input([12, 4, 1]), L.DepthwiseConv2D(3)])
    model.save(tmp_path / "m.h5")
    with h5py.File(tmp_path / "m.h5", "r+") as file:
        config = json.loads(file.attrs["model_config"])
        config["config"]["layers"][-1]["config"]["groups"] = 1
        file.attrs["model_config"] = json.dumps(config)
    content = export_model(quantize(tmp_path / "m.h5", X[..., None]), X[:1, ..., None]).content
    assert file_decibels(model, content, UNSEEN[..., None]) > 28


def test_averaged_weights_are_swapped_in():
    quantized = quantize(stack(L.Dense(3)), X)
    adam, seen = keras.optimizers.Adam(0.1, use_ema=True), []
    note = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: seen.append(quantized.layers[-1].kernel.numpy())
    )
    quantized.compile(quant.RangeOptimizer(adam), "mse", jit_compile=False)
    swap = keras.callbacks.SwapEMAWeights(swap_on_epoch=True)
    quantized.fit(X, X[..., :3], batch_size=8, callbacks=[note, swap, note], verbose=0)
    assert np.abs(seen[0] - seen[1]).max() > 0.1


def test_named_layers_stay_in_float_and_ranges_on_both_sides_learn():
    model = stack(L.Dense(8, "relu", name="a"), L.Dense(8, name="b"), L.Dense(3, name="c"))
    quantized = quantize(model, X, keep_float=["b"])
    assert export_model(quantized, X[:1]).float_ops == ("b",)
    ends = [q.range_max for q in quant.quantizers(quantized) if q.name in ("a.output", "b.output")]
    with tf.GradientTape() as tape:
        loss = tf.nn.l2_loss(quantized(2 * X) - model(2 * X))
    assert len(ends) == 2 and all(float(slope) for slope in tape.gradient(loss, ends))
    with pytest.raises(InputError, match="keep_float names d"):
        quantize(model, X, keep_float=["d"])


SPEECH = {
    "alphabet": " ab",
    "front_end": feature_config("log_mel", mel_bands=4, normalise="none"),
}


@pytest.mark.parametrize(
    "tail", [ops.tanh, pytest.param(L.LayerNormalization(), marks=pytest.mark.slow)]
)
def test_a_causal_gated_model_streams(tmp_path, tail):
    inputs = keras.Input([None, 4])
    x = tail(ops.glu(L.Conv1D(12, 3, 2, "causal")(inputs)))
    x = L.Conv2D(2, (3, 3))(L.ZeroPadding2D(((2, 0), (1, 1)))(L.Reshape([-1, 3, 2])(x)))
    quantized = quantize(keras.Model(inputs, L.Dense(4)(ops.silu(L.Reshape([-1, 6])(x)))), X)
    export_model(quantized, X[:2], tmp_path / "m.tflite", streaming=True, **SPEECH)
    network = Recognizer(tmp_path / "m.tflite").network
    session, codes = network.session(), network.quantize(UNSEEN[0])
    chunks = np.concatenate([session.feed(part) for part in np.split(codes, 6)])
    assert len(network.initial_state) == 2
    assert decibels(quantized(UNSEEN[:1])[0], network.dequantize(chunks)) > 45


def test_what_keeps_a_model_from_streaming_or_from_a_file_is_named():
    layers = [L.Conv1D(4, 3, padding=padding, name=padding) for padding in ("causal", "same")]
    with pytest.raises(InputError, match="since same reads frames that come later"):
        export_model(quantize(stack(*layers), X), X, streaming=True, **SPEECH)
    long = noise(4, 200, 4)
    with pytest.raises(InputError, match="one frame for every 65, and the limit is 64"):
        export_model(quantize(stack(L.Conv1D(4, 65, 65)), long), long, **SPEECH)


def test_the_new_layers_can_be_placed_by_hand_saved_and_exported(tmp_path):
    def after(below, **more):
        return {"input_quant": below, "output_quant": quant.FakeQuant()} | more

    def both(*below):
        return {"input_quants": below, "output_quant": quant.FakeQuant()}

    inputs, first, again = keras.Input([None, 4]), quant.FakeQuant(), quant.FakeQuant()
    x, below = first(inputs), first
    for make in (
        lambda q: quant.QuantConv1DTranspose(8, 3, 2, **after(q, weight_quant=quant.FakeQuant())),
        lambda q: quant.QuantGLU(**after(q)),
        lambda q: quant.QuantSwish(**after(q)),
        lambda q: quant.QuantGELU(**after(q)),
        lambda q: quant.QuantHardSwish(**after(q)),
        lambda q: quant.QuantTanh(**after(q)),
    ):
        layer = make(below)
        x, below = layer(x), layer.output_quant
    x = again(quant.FloatNorm(axis=1)(ops.transpose(x, (0, 1, 2))))
    mean = quant.QuantMean(-1, True, **after(again))
    less = quant.QuantSubtract(**both(again, mean.output_quant))
    product = quant.QuantMultiply(**both(less.output_quant, again))
    model = keras.Model(inputs, product([less([x, mean(x)]), x]))
    expected = model(X)
    model.save(tmp_path / "m.keras")
    copy = keras.saving.load_model(tmp_path / "m.keras")
    assert np.array_equal(copy(X), expected) and np.std(expected) > 0.3
    file = export_model(copy, X[:4])
    assert file.equal_codes > 0.95 * file.codes
