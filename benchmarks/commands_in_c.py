"""Whether w2l-c gives Python's intents and slots on real orders, and what its search costs."""

import json
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.common import measured
from benchmarks.voices import Voices, voice_arguments
from w2l.assets import asset
from w2l.runtime import Recognizer

PROGRAM = Path(__file__).parent.parent / "c/build/w2l-c"


def main() -> None:
    options = voice_arguments(__doc__).parse_args()
    voices = Voices(options.orders, options.wake_words, options.speech, options.work, options.dev)
    recognizer, paths = Recognizer("english", intents=voices.intents), voices.order_files[::2]
    assert recognizer.phrases
    seconds = []
    found: dict[str, list[object]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        grammar, out = Path(folder, "grammar"), Path(folder, "out")
        grammar.write_bytes(recognizer.phrases.to_bytes())
        for flags in ([], ["--grammar", str(grammar)]):
            command = [PROGRAM, "--json", *flags, asset("models/english.tflite"), *paths]
            with out.open("w") as file:
                usage = measured(subprocess.Popen(list(map(str, command)), stdout=file))
            seconds.append(usage.ru_utime + usage.ru_stime)
        for line in map(json.loads, out.read_text().splitlines()):
            found[line["audio"]] += [(line["intent"], line["slots"])] if line["text"] else []
    same = sum(
        found[str(path)] == [(s.intent, s.slots) for s in recognizer.transcribe_file(path).segments]
        for path in paths
    )
    print(f"{same} of {len(paths)} are equal, in {seconds[1] / seconds[0]:.2f} of greedy's time.")


if __name__ == "__main__":
    main()
