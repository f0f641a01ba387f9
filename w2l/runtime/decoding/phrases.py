"""Commands: an utterance is one whole listed phrase, or nothing."""

import re
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from w2l.errors import InputError
from w2l.runtime.alphabet import Alphabet
from w2l.runtime.audio.features import Frames
from w2l.runtime.decoding.greedy import Letter, Spelling, log_softmax
from w2l.runtime.decoding.lists import Lines, numbered_lines, spelt

MAX_PHRASES = 20_000
MAX_FRAMES_A_LETTER = 25  # a longer utterance is no command, and is not scored
CLOSING = {"(": ")", "[": "]"}


def expand(pattern: str, place: str = "the phrase") -> list[str]:
    """Every phrase that a pattern allows: `(a|b)` is a choice, and `[a]` may be left out.

    >>> expand("turn (on|off) [the] fan")
    ['turn on the fan', 'turn on fan', 'turn off the fan', 'turn off fan']
    """
    # For each open bracket: itself, its finished alternatives, and the one being read.
    stack: list[tuple[str, list[str], list[str]]] = [("", [], [""])]
    for token in re.findall(r"[][()|]|[^][()|]+", pattern):
        bracket, done, current = stack[-1]
        if token in CLOSING:
            stack.append((token, [], [""]))
        elif token == "|":
            stack[-1] = (bracket, done + current, [""])
        else:
            tails = [token]
            if token in CLOSING.values():
                if CLOSING.get(bracket) != token:
                    raise InputError(
                        f"{place}: a {token} has no opening bracket; add or remove one"
                    )
                tails = done + current + [""] * (token == "]")
                stack.pop()
            current = stack[-1][2]
            if len(current) * len(tails) > MAX_PHRASES:
                raise InputError(f"{place}: over {MAX_PHRASES:,} phrases; use a language model")
            current[:] = [head + tail for head in current for tail in tails]
    if len(stack) > 1:
        raise InputError(f"{place}: a {stack[-1][0]} is never closed; add or remove a bracket")
    return [" ".join(phrase.split()) for phrase in stack[0][1] + stack[0][2]]


class Phrases:
    """All the phrases as one tree of letters, so that a shared start is scored once.

    Spaces are left out and count as blanks, since a model often runs short words together.
    """

    def __init__(self, source: Lines, alphabet: Alphabet) -> None:
        self.alphabet = alphabet
        lines = numbered_lines(source, "phrase")
        found = (spelt(text, alphabet, at) for at, line in lines for text in expand(line, at))
        self.texts = [text for text in dict.fromkeys(found) if text]
        if not 0 < len(self.texts) <= MAX_PHRASES:
            raise InputError(f"{lines[0][0]}: list from 1 to {MAX_PHRASES:,} phrases, in letters")
        nodes: dict[tuple[int, int], int] = {(0, alphabet.blank): 0}  # by parent and class
        self._ends = []
        for text in self.texts:
            node = 0
            for label in alphabet.encode(text.replace(" ", "")):
                node = nodes.setdefault((node, label), len(nodes))
            self._ends.append(node)
        self._parents, self._labels = np.array(list(nodes)).T
        self.max_frames = MAX_FRAMES_A_LETTER * max(map(len, self.texts))

    def nearest(self, logits: Frames) -> tuple[str, float]:
        """The likeliest phrase, and the highest strictness at which it counts as heard."""
        if not 0 < len(logits) <= self.max_frames:
            return "", -np.inf
        frames = without_spaces(logits, self.alphabet)
        scores = self.scores(frames)
        text = self.texts[int(scores.argmax())]
        shortfall = frames.max(axis=1).sum() - scores.max()  # against the best free reading
        return text, float(1 - shortfall / most_allowed(len(text.replace(" ", ""))))

    def scores(self, frames: Frames) -> NDArray[np.float64]:
        """The log probability of each phrase over all its alignments: CTC's forward pass."""
        parents, labels = self._parents, self._labels
        differs = labels != labels[parents]  # the same letter twice needs a blank between
        on_letter, on_blank = np.zeros((2, len(labels)))
        on_blank[0], log_scale = 1.0, 0.0
        for row in np.exp(frames.astype(np.float64)):
            entering = on_blank[parents] + on_letter[parents] * differs
            entering[0] = 0
            on_letter, on_blank = (
                (on_letter + entering) * row[labels],
                (on_letter + on_blank) * row[-1],
            )
            total = on_letter.sum() + on_blank.sum() + 1e-300
            on_letter, on_blank, log_scale = (
                on_letter / total,
                on_blank / total,
                log_scale + np.log(total),
            )
        return np.log((on_letter + on_blank)[self._ends] + 1e-300) + log_scale


def without_spaces(logits: Frames, alphabet: Alphabet) -> Frames:
    frames, space = log_softmax(logits), alphabet.characters.index(" ")
    frames[:, -1] = np.logaddexp(frames[:, -1], frames[:, space])
    frames[:, space] = -np.inf
    return frames


def align(frames: Frames, labels: Sequence[int]) -> list[int]:
    """The frame where each letter starts, on the likeliest path that spells them."""
    states = np.full(2 * len(labels) + 1, frames.shape[1] - 1)
    states[1::2] = labels
    barred = np.where(states == np.roll(states, 2), -np.inf, 0)  # jumps over a blank
    best, moves = np.where(np.arange(len(states)) == 0, 0, -np.inf), []
    for row in frames:
        padded = np.concatenate([[-np.inf, -np.inf], best])
        options = np.stack([best, padded[1:-1], padded[:-2] + barred])
        moves.append(options.argmax(axis=0))
        best = options.max(axis=0) + row[states]
    state, starts = len(states) - 2 + int(best[-2:].argmax()), [0] * len(labels)
    for frame in reversed(range(len(frames))):
        if state % 2:
            starts[state // 2] = frame
        state -= int(moves[frame][state])
    return starts


def most_allowed(letters: int) -> float:
    """The shortfall in log probability that strictness 0 lets pass. Strictness 1 lets none.

    Other speech is far less likely to resemble a long phrase than a short one.
    """
    return letters * min(0.4 * letters, 4.0)


class PhraseDecoder:
    """`current` is asked when the utterance ends, so the phrases can change at any time."""

    def __init__(self, current: Callable[[], tuple[Phrases, float]]) -> None:
        self._current = current
        self._logits: list[Frames] = []

    def feed(self, logits: Frames) -> None:
        self._logits.append(logits)

    def words(self, final: bool = False) -> list[Spelling]:
        phrases, strictness = self._current()
        if not (final and self._logits):
            return []
        logits = np.concatenate(self._logits)
        text, passes = phrases.nearest(logits)
        if passes < strictness:
            return []
        frames = without_spaces(logits, phrases.alphabet)
        labels = phrases.alphabet.encode(text.replace(" ", ""))
        places = iter(zip(align(frames, labels), labels, strict=True))
        return [
            Spelling.of(
                [
                    Letter(at, c, float(frames[at, k]))
                    for c, (at, k) in zip(word, places, strict=False)
                ]
            )
            for word in text.split()
        ]
