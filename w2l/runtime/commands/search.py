"""The search through a grammar's letters, frame by frame. c/src/search.c does the same.

A path may start at any frame, and speech outside it is simply not the user's. A path's score says
how much better the sentence so far explains its frames than that. The best complete sentence waits
until no path can still beat it, and is then judged.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from w2l.runtime.audio.features import Frames
from w2l.runtime.commands import judging
from w2l.runtime.commands.grammar import Grammar
from w2l.runtime.commands.loudness import SILENCE, Levels
from w2l.runtime.decoding.greedy import Heard, Spelling

# In tenths of a natural logarithm.
MAX_PATHS = 40
BEAM, FLOOR = 200, -120  # a path is dropped this far below the best, or below this
HEAD_START = 100  # a new path is ranked as if it were at most this far behind the best
CREDIT = 20  # the most that a frame gives for being explained, where leaving it out would cost
SPACE_IN_A_WORD = 20
GAP_A_SECOND = 133  # time costs, so that a sentence does not reach for sounds far after it
CHARGED_SECONDS = 0.45  # of each silence
NO_LETTER = 55  # a frame whose best letter costs more is silence, and is not searched
SOFTER = 30  # for a letter that is softer than the voice: from nothing at 6 dB to all at 14 dB
UNDER_WAY = 20  # a best score below this is no sentence yet
BETWEEN_WORDS = -1  # the blank's class
REMEMBERED = 1024  # frames
UNFINISHED_SECONDS, MAY_GO_ON_SECONDS = 2.0, 0.9  # the pauses that a sentence may hold

# A path is at an arc, whose letter it is saying, or at ~state, between letters. The loop that moves
# it runs for every frame, so it is a plain tuple: (score, its latest Step, its first frame, the
# head start that it had). A Step is (the arc, the score before it, its Moment, the one before).
Path = tuple[int, Any, int, int]


class Moment(NamedTuple):
    frame: int
    given: int  # to every path so far, which is no part of any letter's cost
    softer: int


class Ending(NamedTuple):
    path: Path
    frame: int
    given: int


@functools.lru_cache(8)
def _exits(grammar: Grammar) -> Any:
    """For a path's place: its letter, its state, the class of its gap, and its ways on."""
    graph = grammar.graph

    class Exits(dict[int, Any]):
        def __missing__(self, place: int) -> Any:
            letter, *_, state = graph.arcs[place] if place >= 0 else (-1, ~place)
            arcs = [(number, graph.arcs[number]) for number in graph.leaving(state)]
            is_between = graph.ends[state] is not None or any(arc.starts_word for _, arc in arcs)
            # CTC needs a blank between a letter and the same letter again.
            ways = [(n, a.letter, grammar.bonuses[n]) for n, a in arcs if a.letter != letter]
            gap = BETWEEN_WORDS if is_between else grammar.alphabet.space
            self[place] = letter, ~state, gap, ways
            return self[place]

    return Exits()


