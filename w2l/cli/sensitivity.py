"""`w2l sensitivity`."""

import json
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

from w2l.cli.tables import print_table
from w2l.runs.folder import RunFolder
from w2l.training.sensitivity import measure


def run(options: Namespace) -> int:
    found = measure(RunFolder(Path(options.run_dir)))
    whole, costs, report = found.dev, found.costs, found.report
    if options.json:
        figures: dict[str, object] = {
            "loss": whole.loss,
            "wer": whole.score.wer,
            "snr_db": report.snr_db,
        }
        figures |= {key: [x._asdict() for x in getattr(report, key)] for key in ("worst", "advice")}
        print(json.dumps(figures | {"quantizers": [asdict(cost) for cost in costs]}))
        return 0
    print(f"Dev loss {whole.loss:.4f}, WER {whole.score.wer:.2%}. What each rounding costs:\n")
    rows = [[c.name, c.bits, f"{c.loss:+.4f}", f"{100 * c.wer:+.2f}"] for c in costs]
    print_table(["quantizer", "bits", "loss", "WER points"], rows)
    print(f"\n{report}")
    if report.advice:
        print("In a run, those settings are quant.keep_float and quant.bits.")
    if narrow := next((cost for cost in costs if cost.bits < 8), None):
        print(f"\nTo leave the costliest one wide, train with '+quant.bits={{{narrow.name}:8}}'.")
    return 0
