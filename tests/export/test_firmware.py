"""Any model as C source for TFLite Micro, and the commands that take any file."""

import json
import shutil
import subprocess

import keras
import numpy as np
import pytest
from keras import layers as L

from tests.quant.files import file_decibels, noise
from tests.quant.test_recurrent import ops_in, with_state
from tests.support import assert_one_error_line
from w2l.errors import InputError
from w2l.export import export_model
from w2l.quant import quantize
from w2l.targets import micro
from w2l.targets.remote import RemoteInterpreter

pytest.importorskip("tflite_micro")
pytestmark = pytest.mark.filterwarnings("ignore::w2l.errors.Notice")
COMPILERS = {"cc": [], "arm-none-eabi-gcc": ["-mcpu=cortex-m4", "-mthumb"]}


def crnn():
    layers = [L.Conv1D(8, 3, 2, activation="relu"), L.GRU(12), L.Dense(4)]
    return keras.Sequential([keras.Input([21, 6]), *layers])


@pytest.mark.parametrize("kind", ["crnn", "gru", "buffer"])
def test_one_command_gives_c_that_compiles_and_vectors_that_micro_gives(kind, cli, tmp_path):
    model = crnn() if kind == "crnn" else with_state(kind)
    model.save(tmp_path / "m.keras")
    np.save(tmp_path / "x.npy", noise(128, 21 if kind == "crnn" else 4, 6))
    more = ["--state", "next=state"] * (kind != "crnn")
    more += ["--input-type", "int8", "--output-type", "int8"]
    source = tmp_path / "2 my-model.c"
    status, out, err = cli(
        "quantize", tmp_path / "m.keras", tmp_path / "x.npy", *more, "-o", source
    )
    assert status == 0, err
    content, header = source.with_suffix(".tflite").read_bytes(), source.with_suffix(".h")
    assert "WHILE" not in ops_in(content) and "_ARENA_BYTES" in header.read_text()
    assert "AddConv2D()" in header.read_text() and header.name in out
    for compiler in filter(shutil.which, COMPILERS):
        flags = [*COMPILERS[compiler], "-std=c99", "-Wall", "-Wextra", "-Werror", "-c"]
        subprocess.run([compiler, *flags, source], cwd=tmp_path, check=True)
    with RemoteInterpreter(micro.environment(), content) as interpreter:
        for vector in json.loads(source.with_suffix(".golden.json").read_text()):
            found = interpreter([np.int8(x) for x in vector["inputs"].values()])
            assert [y.tolist() for y in found] == [*vector["outputs"].values()]
    if kind == "crnn":
        assert file_decibels(model, content, noise(32, 21, 6, seed=1)) > 20


def test_inspect_bench_and_targets_take_a_classifier(cli, tmp_path):
    x = noise(64, 21, 6)
    file = export_model(quantize(crnn(), x, "int8"), x, path := tmp_path / "m.tflite")
    found = json.loads(cli("inspect", path, "--json")[1])
    assert found["size_bytes"] == len(file.content) and found["inputs"][0]["shape"] == [1, 21, 6]
    assert "int8 [1, 4]" in cli("inspect", path)[1]
    assert json.loads(cli("bench", path, "--json")[1])["call_ms"] > 0
    status, out, _ = cli("targets", path, "--only", "tflite-micro", "--json")
    assert status == 0 and json.loads(out)[0]["status"] == "ok"
    assert_one_error_line(cli("transcribe", path, path), "alphabet")


def test_a_softmax_that_would_stop_micro_is_refused():
    model, x = keras.Sequential([keras.Input([6]), L.Dense(521, "softmax")]), noise(64, 6)
    with pytest.raises(InputError, match="softmax"):
        export_model(quantize(model, x, "int8"), x, micro=True)


def test_a_long_upsampling_is_one_op():
    model = keras.Sequential([keras.Input([5, 6]), L.Dense(4), L.UpSampling1D(12)])
    file = export_model(quantize(model, x := noise(64, 5, 6), "int8"), x, micro=True)
    assert "RESIZE_NEAREST_NEIGHBOR" in ops_in(file.content)
    assert file.equal_codes == file.codes and file.arena_bytes
