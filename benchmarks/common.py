"""What several benchmarks share."""

import argparse
import csv
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from w2l.cli.hydra_commands import compose
from w2l.config import RunConfig
from w2l.corpus.manifest import Manifest
from w2l.corpus.splitting import choose_splits
from w2l.runtime import read_audio
from w2l.runtime.audio.reading import Samples
from w2l.runtime.timing import Audio

W2L = [sys.executable, "-m", "w2l"]


def arguments(description: str | None, an4: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    if an4:
        parser.add_argument("an4", type=Path, help="a clone of github.com/cmusphinx/an4")
    parser.add_argument(
        "--work", type=Path, default=Path("runs/benchmarks"), help="finished runs here are reused"
    )
    return parser


def an4_overrides(root: Path) -> list[str]:
    return ["experiment=an4", f"data.root={root}"]


def an4_split(root: Path, split: str) -> Manifest:
    return choose_splits(compose(RunConfig, "train", an4_overrides(root)).data)[split]


def load_clips(manifest: Manifest) -> tuple[list[Audio], list[str]]:
    clips = [read_audio(u.audio, u.offset, u.duration) for u in manifest.utterances]
    return clips, [" ".join(u.text.lower().split()) for u in manifest.utterances]


@dataclass(frozen=True)
class Usage:
    seconds: float
    megabytes: float  # the peak resident memory


def w2l(*arguments: object) -> Usage:
    """Run a command in a fresh process, whose output goes to standard error."""
    start = time.perf_counter()
    process = subprocess.Popen([*W2L, *map(str, arguments)], stdout=sys.stderr)
    usage = measured(process)
    return Usage(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6)


def measured(process: subprocess.Popen[bytes]) -> Any:
    """Wait for it, and return what it used."""
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{process.args!r} failed")
    return usage


def peak_megabytes(process: Any) -> float:
    """Of one that is still running. Its rusage would count the memory of its parent too."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def first_and_last_ranges(run: Path) -> list[dict[str, tuple[float, float]]]:
    with (run / "ranges.csv").open() as file:
        rows = list(csv.DictReader(file))
    return [
        {row["name"]: (float(row["min"]), float(row["max"])) for row in rows if row["step"] == step}
        for step in (rows[0]["step"], rows[-1]["step"])
    ]


def sphinx_text(decoder: Any, samples: Samples) -> str:
    decoder.start_utt()
    decoder.process_raw(to_pcm(samples), full_utt=True)
    decoder.end_utt()
    return decoder.hyp().hypstr if decoder.hyp() else ""


def to_pcm(samples: Samples) -> bytes:
    return np.rint(samples * 32768).clip(-32768, 32767).astype("<i2").tobytes()
