"""Three bits with learned ranges, ten times the study's steps and a weight range per channel."""

import tempfile

from benchmarks.common import an4_overrides, arguments
from benchmarks.study.material import SETTINGS, Material
from benchmarks.study.rules import Tuner
from w2l.allocator import keep_freed_memory
from w2l.cli.hydra_commands import compose
from w2l.config import RunConfig

CHANGES = ["quant=low_bits", "quant.per_channel=true", "train.quant_steps=2000"]
RATE = 1e-3


def main() -> None:
    an4 = arguments(__doc__).parse_args().an4
    keep_freed_memory()
    config = compose(RunConfig, "train", [*an4_overrides(an4), *SETTINGS, *CHANGES])
    with tempfile.TemporaryFile() as scratch:
        material = Material(config, scratch)
        results = {
            "float": material.result(material.float_logits),
            "3 bits": Tuner(material, config.quant)(RATE, seed=0),
        }
    for name, result in results.items():
        print(f"{name}: dev WER {result.dev_wer:.2%}, test WER {result.test_wer:.2%}")


if __name__ == "__main__":
    main()
