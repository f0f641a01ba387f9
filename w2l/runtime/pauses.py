"""The pause rule, the same for every decoder. docs/porting.md states it for other clients."""

import dataclasses
from collections import deque
from collections.abc import Callable

import numpy as np

from w2l.runtime.alphabet import Alphabet
from w2l.runtime.decoding import Decoder, Spelling
from w2l.runtime.features import Frames
from w2l.runtime.settings import Pauses

MARGIN = 1.5  # a frame is speech if some letter's logit is above the blank's and the space's, less this
LEAD_IN = 4  # quiet frames before speech, in which a search may find a weak first letter


def word_break(alphabet: Alphabet) -> Frames:
    """One frame of logits that says space for certain."""
    frame = np.full((1, alphabet.classes), -20, np.float32)
    frame[0, alphabet.characters.index(" ")] = 0
    return frame


class Segmenter:
    """Gives each stretch of speech to a new decoder, and keeps silence from all of them."""

    def __init__(
        self, alphabet: Alphabet, make: Callable[[], Decoder], pauses: Pauses, frame_seconds: float
    ) -> None:
        self.ended: list[list[Spelling]] = []  # segments that nobody has taken yet
        self._make, self._break = make, word_break(alphabet)[0]
        self._space = alphabet.characters.index(" ")
        self._handicap = np.zeros(alphabet.classes, np.float32)
        self._handicap[[self._space, alphabet.blank]] = MARGIN
        self._quiet_classes = (self._space, alphabet.blank)
        self._word, self._segment, self._longest = (
            max(int(seconds / frame_seconds + 0.5), 1) for seconds in dataclasses.astuple(pauses)
        )
        self._frame = self._quiet = self._opened = 0
        self._lead_in: deque[tuple[int, Frames]] = deque(maxlen=LEAD_IN)
        self._decoder: Decoder | None = None
        self._numbers: list[int] = []  # of the frames that the open segment has been given
        self._waiting: list[Frames] = []

    def feed(self, logits: Frames) -> None:
        leaders = (logits - self._handicap).argmax(axis=1).tolist()
        for row, leader in zip(logits, leaders, strict=True):
            speech = leader not in self._quiet_classes
            self._quiet = 0 if speech else self._quiet + 1
            if speech:
                if self._decoder is None:
                    self._decoder, self._opened = self._make(), self._frame
                while self._lead_in:
                    self._give(*self._lead_in.popleft())
            if self._decoder and self._quiet <= self._word:
                self._give(self._frame, self._break if self._quiet == self._word else row)
            else:
                self._lead_in.append((self._frame, row))
            if self._decoder and (self._quiet >= self._segment or self._is_too_long(row)):
                self.end_segment()
            self._frame += 1

    def _give(self, number: int, row: Frames) -> None:
        self._numbers.append(number)
        self._waiting.append(row)

    def _is_too_long(self, row: Frames) -> bool:
        """Past the limit a segment ends between two words, or at twice the limit anywhere."""
        length = self._frame - self._opened
        if length < self._longest:
            return False
        return bool(row.argmax() == self._space) or length >= 2 * self._longest

    def open_words(self, final: bool = False) -> list[Spelling]:
        if self._decoder is None:
            return []
        if self._waiting:
            self._decoder.feed(np.array(self._waiting))
            self._waiting = []
        numbers = self._numbers
        return [
            Spelling(w.word, numbers[w.first_frame], numbers[min(w.last_frame, len(numbers) - 1)], w.confidence)
            for w in self._decoder.words(final)
        ]

    def end_segment(self) -> None:
        if words := self.open_words(final=True):
            self.ended.append(words)
        self._decoder, self._numbers = None, []

    def words(self, final: bool = False) -> list[Spelling]:
        if final:
            self.end_segment()
        return [word for segment in self.ended for word in segment] + self.open_words()
