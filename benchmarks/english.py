"""The English model's accuracy on all of test-clean, and on trimmed digits."""

from pathlib import Path

from benchmarks.material import (
    DIGITS,
    at_8_khz,
    cut_words,
    decoded,
    english_arguments,
    logits_of,
    prompts,
    read_speech,
)
from w2l.cli.tables import print_table
from w2l.corpus.scoring import score
from w2l.runtime import Recognizer


def main() -> None:
    parser = english_arguments(__doc__)
    parser.add_argument("--beside", nargs="*", default=[], help="other files, to score greedily")
    options = parser.parse_args()
    clips = read_speech(options.librispeech, options.dev).utterances
    texts, rows = [clip.text.lower() for clip in clips], []
    for model, lm in [
        (options.model, None),
        (options.model, "english"),
        *((m, None) for m in options.beside),
    ]:
        recognizer = Recognizer(model, lm=lm)
        found = score(
            texts,
            [decoded(recognizer, each) for each in logits_of(recognizer, clips, options.work)],
        )
        low, high = found.wer_interval
        name = Path(model).name + ", with its language model" * bool(lm)
        rates = f"{found.wer:.2%} ({low:.1%} to {high:.1%})", f"{found.cer:.2%}"
        rows.append([name, f"{len(recognizer.file.content):,}", *rates])
    print_table(["file", "bytes", "WER", "CER"], rows)

    for model in (options.model, *options.beside):
        recognizer = Recognizer(model, words=DIGITS)
        for name, words in (("cut", cut_words(options)), ("prompts", prompts("digits"))):
            digits = [word for word in words if word.text in DIGITS]
            right = sum(recognizer.transcribe(*at_8_khz(word)).text == word.text for word in digits)
            speakers = len({word.speaker for word in digits})
            print(f"{Path(model).name}, {name}: {right} of {len(digits)} digits, {speakers} voices")


if __name__ == "__main__":
    main()
