"""CPU time on one thread, in Python and in C, against pocketsphinx. Run `make -C c` first."""

import json
import os
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pocketsphinx
import soundfile

from benchmarks.common import (
    an4_split,
    arguments,
    load_clips,
    measured,
    peak_megabytes,
    sphinx_text,
    to_pcm,
)
from benchmarks.material import read_speech
from w2l.assets import asset
from w2l.cli.tables import print_table
from w2l.corpus.scoring import score
from w2l.corpus.splitting import spread
from w2l.runtime import Recognizer
from w2l.runtime.audio.reading import Samples
from w2l.runtime.timing import cpu_name, transcribe_in_chunks

System = Callable[[Samples, int], str]

W2L_C = Path(__file__).resolve().parent.parent / "c/build/w2l-c"


def sphinx(an4: Path, work: Path) -> System:
    """Its general English model, with AN4's dictionary and language model."""
    work.mkdir(parents=True, exist_ok=True)
    (work / "an4.lm").write_text((an4 / "etc/an4.lm").read_text().lower())
    entries = (line.split(maxsplit=1) for line in (an4 / "etc/an4.dic").read_text().splitlines())
    (work / "an4.dic").write_text("".join(f"{word.lower()} {sounds}\n" for word, sounds in entries))
    decoder = pocketsphinx.Decoder(
        lm=str(work / "an4.lm"), dict=str(work / "an4.dic"), loglevel="FATAL"
    )
    return lambda samples, _: sphinx_text(decoder, samples)


def whole(recognizer: Recognizer) -> System:
    return lambda *clip: recognizer.transcribe(*clip).text


class InC:
    """One w2l-c process for all the clips. It reads them from FIFOs, so that it waits its turn."""

    def __init__(self, model: Path, paths: list[Path]) -> None:
        self._folder, self._paths = tempfile.TemporaryDirectory(), iter(paths)
        self._fifos = [Path(self._folder.name, str(number)) for number in range(len(paths))]
        for fifo in self._fifos:
            os.mkfifo(fifo)
        self._output, self._waiting = Path(self._folder.name, "out"), iter(self._fifos)
        with self._output.open("w") as output:
            self._process = subprocess.Popen([W2L_C, "--json", model, *self._fifos], stdout=output)
        self._peak = 0.0

    def take_turn(self) -> None:
        with next(self._waiting).open("wb") as fifo:
            self._peak = peak_megabytes(self._process)
            fifo.write(next(self._paths).read_bytes())
        time.sleep(0.05)

    def finish(self) -> tuple[list[str], float, float]:
        """The texts, the CPU seconds with start-up, and the peak megabytes."""
        usage = measured(self._process)
        lines = [json.loads(line) for line in self._output.read_text().splitlines()]
        texts = [
            " ".join(x["text"] for x in lines if x["audio"] == str(fifo)) for fifo in self._fifos
        ]
        return texts, usage.ru_utime + usage.ru_stime, self._peak


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument(
        "--beside", nargs="*", default=[], help="other files, such as float and int8"
    )
    parser.add_argument(
        "--librispeech", type=Path, help="use 200 clips of its test-clean, for english"
    )
    options = parser.parse_args()
    model, manifest = "an4_stream", an4_split(options.an4, "test")
    greedy, streaming = Recognizer("an4"), Recognizer(model)
    systems = {
        "pocketsphinx": sphinx(options.an4, options.work),
        "an4": whole(greedy),
        "an4, with an4.lm": whole(Recognizer("an4", lm=options.an4 / "etc/an4.lm")),
        "an4_stream, 320 ms chunks": lambda *clip: transcribe_in_chunks(streaming, *clip),
    }
    if options.librispeech:
        model, manifest = "english", spread(read_speech(options.librispeech, dev=False), 200)
        systems = {model: whole(Recognizer(model))}
    systems |= {path: whole(Recognizer(path)) for path in options.beside}
    (clips, texts), scratch = load_clips(manifest), tempfile.TemporaryDirectory()
    paths = [Path(scratch.name, f"{number}.wav") for number in range(len(clips))]
    for path, clip in zip(paths, clips, strict=True):
        soundfile.write(path, np.frombuffer(to_pcm(clip[0]), "<i2"), clip[1])

    in_c = InC(asset(f"models/{model}.tflite"), paths)
    times, heard = dict.fromkeys(systems, 0.0), defaultdict(list)
    for clip in clips:  # in turns, so that each finds the caches cold, and a busy spell slows all
        for name, transcribe in systems.items():
            start = time.process_time()
            heard[name].append(transcribe(*clip))
            times[name] += time.process_time() - start
        in_c.take_turn()
    heard["w2l-c"], times["w2l-c"], megabytes = in_c.finish()

    seconds, first = sum(len(samples) / rate for samples, rate in clips), next(iter(times))
    print(f"{cpu_name()}, {seconds:.0f} s of audio\n")
    print_table(
        ["system", "CPU ms per audio second", f"of {first}", "WER"],
        [
            [
                name,
                f"{1000 * spent / seconds:.2f}",
                f"1/{times[first] / spent:.2f}",
                f"{score(texts, heard[name]).wer:.2%}",
            ]
            for name, spent in times.items()
        ],
    )
    same = sum(map(str.__eq__, heard["w2l-c"], heard[model.removesuffix("_stream")]))
    print(
        f"\nw2l-c with {model}: {megabytes:.1f} MB; Python's words on {same} of {len(clips)} clips"
    )


if __name__ == "__main__":
    main()
