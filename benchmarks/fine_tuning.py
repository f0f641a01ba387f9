"""`init_from=english` on AN4, and on ten minutes of one speaker whom it has never heard."""

import gzip
import json
import random
import re
from pathlib import Path

import soundfile

from benchmarks.common import an4_split, arguments, load_clips, w2l
from benchmarks.material import PROMPTS
from w2l.cli.tables import print_table
from w2l.corpus.reading import pick_split, read_splits
from w2l.corpus.scoring import score
from w2l.runtime import Recognizer
from w2l.runtime.alphabet import normalise

SCRIPT = Path("/usr/share/doc/asterisk-core-sounds-en/core-sounds-en.txt.gz")
TRAIN_SECONDS = 600


def one_speaker(folder: Path) -> list[str]:
    """Telephone prompts at 8 kHz, without those whose script has digits, symbols or notes."""
    lines = gzip.decompress(SCRIPT.read_bytes()).decode().splitlines()
    found = (re.fullmatch(r"([\w/-]+): *([A-Za-z ,.'?!-]+)", line.strip()) for line in lines)
    prompts = {match[2].lower(): PROMPTS / f"{match[1]}.wav" for match in found if match}
    rows = [{"path": str(path), "text": text} for text, path in prompts.items() if path.exists()]
    random.Random(0).shuffle(rows)
    seconds, splits = 0.0, {"train": "", "test": ""}
    for row in rows:
        seconds += soundfile.info(row["path"]).duration
        splits["train" if seconds <= TRAIN_SECONDS else "test"] += json.dumps(row) + "\n"
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in splits.items():
        (folder / f"{name}.jsonl").write_text(content)
    return ["data=custom", *(f"data.{name}={folder / name}.jsonl" for name in splits)]


def main() -> None:
    options = arguments(__doc__).parse_args()
    work, rows = options.work / "fine_tuning", []
    speaker = one_speaker(work)
    for name, data, test in (
        ("an4", ["data=an4", f"data.root={options.an4}"], an4_split(options.an4, "test")),
        (
            "speaker",
            [*speaker, "train.float_steps=200"],
            pick_split(read_splits(work / "test.jsonl"), "all"),
        ),
    ):
        usage = w2l("train", "init_from=english", *data, f"run_dir={work / name}")
        w2l("export", f"run_dir={work / name}", "max_clips=10")
        clips, texts = load_clips(test)
        row = [name, f"{len(clips)}, {len(' '.join(texts).split())}", f"{usage.seconds / 60:.1f}"]
        for recognizer in map(Recognizer, ("english", work / name / "export/u8.tflite")):
            said = list(map(normalise, texts))
            found = score(said, [recognizer.transcribe(*clip).text for clip in clips])
            row.append("{:.2%} ({:.1%} to {:.1%})".format(found.wer, *found.wer_interval))
        rows.append(row)
    print_table(["data", "test clips, words", "minutes", "WER before", "WER after"], rows)


if __name__ == "__main__":
    main()
