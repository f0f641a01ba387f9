"""`format1/` was written by the first release. Every later one must open it: never remake it."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import w2l
from tests.support import assert_one_error_line, export
from w2l.errors import InputError
from w2l.runs.archives import read_archive
from w2l.runs.folder import RunFolder, read_float_model
from w2l.runtime import Recognizer
from w2l.training.run import train

OLD_RUN = Path(__file__).parent / "format1"
FEATURES = np.random.default_rng(0).normal(size=(90, 40)).astype(np.float32)


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(OLD_RUN, tmp_path / "run")


def test_a_version_1_run_loads_and_exports_as_its_own_file(run):
    old = Recognizer(OLD_RUN / "export/int8.tflite").logits(FEATURES)
    assert len(np.unique(old)) > 50
    assert np.array_equal(w2l.load_model(run)(FEATURES[None])[0], old)
    assert np.array_equal(Recognizer(export(run, "max_clips=1").file).logits(FEATURES), old)
    assert read_float_model(str(run)).weights.keys() >= {"letters_conv/kernel"}


def test_a_version_1_run_resumes(run):
    folder = RunFolder(run)
    finished = folder.latest_checkpoint()
    max(run.glob("checkpoints/step-*")).unlink()
    train(replace(folder.read_setup()[0], run_dir=str(run)))
    assert folder.latest_checkpoint().step == finished.step
    names = folder.latest_checkpoint().variables
    assert {name for name in names if not name.startswith("watch/")} == finished.variables.keys()


def test_a_newer_run_folder_asks_for_an_upgrade(cli, run):
    info = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(info | {"format_version": 5}))
    assert_one_error_line(cli("export", f"run_dir={run}"), "format version 5", "upgrade")


def test_a_pickle_in_an_archive_is_never_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    np.savez(tmp_path / "a.npz", note=np.array([Trap()], object))
    with pytest.raises(InputError, match="damaged"):
        read_archive(tmp_path / "a.npz")
    assert not (tmp_path / "ran").exists()
