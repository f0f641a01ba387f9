"""Time each stage of recognition on this machine."""

import platform
import re
import time
import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from w2l.runtime.audio.reading import Samples
from w2l.runtime.model.network import Runner
from w2l.runtime.recognizer import Recognizer

REPEATS = 5
CHUNK_SECONDS = 0.32

Audio = tuple[Samples, int]


@dataclass(frozen=True)
class Timing:
    """Times are milliseconds on the clock for each second of audio, the best of a few passes."""

    cpu: str
    threads: int
    delegated_ops: int
    ops: int
    audio_seconds: float
    front_end_ms: float
    network_ms: float
    decoder_ms: float
    whole_ms: float  # audio to text, a clip at a time
    streaming_ms: float  # audio to text, in 320 ms chunks


def cpu_name() -> str:
    listing = Path("/proc/cpuinfo")
    text = listing.read_text() if listing.exists() else ""
    found = re.search(r"^(?:model name|Model|Hardware)\s*: (.+)", text, re.MULTILINE)
    return found[1] if found else platform.processor() or platform.machine()


def count_delegated(runner: Runner) -> tuple[int, int]:
    """How many of the file's ops XNNPACK runs, and how many there are."""
    nodes = runner.interpreter._get_ops_details()  # nothing public shows what was delegated
    ops = [node for node in nodes if node["op_name"] != "DELEGATE"]
    delegated = 0
    for delegate in nodes[len(ops) :]:
        inside = set(delegate["outputs"])
        for op in reversed(ops):
            if inside.intersection(op["outputs"]):
                inside |= set(op["inputs"]) - set(delegate["inputs"])
                delegated += 1
    return delegated, len(ops)


@dataclass(frozen=True)
class CallTiming:
    cpu: str
    threads: int
    delegated_ops: int
    ops: int
    input_shapes: list[list[int]]
    call_ms: float  # the best of a few passes


def time_calls(runner: Runner, threads: int) -> CallTiming:
    """For a file of any kind, on noise."""
    inputs = runner.noise()
    timer = timeit.Timer(lambda: runner(inputs))
    count = timer.autorange()[0]
    milliseconds, shapes = (
        1000 * min(timer.repeat(REPEATS, count)) / count,
        [[*x.shape] for x in inputs],
    )
    return CallTiming(cpu_name(), threads, *count_delegated(runner), shapes, milliseconds)


def transcribe_in_chunks(recognizer: Recognizer, samples: Samples, sample_rate: int) -> str:
    stream, size = recognizer.stream(sample_rate), round(CHUNK_SECONDS * sample_rate)
    for start in range(0, len(samples), size):
        stream.feed(samples[start : start + size])
    return stream.finish().text


def time_stages(recognizer: Recognizer, clips: Sequence[Audio], threads: int) -> Timing:
    seconds = sum(len(samples) / rate for samples, rate in clips)
    features = [recognizer.features(*clip) for clip in clips]
    logits = [recognizer.logits(frames) for frames in features]

    def decode(index: int) -> None:
        decoder = recognizer.decoder()
        decoder.feed(logits[index])
        decoder.words(final=True)

    def best(stage: Callable[[int], object]) -> float:
        passes = []
        for _ in range(REPEATS):
            start = time.perf_counter()
            for index in range(len(clips)):
                stage(index)
            passes.append(time.perf_counter() - start)
        return 1000 * min(passes) / seconds

    return Timing(
        cpu_name(),
        threads,
        *count_delegated(recognizer.network.runner),
        audio_seconds=seconds,
        front_end_ms=best(lambda index: recognizer.features(*clips[index])),
        network_ms=best(lambda index: recognizer.logits(features[index])),
        decoder_ms=best(decode),
        whole_ms=best(lambda index: recognizer.transcribe(*clips[index])),
        streaming_ms=best(lambda index: transcribe_in_chunks(recognizer, *clips[index])),
    )
