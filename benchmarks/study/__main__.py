"""Compare the range rules at each bit width, and TensorFlow's own tools at 8 bits. It resumes."""

import functools
import sys
import tempfile

from benchmarks.common import an4_overrides, arguments
from benchmarks.study import peers, report
from benchmarks.study.material import SETTINGS, Material
from benchmarks.study.results import RULES, Results, scheme
from benchmarks.study.rules import Tuner
from w2l.allocator import keep_freed_memory
from w2l.cli.console import run_command
from w2l.cli.hydra_commands import compose
from w2l.config import RunConfig

RATES = {8: (3e-5, 3e-4), 4: (3e-4, 1e-3), 3: (3e-4, 1e-3, 3e-3), 2: (1e-3, 2e-3, 4e-3)}
TOOLKIT_RATES = (1e-5, 1e-4, 1e-3)  # for Adam, where ours are for Muon


def main() -> int:
    parser = arguments(__doc__)
    parser.add_argument("--bits", type=int, nargs="+", choices=RATES, default=[*RATES])
    options = parser.parse_args()
    keep_freed_memory()
    settings = [*an4_overrides(options.an4), *SETTINGS]
    results = Results(options.work / "study/cells.json")
    with tempfile.TemporaryFile() as scratch:
        material = Material(compose(RunConfig, "train", settings), scratch)
        rules = {}
        for bits in options.bits:
            for rule in RULES:
                quant = compose(RunConfig, "train", [*settings, *scheme(rule, bits)]).quant
                tuner = functools.partial(Tuner, material, quant)
                tried = [0.0] if rule == "frozen" else RATES[bits]
                rules[rule, bits] = results.tuned(f"{rule}, {bits} bits", tuner, tried)
        files = {}
        if 8 in options.bits:
            files["w2l, `learned`"] = rules["learned", 8]
            files["TensorFlow, post-training"] = results.tuned(
                "post-training", lambda: lambda _, seed: peers.post_training(material, seed), [0.0]
            )
            toolkit = functools.partial(peers.toolkit, material, options.work)
            files["TFMOT"] = results.tuned("TFMOT", lambda: toolkit, TOOLKIT_RATES)
    float_wer = material.result(material.float_logits).test_wer
    report.print_tables(float_wer, rules, files)
    report.plot(float_wer, rules, options.work / "study/study.png")
    return 0


if __name__ == "__main__":
    sys.exit(run_command(main))
