"""LSTM, GRU and the plain RNN, and states that the user wrote."""

import keras
import numpy as np
import pytest
from keras import layers as L

from tests.quant.files import decibels, kept, noise, run_file
from w2l.config import FeatureConfig
from w2l.errors import InputError
from w2l.export import export_model
from w2l.quant import RangeOptimizer, quantize
from w2l.runtime import Recognizer
from w2l.runtime.model.file import ModelFile, op_name, unpack
from w2l.runtime.model.network import Runner

pytestmark = pytest.mark.filterwarnings("ignore::w2l.errors.Notice")
X = noise(48, 20, 6)
FEATURES = FeatureConfig(16000, 25, 10, 13, None, normalise="none")
LAYERS = {
    "lstm": lambda: L.LSTM(12, return_sequences=True, bias_initializer="normal"),
    "gru, last": lambda: L.GRU(12, bias_initializer="normal"),
    "gru, reset before": lambda: L.GRU(9, reset_after=False, return_sequences=True),
    "rnn, backwards": lambda: L.SimpleRNN(7, "relu", go_backwards=True, return_sequences=True),
    "both ways": lambda: L.Bidirectional(L.GRU(8, return_sequences=True, use_bias=False)),
    "both ways, summed": lambda: L.Bidirectional(L.LSTM(8), "sum"),
    "stacked": lambda: L.RNN([L.LSTMCell(8), L.GRUCell(8, recurrent_activation="hard_sigmoid")]),
}


def around(layer, frames=None):
    return keras.Sequential([keras.Input([frames, 6]), L.Dense(10), layer, L.Dense(5)])


def ops_in(content):
    model = unpack(content)
    return {op_name(model, op) for graph in model.subgraphs for op in graph.operators}


@pytest.mark.parametrize("name", LAYERS)
def test_a_loop_keeps_its_decibels_at_any_length(name):
    model = around(LAYERS[name]())
    content = export_model(quantize(model, scheme="dynamic")).content
    assert "WHILE" in ops_in(content)
    for frames in (1, 32, 33, 200):
        x = noise(6, frames, 6, seed=frames)
        assert kept(model(x), np.concatenate([run_file(content, row)[0] for row in x])) > 28


@pytest.mark.parametrize("scheme, name", [("u8", "both ways"), ("w4", "lstm")])
def test_under_a_static_scheme_it_is_a_float_stretch_that_trains_and_saves(scheme, name, tmp_path):
    model = around(LAYERS[name]())
    quantized = quantize(model, X, scheme, steps=4 * (scheme == "w4"))
    loop = next(layer for layer in quantized.layers if type(layer).__name__ == "FloatRecurrent")
    before = loop.kernel.numpy(), loop.weight_quant.range_max.numpy()
    quantized.compile(RangeOptimizer(keras.optimizers.Adam(1e-4)), "mse")
    quantized.fit(X, model(X), verbose=0)
    assert not np.array_equal(before[0], loop.kernel.numpy())
    assert not np.array_equal(before[1], loop.weight_quant.range_max.numpy())
    quantized.save(tmp_path / "q.keras")
    file = export_model(keras.saving.load_model(tmp_path / "q.keras"), X[:4])
    assert loop.name in file.float_ops and file.equal_codes > 0.8 * file.codes
    long = noise(1, 200, 6, seed=3)
    assert kept(model(long), run_file(file.content, long[0])[0]) > {"u8": 25, "w4": 15}[scheme]


def test_a_narrow_loop_learns_block_by_block():
    model, fresh = around(L.GRU(24, return_sequences=True, name="loop")), noise(16, 40, 6, seed=1)
    start, learned = (
        quantize(model, X, "dynamic_w2", bits={"loop_sums": 8}, steps=n) for n in (0, 64)
    )
    assert [op.options["kernel"].bits for op in learned.graph.ops if op.kind == "recurrent"] == [2]
    assert kept(model(fresh), learned(fresh)) > kept(model(fresh), start(fresh)) + 0.1


