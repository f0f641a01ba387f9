"""A hub model's w2l file beside onnxruntime's float, dynamic and static forms: bytes, WER, time."""

import json
import time
from collections.abc import Callable
from pathlib import Path

import jiwer
import numpy as np
import onnxruntime
from onnxruntime import quantization

from benchmarks.common import arguments
from w2l.cli.tables import print_table
from w2l.corpus.reading import pick_split, read_splits
from w2l.files import write_atomically
from w2l.runtime import Recognizer, read_audio
from w2l.runtime.audio.reading import Samples

PEER_SHARE = 10  # all four systems hear every tenth clip, and are timed on those


def normalised(samples: Samples) -> Samples:
    return ((samples - samples.mean()) / np.sqrt(samples.var() + 1e-7))[None]


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, name: str, folder: Path) -> None:
        clips = (read_audio(path)[0][:64000] for path in sorted(folder.glob("*.flac"))[:16])
        self._feeds = ({name: normalised(clip)} for clip in clips)

    def get_next(self) -> dict[str, Samples] | None:
        return next(self._feeds, None)


def session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def hearing(path: Path, vocabulary: dict[str, int]) -> Callable[[Samples], str]:
    model, letters = session(path), {k: c for c, k in vocabulary.items() if len(c) == 1}

    def hear(samples: Samples) -> str:
        best = model.run(None, {model.get_inputs()[0].name: normalised(samples)})[0][0].argmax(1)
        kept = best[np.diff(best, prepend=-1) != 0]
        return " ".join("".join(letters.get(k, "") for k in kept).lower().split("|"))

    return hear


def peers(model: Path, calibration: Path, work: Path) -> dict[str, Path]:
    """Only matrix products and per channel for dynamic, which is its best setting here."""
    dynamic, static = work / "dynamic.onnx", work / "static.onnx"
    if not dynamic.exists():
        quantization.quantize_dynamic(model, dynamic, ["MatMul"], per_channel=True)
    if not static.exists():
        reader = Calibration(session(model).get_inputs()[0].name, calibration)
        products = ["Conv", "MatMul"]
        quantization.quantize_static(
            model, static, reader, op_types_to_quantize=products, per_channel=True
        )
    return {"onnxruntime, dynamic": dynamic, "onnxruntime, static": static}


def main() -> None:
    parser = arguments(__doc__, an4=False)
    parser.add_argument("folder", type=Path, help="from examples/hub_to_onnx.py")
    parser.add_argument("file", type=Path, help="from w2l export")
    parser.add_argument("speech", type=Path, help="LibriSpeech's test-clean")
    parser.add_argument("--calibration", type=Path, help="other FLAC files; adds the two peers")
    parser.add_argument("--every", type=int, default=4, help="take every so many clips (4)")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    clips = pick_split(read_splits(options.speech), "all").utterances
    clips = sorted(clips, key=lambda clip: str(clip.audio))[:: options.every]
    model = options.folder / "model.onnx"
    files = {"onnxruntime, float": model}
    files |= peers(model, options.calibration, options.work) if options.calibration else {}
    vocabulary = json.loads((options.folder / "vocab.json").read_text())
    systems = {name: hearing(path, vocabulary) for name, path in files.items()}
    recognizer, files["w2l"] = Recognizer(options.file), options.file
    systems["w2l"] = lambda samples: recognizer.transcribe(samples, 16000).text

    saved = options.work / f"wav2vec2-{options.speech.stem}.json"
    results = json.loads(saved.read_text()) if saved.exists() else {}
    for number, clip in enumerate(clips):
        samples, found = read_audio(clip.audio)[0], results.setdefault(clip.audio.name, {})
        for name, hear in systems.items():
            if name not in found and (number % PEER_SHARE == 0 or name.endswith(("w2l", "float"))):
                start = time.process_time()
                found[name] = hear(samples), time.process_time() - start
        write_atomically(saved, json.dumps(results))

    def wer(name: str, step: int) -> str:
        texts = [results[clip.audio.name].get(name) for clip in clips[::step]]
        said = [clip.text.lower() for clip in clips[::step]]
        return f"{jiwer.wer(said, [text for text, _ in texts]):.2%}" if all(texts) else ""

    def seconds(name: str) -> float:
        return sum(results[clip.audio.name][name][1] for clip in clips[::PEER_SHARE])

    rows = [
        [
            name,
            f"{sum(part.stat().st_size for part in path.parent.glob(path.name + '*')) / 1e6:.1f}",
            wer(name, 1),
            wer(name, PEER_SHARE),
            f"{seconds(name) / seconds('onnxruntime, float'):.2f}",
        ]
        for name, path in files.items()
    ]
    counts = [f"WER, {len(clips[::step])} clips" for step in (1, PEER_SHARE)]
    print_table(["system", "MB", *counts, "CPU time"], rows)


if __name__ == "__main__":
    main()
