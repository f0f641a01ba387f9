"""Time and peak memory of `w2l transcribe` in a fresh process, from one clip to an hour."""

import itertools
import statistics
import tempfile
from pathlib import Path

import soundfile

from benchmarks.common import an4_split, arguments, w2l
from w2l.cli.tables import print_table
from w2l.runtime import read_audio

REPEATS = 5


def main() -> None:
    paths = [u.audio for u in an4_split(arguments(__doc__).parse_args().an4, "test").utterances]
    with tempfile.TemporaryDirectory() as folder:
        files = {"one clip": paths[0]}
        for name, minutes in (("6 minutes", 6), ("1 hour", 60)):
            files[name] = Path(folder, f"{minutes}.wav")
            # Clip by clip: a child's peak memory is never reported below its parent's.
            with soundfile.SoundFile(files[name], "w", 16000, 1) as file:
                source = itertools.cycle(paths)
                while (missing := minutes * 60 * 16000 - file.tell()) > 0:
                    file.write(read_audio(next(source))[0][:missing])
        commands = {f"an4, {name}": ["an4", file] for name, file in files.items()}
        commands["english --lm english, one clip"] = ["english", "--lm", "english", paths[0]]
        passes = [[w2l("transcribe", *each) for each in commands.values()] for _ in range(REPEATS)]
    rows = []
    for name, runs in zip(commands, zip(*passes, strict=True), strict=True):
        seconds = statistics.median(usage.seconds for usage in runs)
        rows.append([name, f"{seconds:.2f}", f"{max(usage.megabytes for usage in runs):.0f}"])
    print_table(["model and audio", "seconds", "peak MB"], rows)


if __name__ == "__main__":
    main()
