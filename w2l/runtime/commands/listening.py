"""What a stream's logits go through: the wake word first, if there is one, and then a decoder."""

import math
from collections.abc import Callable

import numpy as np

from w2l.runtime.audio.features import Frames
from w2l.runtime.commands.loudness import Levels
from w2l.runtime.commands.search import Search
from w2l.runtime.decoding.greedy import Heard, Spelling
from w2l.runtime.decoding.pauses import LEAD_IN, Segmenter

AWAKE_SECONDS = 5  # what counts must begin this soon after the wake word
REPLAYED = 400  # frames that a new decoder can be given again

# Makes a decoder, from its first frame and the last frame at which an utterance may begin.
Make = Callable[[int, float], Search | Segmenter]


class Listener:
    """With no `make`, each wake word is itself a segment."""

    def __init__(self, make: Make | None, wake: Search | None, step: float) -> None:
        self.ended: list[Heard] = []  # segments that nobody has taken yet
        self._make, self._wake, self._awake = make, wake, int(AWAKE_SECONDS / step + 0.5)
        self._decoder = make(0, math.inf) if make and not wake else None
        self._until: float = math.inf
        self._frame = self._fed = 0  # the next frame to arrive, and the next for the decoder
        self._logits: Frames | None = None  # the latest ones
        self._levels: Levels | None = None

    def feed(self, logits: Frames, levels: Levels | None = None) -> None:
        self._logits, self._levels = _latest(self._logits, logits), _latest(self._levels, levels)
        self._frame += len(logits)
        if self._wake:
            self._wake.feed(logits)
        self._catch_up()

    def change(self, make: Make) -> None:
        """Another decoder takes over, from the start of the utterance that is under way."""
        self._make = make
        if self._decoder:
            opened = self._decoder.opened
            self._start(self._frame if opened is None else max(opened - LEAD_IN, 0))

    def end_segment(self) -> None:
        if self._wake:
            self._wake.end_segment()
        self._catch_up()
        if self._decoder:
            self._decoder.end_segment()
            self._collect()

    def open_words(self) -> list[Spelling]:
        return self._decoder.open_words() if self._decoder else []

    def words(self, final: bool = False) -> list[Spelling]:
        if final:
            self.end_segment()
        return [word for each in self.ended if each.understood for word in each] + self.open_words()

    def _catch_up(self) -> None:
        while self._wake and self._wake.ended:
            woke = self._wake.ended.pop(0)
            if not self._make:
                self.ended.append(woke)
                continue
            self._give(min(woke.decided + 1, self._frame))
            self._until = woke.next_frame + self._awake
            self._start(woke.next_frame)
        self._give(self._frame)

    def _start(self, frame: int) -> None:
        assert self._make
        self._fed = max(frame, self._frame - (0 if self._logits is None else len(self._logits)))
        self._decoder = self._make(self._fed, self._until)

    def _give(self, stop: int) -> None:
        if self._decoder and self._logits is not None and stop > self._fed:
            first = self._frame - len(self._logits)
            span, self._fed = slice(self._fed - first, stop - first), stop
            if isinstance(self._decoder, Search) and self._levels is not None:
                self._decoder.feed(self._logits[span], self._levels[span])
            else:
                self._decoder.feed(self._logits[span])
            self._collect()

    def _collect(self) -> None:
        """After a wake word, one utterance counts."""
        assert self._decoder
        found, self._decoder.ended = self._decoder.ended, []
        for heard in found:
            if heard[0].first_frame <= self._until:
                self.ended.append(heard)
            if self._wake and heard.understood:
                self._decoder = None
                return
        opened = self._decoder.opened
        if self._fed > self._until and (opened is None or opened > self._until):
            self._decoder = None


def _latest(old: np.ndarray | None, new: np.ndarray | None) -> np.ndarray | None:
    return new if old is None or new is None else np.concatenate([old[-REPLAYED:], new])
