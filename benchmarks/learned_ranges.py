"""WER against bytes for three models: after GPTQ alone, with all learned but the ranges, and with
the ranges too. Files and transcripts are kept, and a second run goes on where the first stopped."""

import itertools
import json
from pathlib import Path

from matplotlib import pyplot

from benchmarks.common import arguments, w2l
from benchmarks.hub_models import word_error_rate
from models.english_data import DEV_SPEAKERS, write_manifest
from w2l.cli.tables import print_table
from w2l.corpus.reading import pick_split, read_splits

WAYS = {"gptq": "GPTQ alone", "frozen": "all learned but the ranges", "learned": "the ranges too"}
SHORT = ["train.quant_steps=2000", "data.max_clips=2000"]  # the whole recipe takes an hour
SIZES = {
    "english": {"small": ["experiment=english_tiny", *SHORT]},
    "wav2vec2": {"small": ["--bytes", "38000000"], "w4": ["--scheme", "dynamic_w4"]},
    "parakeet": {"small": ["--bytes", "200000000"], "w4": ["--scheme", "dynamic_w4"]},
}
Points = dict[tuple[str, str], list[tuple[float, float]]]  # MB and WER, by model and way


def from_hub(folder: Path, speech: Path, path: Path, way: str, size: list[str]) -> Path:
    if not path.exists():
        how = ["--steps", "0"] if way == "gptq" else ["--rule", way]
        used = w2l("quantize", folder, speech, *size, *how, "-o", path)
        path.with_suffix(".json").write_text(json.dumps(vars(used)))
    return path


def from_english(speech: Path, run: Path, way: str, size: list[str]) -> Path:
    """It learns to match the float model, with no use of the transcripts."""
    if not list(run.glob("export/*.tflite")):
        heard = pick_split(read_splits(speech), "all").utterances
        manifest = run.parent / "speech.jsonl"
        write_manifest(manifest, [clip for clip in heard if clip.speaker not in DEV_SPEAKERS])
        how = ["quant.sweep_steps=0", "train.quant_steps=0"] * (way == "gptq")
        how += ["quant.rule=frozen"] * (way == "frozen")
        w2l("train", *size, f"data.root={manifest}", *how, f"run_dir={run}")
        w2l("export", f"run_dir={run}", "max_clips=8")
    return next(run.glob("export/*.tflite"))


def main() -> None:
    parser = arguments(__doc__, an4=False)
    parser.add_argument("speech", type=Path, help="LibriSpeech, with dev-clean and test-clean")
    parser.add_argument("hub", type=Path, help="holds the ONNX folders wav2vec2 and parakeet")
    parser.add_argument("--models", nargs="+", choices=SIZES, default=[*SIZES])
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=[*WAYS])
    parser.add_argument("--made", action="store_true", help="only the files that are there")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    (work := options.work / "learned_ranges").mkdir(parents=True, exist_ok=True)
    points: Points = {}
    rows, examples = [], options.speech / "dev-clean"
    for model, way in itertools.product(options.models, options.ways):
        for name, size in SIZES[model].items():
            place = work / f"{model}-{name}-{way}"
            if options.made and not any(work.glob(f"{place.name}*")):
                continue
            if model == "english":
                file = from_english(examples, place, way, size)
            else:
                folder = options.hub / model
                file = from_hub(folder, examples, place.with_suffix(".tflite"), way, size)
            wer = word_error_rate(file, options.speech, "test-clean", options.work / model)
            points.setdefault((model, way), []).append((file.stat().st_size / 1e6, 100 * wer))
            rows.append([model, WAYS[way], f"{file.stat().st_size:,}", f"{wer:.2%}"])
            print(*rows[-1], flush=True)
    print_table(["model", "way", "bytes", "WER"], rows)
    if options.plot:
        plot(points, options.plot)


def plot(points: Points, path: Path) -> None:
    models = list(dict.fromkeys(model for model, _ in points))
    figure, _ = pyplot.subplots(1, len(models), figsize=(10, 3.4), layout="constrained")
    panels = dict(zip(models, figure.axes, strict=True))
    styles = dict(zip(WAYS, ("C0s:", "C1x--", "C2o-"), strict=True))
    for (model, way), line in points.items():
        panels[model].plot(*zip(*line, strict=True), styles[way], label=WAYS[way], fillstyle="none")
        panels[model].set(title=model, xlabel="file size (MB)")
    figure.axes[0].set(ylabel="greedy WER (%)")
    figure.axes[0].legend()
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    main()
