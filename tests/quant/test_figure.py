"""What w2l says of a file is what that file keeps on fresh inputs."""

import json
import os

import keras
import numpy as np
import pytest
from keras import layers as L

from tests.quant.files import kept, noise, run_file
from tests.quant.stock_models import as_if_trained
from w2l.errors import InputError, Notice
from w2l.export import export_model
from w2l.quant import RangeOptimizer, compare, quantize
from w2l.quant.dynamic.model import DynamicModel

X, FRESH = noise(128, 16), noise(400, 16, seed=1)


def stack(*layers):
    return as_if_trained(keras.Sequential([keras.Input([16]), *layers]))


def three(units=4, activation=None):
    return stack(L.Dense(32, "relu"), L.Dense(32, "relu"), L.Dense(units, activation))


def keeps(model, content, rows=FRESH):
    return kept(model(rows), np.concatenate([run_file(content, x)[0] for x in rows]))


@pytest.mark.filterwarnings("ignore::w2l.errors.Notice")
@pytest.mark.parametrize("count, least", [(4, 18), (32, 25), (128, 28)])
def test_few_examples_get_headroom_and_no_flattering_figure(count, least):
    model = three()
    file = export_model(quantize(model, X[:count], "u8"), X[:count])
    assert file.snr_examples == count // 4
    assert least < keeps(model, file.content) > file.snr_db - 3


def test_no_figure_comes_from_fitted_examples(tmp_path):
    model = three()
    quantize(model, X).save(tmp_path / "q.keras")
    quantized = keras.saving.load_model(tmp_path / "q.keras")
    assert export_model(quantized, X[:3]).snr_db is None
    with pytest.raises(InputError, match="fitted to all of these"):
        compare(model, quantized, X[:3])
    assert compare(model, quantized, X).figure.examples == 32


def test_the_figure_is_the_files_own_and_says_what_it_is_against():
    model = three(521, "softmax")
    with pytest.warns(Notice, match="keeps only"):
        quantized = quantize(model, X, "u8")
    file = export_model(quantized, FRESH[:128])
    margin = 3.9  # for a classifier, on 128 examples
    assert file.snr_db + margin == pytest.approx(keeps(model, file.content, FRESH[:128]), abs=0.3)
    quantized.compile(RangeOptimizer("adam"), "mse", jit_compile=False)
    quantized.fit(X, model(X), verbose=0)
    assert "quantizers off" in export_model(quantized, FRESH[:8]).measured_against


@pytest.mark.parametrize("bias", [-100.0, 1000.0])
def test_a_constant_is_no_signal(bias):
    model = three()
    model.layers[-1].bias.assign([bias] * 4)
    with pytest.warns(Notice, match="keeps only"):
        quantize(model, X, "u8")
    with pytest.warns(Notice, match="the scheme is dynamic, since u8 keeps only"):
        assert keeps(model, export_model(quantize(model, X)).content) > 30


def test_a_channel_that_is_lost_is_named():
    model = stack(L.Dense(2), L.Rescaling([100.0, 0.05], [200.0, 0.5]))
    with pytest.warns(Notice, match="loses channel 1 of output"):
        quantize(model, X, "u8")
    with pytest.warns(Notice, match="u8 loses channel 1"):
        assert isinstance(quantize(model, X), DynamicModel)


@pytest.mark.filterwarnings("error::w2l.errors.Notice")
def test_logarithms_are_judged_as_probabilities():
    model = stack(L.Dense(40), L.Activation("log_softmax"))
    model.layers[0].bias.assign([0.0] * 10 + [-40.0] * 30)
    report = compare(model, quantize(model, noise(512, *X.shape[1:]), "u8"), FRESH)
    assert report.snr_db > 22 and "in the file they stop at -16" in str(report)


def test_an_input_that_never_changes_is_named():
    x, state = keras.Input([16], name="x"), keras.Input([4], name="state")
    model, examples = keras.Model([x, state], L.Dense(4)(x) + state), (X, 0 * X[:, :4])
    with pytest.warns(Notice, match="the input state is the same in every example"):
        quantize(model, examples, "u8")
    with pytest.warns(Notice, match="dynamic, since state is the same"):
        quantize(model, examples)


def test_clips_of_many_lengths_are_judged_by_many(cli, tmp_path):
    keras.Sequential([keras.Input([None, 16]), L.Conv1D(4, 3)]).save(tmp_path / "m.keras")
    np.savez(tmp_path / "x.npz", *(noise(10 + n, 16, seed=n) for n in range(400)))
    files = tmp_path / "m.keras", tmp_path / "x.npz", "-o", tmp_path / "m.tflite"
    status, out, _ = cli("quantize", *files, "--json")
    assert (status, json.loads(out)["examples"], json.loads(out)["scheme"]) == (0, 100, "u8")


def test_inputs_beyond_the_examples_are_said_to_clip():
    model = three()
    report = compare(model, quantize(model, X, "u8"), 3 * FRESH)
    assert "clip" in report.advice[0].action and report.advice[0].gain_db > 8


def test_export_takes_care_where_it_writes(tmp_path, monkeypatch):
    quantized = quantize(three(), X)
    with pytest.raises(InputError, match="no name for a TFLite file"):
        export_model(quantized, X[:1], tmp_path / "m.keras")
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".m.tflite.99999999.partial").touch()
    export_model(quantized, X[:1], "~/m.tflite")
    assert os.listdir(tmp_path) == ["m.tflite"]
