"""Missed commands against false ones, at each strictness, beside pocketsphinx's keyword search."""

import argparse
import gzip
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pocketsphinx
import soxr
from matplotlib import pyplot

from benchmarks.common import to_pcm
from benchmarks.material import (
    DIGITS,
    PROMPTS,
    cut_words,
    english_arguments,
    logits_of,
    read_speech,
)
from w2l.cli.tables import print_table
from w2l.runtime import Recognizer, read_audio
from w2l.runtime.alphabet import normalise
from w2l.runtime.audio.features import Frames
from w2l.runtime.audio.reading import Samples
from w2l.runtime.decoding.greedy import Spelling

COMMANDS = [
    "turn on the lights",
    "turn off the lights",
    "open the door",
    "close the door",
    "volume up",
    "volume down",
    "play some music",
    "stop the music",
    "next song",
    "set a timer",
    "cancel the timer",
    "what time is it",
    "call my phone",
    "lock the front door",
    "open the window",
    "close the window",
    "start the fan",
    "make it warmer",
    "make it cooler",
    "take a picture",
]
TEST_VOICES, DEV_VOICES = ("rms", "awb"), ("kal16", "slt")  # of flite; all are synthetic
TEMPOS = (0.9, 1.0, 1.15)
TRANSCRIPTS = Path("/usr/share/doc/asterisk-core-sounds-en/core-sounds-en.txt.gz")
STRICTNESS = (0.0, 0.25, 0.5, 0.75, 0.9)
THRESHOLDS = (1e-40, 1e-30, 1e-20, 1e-10)  # pocketsphinx's

Said = list[tuple[str, Samples]]


def in_quiet(samples: Samples, rate: int) -> Samples:
    """At 16 kHz, with half a second of faint noise on each side."""
    padded = np.pad(soxr.resample(samples, rate, 16000), 8000)
    return padded + np.random.default_rng(0).normal(0, 3e-4, len(padded)).astype(np.float32)


def synthetic(text: str, voice: str, tempo: float) -> Samples:
    command = ["ffmpeg", "-v", "error", "-f", "lavfi", "-i", f"flite=text='{text}':voice={voice}"]
    command += ["-af", f"atempo={tempo}", "-ar", "16000", "-f", "f32le", "-"]
    return in_quiet(np.frombuffer(subprocess.check_output(command), np.float32), 16000)


def prompts_of(lengths: range, dev: bool) -> Said:
    """Alternate ones are for dev and for test, but for the digits, which there are too few of."""
    lines = gzip.decompress(TRANSCRIPTS.read_bytes()).decode().splitlines()
    named = (line.split(": ", 1) for line in lines if ": " in line and not set(line) & set("[(<;"))
    texts = {normalise(text): PROMPTS / f"{name}.wav" for name, text in named}
    usable = [
        t
        for t, path in texts.items()
        if len(t.split()) in lengths and t.replace(" ", "").isalpha() and path.exists()
    ]
    chosen = [text for number, text in enumerate(usable) if number % 2 == dev or text in DIGITS]
    return [(text, in_quiet(*read_audio(texts[text]))) for text in chosen]


def nearest(recognizer: Recognizer, logits: Frames) -> list[tuple[str, float]]:
    """For each utterance, the nearest phrase and the strictness up to which it passes."""
    found = []

    class Noting(list[Frames]):
        feed = list.append

        def words(self, final: bool = False) -> list[Spelling]:
            assert recognizer.phrases
            found.append(recognizer.phrases.nearest(np.concatenate(self)))
            return []

    segmenter = recognizer.segmenter(Noting)
    segmenter.feed(logits)
    segmenter.end_segment()
    return found


def heard(recognizer: Recognizer, said: Said) -> list[list[list[str]]]:
    """By strictness, and then by clip."""
    found = [nearest(recognizer, recognizer.logits(recognizer.features(x, 16000))) for _, x in said]
    return [[[text for text, passes in each if passes >= s] for each in found] for s in STRICTNESS]


def right(said: Said, results: list[list[str]]) -> float:
    return float(np.mean([found == [text] for (text, _), found in zip(said, results, strict=True)]))


