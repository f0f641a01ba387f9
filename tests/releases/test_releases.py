"""What each release wrote still opens, and the programs of its docs still run."""

import dataclasses
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

from tests.quant.files import run_file
from tests.support import SENTENCE, export
from w2l.export import export_model
from w2l.runtime import Recognizer

HERE = Path(__file__).parent
# Pages that did not change between releases run once.
EXAMPLES = {path.read_text(): path for path in sorted(HERE.glob("*/*.txt"))}


def named(path):
    return str(path.relative_to(HERE))


@pytest.mark.slow
@pytest.mark.parametrize("path", EXAMPLES.values(), ids=named)
def test_the_examples_of_its_docs_run(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(path.read_text(), path.name, "exec"), {})


@pytest.mark.parametrize("path", sorted(HERE.glob("*/*.keras")), ids=named)
def test_a_keras_file_exports_to_the_codes_that_it_gave(path):
    model, x = keras.saving.load_model(path), np.load(path.with_name("inputs.npy"))
    old, new = path.with_suffix(".tflite").read_bytes(), export_model(model, x).content
    assert all(np.array_equal(run_file(old, row), run_file(new, row)) for row in x)


@pytest.mark.parametrize("folder", sorted(HERE.glob("*/runs/*")), ids=named)
def test_a_run_exports_to_the_codes_that_it_gave(folder, tmp_path):
    run = shutil.copytree(folder, tmp_path / folder.name)
    old = Recognizer(next(run.glob("export/*.tflite")))
    features = np.random.default_rng(0).normal(size=(90, old.metadata.front_end.size))
    clips = [f"clips={SENTENCE}"] if folder.name == "hub" else []
    new = Recognizer(export(run, "max_clips=1", *clips).file)
    was, now = (each.logits(features.astype(np.float32)) for each in (old, new))
    # The second release's 4-bit files were up to a code off their run in each layer.
    steps = 2.02 * (folder.name == "narrow") * np.diff(np.unique(was)).min()
    assert len(np.unique(was)) > 20 and np.abs(now - was).max() <= steps
    assert dataclasses.replace(new.metadata, scheme=old.metadata.scheme) == old.metadata
