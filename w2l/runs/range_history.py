"""`ranges.csv`: every range at every logged step. TensorBoard keeps only a sample of them."""

import os
from collections.abc import Mapping
from dataclasses import astuple, fields
from pathlib import Path

from w2l.files import write_atomically
from w2l.quant.charts.statistics import RangeFit

HEADER = ",".join(["step", "name", *(field.name for field in fields(RangeFit))]) + "\n"


def rewind(path: Path, last_step: int) -> None:
    """Drop what was written after `last_step`, a half-written row included."""
    lines = path.read_text(errors="replace").splitlines(keepends=True) if path.exists() else []
    rows = [line for line in lines if line.endswith("\n") and line.split(",")[0].isdecimal()]
    kept = [row for row in rows if int(row.split(",")[0]) <= last_step]
    write_atomically(path, HEADER + "".join(kept))


def append(path: Path, step: int, fits: Mapping[str, RangeFit]) -> None:
    with path.open("a") as file:
        for name, fit in fits.items():
            # Nine digits give a float32 back exactly.
            file.write(f"{step},{name}," + ",".join(f"{v:.9g}" for v in astuple(fit)) + "\n")
        file.flush()
        os.fsync(file.fileno())  # rows must reach the disk before the checkpoint that follows them