@pytest.mark.parametrize(
    "cell, gates, options",
    [
        ("LSTM", 4, {"direction": "bidirectional"}),
        ("GRU", 3, {"linear_before_reset": 1, "direction": "reverse"}),
        ("GRU", 3, {}),
        ("RNN", 1, {"activations": ["Relu"]}),
    ],
)
def test_onnx_loops_with_their_last_state(cell, gates, options, tmp_path):
    from tests.readers.onnx_models import Model, original

    m, ways = Model(), 1 + (options.get("direction") == "bidirectional")
    x = m.Transpose(m.input("x", [1, "time", 6]), perm=[1, 0, 2])
    weights = [m.rng.normal(0, 0.25, [ways, *size]) for size in ([gates * 8, 6], [gates * 8, 8])]
    biases = m.rng.normal(0, 0.3, [ways, gates * 16])
    y, last = getattr(m, cell)(x, *weights, biases, outputs=2, hidden_size=8, **options)
    ends = m.Transpose(y, perm=[2, 0, 1, 3]), m.Transpose(last, perm=[1, 0, 2])
    path = m.save(tmp_path / "m.onnx", *ends)
    content = export_model(quantize(path, X, "dynamic")).content
    for frames in (3, 200):
        x = noise(1, frames, 6, seed=frames)
        assert min(map(decibels, original(path, x), run_file(content, x[0]))) > 30


def test_a_one_way_model_streams():
    layers = [L.Conv1D(8, 3, padding="causal"), L.GRU(8, return_sequences=True), L.Dense(4)]
    model, x = keras.Sequential([keras.Input([None, 13]), *layers]), noise(8, 70, 13)
    speech = {"alphabet": " ab", "front_end": FEATURES}
    quantized = quantize(model, x, "dynamic")
    whole, parts = (
        Recognizer(ModelFile.parse(export_model(quantized, x, streaming=each, **speech).content))
        for each in (False, True)
    )
    session = parts.network.session()
    found = np.concatenate([session.feed(chunk) for chunk in np.array_split(x[0], 9)])
    assert np.allclose(found, whole.logits(x[0]), atol=0.02) and not whole.metadata.causal


@pytest.mark.parametrize(
    "layers, cause",
    [
        (lambda: [L.Masking(), L.GRU(3)], "Masking"),
        (lambda: [L.GRU(3, activation="elu")], "activation elu"),
        (lambda: [L.LSTM(3, stateful=True)], "initial_state"),
    ],
)
def test_what_it_cannot_do_is_named(layers, cause):
    with pytest.raises(InputError, match=cause):
        quantize(keras.Sequential([keras.Input([None, 6], batch_size=1), *layers()]), X)


def with_state(kind):
    x = keras.Input([4, 6], name="x")
    past = keras.Input([8] if kind == "gru" else [6, 6], name="state")
    if kind == "gru":
        y, new = L.GRU(8, return_state=True)(x, initial_state=past)
    else:
        both = L.Concatenate(1)([past, x])
        y, new = L.Flatten()(L.Conv1D(4, 7, activation="relu")(both)), both[:, 4:]
    return keras.Model({"x": x, "state": past}, {"y": L.Dense(3)(y), "next": new})


@pytest.mark.parametrize("kind, known", [("gru", True), ("buffer", True), ("buffer", False)])
def test_a_state_is_calibrated_in_order_and_has_one_grid(kind, known):
    model, stream, state = with_state(kind), noise(200, 4, 6), {"next": "state"}
    zeros = np.zeros([200, *model.input["state"].shape[1:]], np.float32)
    if known:
        quantized = quantize(model, stream, "int8", state=state)
    else:
        quantized = quantize(model, {"x": stream, "state": zeros}, "int8")
    file = export_model(quantized, stream, state=state, input_type="int8", output_type="float32")
    runner = Runner(file.content)
    assert runner.names() == [["state", "x"], ["next", "y"]]
    (scale, zero), grid = runner.inputs[1]["quantization"], runner.inputs[0]["quantization"]
    assert grid == runner.outputs[0]["quantization"]
    codes, held, wanted, found = np.full_like(zeros[:1], grid[1], np.int8), zeros[:1], [], []
    for x in noise(60, 1, 4, 6, seed=1):
        codes, y = runner([codes, np.int8((np.rint(x / scale) + zero).clip(-128, 127))])
        held, exact = map(model({"x": x, "state": np.array(held)}).get, ("next", "y"))
        wanted.append(exact[0]), found.append(y[0])
    assert kept(np.array(wanted), np.array(found)) > 24 and file.snr_db > 18
