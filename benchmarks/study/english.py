"""The study of rules on the English model, with one seed and fewer steps. It resumes."""

import functools
import sys
import tempfile
from pathlib import Path

from benchmarks.common import arguments
from benchmarks.study.material import Material
from benchmarks.study.report import LABELS
from benchmarks.study.results import RULES, Results, scheme
from benchmarks.study.rules import Tuner
from w2l.allocator import keep_freed_memory
from w2l.cli.console import run_command
from w2l.cli.hydra_commands import compose
from w2l.cli.tables import print_table
from w2l.config import RunConfig

SETTINGS = ["experiment=english", "train.quant_steps=150", "train.batch_seconds=16"]
CLIPS = {"dev": 40, "test": 131}
RATES = (
    3e-4,
    1e-3,
    4e-3,
)  # for LAMB; they are tried once, with `clipped` at 4 bits
BAD_STARTS = {"0..1": {"init": "unit"}, "20 times too wide": {"init_scale": 20}}


def main() -> int:
    parser = arguments(__doc__, an4=False)
    parser.add_argument("data", type=Path, help="the folder that models/english_data.py wrote")
    parser.add_argument("test", type=Path, help="LibriSpeech's test-clean")
    options = parser.parse_args()
    keep_freed_memory()
    settings = [*SETTINGS, f"data.root={options.data}", f"data.test={options.test}"]
    settings += ["data.max_clips=600"]
    results, wers = Results(options.work / "study/english.json", seeds=[0]), {}
    with tempfile.TemporaryFile() as scratch:
        material = Material(compose(RunConfig, "train", settings), scratch, CLIPS)

        @functools.lru_cache(1)
        def tuner(rule: str, bits: int) -> Tuner:
            quant = compose(RunConfig, "train", [*settings, *scheme(rule, bits)]).quant
            return Tuner(material, quant, with_file=False)

        rates: tuple[float, ...] = RATES
        for bits in (4, 3):
            for rule in sorted(RULES, key=lambda rule: rule != "clipped"):
                make = functools.partial(tuner, rule, bits)
                row = results.tuned(
                    f"{rule}, {bits} bits", make, [0] if rule == "frozen" else rates
                )
                rates, wers[rule, f"{bits} bits"] = (row.rate,) if row.rate else rates, row
        for rule in ("learned", "clipped"):
            for name, start in BAD_STARTS.items():
                wers[rule, name] = results.tuned(
                    f"{rule}, from {name}",
                    lambda rule=rule, start=start: functools.partial(tuner(rule, 8), **start),  # type: ignore[misc]
                    [0],
                )
    columns = list(dict.fromkeys(column for _, column in wers))
    cells = {key: f"{row.percent('test_wer')[0]:.1f}" for key, row in wers.items()}
    print(f"Float: {material.result(material.float_logits).test_wer:.1%}; rate {rates[0]:g}\n")
    print_table(
        ["rule", *columns],
        [[LABELS.get(rule, rule), *(cells.get((rule, c), "") for c in columns)] for rule in RULES],
    )
    return 0


if __name__ == "__main__":
    sys.exit(run_command(main))
