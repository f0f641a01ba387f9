"""A grammar as a graph of letters. Each path from the start to an end spells one sentence."""

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from w2l.errors import InputError

MAX_STATES = 1_500_000  # made while building, of which a finished graph keeps far fewer

# A mark's name is a slot's, which it fills unless that is filled already, or else one of these.
INTENT = ""
WEIGHT = "\1"  # of all ways to read a sentence, the heaviest counts
HEARD = "\2"  # before a slot's name: it replaces what the slot held
WRITTEN = "\3"  # how the template writes the letters that begin here
CONTEXT = "\4"  # a key that a list's value supplies

Mark = tuple[str, str]  # a name, and a value as JSON
Marks = tuple[Mark, ...]
State = int
Word = tuple[int, ...]


class Arc(NamedTuple):
    letter: int  # its class in the model's output
    starts_word: bool
    marks: Marks  # of the parts that begin with this letter
    target: State


@dataclass(frozen=True)
class Graph:
    """Flat lists, as the C library has them. Every arc leads to a higher state.

    The search starts at state 0, and finds one path for each sentence, with no marks. What it has
    heard is then read from the state `listed`, where each way to parse it is a path.
    """

    first_arcs: list[int]  # the arcs of state s are first_arcs[s] up to first_arcs[s + 1]
    arcs: list[Arc]
    ends: list[Marks | None]  # for each state where a sentence may end, its last marks
    listed: State = 0

    def leaving(self, state: State) -> range:
        return range(self.first_arcs[state], self.first_arcs[state + 1])

    def longest(self) -> int:
        """The number of letters in the longest sentence."""
        depths = [0] * len(self.ends)
        for state in reversed(range(len(depths))):
            further = (depths[self.arcs[arc].target] + 1 for arc in self.leaving(state))
            depths[state] = max(further, default=0)
        return depths[0]

    def paths(self) -> Iterator[list[Arc]]:
        """Every sentence. A grammar may have billions, so take only what you need."""
        waiting: list[tuple[State, list[Arc]]] = [(self.listed, [])]
        while waiting:
            state, path = waiting.pop()
            if self.ends[state] is not None:
                yield path
            arcs = map(self.arcs.__getitem__, reversed(self.leaving(state)))
            waiting += [(arc.target, [*path, arc]) for arc in arcs]

    def texts(self, characters: str) -> Iterator[str]:
        return (spelling(path, characters) for path in self.paths())

    def parse(self, letters: Iterable[tuple[int, bool]]) -> list[Arc] | None:
        """The heaviest path that spells these, and of equal ones the first."""
        ways: dict[State, tuple[int, tuple[int, ...]]] = {self.listed: (0, ())}
        for letter in letters:
            before, ways = ways, {}
            for state, (lack, path) in before.items():
                for number in (n for n in self.leaving(state) if self.arcs[n][:2] == letter):
                    arc = self.arcs[number]
                    way = lack - weight(arc.marks), (*path, number)
                    ways[arc.target] = min(way, ways.get(arc.target, way))
        ended = [
            (lack - weight(end), path)
            for state, (lack, path) in ways.items()
            if (end := self.ends[state]) is not None
        ]
        return [self.arcs[number] for number in min(ended)[1]] if ended else None


def spelling(path: Iterable[Arc], characters: str) -> str:
    return "".join(" " * arc.starts_word + characters[arc.letter] for arc in path).strip()


