"""`english` with 4-bit and 2-bit kernels: WER against bytes, and the time of each file."""

import json
import time
from pathlib import Path

from matplotlib import pyplot

from benchmarks.common import arguments, w2l
from benchmarks.material import decoded, logits_of, read_speech
from models.english_data import DEV_SPEAKERS, write_manifest
from w2l.cli.tables import print_table, share
from w2l.corpus.reading import pick_split, read_splits
from w2l.corpus.scoring import score
from w2l.runtime import Recognizer, read_audio

RULES = {"learned": "learned ranges", "frozen": "calibrated ranges"}
SIZES = {
    "4-bit": ["quant.pointwise_bits=4", "data.max_clips=280"],
    "2.3 MB": [
        "quant.budget_bytes=2300000",
        "data.max_clips=1000",
        "train.quant_steps=600",
        "train.quant_learning_rate=0.0005",
    ],
}


def converted(speech: Path, run: Path, *settings: str) -> Path:
    """Each learns to match the float model, with no use of the transcripts."""
    if not (files := list(run.glob("export/*.tflite"))):
        data = ["data=custom", f"data.train={speech}", "data.dev_share=0.02"]
        start = ["init_from=english", "quant=int8", "train.float_steps=0", "train.batch_seconds=16"]
        w2l("train", *start, *data, "quant.range_rate=0.007", *settings, f"run_dir={run}")
        w2l("export", f"run_dir={run}", "max_clips=4")
    return (files or list(run.glob("export/*.tflite")))[0]


def main() -> None:
    parser = arguments(__doc__, an4=False)
    parser.add_argument("librispeech", type=Path, help="holds test-clean and dev-clean")
    parser.add_argument("shipped", type=Path, help="holds english's float.tflite and int8.tflite")
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--rules", nargs="+", choices=RULES, default=list(RULES))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--every", type=int, default=4, help="take every so many clips (4)")
    options = parser.parse_args()
    files = {(kind, ""): options.shipped / f"{kind}.tflite" for kind in ("float", "int8")}
    heard = pick_split(read_splits(options.librispeech / "dev-clean"), "all").utterances
    speech = options.work / "english-speech.jsonl"
    write_manifest(speech, [clip for clip in heard if clip.speaker not in DEV_SPEAKERS])
    for rule in options.rules:
        for size in options.sizes:
            run = options.work / f"english-{size.replace(' ', '')}-{rule}"
            files[size, rule] = converted(speech, run, f"quant.rule={rule}", *SIZES[size])

    clips = read_speech(options.librispeech, dev=False).utterances[:: options.every]
    systems = {key: Recognizer(path) for key, path in files.items()}
    seconds = dict.fromkeys(systems, 0.0)
    for clip in clips[::20]:
        audio = read_audio(clip.audio)
        for key, recognizer in systems.items():
            start = time.process_time()
            recognizer.transcribe(*audio)
            seconds[key] += time.process_time() - start
    rows, points = [], {}
    for key, recognizer in systems.items():
        texts = [decoded(recognizer, each) for each in logits_of(recognizer, clips, options.work)]
        wer = score([clip.text.lower() for clip in clips], texts).wer
        points[key] = len(recognizer.file.content) / 1e6, 100 * wer
        parity = json.loads(files[key].with_suffix(".json").read_text())["parity"]
        equal = share(parity["equal_codes"], parity["codes"]) if key[0] != "float" else ""
        spent = f"{seconds[key] / seconds['int8', '']:.2f}"
        rows.append([*key, f"{len(recognizer.file.content):,}", f"{wer:.2%}", equal, spent])
    print_table(["file", "ranges", "bytes", "WER", "equal codes", "time"], rows)
    if options.plot:
        plot(points, options.plot)


def plot(points: dict[tuple[str, str], tuple[float, float]], path: Path) -> None:
    figure, axes = pyplot.subplots(figsize=(6, 3.6), layout="constrained")
    for (rule, label), style in zip(RULES.items(), ("o-", "x--"), strict=True):
        if line := [point for (_, each), point in points.items() if each == rule]:
            axes.plot(*zip(points["int8", ""], *line, strict=True), style, label=label)
    axes.axhline(points["float", ""][1], color="grey", linewidth=1, label="float")
    axes.set(xlabel="file size (MB)", ylabel="greedy WER (%)")
    axes.legend()
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    main()
