"""`w2l quantize`, from files to a file."""

import json
import subprocess
import sys

import keras
import numpy as np
import pytest
from keras import layers as L

from tests.quant.files import kept, noise, run_file
from tests.support import assert_one_error_line

X = noise(64, 20, 8)


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keras.utils.set_random_seed(0)
    layers = [L.Conv1D(64, 3, activation="relu"), L.Dense(64, "relu", name="middle"), L.Dense(4)]
    model = keras.Sequential([keras.Input([None, 8]), *layers])
    model.save("m.keras")
    np.save("x.npy", X)
    return model


@pytest.mark.parametrize("given, scheme", [(["x.npy"], "u8"), ([], "dynamic")])
def test_it_chooses_a_scheme_and_its_figure_holds(given, scheme, model, cli, tmp_path):
    status, out, _ = cli("quantize", "m.keras", *given, "-o", "new/m.tflite", "--json")
    said, content = json.loads(out), (tmp_path / "new/m.tflite").read_bytes()
    assert (status, said["scheme"], said["bytes"]) == (0, scheme, len(content))
    fresh = noise(500, 8, seed=1)
    found = kept(model(fresh[None]), run_file(content, fresh)[0])
    assert found > 25 and (abs(said["snr_db"] - found) < 3 if given else said["snr_db"] is None)
    assert [each.name for each in (tmp_path / "new").iterdir()] == ["m.tflite"]


def test_a_poor_file_says_where_and_what_helps_in_a_real_process(model):
    command = [sys.executable, "-m", "w2l", "quantize", "m.keras", "x.npy", "-o", "m.tflite"]
    done = subprocess.run([*command, "--scheme", "dynamic_w2"], capture_output=True, text=True)
    assert done.returncode == 0 and "loses much" in done.stderr and "XLA" not in done.stderr
    assert "Where:  most in middle" in done.stdout and "--bits middle=8" in done.stdout


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["none.keras", "x.npy"], "none.keras"),
        (["m.keras", "none.npy"], "none.npy: no such file"),
        (["m.keras", "pickled.npy"], "pickled"),
        (["m.keras", "narrow.npy"], "the model takes"),
        (["m.keras", "--scheme", "u8"], "calibrates on examples"),
        (["m.keras", "--scheme", "dynamic_w4"], "need examples"),
        (["m.keras", "x.npy", "--scheme", "dinamic"], "dynamic"),
        (["m.keras", "x.npy", "--keep-float", "midle"], "middle"),
        (["m.keras", "x.npy", "--bytes", "1000"], "raise --bytes"),
        (["m.keras", "x.npy", "--bytes", "100000", "--scheme", "u8"], "dynamic"),
        (["m.keras", "x.npy", "--steps", "-1"], "steps"),
    ],
)
def test_bad_input_gets_one_line_and_the_old_file_stays(arguments, cause, model, cli, tmp_path):
    np.save("pickled.npy", np.array([X[0], X[0, 1:]], object))
    np.save("narrow.npy", X[..., 1:])
    (tmp_path / "m.tflite").write_text("old")
    assert_one_error_line(cli("quantize", *arguments, "-o", "m.tflite"), cause)
    assert (tmp_path / "m.tflite").read_text() == "old"
