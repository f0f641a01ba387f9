"""What learning without labels gains on a hub model, for speakers that it never heard."""

import warnings
from pathlib import Path

from w2l.quant.conversion.sources import source_of

from benchmarks.common import arguments
from benchmarks.published import halves
from benchmarks.wav2vec2 import normalised
from w2l.cli.tables import print_table
from w2l.quant import quantize
from w2l.quant.learning.matching import match
from w2l.quant.quality.fidelity import Judge

CLIPS, SECONDS = 96, 3


def main() -> None:
    parser = arguments(__doc__, an4=False)
    parser.add_argument("folder", type=Path, help="from examples/hub_to_onnx.py")
    parser.add_argument("speech", type=Path, help="a part of LibriSpeech")
    parser.add_argument("--steps", type=int, default=72)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    ours, others = ([normalised(x) for x in xs] for xs in halves(options.speech, SECONDS, CLIPS))
    model = quantize(options.folder / "model.onnx", ours, "w8a8")
    examples, unheard = (source_of(model).examples(x).sized_for(model) for x in (ours, others))
    judges = Judge(model, examples.split()[1]), Judge(model, unheard)
    rows = [["calibrated", *(f"{judge():.2f} dB" for judge in judges)]]
    match(model, examples, judges[0], options.steps, options.work / "learning")
    rows.append([f"after {options.steps} steps", *(f"{judge():.2f} dB" for judge in judges)])
    print_table(["", "held back", "other speakers"], rows)


if __name__ == "__main__":
    main()
