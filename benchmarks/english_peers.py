"""Every tenth clip of test-clean on one thread, against pocketsphinx and Whisper, clip by clip."""

import json
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import pocketsphinx

from benchmarks.common import sphinx_text
from benchmarks.material import english_arguments, read_speech
from w2l.assets import asset
from w2l.cli.tables import print_table
from w2l.corpus.scoring import score
from w2l.runtime import Recognizer, read_audio
from w2l.runtime.alphabet import normalise
from w2l.runtime.audio.reading import Samples

System = Callable[[Path], tuple[str, float, int]]  # the text, the CPU seconds and the bytes


def timed(transcribe: Callable[[Samples], str], size: int) -> System:
    def run(path: Path) -> tuple[str, float, int]:
        samples, start = read_audio(path)[0], time.process_time()
        return transcribe(samples), time.process_time() - start, size

    return run


def ours(model: str, lm: str | None = None) -> System:
    recognizer = Recognizer(model, lm=lm)
    size = len(recognizer.file.content) + bool(lm) * asset("models/english.arpa.gz").stat().st_size
    return timed(lambda samples: recognizer.transcribe(samples, 16000).text, size)


def sphinx() -> System:
    decoder = pocketsphinx.Decoder(loglevel="FATAL")
    files = [
        *Path(decoder.config["hmm"]).iterdir(),
        *(Path(decoder.config[k]) for k in ("lm", "dict")),
    ]
    return timed(
        lambda samples: sphinx_text(decoder, samples), sum(f.stat().st_size for f in files)
    )


def whisper(python: str) -> System:
    command = [python, str(Path(__file__).with_name("whisper_peer.py"))]
    peer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def run(path: Path) -> tuple[str, float, int]:
        assert peer.stdin and peer.stdout
        print(path, file=peer.stdin, flush=True)
        text, seconds, size = json.loads(peer.stdout.readline())
        return normalise(text), seconds, size

    return run


def main() -> None:
    parser = english_arguments(__doc__)
    parser.add_argument("--whisper", metavar="PYTHON", help="one with w2l's whisper extra")
    parser.add_argument("--beside", nargs="*", default=[], help="other files, to run greedily")
    options = parser.parse_args()
    systems = {
        "pocketsphinx": sphinx(),
        "greedy": ours(options.model),
        "with --lm": ours(options.model, "english"),
    }
    systems |= {Path(model).name: ours(model) for model in options.beside}
    systems |= {"whisper-tiny": whisper(options.whisper)} if options.whisper else {}
    clips, results = (
        read_speech(options.librispeech, options.dev).utterances[::10],
        defaultdict(list),
    )
    for clip in clips:
        for name, system in systems.items():
            results[name].append(system(clip.audio))

    seconds = sum(len(read_audio(clip.audio)[0]) for clip in clips) / 16000
    spent = {name: sum(each[1] for each in found) for name, found in results.items()}
    rows = []
    for name, found in results.items():
        rates = score([clip.text.lower() for clip in clips], [each[0] for each in found])
        cost = f"{1000 * spent[name] / seconds:.1f}", f"1/{spent['pocketsphinx'] / spent[name]:.1f}"
        rows.append([name, f"{rates.wer:.1%}", f"{rates.cer:.1%}", f"{found[0][2]:,}", *cost])
    print(f"{len(clips)} clips, {seconds:.0f} s\n")
    print_table(["system", "WER", "CER", "bytes", "CPU ms per second", "of pocketsphinx"], rows)


if __name__ == "__main__":
    main()
