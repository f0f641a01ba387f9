import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers as L

from benchmarks.stock_models import MODELS, settled
from tests.quant.stock_models import as_if_trained
from w2l.errors import InputError
from w2l.export import export_model, keras_model, parity
from w2l.export.flatbuffer import tensor_index
from w2l.quant import FakeQuant, RangeOptimizer, quantize, quantizers
from w2l.quant.conversion import planning
from w2l.quant.quality import channels
from w2l.readers.from_keras import operations
from w2l.runtime.model.network import Runner
from w2l.targets import micro
from w2l.targets.remote import RemoteInterpreter

X = np.random.default_rng(0).normal(size=(16, 20, 4)).astype(np.float32)


def small(*middle, **options):
    keras.utils.set_random_seed(0)
    first, last = L.Conv1D(8, 3, name="first", **options), L.Dense(5, name="last")
    return as_if_trained(keras.Sequential([keras.Input([None, 4]), first, *middle, last]))


def by_name(model):
    return {quantizer.name: quantizer for quantizer in quantizers(model)}


def error(model, quantized):
    return np.std(quantized(X) - model(X)) / np.std(model(X))


@pytest.mark.parametrize("scheme", ["u8", "int8"])
@pytest.mark.parametrize(
    "name", ["spotter", *(pytest.param(n, marks=pytest.mark.slow) for n in ("resnet", "mobilenet"))]
)
def test_usual_models_quantize_in_one_call_and_export(name, scheme):
    model = MODELS[name](keras)
    examples = np.random.default_rng(0).normal(size=(2, *model.input_shape[1:])).astype("f")
    file = export_model(quantize(settled(model, examples), examples, scheme), examples)
    assert file.scheme == scheme
    assert (
        file.inexact_ops == ("SOFTMAX",) if name == "mobilenet" else file.equal_codes == file.codes
    )
    if (name, scheme) == ("spotter", "int8"):
        pytest.importorskip("tflite_micro")
        codes = [np.random.default_rng(1).integers(80, 170, (1, 49, 10, 1), np.uint8)]
        with RemoteInterpreter(micro.environment(), file.content) as interpreter:
            (found,) = interpreter(codes)
        assert np.array_equal(found, Runner(file.content, kernels="reference")(codes)[0])
        assert len(np.unique(found)) > 5


def test_channels_that_differ_a_hundredfold_are_evened_out(monkeypatch):
    model = small(L.ReLU(), L.DepthwiseConv1D(3), L.BatchNormalization(), L.ReLU())
    norm, last, spread = model.layers[3], model.layers[-1], np.geomspace(1, 300, 8).astype("f")
    norm.gamma.assign(norm.gamma * spread)
    norm.beta.assign(norm.beta * spread)
    last.kernel.assign(last.kernel / spread[:, None])
    before = [weight.copy() for weight in model.get_weights()]
    assert error(model, quantize(model, X)) < 0.03
    assert all(map(np.array_equal, before, model.get_weights()))
    monkeypatch.setattr(channels, "find_groups", lambda *_: [])
    assert error(model, quantize(model, X, "u8")) > 0.1


def test_a_dead_channel_with_a_bias_does_not_blow_up_its_tensor():
    model = small(L.ReLU())
    first = model.layers[0]
    first.kernel.assign(first.kernel * np.float32([1e-7, *[1] * 7]))
    first.bias.assign([1.0, *[0] * 7])
    assert error(model, quantize(model, X)) < 0.03


def test_all_examples_calibrate_and_the_time_axis_stays_free():
    quantized = quantize(small(), [*X, 5 * X[0, :7]])
    assert float(by_name(quantized)["input"].range_max) > 4 * X[0, :7].max()
    runner = Runner(export_model(quantized, [X[0], X[1, :9]]).content)
    assert runner.inputs[0]["shape_signature"].tolist() == [1, -1, 4]
    assert runner([np.zeros((1, 333, 4), np.uint8)])[0].shape == (1, 331, 5)


