"""WER on AN4 as recorded and away from its microphone, false words, and single digits."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soxr

from benchmarks.common import an4_split, arguments, load_clips
from w2l.cli.tables import print_table
from w2l.corpus.scoring import score
from w2l.runtime import Recognizer, read_audio
from w2l.runtime.audio.reading import Samples
from w2l.runtime.timing import Audio

RATE = 16000
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
PROMPTS = Path("/usr/share/asterisk/sounds/en")  # Debian's asterisk-core-sounds-en-wav


def noise(length: int, rms: float, pink: bool = False) -> Samples:
    white = np.random.default_rng(length).standard_normal(length)
    if pink:
        spectrum = np.fft.rfft(white)
        hertz = np.maximum(np.fft.rfftfreq(length, 1 / RATE), 20)
        white = np.fft.irfft(spectrum / np.sqrt(hertz), length)
    return (white * rms / white.std()).astype(np.float32)


def as_16_bit(samples: Samples) -> Samples:
    return np.clip(np.rint(samples * 32768), -32768, 32767) / 32768


def noisy(snr_db: float, pink: bool) -> Callable[[Samples], Audio]:
    return lambda x: (x + noise(len(x), float(x.std()) * 10 ** (-snr_db / 20), pink), RATE)


CONDITIONS: dict[str, Callable[[Samples], Audio]] = {
    "as recorded": lambda x: (x, RATE),
    "+20 dB, clipped at full scale": lambda x: (as_16_bit(10 * x), RATE),
    "-20 dB, rounded to 16 bits": lambda x: (as_16_bit(x / np.float32(10)), RATE),
    "white noise, 20 dB SNR": noisy(20, pink=False),
    "white noise, 10 dB SNR": noisy(10, pink=False),
    "pink noise, 20 dB SNR": noisy(20, pink=True),
    "pink noise, 10 dB SNR": noisy(10, pink=True),
    "through 8 kHz": lambda x: (soxr.resample(x, RATE, 8000), 8000),
}


def tightly_trimmed(samples: Samples, rate: int) -> Audio:
    loud = np.flatnonzero(np.abs(samples) > 0.02 * np.abs(samples).max())
    return samples[loud[0] : loud[-1] + 1], rate


def check_single_words(model: str, kind: str, prompts: dict[str, str]) -> None:
    with tempfile.NamedTemporaryFile("w") as words:
        print("\n".join(prompts), file=words, flush=True)
        recognizer = Recognizer(model, words=words.name)
    heard = {
        word: recognizer.transcribe(*tightly_trimmed(*read_audio(PROMPTS / f"{name}.wav"))).text
        for word, name in prompts.items()
    }
    wrong = {word: text for word, text in heard.items() if text != word}
    print(f"Trimmed {kind}, with --words: {len(heard) - len(wrong)} of {len(heard)} right", wrong)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--model", default="an4")
    parser.add_argument("--split", default="test", choices=["dev", "test"])
    options = parser.parse_args()
    clips, texts = load_clips(an4_split(options.an4, options.split))
    recognizers = [
        Recognizer(options.model),
        Recognizer(options.model, lm=options.an4 / "etc/an4.lm"),
    ]

    def wer(recognizer: Recognizer, change: Callable[[Samples], Audio]) -> str:
        found = score(texts, [recognizer.transcribe(*change(x)).text for x, _ in clips])
        return "{:.2%} ({:.1%} to {:.1%})".format(found.wer, *found.wer_interval)

    rows = [[name, *(wer(r, change) for r in recognizers)] for name, change in CONDITIONS.items()]
    print_table([f"{options.split} audio", "greedy", "with an4.lm"], rows)

    length = 600 * RATE
    sounds = {
        "digital silence": np.zeros(length, np.float32),
        "hiss at -80 dBFS": as_16_bit(noise(length, 1e-4)),
        "white noise at -30 dBFS": noise(length, 10**-1.5),
        "pink noise at -30 dBFS": noise(length, 10**-1.5, pink=True),
    }
    print()
    print_table(
        ["ten minutes of", "words, greedy", "words, with an4.lm"],
        [
            [name, *(len(r.transcribe(x, RATE).words) for r in recognizers)]
            for name, x in sounds.items()
        ],
    )
    print()
    if not PROMPTS.is_dir():
        raise SystemExit("Install asterisk-core-sounds-en-wav for the check on single digits.")
    check_single_words(options.model, "digits", {w: f"digits/{n}" for n, w in enumerate(DIGITS)})
    letters = {letter: f"letters/{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"}
    check_single_words(options.model, "letters", letters)


if __name__ == "__main__":
    main()
