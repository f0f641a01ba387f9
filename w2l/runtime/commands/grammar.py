"""A graph with the weights that the search needs, and its form as bytes for the C library."""

import functools
import json
import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from w2l.errors import InputError
from w2l.runtime.alphabet import ENGLISH, Alphabet
from w2l.runtime.commands.graph import (
    CONTEXT,
    HEARD,
    INTENT,
    WEIGHT,
    WRITTEN,
    Arc,
    Graph,
    Marks,
    weight,
)

# Scores are whole tenths of a natural logarithm, so that C finds the very same path.
BONUS = 30  # for each letter. Without it the shortest sentence wins, and "iced mocha" loses a word
PER_CHOICE = 10  # times the logarithm of the number of ways on: many choices fit any sound better
PER_RARITY = 8  # times the logarithm of how rare the letter is: the model is slow to give an x
ENGLISH_PERCENT = dict(
    zip(
        "etaonihsrdlumcwfgypbvk'xjqz",
        (12.6, 9.1, 8, 7.6, 6.9, 6.8, 6.5, 6.2, 5.7, 4.4, 4.1, 2.9, 2.6, 2.4, 2.4, 2.2, 2, 2, 1.7)
        + (1.5, 1, 0.8, 0.3, 0.15, 0.13, 0.1, 0.07),
        strict=True,
    )
)
USUAL_PERCENT = 5.3
MARK, FORMAT_VERSION = int.from_bytes(b"w2lG", "little"), 2
MAX_SLOTS = 64  # of one sentence in C

Meaning = tuple[str | None, dict[str, Any]]  # an intent, and its slots


@dataclass(frozen=True, eq=False)
class Grammar:
    graph: Graph
    alphabet: Alphabet
    matcher: Callable[[str], Meaning | None] = lambda _: None  # hassil's, for intents

    def meaning(self, text: str) -> Meaning | None:
        """None for a sentence that is not listed. c/src/meaning.c has only the marks."""
        path = self._parse(text)
        return path and (self.matcher(written(path)) or self._marked(path)) or None

    def as_written(self, text: str) -> str:
        """A sentence as its template writes it, such as "channel 4" for "channel four"."""
        return written(self._parse(text) or ()) or text

    def _parse(self, text: str) -> list[Arc] | None:
        classes = self.alphabet.characters.index
        words = text.split()
        return self.graph.parse((classes(c), not n) for word in words for n, c in enumerate(word))

    def _marked(self, path: Sequence[Arc]) -> Meaning:
        slots: dict[str, Any] = {}
        for marks in [*(arc.marks for arc in path), self.graph.ends[path[-1].target] or ()]:
            for name, value in _slots_among(marks):
                if name.startswith(HEARD) or name not in slots:
                    slots[name.removeprefix(HEARD)] = json.loads(value)
        return slots.pop(INTENT, None), slots

    def _check_slots_fit(self) -> None:
        graph = self.graph
        most: list[set[str]] = [set()] * len(graph.ends)

        def names(marks: Marks | None) -> set[str]:
            return {name.removeprefix(HEARD) for name, _ in _slots_among(marks or ())} - {INTENT}

        for state in reversed(range(len(most))):
            arcs = map(graph.arcs.__getitem__, graph.leaving(state))
            further = [names(arc.marks) | most[arc.target] for arc in arcs]
            most[state] = max([names(graph.ends[state]), *further], key=len)
        if len(most[graph.listed]) > MAX_SLOTS:
            raise InputError(f"a sentence has over {MAX_SLOTS} slots, the most in C; use fewer")

    @functools.cached_property
    def bonuses(self) -> list[int]:
        """What a path gains by taking each arc."""
        graph, letters = self.graph, self.alphabet.characters
        percent = ENGLISH_PERCENT if set(letters) <= set(ENGLISH) else {}
        rarity = [math.log(USUAL_PERCENT / percent.get(c, USUAL_PERCENT)) for c in letters]
        return [
            round(
                BONUS
                - PER_CHOICE * math.log(len(graph.leaving(state)) + (end is not None))
                + PER_RARITY * rarity[graph.arcs[arc].letter]
            )
            for state, end in enumerate(graph.ends)
            for arc in graph.leaving(state)
        ]

    @functools.cached_property
    def leniency(self) -> int:
        """How much worse one word may sound. The more sentences a grammar has, the likelier it is
        to hold what was said, and the less a poor word means that something else was."""
        graph, counts = self.graph, [0.0] * len(self.graph.ends)
        for state in reversed(range(len(counts))):
            further = sum(counts[graph.arcs[arc].target] for arc in graph.leaving(state))
            counts[state] = min(further + (graph.ends[state] is not None), 1e30)
        return round(min(6 * math.log(counts[graph.listed]), 110))

    def to_bytes(self) -> bytes:
        """Little-endian 32-bit integers. docs/porting.md has the layout."""
        self._check_slots_fit()
        graph, text = self.graph, bytearray()
        marks: list[int] = [-1]

        @functools.cache
        def string(value: str) -> int:
            text.extend(value.encode() + b"\0")
            return len(text) - len(value.encode()) - 1

        @functools.cache
        def listed(some: Marks | None) -> int:
            if not some:
                return -1 if some is None else 0
            kept = _slots_among(some) + [(WEIGHT, str(weight(some)))] * bool(weight(some))
            for name, value in kept:
                plain = json.loads(value) if value.startswith('"') else value
                marks.extend(map(string, (name, plain, value)))
            marks.append(-1)
            return len(marks) - 3 * len(kept) - 1

        string(self.alphabet.characters)
        ends = [listed(end) for end in graph.ends]
        arcs = [
            (arc.letter, arc.starts_word, bonus, listed(arc.marks), arc.target)
            for arc, bonus in zip(graph.arcs, self.bonuses, strict=True)
        ]
        text += bytes(-len(text) % 4)
        sizes = [len(ends), len(arcs), len(marks), len(text), graph.longest(), self.leniency]
        parts: list[Any] = [
            [MARK, FORMAT_VERSION, *sizes, graph.listed],
            graph.first_arcs,
            ends,
            np.ravel(arcs),
            marks,
        ]
        content = np.concatenate(parts).astype("<i4").tobytes() + text
        return content + zlib.crc32(content).to_bytes(4, "little")


def _slots_among(marks: Marks) -> list[tuple[str, str]]:
    return [mark for mark in marks if mark[0] not in (WEIGHT, WRITTEN, CONTEXT)]


def written(path: Sequence[Arc]) -> str:
    parts = ((arc, text) for arc in path for name, text in arc.marks if name == WRITTEN)
    return "".join(" " * arc.starts_word + text for arc, text in parts).strip()
