"""Programs that were written against a release keep working. record.py notes each release."""

import functools
import importlib
import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

from tests.quant.files import run_file
from tests.releases import record
from tests.support import ROOT, export
from w2l.export import export_model
from w2l.runtime import Recognizer

HERE = Path(__file__).parent
RELEASES = sorted(path.parent.name for path in HERE.glob("*/surface.json"))
# Pages that did not change between releases run once.
EXAMPLES = {path.read_text(): path for path in sorted(HERE.glob("*/*.txt"))}


def promised(release, kind):
    return json.loads((HERE / release / "surface.json").read_text())[kind]


def takes_every_call(new, old):
    ordered = [each for each in old if each[0] not in ":*"]
    names = {each.lstrip(":").split("=")[0]: each.lstrip(":") for each in new}
    takes_any_name = any(each.startswith("**") for each in new)
    for place, each in enumerate(old):
        name, has_default, default = each.lstrip(":").partition("=")
        now = names.get(name)
        if now is None:
            if each in ordered or not takes_any_name:
                return False
        elif each in ordered and new[place].split("=")[0] != name:
            return False
        else:
            kept = not default or now in (f"{name}={default}", f"{name}=None")  # None: it chooses
            if has_default and not ("=" in now and kept):
                return False
    known = {each.lstrip(":").split("=")[0] for each in old}
    return all(name in known or "=" in each or "*" in each for name, each in names.items())


@pytest.mark.parametrize(
    "new", [["b", "a=1"], ["a"], ["a", "b=2"], ["a", "b"], ["a", "b=1", "c"], ["x", "b=1"]]
)
def test_the_comparison_sees_a_break(new):
    assert takes_every_call(["a", "b=1", "c=2"], ["a", "b=1"])
    assert not takes_every_call(new, ["a", "b=1"])


@pytest.mark.parametrize("release", RELEASES)
def test_every_public_name_takes_the_calls_that_it_took(release):
    broken = {}
    for path, old in promised(release, "signatures").items():
        module, name = path.split(":")
        value = functools.reduce(
            lambda x, key: getattr(x, key, None), name.split("."), importlib.import_module(module)
        )
        # Keras calls these by position. `x=` is checked with the layers.
        is_keras_hook = name.endswith((".call", ".forward", ".build", ".compute_output_shape"))
        if value is None:
            broken[path] = "gone"
        elif old and not is_keras_hook and not takes_every_call(record.parameters(value), old):
            broken[path] = old, record.parameters(value)
    assert not broken


@pytest.mark.parametrize("release", RELEASES)
def test_every_flag_and_config_file_is_still_there(release):
    assert set(promised(release, "flags")) <= set(record.flags())
    now = record.config_keys(ROOT)
    every_key = {key.rsplit(".", 1)[-1] for keys in now.values() for key in keys}
    for name, keys in promised(release, "config").items():
        assert name in now and {key.rsplit(".", 1)[-1] for key in keys} <= every_key, name


@pytest.mark.slow
@pytest.mark.parametrize("path", EXAMPLES.values(), ids=lambda x: f"{x.parent.name}/{x.stem}")
def test_the_examples_of_its_docs_run(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(path.read_text(), path.name, "exec"), {})


@pytest.mark.parametrize("scheme", ["u8", "int8"])
def test_a_keras_file_of_the_second_release_exports_to_the_codes_that_it_gave(scheme):
    model, saved = keras.saving.load_model(HERE / f"9179866/{scheme}.keras"), HERE / "9179866"
    x = np.load(saved / "inputs.npy")
    old, new = (saved / f"{scheme}.tflite").read_bytes(), export_model(model, x).content
    assert all(np.array_equal(run_file(old, row), run_file(new, row)) for row in x)


@pytest.mark.parametrize("name, steps", [("stock", 0), ("narrow", 2)])
def test_a_run_of_the_second_release_exports_to_the_codes_that_it_gave(name, steps, tmp_path):
    """That release's 4-bit files were up to a code off their run in each layer. Today's are not."""
    run = shutil.copytree(HERE / "9179866/runs" / name, tmp_path / name)
    features = np.random.default_rng(0).normal(size=(90, 40)).astype(np.float32)
    old = Recognizer(next(run.glob("export/*.tflite"))).logits(features)
    new = Recognizer(export(run, "max_clips=1").file).logits(features)
    step = np.diff(np.unique(old)).min()
    assert len(np.unique(old)) > 50 and np.abs(new - old).max() <= steps * step * 1.01
