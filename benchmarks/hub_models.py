"""A hub model's w2l files beside onnxruntime's forms of it: bytes, WER, CPU time and memory.

Each system runs in a process of its own, on one thread. Transcripts are kept, and a second run
goes on where the first stopped.
"""

import json
import logging
import multiprocessing
import time
import zlib
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jiwer
import numpy as np

from benchmarks.common import arguments, peak_megabytes
from w2l.cli.tables import print_table
from w2l.files import write_atomically
from w2l.runtime import Recognizer, read_audio
from w2l.runtime.alphabet import normalise
from w2l.runtime.audio.features import FrontEnd
from w2l.runtime.audio.reading import Samples

EVERY = {"test-clean": 4, "test-other": 10}
TIMED = 120  # every so many clips of test-clean
PEERS = ("float", "8-bit", "4-bit")
Hub = tuple[FrontEnd, dict[int, str]]


def hearing(path: Path, hub: Hub | None) -> Callable[[Samples], str]:
    if path.suffix == ".tflite":
        recognizer = Recognizer(path)
        return lambda samples: recognizer.transcribe(samples, 16000).text
    import onnxruntime

    assert hub is not None
    options, (front_end, texts) = onnxruntime.SessionOptions(), hub
    options.intra_op_num_threads = 1
    model = onnxruntime.InferenceSession(path, options)

    def hear(samples: Samples) -> str:
        if front_end.waveform:
            x = (samples - samples.mean()) / np.sqrt(samples.var() + 1e-7)
        else:
            x = front_end.from_energies(front_end.energies(front_end.padded(samples)))
        best = model.run(None, {model.get_inputs()[0].name: x[None]})[0][0].argmax(1)
        return "".join(texts.get(k, "") for k in best[np.diff(best, prepend=-1) != 0])

    return hear


def transcribed(path: Path, hub: Hub | None, clips: list[Path], saved: Path) -> dict[str, str]:
    found = json.loads(saved.read_text()) if saved.exists() else {}
    if missing := [clip for clip in clips if clip.stem not in found]:
        hear = hearing(path, hub)
    for clip in missing:
        found[clip.stem] = normalise(hear(read_audio(clip)[0]))
        write_atomically(saved, json.dumps(found))
    return found


def word_error_rate(
    path: Path, speech: Path, part: str, work: Path, hub: Hub | None = None
) -> float:
    clips = sorted((speech / part).rglob("*.flac"))[:: EVERY[part]]
    lines = (
        x for file in (speech / part).rglob("*.trans.txt") for x in file.read_text().splitlines()
    )
    said = dict(line.split(" ", 1) for line in lines)
    work.mkdir(parents=True, exist_ok=True)
    found = apart(transcribed, path, hub, clips, work / f"{zlib.crc32(path.read_bytes()):08x}.json")
    return jiwer.wer([normalise(said[x.stem]) for x in clips], [found[x.stem] for x in clips])


def timed(path: Path, hub: Hub, clips: list[Path]) -> tuple[float, float]:
    """CPU seconds, and the peak memory in MB."""
    hear, audio = hearing(path, hub), [read_audio(clip)[0] for clip in clips]
    hear(audio[0])
    start = time.process_time()
    for samples in audio:
        hear(samples)
    return time.process_time() - start, peak_megabytes(multiprocessing.current_process())


def peer(kind: str, model: Path, target: Path) -> Path:
    """Only matrix products, and per channel, which is onnxruntime's best setting here."""
    from onnxruntime import quantization
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    if kind == "float" or target.exists():
        return model if kind == "float" else target
    import onnxscript.optimizer
    from onnxscript import ir

    logging.disable(logging.INFO)  # or they write a line for each node
    folded = ir.load(model)  # its quantizers pass over a kernel that is yet to be transposed
    onnxscript.optimizer.optimize(folded, input_size_limit=2**30, output_size_limit=2**30)
    plain = target.with_name("folded.onnx")
    ir.save(folded, plain, external_data="folded.onnx.data")
    if kind == "8-bit":
        quantization.quantize_dynamic(plain, target, ["MatMul"], per_channel=True)
    else:
        tool = MatMulNBitsQuantizer(str(plain), bits=4, block_size=32, accuracy_level=4)
        tool.process()
        tool.model.save_model_to_file(str(target), use_external_data_format=True)
    for each in target.parent.glob("folded.onnx*"):
        each.unlink()
    return target


def hub_of(folder: Path) -> Hub:
    from w2l.model.front_ends import build_front_end
    from w2l.model.hub import HubFolder

    hub = HubFolder.read(folder)
    return build_front_end(hub.features), hub.texts


def apart(function: Callable[..., Any], *given: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *given).result()


def main() -> None:
    parser = arguments(__doc__, an4=False)
    parser.add_argument("folder", type=Path, help="with model.onnx and the JSON files")
    parser.add_argument("speech", type=Path, help="LibriSpeech, with test-clean and test-other")
    parser.add_argument("files", type=Path, nargs="*", help="from w2l quantize")
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=PEERS)
    parser.add_argument("--sets", nargs="*", default=[*EVERY], choices=EVERY)
    parser.add_argument("--untimed", action="store_true")
    options = parser.parse_args()
    (work := options.work / options.folder.name).mkdir(parents=True, exist_ok=True)
    hub, model = apart(hub_of, options.folder), options.folder / "model.onnx"
    systems = {
        f"onnxruntime, {x}": apart(peer, x, model, work / f"{x}.onnx") for x in options.peers
    }
    systems |= {path.stem: path for path in options.files}
    clips = sorted((options.speech / "test-clean").rglob("*.flac"))[::TIMED]

    rows, first = [], None
    for name, path in systems.items():
        size = sum(part.stat().st_size for part in path.parent.glob(f"{path.name}*"))
        rates = (word_error_rate(path, options.speech, x, work, hub) for x in options.sets)
        row = [name, f"{size / 1e6:.1f}", *(f"{rate:.2%}" for rate in rates)]
        if not options.untimed:
            seconds, memory = apart(timed, path, hub, clips)
            first = first or seconds
            row += [f"{seconds / first:.2f}", f"{memory:,.0f}"]
        rows.append(row)
    costs = [] if options.untimed else ["CPU time", "peak MB"]
    print_table(["system", "MB", *(f"WER, {name}" for name in options.sets), *costs], rows)


if __name__ == "__main__":
    main()
