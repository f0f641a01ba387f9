"""What a user can set about decoding."""

import json
from dataclasses import asdict, astuple, dataclass, replace
from typing import Annotated, TypeVar

from w2l.errors import InputError
from w2l.schema import Between, parse

T = TypeVar("T")

STRICTNESS = 0.5


@dataclass(frozen=True)
class BeamSettings:
    width: int = 32  # paths kept after each frame
    lm_weight: float = 0.5  # multiplies the language model's log probabilities
    word_bonus: float = 3.0  # added for each word, against the search's taste for silence

    def __post_init__(self) -> None:
        if not (1 <= self.width <= 10_000 and 0 <= self.lm_weight <= 100):
            raise InputError("the beam width must be 1 to 10,000 and the LM weight 0 to 100")
        if not abs(self.word_bonus) <= 100:
            raise InputError("the word bonus must be between -100 and 100")


@dataclass(frozen=True)
class Pauses:
    """In seconds, counted from the latest letter."""

    word: float = 0.45  # ends a word
    segment: float | None = None  # ends a segment; by default, what the look-ahead leaves time for
    longest: float = 30.0  # a segment that has lasted this long ends at the next space

    def __post_init__(self) -> None:
        if not all(seconds is None or 0 < seconds <= 3600 for seconds in astuple(self)):
            raise InputError("a pause must be above 0 and at most 3,600 seconds; correct it")

    def after(self, look_ahead: float) -> "Pauses":
        """For a model that many seconds behind the audio, so that a final comes within 1.5 s."""
        return replace(self, segment=self.segment or min(max(1.35 - look_ahead, 0.3), 0.8))


Shift = Annotated[float, Between(-2, 2)]


@dataclass(frozen=True)
class WordShift:
    """Seconds from a word's first and last letter to the start and end of its sound.

    CTC marks a letter at one moment, which each model chooses for itself. The defaults are an4's.
    """

    start_shift: Shift = -0.1
    end_shift: Shift = 0.14


Settings = BeamSettings | WordShift  # what a model file can carry


def to_json(settings: Settings) -> bytes:
    return json.dumps(asdict(settings), separators=(",", ":")).encode()


def from_json(kind: type[T], content: bytes | None) -> T:
    try:
        return parse(kind, json.loads(content or b"{}"))
    except (ValueError, RecursionError) as error:
        raise InputError("its decoder settings are damaged; export it again") from error
