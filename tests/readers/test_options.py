"""No input, argument or attribute of a model is guessed at or passed over."""

import zipfile

import keras
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from keras import layers as L
from keras import ops

from tests.quant.files import decibels, noise, run_file
from tests.quant.stock_models import as_if_trained
from tests.readers.onnx_models import Model, original
from w2l.errors import InputError, Notice
from w2l.export import export_model, feature_config
from w2l.graph import writer
from w2l.quant import RangeOptimizer, quantize
from w2l.quant.conversion import job
from w2l.runtime import Recognizer
from w2l.runtime.model.file import op_name, unpack

X = noise(48, 20, 8)


def file_of(model, examples=X, scheme="int8", **options):
    return export_model(quantize(model, examples, scheme, **options), examples[:2]).content


def functional(function, frames=None):
    inputs = keras.Input([frames, 8])
    return as_if_trained(keras.Model(inputs, function(L.Dense(8)(inputs))))


def framed(x):
    return ops.log(L.Dense(4, use_bias=False, kernel_initializer="ones")(ops.square(x)))


OPTIONS = {
    "sliding window": lambda x: L.MultiHeadAttention(2, 4, sliding_window=32)(x, x),
    "gated attention": lambda x: L.MultiHeadAttention(2, 4, use_gate=True)(x, x),
    "max with a floor": lambda x: ops.max(x - 2, -1, keepdims=True, initial=0) + x,
    "gate first": lambda x: ops.sigmoid(L.Dense(8)(x)) * x,
    "rms": lambda x: ops.rms_normalization(x, axis=-1),
    "idle clip": lambda x: ops.clip(x, -1e9, 1e9),
    "masking": lambda x: L.GlobalAveragePooling1D()(L.Masking()(x)),
    "mish": L.Dense(8, "mish"),
    "dilated ops.conv": lambda x: ops.conv(x, noise(3, 8, 4), padding="same", dilation_rate=3),
    "each frame an image": lambda x: L.TimeDistributed(L.Conv2D(2, 2))(L.Reshape([-1, 2, 2, 2])(x)),
    "a front end": lambda x: L.Dense(3)(framed(x)),
}


@pytest.mark.parametrize("scheme", [pytest.param("int8", marks=pytest.mark.slow), "dynamic"])
@pytest.mark.parametrize("name", OPTIONS)
def test_keras_arguments_hold_far_beyond_the_examples(name, scheme):
    model, x = functional(OPTIONS[name]), noise(1, 301, 8, seed=1)
    assert decibels(model(x), run_file(file_of(model, X, scheme), x[0])[0]) > 22


def test_a_product_of_two_inputs():
    a, b = keras.Input([None, 8]), keras.Input([None, 8])
    model, x = keras.Model([a, b], a * b), noise(2, 1, 31, 8, seed=1) / 2
    content = export_model(quantize(model, (X, X[::-1]), "u8"), (X[:2], X[:2])).content
    assert decibels(model([*x]), run_file(content, *x[:, 0])[0]) > 15


def test_an_example_that_a_logarithm_cannot_take_is_named():
    examples = X.copy()
    examples[5, 3] = 0
    model = keras.Model(inputs := keras.Input([None, 8]), L.Dense(3)(framed(inputs)))
    with pytest.raises(InputError, match="example 5 makes the float model give NaN or infinite"):
        quantize(model, examples, "int8")


def attention(m, x, **options):
    x = m.dense(x, 8, 8)
    return m.Attention(x, x, x, *options.pop("mask", ()), q_num_heads=2, kv_num_heads=2, **options)


def every_key_but_some(m, x):
    places = m.Range(0, m.length(x), 1)
    return m.Less(m.Mod(m.Add(m.Unsqueeze(m.Mul(places, 0), [1]), places), 5), 3)


def channels_first(function):
    return lambda m, x: function(m, m.Transpose(m.dense(x, 8, 8), perm=[0, 2, 1]))


ATTRIBUTES = {
    "window": lambda m, x: attention(m, x, left_window_size=32, is_causal=1),
    "causal and masked": lambda m, x: attention(m, x, is_causal=1, mask=[every_key_but_some(m, x)]),
    "reciprocal": lambda m, x: m.Div(1.0, m.Add(m.Abs(x), 1.0)),
    "second output": lambda m, x: m.Add(*m.LayerNormalization(x, np.ones(8), outputs=2)),
    "zero rows": lambda m, x: m.LpNormalization(m.Relu(m.Sub(x, 1.0))),
    "max of three": lambda m, x: m.Max(x, m.dense(x, 8, 8), m.dense(x, 8, 8)),
    "implicit einsum": lambda m, x: m.Einsum(x, noise(8, 3), equation="abc,cd"),
    "vector": lambda m, x: m.MatMul(x, noise(8)),
    "counted padding": channels_first(
        lambda m, x: m.AveragePool(
            x, kernel_shape=[4], strides=[3], auto_pad="SAME_UPPER", count_include_pad=1
        )
    ),
    "linear resize": channels_first(lambda m, x: m.Resize(x, "", [1, 1, 1.5], mode="linear")),
}


