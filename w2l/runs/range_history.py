"""`ranges.csv`: every range at every logged step. TensorBoard keeps only a sample of them."""

import contextlib
import csv
import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import astuple, fields
from pathlib import Path

from w2l.config import QuantConfig
from w2l.files import write_atomically
from w2l.quant.charts.statistics import RangeFit
from w2l.quant.layers.base import every_op

HEADER = ",".join(["step", "name", *(field.name for field in fields(RangeFit))]) + "\n"
TRY_LONGER = "try quant.rule=learned with more train.quant_steps, or quant.init=calibrate."
CLIPS = "these ranges cut off many of their values: {}; " + TRY_LONGER
WASTES = "these ranges use under a quarter of their codes: {}; " + TRY_LONGER
STUCK = (
    "these ranges never moved: {}; try quant.rule=learned with quant.range_rate above 0, and "
    "check that their layers are not frozen or dead."
)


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


def advice(path: Path, quant: QuantConfig) -> list[str]:
    """A line for each way in which ranges ended badly, with their names and what to try."""
    with path.open(errors="replace") as file:
        rows = list(csv.DictReader(file))
    first = {row["name"]: row for row in reversed(rows)}
    coarse = min(quant.weight_bits, quant.activation_bits, *quant.bits.values()) < 6
    # Coarse grids are meant to clip, and so are the logits of unlikely letters, which come last.
    excused = {row["name"] for row in (rows if coarse or quant.has_narrow_kernels else rows[-1:])}
    faults, fixed = defaultdict(list), {op.fixed_range for op in every_op()}
    for name, row in {row["name"]: row for row in rows}.items():
        with contextlib.suppress(TypeError, ValueError):  # a row that someone has edited
            fit = RangeFit(*(float(row[field.name]) for field in fields(RangeFit)))
            if (fit.min, fit.max) in fixed:  # a gate's range is the one that TFLite wants
                continue
            used = max(fit.observed_max, 0) - min(fit.observed_min, 0)
            ends = [(each["min"], each["max"]) for each in (first[name], row)]
            if fit.clipped_share > 0.05 and name not in excused:
                faults[CLIPS].append(f"{name} ({fit.clipped_share:.0%})")
            if used < (fit.max - fit.min) / 4:
                faults[WASTES].append(name)
            if ends[0] == ends[1] and quant.rule != "frozen" and not quant.has_narrow_kernels:
                faults[STUCK].append(name)
    return [
        text.format(", ".join(names[:8]) + (f" and {len(names) - 8} more" if names[8:] else ""))
        for text, names in faults.items()
    ]
