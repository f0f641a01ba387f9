"""What every decoder gives back, and the greedy one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from w2l.runtime.alphabet import Alphabet
from w2l.runtime.audio.features import Frames


class Letter(NamedTuple):
    frame: int  # the output frame where it first appears
    character: str
    log_probability: float


@dataclass(frozen=True)
class Spelling:
    """A word, placed in output frames."""

    word: str
    first_frame: int
    last_frame: int
    confidence: float  # the geometric mean of its letters' probabilities

    @classmethod
    def of(cls, letters: Sequence[Letter]) -> "Spelling":
        word = "".join(letter.character for letter in letters)
        mean = sum(letter.log_probability for letter in letters) / len(letters)
        return cls(word, letters[0].frame, letters[-1].frame, math.exp(mean))


class Heard(list[Spelling]):
    """The words of one utterance. Speech that was no command is one word with no letters."""

    def __init__(
        self,
        words: Sequence[Spelling],
        decided: int = 0,
        intent: str | None = None,
        slots: dict[str, Any] | None = None,
        next_frame: int = 0,
    ) -> None:
        super().__init__(words)
        self.decided, self.next_frame = decided, next_frame  # when it was known; what follows it
        self.intent, self.slots = intent, slots or {}

    @property
    def understood(self) -> bool:
        return bool(self[0].word)


class Decoder(Protocol):
    def feed(self, logits: Frames) -> None:
        """Take the next output frames."""

    def words(self, final: bool = False) -> list[Spelling]:
        """The best guess so far. Until `final`, its last word may be incomplete."""


def log_softmax(logits: Frames) -> Frames:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


class GreedyDecoder:
    """The likeliest class of each frame, with repeats merged and blanks dropped."""

    def __init__(self, alphabet: Alphabet) -> None:
        self._alphabet = alphabet
        self._frame = 0
        self._previous = alphabet.blank
        self._letters: list[Letter] = []
        self._words: list[Spelling] = []

    def feed(self, logits: Frames) -> None:
        best, scores = logits.argmax(axis=1).tolist(), log_softmax(logits).max(axis=1).tolist()
        blank = self._alphabet.blank
        for frame, (label, score) in enumerate(zip(best, scores, strict=True), self._frame):
            is_new = label not in (self._previous, blank)
            for character in self._alphabet.symbols[label] if is_new else "":
                if character != " ":
                    self._letters.append(Letter(frame, character, score))
                elif self._letters:
                    self._words.append(Spelling.of(self._letters))
                    self._letters = []
            self._previous = label
        self._frame += len(best)

    def words(self, final: bool = False) -> list[Spelling]:
        return self._words + ([Spelling.of(self._letters)] if self._letters else [])


def greedy_text(logits: Frames, alphabet: Alphabet) -> str:
    decoder = GreedyDecoder(alphabet)
    decoder.feed(logits)
    return " ".join(spelling.word for spelling in decoder.words())
