"""The one type that every corpus is read into."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from w2l.errors import InputError
from w2l.runtime.audio.reading import Seconds

AUDIO_SUFFIXES = (".wav", ".flac", ".opus", ".ogg", ".mp3", ".sph", ".m4a", ".aiff", ".aif", ".au")
Splits = dict[str, "Manifest"]

UNSPLIT = "all"
SPLIT_NAMES = {  # test comes first, so that a name with both is never trained on
    "test": ("test", "tests", "testing", "eval", "evaluation", "holdout", "heldout"),
    "dev": ("dev", "valid", "val", "validation", "development"),
    "train": ("train", "training"),
}


@dataclass(frozen=True, slots=True)
class Utterance:
    audio: Path
    text: str  # as the corpus has it
    source: str  # the file and line that it came from, for messages
    speaker: str | None = None
    offset: Seconds = 0.0
    duration: Seconds | None = None  # None reads to the end of the file
    channel: int | None = None  # counted from 0; None mixes them all
    stated_length: Seconds | None = None  # of the whole file, where the manifest gives it
    overrun: Seconds = 0.05  # by which its rounded end may pass the end of the file
    subset: str | None = None  # such as test-clean, where a split has several parts
    transcribed: bool = True  # False for plain audio, whose text is empty


@dataclass
class Manifest:
    utterances: list[Utterance] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # a line for each entry that was left out

    @classmethod
    def joined(cls, parts: Iterable["Manifest"]) -> "Manifest":
        whole = cls()
        for part in parts:
            whole.utterances += part.utterances
            whole.problems += part.problems
        return whole


def split_named_in(name: str) -> str:
    """The split that a name such as "train-clean-100", "an4_test" or "TestSet" belongs to."""
    words = {re.sub(r"(set|data)$", "", part) for part in re.split(r"[^a-z]+", name.lower())}
    return next((split for split, names in SPLIT_NAMES.items() if words & set(names)), UNSPLIT)


def parse_seconds(value: object, name: str) -> Seconds | None:
    """A time from a manifest, with a decimal point or comma, or as h:mm:ss. A blank gives None."""
    if value is None or not str(value).strip():
        return None
    try:
        parts = reversed(str(value).replace(",", ".").split(":", 2))
        seconds = sum(float(part) * 60**place for place, part in enumerate(parts))
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < 1e7:
        raise InputError(f"{name} is {str(value)[:30]!r}; give it as a number of seconds")
    return seconds


def parse_channel(value: object) -> int | None:
    """A number from 0, or the A and B of a telephone call. A blank gives None."""
    text = "" if value is None else str(value).strip().lower()
    text = {"a": "0", "left": "0", "b": "1", "right": "1", "mono": ""}.get(text, text)
    if text and not (text.isascii() and text.isdecimal() and len(text) < 3):
        raise InputError(f"the channel is {text[:30]!r}; give its number, counting from 0")
    return int(text) if text else None


def is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # such as a name that is too long
        return False


def with_audio_suffix(stem: Path) -> Path:
    """The audio file that is named `stem` plus a suffix, or the WAV file that ought to be."""
    candidates = [stem.parent / (stem.name + suffix) for suffix in AUDIO_SUFFIXES]
    return next(filter(is_file, candidates), candidates[0])
