"""What a user can set about decoding."""

import json
from dataclasses import asdict, astuple, dataclass

from w2l.errors import InputError
from w2l.schema import parse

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

    def to_json(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def from_json(cls, content: bytes) -> "BeamSettings":
        try:
            return parse(cls, json.loads(content))
        except (ValueError, RecursionError) as error:
            raise InputError("its decoder settings are damaged; export it again") from error


@dataclass(frozen=True)
class Pauses:
    """In seconds, counted from the latest letter."""

    word: float = 0.45  # ends a word
    segment: float = 0.6  # ends a segment
    longest: float = 30.0  # a segment that has lasted this long ends at the next space

    def __post_init__(self) -> None:
        if not all(0 < seconds <= 3600 for seconds in astuple(self)):
            raise InputError("a pause must be above 0 and at most 3,600 seconds; correct it")
