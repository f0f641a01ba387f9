"""Speech for the English benchmarks: LibriSpeech's held-out speakers, and words cut from clips."""

import argparse
import functools
import json
import zlib
from pathlib import Path

import numpy as np
import soxr

from benchmarks.common import arguments
from models.english_data import DEV_SPEAKERS, Aligner
from w2l.corpus.manifest import Manifest, Utterance
from w2l.corpus.reading import pick_split, read_splits
from w2l.files import replacing
from w2l.runtime import Recognizer, read_audio
from w2l.runtime.audio.features import Frames
from w2l.runtime.timing import Audio

DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
PROMPTS = Path("/usr/share/asterisk/sounds/en_US_f_Allison")  # asterisk-core-sounds-en-wav


def english_arguments(description: str | None) -> argparse.ArgumentParser:
    parser = arguments(description)
    parser.add_argument("librispeech", type=Path, help="holds test-clean, dev-clean and dev-other")
    parser.add_argument("--model", default="english")
    parser.add_argument(
        "--dev", action="store_true", help="the dev speakers, to choose settings on"
    )
    return parser


@functools.cache
def read_speech(librispeech: Path, dev: bool) -> Manifest:
    """In path order."""
    names = ("dev-clean", "dev-other") if dev else ("test-clean",)
    clips = [
        u for name in names for u in pick_split(read_splits(librispeech / name), "all").utterances
    ]
    kept = [clip for clip in clips if not dev or clip.speaker in DEV_SPEAKERS]
    return Manifest(sorted(kept, key=lambda clip: str(clip.audio)))


def aligned_words(clips: list[Utterance], saved: Path) -> list[list[Utterance]]:
    """The words of each clip, with times from pocketsphinx's aligner."""
    if not saved.exists():
        found = map(Aligner().words, clips)
        saved.parent.mkdir(parents=True, exist_ok=True)
        saved.write_text(
            json.dumps([[(w.text, w.offset, w.duration) for w in each] for each in found])
        )
    return [
        [Utterance(clip.audio, text, clip.source, clip.speaker, *span) for text, *span in words]
        for clip, words in zip(clips, json.loads(saved.read_text()), strict=True)
    ]


def cut_words(options: argparse.Namespace) -> list[Utterance]:
    """From AN4's test speakers; or LibriSpeech's dev speakers, since AN4's were trained on."""
    if options.dev:
        clips = read_speech(options.librispeech, dev=True).utterances
        clips = [clip for clip in clips if set(DIGITS) & set(clip.text.lower().split())]
    else:
        clips = read_splits(options.an4)["test"].utterances
    saved = options.work / f"words-{'dev' if options.dev else 'an4'}.json"
    words = [word for each in aligned_words(clips, saved) for word in each]
    return [word for word in words if not options.dev or (word.duration or 0) >= 0.28]


def prompts(*folders: str) -> list[Utterance]:
    """One speaker's single words, recorded for a telephone system at 8 kHz."""
    names = {str(number): word for number, word in enumerate(DIGITS)}
    paths = sorted(path for folder in folders for path in (PROMPTS / folder).glob("*.wav"))
    return [
        Utterance(path, names.get(path.stem, path.stem), str(path), "allison") for path in paths
    ]


def at_8_khz(word: Utterance) -> Audio:
    """With nothing before or after the word."""
    samples, rate = read_audio(word.audio, word.offset, word.duration)
    if word.duration is None:
        loud = np.flatnonzero(np.abs(samples) > 0.03 * np.abs(samples).max())
        samples = samples[loud[0] : loud[-1]]
    return soxr.resample(samples, rate, 8000), 8000


def logits_of(recognizer: Recognizer, clips: list[Utterance], work: Path) -> list[Frames]:
    """Kept in `work`, so that trying a decoder does not run the network again."""
    names = repr([clip.audio.name for clip in clips]).encode()
    saved = work / f"logits-{zlib.crc32(recognizer.file.content + names):08x}.npz"
    if not saved.exists():
        found = [recognizer.logits(recognizer.features(*read_audio(c.audio))) for c in clips]
        with replacing(saved) as file:
            np.savez(file, *found)
    return list(np.load(saved).values())


def decoded(recognizer: Recognizer, logits: Frames) -> str:
    decoder = recognizer.decoder()
    decoder.feed(logits)
    return " ".join(spelling.word for spelling in decoder.words(final=True))
