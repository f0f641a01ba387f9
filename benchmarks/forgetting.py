"""Fine-tune `english` on spoken digits at 8 kHz: what it gains on them, and what it forgets."""

import json
from pathlib import Path

from benchmarks.common import arguments, w2l
from benchmarks.material import DIGITS, decoded, logits_of, read_speech
from w2l.cli.tables import print_table
from w2l.corpus.reading import pick_split, read_splits
from w2l.corpus.scoring import score
from w2l.runtime import Recognizer, read_audio

SPEAKERS = {"train": "george jackson nicolas", "dev": "lucas", "test": "theo yweweler"}
WAYS = {"nothing kept": ["train.rehearse=0", "train.keep_start=0"], "default": []}


def main() -> None:
    parser = arguments(__doc__, an4=False)
    parser.add_argument("digits", type=Path, help="a clone of Jakobovski/free-spoken-digit-dataset")
    parser.add_argument("librispeech", type=Path, help="holds test-clean and dev-clean")
    parser.add_argument("--dev", action="store_true", help="score the dev speakers of both")
    options = parser.parse_args()
    (work := options.work / "forgetting").mkdir(parents=True, exist_ok=True)
    for split, names in SPEAKERS.items():
        files = [x for name in names.split() for x in options.digits.glob(f"*/?_{name}_*.wav")]
        few = sorted(files)[:: 4 if split == "dev" else 1]
        rows = ({"path": str(x.absolute()), "text": DIGITS[int(x.name[0])]} for x in few)
        (work / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    models: dict[str, str | Path] = {"english": "english"}
    for name, settings in WAYS.items():
        models[name] = file = (run := work / name.replace(" ", "-")) / "export/u8.tflite"
        if not file.exists():
            data = ["data=custom", f"data.root={work}"]
            w2l("train", "init_from=english", *data, *settings, f"run_dir={run}")
            w2l("export", f"run_dir={run}", "max_clips=8")
    digits = pick_split(read_splits(work), "dev" if options.dev else "test").utterances
    speech, table = read_speech(options.librispeech, options.dev).utterances[::4], []
    for name, model in models.items():
        greedy, searching = Recognizer(model), Recognizer(model, lm="english")
        heard = [greedy.transcribe(*read_audio(clip.audio)).text for clip in digits]
        row = [name, f"{score([clip.text for clip in digits], heard).wer:.1%}"]
        for recognizer in (greedy, searching):
            texts = [decoded(recognizer, x) for x in logits_of(greedy, speech, options.work)]
            row.append(f"{score([clip.text.lower() for clip in speech], texts).wer:.1%}")
        table.append(row)
    print_table(["model", "digits", "LibriSpeech, greedy", "with the language model"], table)


if __name__ == "__main__":
    main()
