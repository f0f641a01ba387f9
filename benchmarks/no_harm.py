"""Default quantized steps after calibration: dev scores before and after, and the widest range."""

import csv
import itertools
from collections import defaultdict
from pathlib import Path

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from benchmarks.common import an4_overrides, arguments, w2l
from benchmarks.gated import FEATURES
from w2l.cli.tables import print_table
from w2l.quant.grids.watch import State
from w2l.runs.folder import RunFolder


def widest(run: Path) -> float:
    """Of the activations' last ranges, as a multiple of all that the run has seen."""
    seen, last = defaultdict[str, list[float]](list), {}
    with (run / "ranges.csv").open() as file:
        for row in csv.DictReader(file):
            seen[row["name"]] += [0, float(row["observed_min"]), float(row["observed_max"])]
            last[row["name"]] = float(row["max"]) - float(row["min"])
    saved = getattr(RunFolder(run).latest_checkpoint(), "variables", {})
    for name, (end, side) in itertools.product(last, (("min", -1), ("max", 1))):
        if (state := saved.get(f"watch/{name}/range_{end}")) is not None:
            seen[name].append(side * float(np.max(State(*state).vouched)))
    return max(last[name] / np.ptp(seen[name]) for name in last if not name.endswith("weights"))


def scores(run: Path) -> list[str]:
    events, folder = EventAccumulator(str(run / "tensorboard")).Reload(), RunFolder(run)
    wer = {event.step: event.value for event in events.Scalars("dev/wer")}
    best = folder.read_checkpoint(folder.best).step
    return [*(f"{wer[step]:.2%}" for step in (0, max(wer), best)), f"{widest(run):.2f}"]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("speech", type=Path, help="a corpus of English, for `english`")
    parser.add_argument("--models", nargs="+", default=["an4", "citrinet", "conformer", "english"])
    parser.add_argument("--seeds", type=int, default=3)
    options, rows = parser.parse_args(), []
    stock = [*FEATURES, "data=an4", f"data.root={options.an4}"]
    starts = {
        "an4": [*an4_overrides(options.an4), "init_from=an4"],
        "english": ["init_from=english", "data=custom", f"data.root={options.speech}"],
    }
    for model, seed in ((model, n) for model in options.models for n in range(options.seeds)):
        run = options.work / f"no_harm/{model}{seed}"
        start = starts.get(model, [f"init_from={options.work / model}.keras", *stock])
        w2l(
            "train",
            *start,
            "train.float_steps=0",
            "train.log_every=1",
            f"{seed=}",
            f"run_dir={run}",
        )
        rows.append([model, seed, *scores(run)])
        print(*rows[-1], flush=True)
    print_table(["model", "seed", "calibrated", "last step", "exported", "widest range"], rows)


if __name__ == "__main__":
    main()
