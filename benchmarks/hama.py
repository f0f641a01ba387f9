"""hama, a gated phoneme recogniser in ONNX: the share of its phonemes that each scheme changes."""

import itertools
import time
from pathlib import Path

import jiwer
import numpy as np
import onnxruntime

from benchmarks.common import arguments
from benchmarks.converters import run_file
from benchmarks.published import HAMA_FEATURES, hama_features
from w2l.cli.tables import print_table
from w2l.export import export_model
from w2l.quant import quantize
from w2l.runtime import read_audio


def main() -> None:
    parser = arguments(__doc__, an4=False)
    parser.add_argument("hama", type=Path, help="asr_waveform_fp16.onnx, of the wheel hama==1.3.13")
    parser.add_argument("calibration", type=Path, help="LibriSpeech's dev-clean")
    parser.add_argument("speech", type=Path, help="LibriSpeech's test-clean")
    parser.add_argument("--schemes", nargs="+", default=["w8a8", "dynamic", "int8"])
    options = parser.parse_args()
    seen, unseen = (
        [read_audio(path)[0] for path in sorted(folder.rglob("*.flac"))[::step]]
        for folder, step in ((options.calibration, 20), (options.speech, 13))
    )
    session = onnxruntime.InferenceSession(options.hama)
    audio, length = (port.name for port in session.get_inputs())
    logits = [session.run(None, {audio: x[None], length: np.array([len(x)])})[0][0] for x in unseen]
    blank = np.bincount(np.concatenate(logits).argmax(axis=1)).argmax()

    def phonemes(found: list[np.ndarray]) -> list[str]:
        merged = (itertools.groupby(each.argmax(axis=1)) for each in found)
        return [" ".join(str(k) for k, _ in each if k != blank) for each in merged]

    examples = hama_features(options.hama, (np.resize(x, 64000) for x in seen))
    features, rows, seconds = hama_features(options.hama, unseen), [], []
    for scheme in options.schemes:
        quantized = quantize(options.hama, examples, scheme, inputs=[HAMA_FEATURES])
        content = export_model(quantized, examples[:2]).content
        start, found = time.process_time(), run_file(content, features)
        seconds.append(time.process_time() - start)
        changed = jiwer.wer(phonemes(logits), phonemes(found))
        rows.append(
            [scheme, f"{len(content):,}", f"{changed:.2%}", f"{seconds[-1] / seconds[0]:.2f}"]
        )
    print_table(["scheme", "bytes", f"phonemes changed, in {len(unseen)} clips", "CPU time"], rows)


if __name__ == "__main__":
    main()