def test_settings_placed_quantizers_regularizers_and_freezing_carry_over(capsys):
    placed = FakeQuant(bits=6, rule="ema", initial_range=(-3.0, 7.0), name="mine")
    model = small(placed, L.Dense(4, name="mid", trainable=False), kernel_regularizer="l2")
    quantized = quantize(model, X, "int8", bits={"mid": 4}, rule={"last": "clipped"}, verbose=True)
    found = by_name(quantized)
    assert (found["mid.weights"].bits, found["mid.output"].bits) == (4, 8)
    assert (found["last.output"].rule, found["first.weights"].rule) == ("clipped", "learned")
    assert found["mine"] is not placed and found["mine"].get_config() == placed.get_config()
    assert float(found["mine"].range_max) == 7 and "first.output" not in found
    assert not quantized.get_layer("mid").trainable_weights
    assert float(sum(quantized.losses)) == pytest.approx(float(sum(model.losses)))
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[1:3]] == [
        "input",
        "first.weights",
    ]
    with pytest.raises(InputError, match="did you mean mid"):
        quantize(model, X, bits={"mdi": 4})


def test_every_layer_that_cannot_be_taken_is_named_at_once():
    model = small(
        L.LSTM(3, "elu", return_sequences=True, name="a"),
        L.Lambda(tf.atan, name="b"),
        L.Lambda(lambda x: tf.sort(x), name="c"),
    )
    with pytest.raises(
        InputError, match=r"a \(LSTM: its activation elu.*, b_atan \(Atan\), c_\w+ \(TopK"
    ):
        quantize(model, X)


def test_a_reader_that_errs_is_caught_at_its_op(monkeypatch):
    monkeypatch.setitem(operations.TRANSLATIONS, "Tanh", lambda draft, x: draft.op("sin", x))
    with pytest.raises(InputError, match=r"differs from the model, first at middle \(Tanh\)"):
        quantize(small(L.Activation("tanh", name="middle")), X)


def test_layers_that_differ_from_the_graph_are_refused(monkeypatch):
    monkeypatch.setitem(planning.PLAIN, "tanh", planning.PLAIN["sigmoid"])
    with pytest.raises(InputError, match="with its quantizers off, the new model differs"):
        quantize(small(L.Activation("tanh")), X, "u8")


@pytest.mark.slow
def test_two_bits_train_with_no_special_settings():
    model = small(L.ReLU(), L.Dense(16, "relu", name="mid"))
    quantized = quantize(model, X, bits={"first.output": 2, "mid": 2, "mid.output": 2})
    before, width = error(model, quantized), float(by_name(quantized)["mid.output"].range_max)
    quantized.compile(RangeOptimizer(keras.optimizers.Adam(3e-3)), "mse", jit_compile=False)
    quantized.train_on_batch(X, model(X))
    assert float(by_name(quantized)["mid.output"].range_max) == pytest.approx(width, rel=0.01)
    quantized.fit(X, model(X), epochs=60, verbose=0)
    assert error(model, quantized) < 0.9 * before


@pytest.mark.parametrize("fault", ["weights", "scale"])
def test_export_model_writes_nothing_if_the_file_is_not_the_model(tmp_path, monkeypatch, fault):
    pack = keras_model.pack

    def faulty(file):
        tensor = file.subgraphs[0].tensors[tensor_index(file, "last.weights")]
        if fault == "scale":
            tensor.quantization.scale = np.nextafter(tensor.quantization.scale, np.float32(1))
        else:
            file.buffers[tensor.buffer].data = file.buffers[tensor.buffer].data[::-1].copy()
        return pack(file)

    monkeypatch.setattr(keras_model, "pack", faulty)
    with pytest.raises(parity.Mismatch, match="last.* is the first"):
        export_model(quantize(small(), X), X, tmp_path / "m.tflite")
    assert not list(tmp_path.iterdir())


def test_a_plus_sign_is_an_addition():
    inputs = keras.Input(X.shape[1:])
    model = keras.Model(inputs, inputs + L.Dense(4)(inputs))
    assert error(model, quantize(model, X)) < 0.03
