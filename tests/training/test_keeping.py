"""No run is lost: not to a damaged folder, a second start, or more steps."""

import itertools
import logging
import random
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import w2l
from tests.support import (
    PLAIN,
    assert_one_error_line,
    export,
    final_variables,
    run_config,
    train,
)
from w2l.errors import InputError
from w2l.quant import Mode, quantizers
from w2l.runs.archives import read_archive, write_archive
from w2l.runs.folder import RunFolder, read_float_model
from w2l.runs.models import load_quantized, model_with
from w2l.runtime import Recognizer
from w2l.training.starting import adopt_start

RUN = [*PLAIN, "quant.distill=0.5", "train.eval_every=5"]
FILES = ["config.yaml", "run.json", "ranges.csv", ".lock", "checkpoints", "tensorboard"] + [
    f"checkpoints/{name}.npz" for name in ("float", "best", "warm-up", "step-000000015")
]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return train(tmp_path_factory.mktemp("finished") / "run", base=RUN)


@pytest.fixture
def run(tmp_path, finished):
    return shutil.copytree(finished, tmp_path / "run")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def same_variables(one, other):
    theirs = final_variables(other)
    return all(np.array_equal(value, theirs[name]) for name, value in final_variables(one).items())


def lock(monkeypatch, locked):
    """Root can read anything, so permissions are played by the two calls that would meet them."""
    for method in ("open", "iterdir"):
        real = getattr(Path, method)

        def guarded(path, *args, _real=real, **kwargs):
            if locked in (path, *path.parents):
                raise PermissionError(13, "Permission denied", str(path))
            return _real(path, *args, **kwargs)

        monkeypatch.setattr(Path, method, guarded)


@pytest.mark.slow
@pytest.mark.parametrize("harm", ["damage", "remove", "lock"])
@pytest.mark.parametrize("name", FILES)
def test_training_resumes_correctly_or_refuses_and_changes_nothing(
    cli, run, finished, monkeypatch, name, harm
):
    (run / "checkpoints/step-000000020.npz").unlink()
    rng = random.Random(name)
    for path in list((run / name).iterdir()) if (run / name).is_dir() else [run / name]:
        if harm == "remove":
            path.unlink()
        elif harm == "damage" and (content := bytearray(path.read_bytes())):
            content[rng.randrange(len(content))] ^= 1
            path.write_bytes(content)
    before = contents(run)
    with monkeypatch.context() as patch:
        lock(patch, run / name if harm == "lock" else None)
        result = cli("train", *RUN, f"run_dir={run}")
    if result[0]:
        assert_one_error_line(result)
        assert contents(run) == before
    else:
        assert "Resuming at step 15" in result[1] and same_variables(run, finished)


@pytest.mark.parametrize(
    "harm, cause",
    [("newer", "upgrade"), ("junk", "damaged"), ("gone", "missing"), ("locked", "denied")],
)
def test_a_finished_run_with_no_usable_checkpoint_is_not_trained_over(
    cli, run, monkeypatch, harm, cause
):
    for path in RunFolder(run).checkpoint_files():
        if harm == "newer":
            write_archive(path, *read_archive(path), version=99)
        elif harm == "junk":
            path.write_bytes(b"")
    if harm == "gone":
        shutil.rmtree(run / "checkpoints")
        (run / ".trained").unlink()  # as in a folder of the first release
    before = contents(run)
    with monkeypatch.context() as patch:
        lock(patch, run / "checkpoints/step-000000020.npz" if harm == "locked" else None)
        assert_one_error_line(cli("train", *RUN, f"run_dir={run}"), cause)
    assert contents(run) == before


def test_any_changed_byte_of_a_zip_directory_is_harmless_or_falls_back(run, caplog):
    caplog.set_level(logging.ERROR)
    newest, folder = run / "checkpoints/step-000000020.npz", RunFolder(run)
    content, whole, steps = newest.read_bytes(), folder.latest_checkpoint().variables, set()
    for place in random.Random(0).sample(range(content.index(b"PK\1\2"), len(content)), 120):
        newest.write_bytes(content[:place] + bytes([content[place] ^ 0x41]) + content[place + 1 :])
        found = folder.latest_checkpoint()
        steps.add(found.step)
        if found.step == 20:
            np.testing.assert_equal(found.variables, whole)
    assert steps == {15, 20}


