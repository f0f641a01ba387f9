"""The cells of a study: each rule and width, at the learning rate that suits it."""

import functools
import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

from benchmarks.study import report
from benchmarks.study.material import Result
from w2l.files import write_atomically

RULES = ("frozen", "ema", "clipped", "learned")  # "frozen" is not trained: calibration only

Method = Callable[[float, int], Result]  # from a learning rate and a seed


class Results:
    """Every finished cell, kept in one file."""

    def __init__(self, path: Path, seeds: Sequence[int] = range(3)) -> None:
        self._path, self._seeds = path, seeds
        self._cells = json.loads(path.read_text()) if path.exists() else {}

    def tuned(self, name: str, make: Callable[[], Method], rates: Sequence[float]) -> report.Row:
        """Every seed at the rate that gives the first seed its lowest dev WER."""
        make = functools.cache(make)

        def cell(rate: float, seed: int) -> Result:
            key = f"{name}, rate {rate:g}, seed {seed}"
            if key not in self._cells:
                self._cells[key] = asdict(make()(rate, seed))
                write_atomically(self._path, json.dumps(self._cells, indent=1))
                print(f"{key}: dev WER {self._cells[key]['dev_wer']:.1%}", file=sys.stderr)
            return Result(**self._cells[key])

        best = min(rates, key=lambda rate: cell(rate, self._seeds[0]).dev_wer)
        return report.Row(best, [cell(best, seed) for seed in self._seeds])


def scheme(rule: str, bits: int) -> list[str]:
    widths = [f"quant.weight_bits={bits}", f"quant.activation_bits={bits}"]
    return [f"quant={'u8' if bits == 8 else 'low_bits'}", f"quant.rule={rule}", *widths]
