import errno
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from tests.support import PLAIN, assert_one_error_line, final_variables, train
from w2l.runs import archives
from w2l.runs.folder import RunFolder
from w2l.training.loop import Stopped
from w2l.training.recorder import Recorder

RUN = [*PLAIN, "quant.distill=0.5"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(tmp_path_factory.mktemp("unbroken") / "run", base=RUN)


def assert_same_run(one, other):
    ours, theirs = final_variables(one), final_variables(other)
    assert ours.keys() == theirs.keys()
    for name in ours:
        assert np.array_equal(ours[name], theirs[name]), name
    assert (one / "ranges.csv").read_text() == (other / "ranges.csv").read_text()


def test_signals_save_and_stop_on_both_sides_of_quantization(tmp_path, unbroken, monkeypatch):
    advance, stops = Recorder.advance, {6: signal.SIGINT, 9: signal.SIGTERM, 12: signal.SIGTERM}

    def signalling(self, step, *rest):
        if step in stops:
            os.kill(os.getpid(), stops[step])
        advance(self, step, *rest)

    monkeypatch.setattr(Recorder, "advance", signalling)
    for step in (7, 10, 13):
        with pytest.raises(Stopped, match=f"step {step}"):
            train(tmp_path, base=RUN)
        assert RunFolder(tmp_path).latest_checkpoint().step == step
    assert_same_run(train(tmp_path, base=RUN), unbroken)


@pytest.mark.slow
def test_a_killed_process_frees_its_folder_and_resumes(cli, tmp_path, unbroken):
    arguments = ["train", *RUN, f"run_dir={tmp_path}"]
    with subprocess.Popen([sys.executable, "-m", "w2l", *arguments]) as process:
        while not list(tmp_path.glob("checkpoints/step-*")):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGSTOP)
        second = cli(*arguments)
        process.kill()
    assert_one_error_line(second, "another process is training")
    assert_same_run(train(tmp_path, base=RUN), unbroken)


def test_a_half_written_checkpoint_falls_back_to_the_one_before(cli, tmp_path, unbroken):
    run = shutil.copytree(unbroken, tmp_path / "run")
    newest = max(run.glob("checkpoints/step-*"))
    newest.write_bytes(newest.read_bytes()[:5000])
    with (run / "ranges.csv").open("a") as file:
        file.write("1")
    status, out, err = cli("train", *RUN, f"run_dir={run}")
    assert status == 0 and "Resuming at step 15" in out and "falling back" in err
    assert_same_run(run, unbroken)


@pytest.mark.slow
def test_a_full_disk_loses_nothing(cli, tmp_path, unbroken, monkeypatch):
    savez = np.savez

    def fill_up(file, **arrays):
        if "000000015" in file.name:
            file.write(b"PK")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        savez(file, **arrays)

    with monkeypatch.context() as patch:
        patch.setattr(archives.np, "savez", fill_up)
        assert_one_error_line(cli("train", *RUN, f"run_dir={tmp_path}"), "free some space")
    assert not list(tmp_path.rglob("*.partial"))
    assert_same_run(train(tmp_path, base=RUN), unbroken)


@pytest.mark.parametrize(
    "change, named",
    [
        ("data.alphabet= abc", "data.alphabet"),
        ("features.mel_bands=32", "features.mel_bands=40, not 32"),
        ("data.train=demo/test.jsonl", "other audio or transcripts"),
    ],
)
def test_a_changed_run_is_refused_with_the_difference(cli, tmp_path, unbroken, change, named):
    run = shutil.copytree(unbroken, tmp_path / "run")
    max(run.glob("checkpoints/step-*")).unlink()
    assert_one_error_line(cli("train", *RUN, f"run_dir={run}", change), named)


def test_a_finished_run_is_never_overwritten(cli, unbroken):
    before = {path: path.stat().st_mtime_ns for path in unbroken.rglob("*")}
    status, out, _ = cli("train", *RUN, f"run_dir={unbroken}")
    assert status == 0 and "is finished" in out
    assert_one_error_line(cli("train", *RUN, f"run_dir={unbroken}", "seed=1"), "seed=0, not 1")
    assert {path: path.stat().st_mtime_ns for path in unbroken.rglob("*")} == before


def test_a_folder_of_other_files_is_not_taken_over(cli, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    assert_one_error_line(cli("train", *RUN, f"run_dir={tmp_path}"), "holds other files")
    assert (tmp_path / "config.yaml").read_text() == "mine"


@pytest.mark.slow
def test_job_two_of_a_sweep_equals_that_job_alone(cli, tmp_path, unbroken, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("train", "--multirun", *RUN, "seed=1,0")[0] == 0
    first, second = sorted(tmp_path.glob("runs/sweep_*/[0-9]"))
    assert_same_run(second, unbroken)
    assert (first / "ranges.csv").read_text() != (second / "ranges.csv").read_text()
    assert RunFolder.latest().path.resolve() == second
    assert RunFolder.create_new().path != RunFolder.create_new().path
