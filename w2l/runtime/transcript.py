"""What a recogniser gives back."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from types import MappingProxyType
from typing import Any

from w2l.runtime.audio.reading import Seconds


@dataclass(frozen=True)
class Word:
    word: str
    start: Seconds
    end: Seconds
    confidence: float  # 0 to 1: the geometric mean of its letters' probabilities


@dataclass(frozen=True)
class Segment:
    """An utterance: the words between two pauses."""

    text: str
    start: Seconds
    end: Seconds
    words: tuple[Word, ...]
    # Not fields, so that `asdict` gives a plain segment's four keys. See `Command`.
    intent = None  # type: str | None
    slots = MappingProxyType({})  # type: Mapping[str, Any]

    @classmethod
    def of(cls, words: tuple[Word, ...]) -> "Segment":
        return cls(" ".join(word.word for word in words), words[0].start, words[-1].end, words)


@dataclass(frozen=True)
class Command(Segment):
    """A segment from a file of intents."""

    intent: str | None = None
    slots: Mapping[str, Any] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Transcript:
    words: tuple[Word, ...]
    segments: tuple[Segment, ...] = field(default=(), compare=False)  # the same words, grouped
    # Speech that was no command, each as a segment with no text.
    not_understood: tuple[Segment, ...] = field(default=(), compare=False)

    @property
    def text(self) -> str:
        return " ".join(word.word for word in self.words)

    def to_fields(self) -> dict[str, Any]:
        fields = {"text": self.text} | asdict(self)
        return {key: value for key, value in fields.items() if value or key != "not_understood"}
