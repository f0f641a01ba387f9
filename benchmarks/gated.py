"""A small Citrinet, Conformer and DeepSpeech2, trained on AN4: WER after each converter."""

import itertools
import subprocess
import sys
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import keras
import numpy as np

from benchmarks.common import an4_split, arguments, load_clips, w2l
from benchmarks.converters import converted, run_file
from benchmarks.hub_models import apart
from examples import stock_gated
from w2l.cli.tables import print_table
from w2l.corpus.scoring import score
from w2l.quant.quality.fidelity import energies, snr_db
from w2l.runtime import Recognizer

FEATURES = ["features=librosa_mel", "features.mel_bands=40"]
FEATURES += ["features.normalise=utterance_by_feature"]


def greedy(logits: np.ndarray) -> str:
    letters = (stock_gated.ALPHABET[k : k + 1] for k, _ in itertools.groupby(logits.argmax(-1)))
    return " ".join("".join(letters).split())


def our_file(model: Path, an4: Path, scheme: str) -> Path:
    run = model.with_name(f"{model.stem}-{scheme}")
    if not (file := run / "export" / f"{scheme}.tflite").exists():
        data = ["data=an4", f"data.root={an4}"]
        w2l("train", f"init_from={model}", *FEATURES, *data, f"quant={scheme}", f"run_dir={run}")
        w2l("export", f"run_dir={run}", "max_clips=8")
    return file


def by_tensorflow(path: Path, examples: Any) -> bytes:
    return converted(
        keras.saving.load_model(path, compile=False), (None, stock_gated.BANDS), examples
    )


def rows(path: Path, an4: Path, schemes: list[str]) -> list[list[str]]:
    clips, texts = load_clips(an4_split(an4, "test"))
    features = [stock_gated.features(samples) for samples, _ in clips]
    seen = [stock_gated.features(x) for x, _ in load_clips(an4_split(an4, "train"))[0][::3]]
    files = {}
    for name, given in (("float", None), ("TensorFlow's dynamic", []), ("TensorFlow's int8", seen)):
        try:
            files[name] = apart(by_tensorflow, path, given)
        except BrokenProcessPool:
            print(f"{path.stem}, {name}: the converter crashed")
    logits = {name: run_file(content, features) for name, content in files.items()}
    heard = {name: list(map(greedy, found)) for name, found in logits.items()}
    for scheme in schemes:
        name, recognizer = f"w2l {scheme}", Recognizer(our_file(path, an4, scheme))
        files[name] = recognizer.file.content
        logits[name] = [recognizer.logits(recognizer.features(*clip)) for clip in clips]
        heard[name] = [recognizer.transcribe(*clip).text for clip in clips]

    def row(name: str) -> list[str]:
        pairs = zip(logits["float"], logits[name], strict=True)
        kept = snr_db(energies(x[None], y[None]) for x, y in pairs)
        wer = f"{score(texts, heard[name]).wer:.2%}"
        return [path.stem, name, f"{len(files[name]):,}", wer, f"{kept:.1f} dB" * (name != "float")]

    return list(map(row, files))


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--models", nargs="+", default=["citrinet", "conformer", "deepspeech"])
    parser.add_argument("--schemes", nargs="+", default=["u8"])
    options, table = parser.parse_args(), []
    options.work.mkdir(parents=True, exist_ok=True)
    for kind in options.models:
        if not (path := options.work / f"{kind}.keras").exists():
            script = stock_gated.__file__
            subprocess.run([sys.executable, script, options.an4, kind, path], check=True)
        table += rows(path, options.an4, options.schemes)
    print_table(["model", "file", "bytes", "WER", "logits against float"], table)


if __name__ == "__main__":
    main()