@pytest.mark.parametrize("scheme", [pytest.param("int8", marks=pytest.mark.slow), "dynamic"])
@pytest.mark.parametrize("name", ATTRIBUTES)
def test_onnx_attributes_hold_far_beyond_the_examples(name, scheme, tmp_path):
    from onnx.reference import ReferenceEvaluator

    m, x = Model(25), noise(1, 301, 8, seed=1)
    path = m.save(tmp_path / "m.onnx", ATTRIBUTES[name](m, m.input("x", [1, "time", 8])))
    is_new = name in ("window", "causal and masked")
    (expected,) = ReferenceEvaluator(str(path)).run(None, {"x": x}) if is_new else original(path, x)
    assert decibels(expected, run_file(file_of(path, X, scheme), x[0])[0]) > 18


@pytest.mark.parametrize(
    "opset, options, cause",
    [
        (20, {"sharpness": 2}, "Softmax: w2l does not know its option sharpness"),
        (99, {}, "Softmax: opset 99"),
    ],
)
def test_what_the_reader_does_not_know_is_refused_before_calibration(
    opset, options, cause, tmp_path, monkeypatch
):
    monkeypatch.delattr(job, "improve")
    m = Model(opset)
    path = m.save(tmp_path / "m.onnx", m.Softmax(m.input("x", [1, "time", 8]), **options))
    with pytest.raises(InputError, match=cause):
        quantize(path, X)


@pytest.mark.parametrize("shape, axis", [([1, 50, 4], 1), ([1, 4, 50], 2)])
def test_a_length_is_the_true_one_where_no_axis_is_free(shape, axis, tmp_path):
    m, examples = Model(), noise(40, *shape[1:])
    x, lengths = m.input("x", shape), m.input("lengths", [1], np.int64)
    mean = m.Div(m.ReduceSum(x, [axis], keepdims=0), m.Cast(lengths, to=1))
    path = m.save(tmp_path / "m.onnx", m.dense(mean, 4, 3))
    with pytest.warns(Notice, match="lengths is given 50"):
        content = file_of(path, examples)
    expected = original(path, examples[:1], np.array([50]))[0]
    assert decibels(expected, run_file(content, examples[0])[0]) > 22


@pytest.mark.parametrize("name, hides", [("src_mask", True), ("non_pad_mask", False)])
def test_a_mask_gets_the_value_that_hides_nothing(name, hides, tmp_path):
    m = Model()
    x, mask = m.dense(m.input("x", ["N", "T", 8]), 8, 8), m.input(name, ["N", "T"], bool)
    scores, mask = m.MatMul(x, m.Transpose(x, perm=[0, 2, 1])), m.Unsqueeze(mask, [1])
    scores = m.Where(mask, *[-1e9, m.Div(scores, 8.0)][:: 1 if hides else -1])
    path = m.save(tmp_path / "m.onnx", m.MatMul(m.Softmax(scores), x))
    with pytest.warns(Notice, match=f"{name} is filled with {not hides}"):
        content = file_of(path)
    expected = original(path, X[:1], np.full((1, 20), not hides))[0]
    assert decibels(expected, run_file(content, X[0])[0]) > 22


def test_a_mask_whose_sense_does_not_show_is_asked_for(tmp_path):
    m = Model()
    x, mask = m.input("x", ["N", "T", 8]), m.input("mask", ["N", "T", 1], bool)
    path = m.save(tmp_path / "m.onnx", m.Where(mask, m.dense(x, 8, 8), x))
    with pytest.raises(InputError, match="--fill mask=1"):
        quantize(path, X)
    expected = original(path, X[:1], np.ones((1, 20, 1), bool))[0]
    assert decibels(expected, run_file(file_of(path, fill={"mask": 1}), X[0])[0]) > 25


@pytest.mark.parametrize("scheme", ["int8", "dynamic"])
@pytest.mark.parametrize(
    "shape", [["time", 1, 8], ["time", "batch", 8], ["s0", 1, 8], ["a", "c", 8]]
)
def test_time_may_come_before_the_batch(shape, scheme, tmp_path):
    m, x = Model(), noise(33, 1, 8, seed=1)
    y = m.dense(m.input("x", shape), 8, 4)
    path = m.save(tmp_path / "m.onnx", m.Sub(y, m.ReduceMax(y, [0])))
    runner = Interpreter(model_content=file_of(path, X, scheme, keep_float=["input", "output"]))
    (found,) = runner.get_signature_runner()(x=x).values()
    assert decibels(original(path, x)[0], found) > 25


