"""A grammar as a graph of letters. Each path from the start to an end spells one sentence."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from w2l.errors import InputError

MAX_STATES = 1_500_000  # made while building, of which a finished graph keeps far fewer
INTENT = ""  # the name of the mark that holds the intent, which no slot can have

Mark = tuple[str, str]  # a slot's name, and its value as JSON
Marks = tuple[Mark, ...]
State = int


class Arc(NamedTuple):
    letter: int  # its class in the model's output
    starts_word: bool
    marks: Marks  # what a path has settled by the time that it takes this arc
    target: State


@dataclass(frozen=True)
class Graph:
    """Flat lists, as the C library has them. State 0 is the start, and every arc leads higher."""

    first_arcs: list[int]  # the arcs of state s are first_arcs[s] up to first_arcs[s + 1]
    arcs: list[Arc]
    ends: list[Marks | None]  # for each state where a sentence may end, its last marks

    def leaving(self, state: State) -> range:
        return range(self.first_arcs[state], self.first_arcs[state + 1])

    def longest(self) -> int:
        """The number of letters in the longest sentence."""
        depths = [0] * len(self.ends)
        for state in reversed(range(len(depths))):
            further = (depths[self.arcs[arc].target] + 1 for arc in self.leaving(state))
            depths[state] = max(further, default=0)
        return depths[0]

    def texts(self, characters: str) -> Iterator[str]:
        """Every sentence. A grammar may have billions, so take only what you need."""
        waiting = [(0, "")]
        while waiting:
            state, text = waiting.pop()
            if self.ends[state] is not None:
                yield text.strip()
            for arc in map(self.arcs.__getitem__, reversed(self.leaving(state))):
                waiting.append((arc.target, text + " " * arc.starts_word + characters[arc.letter]))

    def meaning(self, path: Sequence[int]) -> tuple[str | None, dict[str, Any]]:
        """The intent and the slots of the sentence that takes these arcs."""
        arcs = [self.arcs[arc] for arc in path]
        slots: dict[str, Any] = {}
        for marks in [*(arc.marks for arc in arcs), self.ends[arcs[-1].target] or ()]:
            for name, value in marks:
                slots.setdefault(name, json.loads(value))
        return slots.pop(INTENT, None), slots


class Builder:
    """Builds sentences from their ends backwards: each method puts something before `then`.

    Equal states are made once, so sentences share their endings, and `either` joins arcs that
    spell the same, so they share their beginnings. That keeps the graph the size of the grammar's
    text, however many sentences it allows.

    >>> build = Builder()
    >>> start = build.end()
    >>> for _ in range(30):  # a thousand million sentences
    ...     start = build.either([build.letter(0, start), build.letter(1, start)])
    >>> len(build.graph(start).arcs)
    60
    """

    def __init__(self) -> None:
        self._states: list[tuple[tuple[Arc, ...], Marks | None]] = []
        self._numbers: dict[tuple[tuple[Arc, ...], Marks | None], State] = {}
        self._unions: dict[tuple[State, ...], State] = {}
        self.nothing = self._state((), None)  # from here no sentence ends

    def end(self, marks: Marks = ()) -> State:
        return self._state((), marks)

    def letter(self, letter: int, then: State) -> State:
        return then if then == self.nothing else self._state((Arc(letter, False, (), then),), None)

    def space(self, then: State) -> State:
        arcs, end = self._states[then]
        return self._joined((Arc(a.letter, True, a.marks, a.target) for a in arcs), end)

    def mark(self, mark: Mark, then: State) -> State:
        arcs, end = self._states[then]
        marked = tuple(Arc(a.letter, a.starts_word, (mark, *a.marks), a.target) for a in arcs)
        return self._state(marked, None if end is None else (mark, *end))

    def either(self, choices: Iterable[State]) -> State:
        """Where two choices spell the same sentence, the earlier one gives its meaning."""
        key = tuple(state for state in dict.fromkeys(choices) if state != self.nothing)
        if len(key) < 2:
            return key[0] if key else self.nothing
        if key not in self._unions:
            states = [self._states[state] for state in key]
            end = next((end for _, end in states if end is not None), None)
            self._unions[key] = self._joined((arc for arcs, _ in states for arc in arcs), end)
        return self._unions[key]

    def graph(self, start: State) -> Graph:
        """Only the states that a sentence of at least one letter passes."""
        start = self._state(self._states[self.space(start)][0], None)
        reached = {start}
        waiting = [start]
        while waiting:
            targets = {arc.target for arc in self._states[waiting.pop()][0]} - reached
            reached |= targets
            waiting += targets
        # A state is made after all that it leads to.
        numbers = {state: number for number, state in enumerate(sorted(reached, reverse=True))}
        graph = Graph([0], [], [])
        for arcs, end in map(self._states.__getitem__, numbers):
            graph.arcs.extend(Arc(*arc[:3], numbers[arc.target]) for arc in arcs)
            graph.first_arcs.append(len(graph.arcs))
            graph.ends.append(end)
        return graph

    def _joined(self, arcs: Iterable[Arc], end: Marks | None) -> State:
        targets: dict[tuple[int, bool, Marks], list[State]] = {}
        for arc in arcs:
            targets.setdefault(arc[:3], []).append(arc.target)
        return self._state(tuple([Arc(*k, self.either(each)) for k, each in targets.items()]), end)

    def _state(self, arcs: tuple[Arc, ...], end: Marks | None) -> State:
        number = self._numbers.setdefault((arcs, end), len(self._states))
        if number == len(self._states):
            if number == MAX_STATES:
                raise InputError(
                    f"the grammar needs over {MAX_STATES:,} states; shorten its lists and ranges"
                )
            self._states.append((arcs, end))
        return number
