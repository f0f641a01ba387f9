import json
import os
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

from tests.support import PLAIN, final_variables, train
from w2l.runs.folder import RunFolder

# Four rows a batch, which two replicas split evenly.
RUN = [*PLAIN, "train.buckets=1", "data.max_clips=4", "train.batch_seconds=99"]
ONE_STEP = [*RUN, "train.float_steps=1", "train.quant_steps=1"]

LAUNCH = """
import sys, numpy as np, tensorflow as tf
from w2l.cli.main import main
from w2l.training.loop import Loop

if "train.strategy=mirrored" in sys.argv:
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
train, dump = Loop._train, sys.argv[1]

def train_and_dump(self, learner, end):
    assert self.strategy.num_replicas_in_sync == 2
    train(self, learner, end)
    copies = [self.strategy.experimental_local_results(v.value) for v in learner.model.weights]
    np.save(dump, [np.concatenate([np.ravel(v) for v in copy]) for copy in zip(*copies)])

Loop._train = train_and_dump
sys.exit(main(["train", *sys.argv[2:]]))
"""


def launch(dump, overrides, **environment):
    command = [sys.executable, "-c", LAUNCH, str(dump), *overrides]
    return subprocess.Popen(command, env=os.environ | environment)


def launch_workers(folder, overrides):
    addresses = []
    for _ in range(2):
        with socket.create_server(("127.0.0.1", 0)) as server:
            addresses.append(f"127.0.0.1:{server.getsockname()[1]}")
    return [
        launch(
            folder / f"worker{index}.npy",
            [*overrides, "train.strategy=multi_worker", f"run_dir={folder}/run"],
            TF_CONFIG=json.dumps(
                {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}}
            ),
        )
        for index in range(2)
    ]


def finish(processes):
    try:
        return [process.wait(200) for process in processes]
    finally:
        for process in processes:
            process.kill()


def assert_same_step(run, single):
    ours, theirs = final_variables(run), final_variables(single)
    for name in theirs:
        if name.endswith("kernel"):
            np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-3, atol=2e-5, err_msg=name)
        if name.endswith("range_min"):
            # A weight's last bit can flip a code, and so move a later range by part of a grid step.
            # An update moves each end by fifteen of them.
            ends = [name, name.replace("range_min", "range_max")]
            found, wanted = ([each[end] for end in ends] for each in (ours, theirs))
            np.testing.assert_allclose(found, wanted, atol=np.ptp(wanted) / 255 / 2, err_msg=name)


@pytest.fixture(scope="module")
def single(tmp_path_factory):
    return train(tmp_path_factory.mktemp("single") / "run", base=ONE_STEP)


@pytest.mark.slow
@pytest.mark.parametrize("xla", ["train.xla=false", "train.xla=true"])
def test_two_devices_hold_the_same_ranges_and_match_one(tmp_path, single, xla):
    overrides = [*ONE_STEP, xla, "train.strategy=mirrored", f"run_dir={tmp_path}/run"]
    assert finish([launch(tmp_path / "copies.npy", overrides)]) == [0]
    assert np.array_equal(*np.load(tmp_path / "copies.npy"))
    assert_same_step(tmp_path / "run", single)


@pytest.mark.slow
@pytest.mark.parametrize("xla", ["train.xla=false", "train.xla=true"])
def test_two_workers_match_one_and_only_the_chief_writes(tmp_path, single, xla):
    assert finish(launch_workers(tmp_path, [*ONE_STEP, xla])) == [0, 0]
    assert_same_step(tmp_path / "run", single)
    assert len(list(tmp_path.glob("run/tensorboard/*"))) == 1
    assert len((tmp_path / "run/ranges.csv").read_text().splitlines()) == 1 + 2 * 5


@pytest.mark.slow
def test_workers_resume_after_one_is_killed_and_hold_the_same_ranges(tmp_path):
    overrides = [*RUN, "train.quant_steps=60"]
    chief, other = launch_workers(tmp_path, overrides)
    while not any(int(p.stem[5:]) >= 15 for p in tmp_path.glob("run/checkpoints/step-*")):
        assert chief.poll() is None and other.poll() is None
        time.sleep(0.01)
    other.kill()
    assert finish([chief, other])[0] != 0
    assert RunFolder(tmp_path / "run").latest_checkpoint().step < 70

    assert finish(launch_workers(tmp_path, overrides)) == [0, 0]
    assert RunFolder(tmp_path / "run").latest_checkpoint().step == 70
    assert np.array_equal(*(np.load(tmp_path / f"worker{index}.npy") for index in range(2)))
    rows = [line.split(",")[:2] for line in (tmp_path / "run/ranges.csv").read_text().splitlines()]
    assert len(rows) == len(set(map(tuple, rows))) == 1 + 13 * 5