def sphinx_curve(said: Said, other: list[Samples]) -> list[tuple[float, float, float]]:
    """Each threshold, with the share heard right and the false commands an hour."""
    curve = []
    for threshold in THRESHOLDS:
        with tempfile.NamedTemporaryFile("w") as listing:
            print(
                *(f"{command} /{threshold}/" for command in COMMANDS),
                sep="\n",
                file=listing,
                flush=True,
            )
            decoder = pocketsphinx.Decoder(kws=listing.name, loglevel="FATAL")

        def spot(samples: Samples, decoder: pocketsphinx.Decoder = decoder) -> list[str]:
            decoder.start_utt()
            decoder.process_raw(to_pcm(samples), full_utt=True)
            decoder.end_utt()
            return [
                part.word.strip() for part in sorted(decoder.seg() or (), key=lambda s: -s.prob)
            ]

        # It may spot several phrases in one command, and is credited with its likeliest.
        share = right(said, [spot(samples)[:1] for _, samples in said])
        hours = sum(map(len, other)) / 16000 / 3600
        curve.append((threshold, share, sum(len(spot(samples)) for samples in other) / hours))
    return curve


def plot(curves: dict[str, list[tuple[float, float, float]]], path: Path) -> None:
    figure, axes = pyplot.subplots(figsize=(6, 3.6), layout="constrained")
    for name, curve in curves.items():
        axes.plot(
            [false for *_, false in curve],
            [100 - 100 * s for _, s, _ in curve],
            "o-",
            label=name,
            clip_on=False,
        )
    axes.set_xscale("symlog", linthresh=1)
    axes.set(
        xlabel="false commands an hour",
        ylabel="commands missed (%)",
        xlim=(0, None),
        ylim=(0, None),
    )
    axes.legend()
    figure.savefig(path, dpi=110)


def single_words(options: argparse.Namespace) -> None:
    recognizer = Recognizer(options.model, phrases=DIGITS)
    cuts = [
        (w.text, in_quiet(*read_audio(w.audio, w.offset, w.duration))) for w in cut_words(options)
    ]
    rows = []
    for name, said in (("cut", cuts), ("prompts", prompts_of(range(1, 2), options.dev))):
        digits, others = ([s for s in said if (s[0] in DIGITS) == kind] for kind in (True, False))
        shares = zip(heard(recognizer, digits), heard(recognizer, others), strict=True)
        cells = [f"{right(digits, a):.0%}, {np.mean(list(map(bool, b))):.1%}" for a, b in shares]
        rows.append([f"{name}: {len(digits)} digits, {len(others)} others", *cells])
    print_table(["heard, and others accepted, at strictness", *map(str, STRICTNESS)], rows)


def main() -> None:
    parser = english_arguments(__doc__)
    parser.add_argument("--plot", type=Path, help="also run pocketsphinx, and draw both here")
    options = parser.parse_args()
    clips = read_speech(options.librispeech, options.dev).utterances
    voices = DEV_VOICES if options.dev else TEST_VOICES
    spoken = [
        (text, synthetic(text, v, tempo)) for text in COMMANDS for v in voices for tempo in TEMPOS
    ]
    real = prompts_of(range(2, 5), options.dev)[:20]
    logits = logits_of(Recognizer(options.model), clips, options.work)
    hours, curves = sum(map(len, logits)) * 0.03 / 3600 - len(logits) * 0.96 / 3600, {}
    for name, said in (("w2l", spoken), ("w2l, a real voice", real)):
        recognizer = Recognizer(options.model, phrases=[text for text, _ in said])
        others = np.array([passes for each in logits for _, passes in nearest(recognizer, each)])
        pairs = zip(STRICTNESS, heard(recognizer, said), strict=True)
        curves[name] = [
            (s, right(said, found), float(np.sum(others >= s) / hours)) for s, found in pairs
        ]
    single_words(options)
    if options.plot:
        curves["pocketsphinx"] = sphinx_curve(spoken, [read_audio(c.audio)[0] for c in clips[::40]])
        plot({name: curves[name] for name in ("w2l", "pocketsphinx")}, options.plot)
    rows = [
        [name, s, f"{share:.1%}", f"{false:.1f}"]
        for name, c in curves.items()
        for s, share, false in c
    ]
    print(f"\n{len(spoken)} synthetic and {len(real)} real commands; {hours:.1f} other hours")
    print_table(["system", "setting", "heard right", "false an hour"], rows)


if __name__ == "__main__":
    main()