def test_init_from_gives_what_a_run_with_no_float_steps_learned(int8_run):
    start = adopt_start(run_config(f"init_from={int8_run}"))[1]
    folder = RunFolder(int8_run)
    exported = folder.read_checkpoint(folder.best).variables
    assert np.array_equal(start.weights["letters_conv/kernel"], exported["letters_conv/kernel"])


def test_init_from_gives_narrow_kernels_as_the_run_rounded_them(tmp_path, u8_run):
    run = train(tmp_path / "run", "quant=w2", f"init_from={u8_run}", "train.float_steps=0")
    start, (model, _) = (
        adopt_start(run_config(f"init_from={run}"))[1],
        load_quantized(RunFolder(run)),
    )
    plain = model_with(start, run_config().quant, Mode.FLOAT)
    features = np.random.default_rng(0).normal(size=(2, 60, model.feature_count)).astype("float32")
    for quantizer in quantizers(model):
        quantizer.mode = Mode.FLOAT if quantizer.bits == 8 else Mode.QUANTIZE
    np.testing.assert_allclose(plain(features), model(features), atol=1e-4)


def test_distilling_from_nothing_is_refused(cli):
    assert_one_error_line(
        cli("train", "quant.distill=1", "train.float_steps=0"), "needs a float model"
    )


@pytest.mark.slow
def test_a_closed_pipe_does_not_stop_training(tmp_path):
    command = [sys.executable, "-m", "w2l", "train", *RUN, f"run_dir={tmp_path}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
    assert process.returncode == 0 and RunFolder(tmp_path).latest_checkpoint().step == 20


def test_a_bad_value_under_the_joblib_launcher_gets_one_line(tmp_path):
    sweep = ["--multirun", "hydra/launcher=joblib", "quant.weight_bits=9,10"]
    result = subprocess.run(
        [sys.executable, "-m", "w2l", "train", *sweep], capture_output=True, text=True, cwd=tmp_path
    )
    assert_one_error_line((result.returncode, "", result.stderr), "between 2 and 8")


@pytest.mark.parametrize(
    "more, resumed", [("train.quant_steps=15", 20), ("train.float_steps=15", 10)]
)
def test_more_steps_continue_a_finished_run_and_keep_what_it_had(cli, run, finished, more, resumed):
    status, out, _ = cli("train", *RUN, f"run_dir={run}", more)
    assert status == 0 and f"Resuming at step {resumed}" in out
    assert RunFolder(run).latest_checkpoint().step == 25
    (kept,) = (run / "earlier").iterdir()
    assert same_variables(kept, finished) and not same_variables(run, finished)
    kernels = (read_float_model(str(each)).weights["letters_conv/kernel"] for each in (run, kept))
    assert np.array_equal(*kernels) == (resumed == 20)
    assert_one_error_line(cli("train", *RUN, f"run_dir={run}"), "_steps=15, not 10")


def test_the_best_dev_checkpoint_is_kept_and_can_be_exported(tmp_path, monkeypatch):
    rates = iter([0.1, 0.1, 0.6, 0.5, 0.7])
    monkeypatch.setattr("w2l.training.evaluation.ranking_rate", lambda *_: next(rates))
    run = train(tmp_path / "run", base=RUN)
    assert export(run, "max_clips=1").step == 15
    assert Recognizer(run).metadata.scheme == "u8"


@pytest.mark.slow
def test_a_byte_budget_gives_one_mixed_file_that_fits(tmp_path):
    options = ["init_from=an4", "train.float_steps=0", "train.quant_steps=1", "data.max_clips=4"]
    with pytest.raises(InputError, match="raise quant.budget_bytes"):
        train(tmp_path / "none", *options, "quant.budget_bytes=100000", base=PLAIN)
    run = train(tmp_path / "run", *options, "quant.budget_bytes=800000", base=PLAIN)
    report = export(run, "export=int8_stream", "max_clips=1")
    assert report.scheme == "w4" and 740_000 < report.size_bytes <= 800_000
    assert {quantizer.bits for quantizer in quantizers(w2l.load_model(run))} == {4, 8}


def test_the_time_left_does_not_count_a_long_start(tmp_path, monkeypatch, caplog):
    clock = itertools.chain([0], itertools.repeat(3600))
    monkeypatch.setattr("w2l.training.pace.time", SimpleNamespace(monotonic=clock.__next__))
    with caplog.at_level(logging.INFO, "w2l"):
        train(tmp_path / "run", base=RUN)
    estimates = [line for line in caplog.messages if line.endswith(" left.")]
    assert len(estimates) > 1 and all("about 0:0" in line for line in estimates)