@pytest.mark.parametrize("scheme", ["int8", "dynamic"])
def test_a_speech_model_may_have_its_channels_first(scheme, tmp_path):
    m, examples = Model(), X.swapaxes(1, 2)
    y = m.Conv(m.input("x", ["batch", 8, "time"]), noise(4, 8, 3) / 5, pads=[1, 1], strides=[2])
    path = m.save(tmp_path / "m.onnx", m.LogSoftmax(m.Transpose(y, perm=[0, 2, 1])))
    speech = {
        "alphabet": " ab",
        "front_end": feature_config("log_mel", mel_bands=8, normalise="none"),
    }
    export_model(quantize(path, examples, scheme), examples[:2], tmp_path / "m.tflite", **speech)
    found = ops.log_softmax(Recognizer(tmp_path / "m.tflite").logits(X[0]))
    assert decibels(original(path, examples[:1])[0][0], found) > 25


def test_float_ends():
    model = keras.Sequential([keras.Input([8]), L.Dense(3)])
    file = Interpreter(model_content=file_of(model, X[:, 0], "u8", keep_float=["input", "output"]))
    ends = (*file.get_input_details(), *file.get_output_details())
    assert [end["dtype"] for end in ends] == [np.float32] * 2
    assert np.uint8 in [each["dtype"] for each in file.get_tensor_details()]


def test_constraints_hold_and_a_layer_that_is_used_twice_stays_one(tmp_path):
    twice = L.Dense(8, "relu", name="twice")
    last = L.Conv1D(3, 2, kernel_constraint=keras.constraints.NonNeg(), name="last")
    model = functional(lambda x: L.BatchNormalization()(last(twice(twice(x) - x))))
    last.kernel.assign(ops.abs(last.kernel))
    quantize(model, X, "int8").save(tmp_path / "q.keras")
    quantized = keras.saving.load_model(tmp_path / "q.keras")
    assert decibels(model(X), quantized(X)) > 25
    assert sum(tuple(each.shape) == (8, 8) for each in quantized.trainable_weights) == 2
    quantized.compile(RangeOptimizer(keras.optimizers.Adam(0.1)), "mse", jit_compile=False)
    quantized.fit(X, -5 * ops.abs(model(X)), verbose=0, epochs=4)
    assert quantized.get_layer("last").kernel.numpy().min() == 0
    file = export_model(quantized, X[:4])
    assert file.equal_codes == file.codes


class Flat(keras.Model):
    def __init__(self):
        super().__init__()
        self.flat, self.dense = L.Flatten(), L.Dense(3, name="head")

    def call(self, x):
        return self.dense(self.flat(x))


def test_a_model_that_takes_one_length_says_which_op_makes_it_so():
    with pytest.warns(Notice, match="only the examples' length.* because of head"):
        content = file_of(Flat())
    assert Interpreter(model_content=content).get_input_details()[0]["shape_signature"][1] == 20


def test_a_file_of_another_kind_says_what_it_is(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        archive.writestr("model/constants.pkl", b"")
    with pytest.raises(InputError, match="a TorchScript model; export it with torch.onnx"):
        quantize(tmp_path / "model.pt", X)
    with pytest.raises(InputError, match="a TFLite file; pass a .keras"):
        quantize("models/an4.tflite", X)


def test_a_file_says_which_runtime_it_needs():
    model = functional(lambda x: L.Dense(3)(L.Dense(8)(ops.relu(x))))
    found = {s: export_model(quantize(model, X, s), X[:1]) for s in ("u8", "w4", "dynamic")}
    assert [file.min_runtime_version for file in found.values()] == ["2.11.0", "2.17.0", "2.17.0"]
    assert writer.RUNTIME in [entry.name for entry in unpack(found["w4"].content).metadata]


def test_a_product_whose_scales_multiply_to_more_than_its_own_is_version_3():
    def version(function):
        flat = unpack(file_of(functional(function), 50 * X, "u8"))
        (op,) = (op for op in flat.subgraphs[0].operators if op_name(flat, op) == "MUL")
        return flat.operatorCodes[op.opcodeIndex].version

    assert version(lambda x: ops.relu6(x * L.Dense(8)(x))) == 3
    assert version(lambda x: x * L.Dense(8)(x)) == 1


def test_a_file_that_would_be_too_large_is_refused_before_the_work(monkeypatch):
    monkeypatch.setattr(job, "MOST_BYTES", 100)
    monkeypatch.delattr(job, "improve")
    with pytest.raises(InputError, match="the limit is"):
        quantize(functional(L.Dense(30)), X, "int8")
