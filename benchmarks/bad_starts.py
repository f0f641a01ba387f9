"""Quantize the trained AN4 model from a calibrated start, from 0..1, and from 20 times too wide."""

import json

import numpy as np

from benchmarks.common import an4_overrides, arguments, first_and_last_ranges, w2l
from w2l.cli.tables import print_table

STARTS = {"calibrated": [], "unit": ["quant.init=unit"], "wide": ["quant.init_scale=20"]}
SETTINGS = ["init_from=an4", "train.float_steps=0", "train.quant_steps=300"]


def main() -> None:
    options = arguments(__doc__).parse_args()
    widths, rows = {}, []
    for name, start in STARTS.items():
        run = options.work / f"bad_starts/{name}"
        w2l("train", *an4_overrides(options.an4), *SETTINGS, *start, f"run_dir={run}")
        w2l("export", f"run_dir={run}")
        first, last = (np.ptp(list(r.values()), axis=1) for r in first_and_last_ranges(run))
        widths[name] = last
        wer = json.loads((run / "export/u8.json").read_text())["scores"]["file"]["wer"]
        rows.append([name, *(span(w / widths["calibrated"]) for w in (first, last)), f"{wer:.2%}"])
    print_table(["start", "width at the start", "width at the end", "test WER of the file"], rows)
    print(f"\nFinal widths, from 0..1 over from too wide: {span(widths['unit'] / widths['wide'])}")


def span(ratios: np.ndarray) -> str:
    return f"{ratios.min():.2f} to {ratios.max():.2f}"


if __name__ == "__main__":
    main()