def weight(marks: Marks) -> int:
    return sum(int(value) for name, value in marks if name == WEIGHT)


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

    def mark(self, marks: Marks, then: State) -> State:
        arcs, end = self._states[then]
        marked = tuple([Arc(a.letter, a.starts_word, marks + a.marks, a.target) for a in arcs])
        return self._state(marked, None if end is None else marks + end)

    def either(self, choices: Iterable[State]) -> State:
        key = tuple(state for state in dict.fromkeys(choices) if state != self.nothing)
        if len(key) < 2:
            return key[0] if key else self.nothing
        if key not in self._unions:
            states = [self._states[state] for state in key]
            end = max((end for _, end in states if end is not None), key=weight, default=None)
            self._unions[key] = self._joined((arc for arcs, _ in states for arc in arcs), end)
        return self._unions[key]

    def split(self, state: State) -> tuple[State, State]:
        """The ways on that continue a word, and all the others."""
        arcs, end = self._states[state]
        glued, apart = (tuple(a for a in arcs if a.starts_word == new) for new in (False, True))
        return self._state(glued, None), self._state(apart, end)

    def only(self, start: State, first: Hashable, step: Callable[[Any, Arc | None], Any]) -> State:
        """The sentences that `step` lets end. It carries a memory along, and last gets None."""

        @functools.cache
        def kept(state: State, memory: Hashable) -> State:
            arcs, end = self._states[state]
            found = [a._replace(target=kept(a.target, step(memory, a))) for a in arcs]
            found = [arc for arc in found if arc.target != self.nothing]
            return self._state(tuple(found), end if step(memory, None) else None)

        return kept(start, first)

    def graph(self, start: State, decoys: Mapping[Word, Sequence[Word]] | None = None) -> Graph:
        """With `decoys`, the search also hears each sentence with one of those for a word."""
        start = searched = self._state(self._states[self.space(start)][0], None)
        if decoys is not None:
            searched = self._rebuilt(self._rebuilt(start, lambda x: x), self._swapping(decoys))
        # A state is made after all that it leads to.
        order = [searched, *sorted(self._reached(searched, start) - {searched}, reverse=True)]
        numbers = {state: number for number, state in enumerate(order)}
        graph = Graph([0], [], [], numbers[start])
        for arcs, end in map(self._states.__getitem__, order):
            graph.arcs.extend(Arc(*arc[:3], numbers[arc.target]) for arc in arcs)
            graph.first_arcs.append(len(graph.arcs))
            graph.ends.append(end)
        return graph

    def _reached(self, *starts: State) -> set[State]:
        reached, waiting = {*starts}, [*starts]
        while waiting:
            targets = {arc.target for arc in self._states[waiting.pop()][0]} - reached
            reached |= targets
            waiting += targets
        return reached

    def _rebuilt(self, start: State, change: Callable[[State], State]) -> State:
        """Without marks, so that paths which spell the same become one."""
        new: dict[State, State] = {}
        for state in sorted(self._reached(start)):
            arcs, end = self._states[state]
            bare = [Arc(a.letter, a.starts_word, (), new[a.target]) for a in arcs]
            new[state] = change(self._joined(bare, end and ()))
        return new[start]

    def _swapping(self, decoys: Mapping[Word, Sequence[Word]]) -> Callable[[State], State]:
        beginnings = {word[: count + 1] for word in decoys for count in range(len(word))}

        def swaps(state: State, word: Word) -> Iterator[State]:
            for other in decoys.get(word, ()):
                then = self.split(state)[1]
                yield self.space(
                    functools.reduce(lambda x, c: self.letter(c, x), other[::-1], then)
                )
            for arc in self._states[state][0]:
                if arc.starts_word != bool(word) and (*word, arc.letter) in beginnings:
                    yield from swaps(arc.target, (*word, arc.letter))

        return lambda state: self.either([state, *swaps(state, ())])

    def _joined(self, arcs: Iterable[Arc], end: Marks | None) -> State:
        targets: dict[tuple[int, bool, Marks], list[State]] = {}
        for arc in arcs:
            targets.setdefault(arc[:3], []).append(arc.target)
        joined = [Arc(*k, x[0] if len(x) == 1 else self.either(x)) for k, x in targets.items()]
        return self._state(tuple(joined), end)

    def _state(self, arcs: tuple[Arc, ...], end: Marks | None) -> State:
        number = self._numbers.setdefault((arcs, end), len(self._states))
        if number == len(self._states):
            if number == MAX_STATES:
                raise InputError(
                    f"the grammar needs over {MAX_STATES:,} states; shorten its lists and ranges"
                )
            self._states.append((arcs, end))
        return number
