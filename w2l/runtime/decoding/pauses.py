"""The pause rule, the same for every decoder. docs/porting.md states it for other clients."""

from collections.abc import Callable

import numpy as np

from w2l.runtime.alphabet import Alphabet
from w2l.runtime.audio.features import Frames
from w2l.runtime.decoding.greedy import Decoder, Heard, Spelling
from w2l.runtime.settings import Pauses

# A frame is speech if some letter's logit is above the blank's and the space's, less this.
MARGIN = 1.5
LEAD_IN = 4  # quiet frames before speech, in which a search may find a weak first letter


def word_break(alphabet: Alphabet) -> Frames:
    """One frame of logits that says space for certain."""
    frame = np.full((1, alphabet.classes), -20, np.float32)
    frame[0, alphabet.space] = 0
    return frame


class Segmenter:
    """Gives each stretch of speech to a new decoder, and keeps silence from all of them."""

    def __init__(
        self,
        alphabet: Alphabet,
        make: Callable[[], Decoder],
        pauses: Pauses,
        frame_seconds: float,
        first_frame: int = 0,
    ) -> None:
        self.ended: list[Heard] = []  # segments that nobody has taken yet
        self._make, self._break = make, word_break(alphabet)
        self._space, self._blank = alphabet.space, alphabet.blank
        self._handicap = np.zeros(alphabet.classes, np.float32)
        self._handicap[self._space] = self._handicap[self._blank] = MARGIN
        self._word, self._segment, self._longest = (
            max(int((seconds or 0) / frame_seconds + 0.5), 1)
            for seconds in (pauses.word, pauses.segment, pauses.longest)
        )
        self._frame, self._quiet, self._opened = first_frame, 0, 0
        self._given = first_frame - 1  # the latest frame that any decoder has had
        self._recent = self._break[:0]  # the last LEAD_IN frames
        self._decoder: Decoder | None = None
        self._numbers: list[int] = []  # of the frames that the open segment has been given

    @property
    def opened(self) -> int | None:
        """The frame at which the utterance began, if one is under way."""
        return None if self._decoder is None else self._opened

    def feed(self, logits: Frames) -> None:
        leaders = (logits - self._handicap).argmax(axis=1)
        speech = ((leaders != self._space) & (leaders != self._blank)).tolist()
        rows = np.concatenate([self._recent, logits, self._break])
        first = self._frame - len(self._recent)  # the number of the frame in row 0
        chosen: list[int] = []  # frames for the decoder, with ~frame for a word break in its place
        for frame, is_speech in enumerate(speech, self._frame):
            self._quiet = quiet = 0 if is_speech else self._quiet + 1
            if self._decoder is None:
                if not is_speech:
                    continue
                self._decoder, self._opened = self._make(), frame
            if quiet <= self._word:
                if self._given < frame - 1:
                    chosen += range(max(self._given + 1, frame - LEAD_IN), frame)
                chosen.append(frame if quiet < self._word else ~frame)
                self._given = frame
            # Past its limit a segment ends between two words, or at twice the limit anywhere.
            laps = (frame - self._opened) // self._longest
            too_long = laps and (laps > 1 or rows[frame - first].argmax() == self._space)
            if quiet >= self._segment or too_long:
                self._give(chosen, rows, first)
                self.end_segment()
                chosen = []
        self._give(chosen, rows, first)
        self._frame += len(logits)
        self._recent = rows[-1 - LEAD_IN : -1].copy()

    def _give(self, chosen: list[int], rows: Frames, first: int) -> None:
        if self._decoder is not None and chosen:
            frames = np.array(chosen)
            self._numbers += np.maximum(frames, ~frames).tolist()
            self._decoder.feed(rows[np.where(frames < 0, -1, frames - first)])

    def open_words(self, final: bool = False) -> list[Spelling]:
        words = [] if self._decoder is None else self._decoder.words(final)
        numbers = [*self._numbers, self._given]  # a search adds a last frame of its own
        return [
            Spelling(
                word.word, numbers[word.first_frame], numbers[word.last_frame], word.confidence
            )
            for word in words
        ]

    def end_segment(self) -> None:
        if words := self.open_words(final=True):
            self.ended.append(Heard(words))
        self._decoder, self._numbers = None, []

    def words(self, final: bool = False) -> list[Spelling]:
        if final:
            self.end_segment()
        return [word for segment in self.ended for word in segment] + self.open_words()
