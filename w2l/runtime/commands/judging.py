"""Whether the best sentence was really said. c/src/judge.c does the same.

A cost says how much less likely something is than the model's own best reading of the same frames,
in tenths of a natural logarithm. The numbers were fitted with `benchmarks.commands --dev`.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from w2l.runtime.commands.grammar import BONUS

NEAR_SECONDS, FAR_BEFORE_SECONDS, FAR_AFTER_SECONDS = 0.36, 1.0, 0.78
BOUNDARY_SECONDS = 0.24  # a silence this long parts two words as a space does
MURMUR_SECONDS, MURMUR_COST = 1.5, 25  # a frame murmurs if some letter costs no more than this
SHORT = 5  # letters. A command this short also needs a long silence after it
USUAL_COST = 20  # of a letter. Only what costs more counts against its word


@dataclass(frozen=True)
class Side:
    """The frames before a sentence or after it, the nearest first."""

    blanks: Sequence[int]  # what it costs to say that a frame has no letter
    spaces: Sequence[int]
    letters: Sequence[int]  # what its likeliest letter costs

    def boundary(self, frames: int) -> tuple[int, int]:
        """What it costs to say that a word ends here, and after how many frames."""
        sums = [0, *itertools.accumulate(self.blanks[:frames])]
        spaces = [(sums[n] + space, n) for n, space in enumerate(self.spaces[:frames])]
        return min([(sums[-1], 0), *spaces])


@dataclass(frozen=True)
class Evidence:
    costs: Sequence[int]  # of each letter, with the frames up to the next one
    bonus: int  # of all its arcs
    clarity: int  # how clearly there is speech in its frames
    before: Side
    after: Side
    step: float  # seconds from frame to frame

    def frames(self, seconds: float) -> int:
        return int(seconds / self.step + 0.5)

    @property
    def murmur(self) -> float:
        """The share of the frames before it in which there may be speech. In a crowd it is near 1,
        and the model is so unsure that almost any text comes cheap."""
        frames = self.frames(MURMUR_SECONDS)
        return sum(cost <= MURMUR_COST for cost in self.before.letters[:frames]) / frames


def is_command(found: Evidence, leniency: int, strictness: float, woken: bool) -> bool:
    letters, total, give = len(found.costs), sum(found.costs), 2 * (1 - strictness)

    # Each word must earn its place: no stretch may sound much worse than the rest does.
    worst, length = _worst_stretch(found.costs)
    rest = (total - worst - USUAL_COST * length + USUAL_COST) / (letters - length + 4)
    if worst + max(found.costs) / 2 > give * (55 + 5 * rest + 1.5 * max(letters, 28) + leniency):
        return False

    # Other speech often holds something like a short command, but seldom between two silences.
    near = found.frames(NEAR_SECONDS)
    before, after = found.before.blanks, found.after.blanks
    far = [*before[near : found.frames(FAR_BEFORE_SECONDS)]]
    far += after[near : found.frames(FAR_AFTER_SECONDS)] if letters <= SHORT else []
    around: float = sum(before[:near]) + sum(after[:near])
    crowd = 2.5 * sum(min(cost, 20) for cost in far) + 100 * found.murmur
    around = around / 2 if woken else 5 * around + crowd
    allowed = min(15 * letters, 9 * letters + 60) + found.clarity / 2 - 20
    return total + around * min(14 / letters, 1) ** 2 <= give * max(allowed, 0)


def is_wake_word(found: Evidence, strictness: float) -> bool:
    """It may stand inside other speech, but not inside another word: "alexa" in "Alexander"."""
    letters, frames = len(found.costs), found.frames(BOUNDARY_SECONDS)
    edges = found.before.boundary(frames)[0] + found.after.boundary(frames)[0]
    allowed = max(20 * letters - 10, 35 * letters - 125) + found.bonus - BONUS * letters
    clear = min(found.clarity / letters / min(3 + 40 * found.murmur, 28), 1)
    return sum(found.costs) + 2 * edges <= (1.5 - strictness) * clear * allowed


def _worst_stretch(costs: Sequence[int]) -> tuple[int, int]:
    """The most that neighbouring letters cost above the usual, and how many they are."""
    worst = run = (0, 0)
    for cost in costs:
        run = (run[0] + cost - USUAL_COST, run[1] + 1) if run[0] + cost > USUAL_COST else (0, 0)
        worst = run if run[0] > worst[0] else worst
    return worst