class Search:
    """
    Args:
        step: seconds from frame to frame.
        pause: seconds of silence that end an utterance. None looks for a wake word instead.
        first_frame: the number of the first frame that it is fed.
        until: after a wake word, the last frame at which a sentence may start.
    """

    def __init__(
        self,
        grammar: Grammar,
        strictness: float,
        step: float,
        pause: float | None,
        first_frame: int = 0,
        until: float = math.inf,
    ) -> None:
        def frames(seconds: float) -> int:
            return max(int(seconds / step + 0.5), 1)

        self.ended: list[Heard] = []
        self.grammar, self._strictness, self._step, self._until = grammar, strictness, step, until
        self._exits, self._is_wake = _exits(grammar), pause is None
        self._hold = frames(pause or judging.BOUNDARY_SECONDS)
        self._unfinished = max(self._hold, frames(UNFINISHED_SECONDS if pause else 0.6))
        self._may_go_on = max(self._hold, frames(MAY_GO_ON_SECONDS if pause else 0))
        alone = pause and until == math.inf
        self._short_hold = max(self._hold, frames(judging.FAR_AFTER_SECONDS if alone else 0))
        self._gap, self._charged = round(GAP_A_SECOND * step), frames(CHARGED_SECONDS)
        self._longest, self._context = frames(30), frames(judging.MURMUR_SECONDS)

        self._frame = self._forgotten = first_frame  # the next frame, and the first remembered
        self._since = first_frame  # earlier frames belong to a command that was accepted
        self._recent = np.zeros((3, 0), int)  # the three rows of a `Side`
        self._paths: dict[int, Path] = {}
        self._best = self._given = self._silent = 0
        self._voice = SILENCE
        self._ending: Ending | None = None
        self._letters = [0, 0, 0]  # of speech that no command explains: first frame, last, count

    @property
    def opened(self) -> int | None:
        """The frame at which the utterance began, if one is under way."""
        if self._ending or self._best >= UNDER_WAY:
            paths = [*self._paths.values(), *([self._ending.path] if self._ending else [])]
            return min(path[2] for path in paths)
        return self._letters[0] if self._letters[2] else None

    def feed(self, logits: Frames, levels: Levels | None = None) -> None:
        space = self.grammar.alphabet.space
        costs = np.rint((logits.max(axis=1, keepdims=True) - logits) * 10).clip(0, 255).astype(int)
        spaces, blanks = costs[:, space].copy(), costs[:, -1].copy()
        costs[:, space] = costs[:, -1] = 255
        letter_costs = costs.min(axis=1)
        # From here on the blank's class is a gap between words, and the space's a gap within one.
        costs[:, -1] = np.minimum(blanks, spaces)
        costs[:, space] = np.minimum(blanks, spaces + SPACE_IN_A_WORD)
        given = np.minimum(costs[:, -1], CREDIT) - self._gap
        gains = given[:, None] - costs
        loud = [[0.0, 0.0]] * len(logits) if levels is None else levels.tolist()
        old = max(self._recent.shape[1] - REMEMBERED, 0)
        self._recent = np.hstack([self._recent[:, old:], [costs[:, -1], spaces, letter_costs]])
        self._forgotten += old
        for row, letter_cost in enumerate(letter_costs.tolist()):
            if letter_cost <= NO_LETTER:
                self._move(gains[row].tolist(), int(given[row]), *loud[row])
            elif self._paths:
                self._rest()
            if letter_cost == 0 and not self._is_wake:
                first, _, count = self._letters
                self._letters = [first if count else self._frame, self._frame, count + 1]
            if self._ending and not self._must_wait(self._ending):
                self._judge()
            if self._letters[2] and not self._ending and self._is_over():
                self._give_up()
            self._frame += 1

    def end_segment(self) -> None:
        if self._ending:
            self._judge()
        self._give_up()
        self._paths, self._best = {}, 0

    def open_words(self) -> list[Spelling]:
        """None: a command is all or nothing."""
        return []

    def _move(self, gains: list[int], given: int, level: float, ahead: float) -> None:
        frame, best, exits = self._frame, self._best, self._exits
        self._voice = level if best < UNDER_WAY else self._voice
        softer = int(SOFTER * min(max((max(self._voice, ahead) - level - 6) / 8, 0), 1))
        moment, stale = Moment(frame, self._given, softer), frame - self._unfinished
        if frame <= self._until:
            self._paths[~0] = (0, None, frame, max(best - HEAD_START, 0))
        moved: dict[int, Path] = {}
        for place, (score, step, first, lead) in self._paths.items():
            letter, state, gap, ways = exits[place]
            floor = best - BEAM - lead if best - BEAM - lead > FLOOR else FLOOR
            if step:
                if step[2][0] < stale:
                    continue
                new = score + gains[letter]
                if letter >= 0 and new > floor and (place not in moved or moved[place][0] < new):
                    moved[place] = (new, step, first, lead)
                new = score + gains[gap]
                if new > floor and (state not in moved or moved[state][0] < new):
                    moved[state] = (new, step, first, lead)
            for arc, letter, bonus in ways:
                new = score + bonus - softer + gains[letter]
                if new > floor and (arc not in moved or moved[arc][0] < new):
                    moved[arc] = (new, (arc, score, moment, step), first, lead)
        if len(moved) > MAX_PATHS:
            least = sorted([path[0] + path[3] for path in moved.values()])[-MAX_PATHS - 1]
            moved = {place: path for place, path in moved.items() if path[0] + path[3] > least}
        self._paths, self._given, self._silent = moved, self._given + given, 0
        self._note_best()
        if self._best > best:  # the letter fits, so this is the user's voice
            self._voice += (0.3 if level > self._voice else 0.02) * (level - self._voice)

    def _note_best(self) -> None:
        best, complete, least = 0, None, -30 if self._is_wake else 0
        ends, exits = self.grammar.graph.ends, self._exits
        for place, path in self._paths.items():
            best = path[0] if path[0] > best else best
            if path[0] > least and place >= 0 and ends[~exits[place][1]] is not None:
                complete, least = path, path[0]
        self._best = best
        if complete and self._ending and complete[2] > self._ending.frame:
            self._judge()  # the next sentence is no rival of this one
        if complete and (not self._ending or complete[0] > self._ending.path[0]):
            self._ending = Ending(complete, self._frame, self._given)

    def _rest(self) -> None:
        self._silent += 1
        if self._silent > self._unfinished:
            self._paths, self._best = {}, 0
        if self._silent > self._charged:
            return
        rested: dict[int, Path] = {}
        for place, (score, step, first, lead) in self._paths.items():
            state = self._exits[place][1]
            if state not in rested or rested[state][0] < score - self._gap:
                rested[state] = (score - self._gap, step, first, lead)
        self._paths, self._best = rested, max(self._best - self._gap, 0)
        self._given -= self._gap

    def _must_wait(self, ending: Ending) -> bool:
        waited, graph = self._frame - ending.frame, self.grammar.graph
        if waited < self._hold:
            return True
        passed = [graph.arcs[arc].target for arc, *_ in _steps(ending.path)]
        least = ending.path[0] + (1 if self._is_wake else -BEAM)
        for place, (score, step, first, _) in self._paths.items():
            _, state, gap, _ = self._exits[place]
            # One that only lags behind on the same way is no rival.
            if first > ending.frame or score < least or ~state in passed[:-1]:
                continue
            pause = self._may_go_on if graph.ends[~state] is not None else self._unfinished
            pause = pause if gap == BETWEEN_WORDS else self._hold
            if graph.leaving(~state) and self._frame - step[2].frame < pause:
                return True
        return waited < self._short_hold and len(passed) <= judging.SHORT

    def _is_over(self) -> bool:
        first, last, _ = self._letters
        pause = self._hold if self._best < HEAD_START else self._unfinished
        return self._frame - last >= pause or self._frame - first >= self._longest

    def _give_up(self) -> None:
        (first, last, count), self._letters = self._letters, [0, 0, 0]
        if count > 2:  # less is a click or a breath
            self.ended.append(Heard([Spelling("", first, last, 0.0)], self._frame))

    def _judge(self) -> None:
        assert self._ending
        ending, self._ending = self._ending, None
        steps, first, bonuses = _steps(ending.path), ending.path[2], self.grammar.bonuses
        paid = [moment.given - score for _, score, moment, _ in steps]
        paid.append(ending.given - ending.path[0])
        costs = [
            after - before + bonuses[arc] - moment.softer
            for (arc, _, moment, _), before, after in zip(steps, paid, paid[1:], strict=False)
        ]
        evidence = judging.Evidence(
            costs,
            sum(bonuses[arc] for arc, *_ in steps),
            sum(min(cost, 50) for cost in self._side(first, ending.frame + 1).blanks),
            self._side(first - self._context, first, backwards=True),
            self._side(ending.frame + 1, self._frame + 1),
            self._step,
        )
        if self._is_wake:
            accepted = judging.is_wake_word(evidence, self._strictness)
        else:
            woken = self._until < math.inf
            accepted = judging.is_command(evidence, self.grammar.leniency, self._strictness, woken)
        if accepted:
            rest = evidence.after.boundary(self._hold)[1] if self._is_wake else 0
            words = self._words(steps, costs)
            if not (meaning := self.grammar.meaning(" ".join(word.word for word in words))):
                words, meaning = [Spelling("", first, ending.frame, 0.0)], (None, {})  # a decoy
            self.ended.append(Heard(words, self._frame, *meaning, ending.frame + 1 + rest))
            self._paths = {at: path for at, path in self._paths.items() if path[2] > ending.frame}
            self._best = max([0, *(path[0] for path in self._paths.values())])
            self._since, self._letters = ending.frame + 1, [0, 0, 0]

    def _side(self, start: int, stop: int, backwards: bool = False) -> judging.Side:
        start = max(start, self._since, self._frame + 1 - REMEMBERED, self._forgotten)
        span = slice(start - self._forgotten, max(stop, start) - self._forgotten)
        return judging.Side(*self._recent[:, span][:, :: -1 if backwards else 1].tolist())

    def _words(self, steps: list[Any], costs: list[int]) -> list[Spelling]:
        arcs = [self.grammar.graph.arcs[arc] for arc, *_ in steps]
        starts = [number for number, arc in enumerate(arcs) if arc.starts_word]
        return [
            Spelling(
                "".join(self.grammar.alphabet.characters[arc.letter] for arc in arcs[start:stop]),
                steps[start][2].frame,
                steps[stop - 1][2].frame,
                math.exp(-sum(costs[start:stop]) / 10 / (stop - start)),
            )
            for start, stop in zip(starts, [*starts[1:], len(arcs)], strict=True)
        ]


def _steps(path: Path) -> list[Any]:
    steps = [path[1]]
    while steps[-1][3]:
        steps.append(steps[-1][3])
    return steps[::-1]
