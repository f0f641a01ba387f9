"""What a recogniser gives back."""

from dataclasses import asdict, dataclass, field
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

    @classmethod
    def of(cls, words: tuple[Word, ...]) -> "Segment":
        return cls(" ".join(word.word for word in words), words[0].start, words[-1].end, words)


@dataclass(frozen=True)
class Transcript:
    words: tuple[Word, ...]
    segments: tuple[Segment, ...] = field(default=(), compare=False)  # the same words, grouped

    @property
    def text(self) -> str:
        return " ".join(word.word for word in self.words)

    def to_fields(self) -> dict[str, Any]:
        return {"text": self.text} | asdict(self)
