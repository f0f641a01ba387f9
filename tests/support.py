"""Helpers that several test files share."""

import csv
import io
import json
import re
from pathlib import Path

import numpy as np
import soundfile

from w2l.assets import asset
from w2l.cli.hydra_commands import compose
from w2l.config import ExportConfig, RunConfig
from w2l.runs.folder import RunFolder
from w2l.runtime import read_audio

ROOT = Path(__file__).parent.parent
SENTENCE = asset("data/sentence.opus")
DIGITS, DIGITS_TEXT = asset("data/test/espeak-max-02.opus"), "five two one"

# One of each kind of block, and small enough to train in seconds.
BLOCKS = (
    "model.blocks=[{channels:24,kernel:5,stride:3},"
    "{channels:24,kernel:3,dilation:2,residual:true,delay:2},"
    "{channels:24,kernel:3,dilation:2,separable:true}]"
)
QUICK = [
    "experiment=smoke",
    BLOCKS,
    "model.look_ahead=6",
    "data.max_clips=12",
    "train.batch_seconds=8",
    "train.float_steps=10",
    "train.log_every=5",
    "train.checkpoint_every=5",
]
PLAIN = [*QUICK, "model.blocks=[{channels:16,kernel:9,stride:3}]", "train.quant_steps=10"]


def run_config(*overrides):
    return compose(RunConfig, "train", overrides)


def train(folder, *overrides, base=QUICK):
    from w2l.training.run import train

    train(run_config(*base, f"run_dir={folder}", *overrides))
    return folder


def export(folder, *overrides):
    from w2l.export.pipeline import export_run

    return export_run(compose(ExportConfig, "export", [f"run_dir={folder}", *overrides]))


def final_variables(folder):
    return RunFolder(folder).latest_checkpoint().variables


def range_rows(folder):
    with (folder / "ranges.csv").open() as file:
        return list(csv.DictReader(file))


def write_noise(path, seconds=1.0, rate=16000, seed=0, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    samples = np.random.default_rng(seed).normal(0, 0.05, round(seconds * rate))
    soundfile.write(path, samples, rate, **options)
    return path


def encoded(subtype, container, endian="LITTLE"):
    """The spoken digits, with 16 bits of precision, as the bytes of a file or a pipe."""
    samples, file = np.rint(read_audio(DIGITS)[0] * 32767) / 32768, io.BytesIO()
    soundfile.write(file, np.pad(samples, (16000, 24000)), 16000, subtype, endian, container)
    return file.getvalue()


def write_manifest(path, rows):
    path.write_text("".join(json.dumps(row, default=str) + "\n" for row in rows))
    return path


def assert_one_error_line(result, *fragments):
    status, _, err = result
    assert status != 0
    assert len(err.splitlines()) == 1, err
    assert err.startswith("error: ")
    for fragment in fragments:
        assert str(fragment) in err


def run_examples(page):
    """Execute the Python blocks of a docs page in order, and return the names they define."""
    names = {}
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    exec(compile("\n".join(blocks), page, "exec"), names)
    return names
