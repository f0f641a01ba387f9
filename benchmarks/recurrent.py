"""Recurrent files beside onnxruntime's float model: Silero's voice detector, and plain loops."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from benchmarks.common import arguments, w2l
from w2l.cli.tables import print_table
from w2l.export import export_model
from w2l.quant import quantize
from w2l.quant.quality.fidelity import Figure
from w2l.runtime import read_audio
from w2l.runtime.model.network import Runner

CHUNK, CONTEXT, RATE = 512, 64, 16000  # Silero's


def session(path: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def chunks(speech: Path, seconds: int) -> np.ndarray:
    """Sentences with pauses between them, at many levels, in white and in brown noise."""
    rng, parts, files = np.random.default_rng(0), list[Any](), sorted(speech.rglob("*.flac"))
    while sum(map(len, parts)) < seconds * RATE:
        clip = np.pad(
            read_audio(files[rng.integers(len(files))])[0], (0, int(rng.integers(5 * RATE)))
        )
        slope = np.arange(100, len(clip) // 2 + 101) ** -float(rng.integers(2))
        noise = np.fft.irfft(np.fft.rfft(rng.normal(size=len(clip))) * slope, len(clip))
        noise *= clip.std() / noise.std() * 10 ** -rng.uniform(0.25, 2.5)
        parts.append(((clip + noise) * 10 ** rng.uniform(-1, 0.2)).astype(np.float32))
    every = np.lib.stride_tricks.sliding_window_view(np.concatenate(parts), CONTEXT + CHUNK)
    return every[::CHUNK].copy()


def silero(model: Path, speech: Path, work: Path, part: str) -> None:
    examples, file = work / "silero.npy", work / "silero.tflite"
    np.save(examples, chunks(speech / "dev-clean", 60))
    w2l("quantize", model, examples, "--fill", "sr=16000", "--state", "stateN=state", "-o", file)
    theirs, ours, rate = session(model), Runner(file.read_bytes()), np.array(RATE)
    steps: list[Callable[[Any, Any], Any]] = [
        lambda x, state: theirs.run(None, {"input": x, "state": state, "sr": rate}),
        lambda x, state: ours([x, state]),
    ]
    found, seconds, heard = [], [], chunks(speech / part, 3600)
    for step in steps:
        state, start, voiced = np.zeros((2, 1, 128), np.float32), time.process_time(), []
        for x in heard:
            chance, state = step(x[None], state)
            voiced.append(chance.item() > 0.5)
        seconds.append(time.process_time() - start)
        found.append(np.array(voiced))
    print(
        f"Silero: {np.mean(found[0] == found[1]):.2%} of {len(heard):,} decisions are equal,",
        end=" ",
    )
    print(f"and {found[0].mean():.0%} are speech. {file.stat().st_size:,} bytes from", end=" ")
    print(f"{model.stat().st_size:,}, in {seconds[1] / seconds[0]:.2f} of the CPU time.")


def loop(cell: str, units: int, path: Path) -> Path:
    """With random weights, as Keras would start them."""
    rng, gates, helper = np.random.default_rng(0), {"GRU": 3, "LSTM": 4}[cell], onnx.helper
    kernels = {key: rng.normal(0, units**-0.5, (1, gates * units, units)) for key in "WR"}
    more: Any = {"linear_before_reset": 1} if cell == "GRU" else {}
    nodes = [
        helper.make_node("Transpose", ["x"], ["t"], perm=[1, 0, 2]),
        helper.make_node(cell, ["t", "W", "R"], ["h"], hidden_size=units, **more),
        helper.make_node("Transpose", ["h"], ["y"], perm=[2, 0, 1, 3]),
    ]
    ends = [
        [helper.make_tensor_value_info(*x)] for x in (("x", 1, [1, "T", units]), ("y", 1, None))
    ]
    weights = [onnx.numpy_helper.from_array(x.astype("f"), key) for key, x in kernels.items()]
    graph, opsets = (
        helper.make_graph(nodes, cell, ends[0], ends[1], weights),
        [helper.make_opsetid("", 20)],
    )
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    return path


def loop_row(cell: str, units: int, work: Path) -> list[str]:
    path, rng = loop(cell, units, work / "loop.onnx"), np.random.default_rng(1)
    examples = rng.normal(size=(16, 50, units)).astype("f")
    theirs, ours = session(path), Runner(export_model(quantize(path, examples, "dynamic")).content)
    runs, row = [lambda x: theirs.run(None, {"x": x}), lambda x: ours([x])], [cell, str(units)]
    for frames in (50, 500):
        inputs = rng.normal(size=(8, 1, frames, units)).astype("f")
        expected, found = ([run(x) for x in inputs] for run in runs)
        row.append(f"{Figure.of(expected, found, ['y']).snr_db:.1f}")
    seconds = np.zeros(2)
    for x, number in ((x, number) for x in [*inputs] * 4 for number in (0, 1)):
        start = time.process_time()
        runs[number](x)
        seconds[number] += time.process_time() - start
    return [*row, f"{seconds[1] / seconds[0]:.2f}"]


def main() -> None:
    parser = arguments(__doc__, an4=False)
    parser.add_argument("silero", type=Path, help="silero_vad.onnx, from the wheel silero-vad")
    parser.add_argument("speech", type=Path, help="LibriSpeech, with dev-clean and test-clean")
    parser.add_argument("--dev", action="store_true")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    silero(
        options.silero, options.speech, options.work, "dev-clean" if options.dev else "test-clean"
    )
    rows = [loop_row(cell, n, options.work) for cell in ("GRU", "LSTM") for n in (128, 256, 512)]
    print_table(["cell", "units", "dB, 50 frames", "dB, 500 frames", "CPU time"], rows)


if __name__ == "__main__":
    main()
