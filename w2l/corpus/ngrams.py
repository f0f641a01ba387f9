"""Build an n-gram language model from sentences: modified Kneser-Ney smoothing, then pruning."""

import functools
import re
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from w2l.errors import InputError
from w2l.runtime.alphabet import normalise
from w2l.runtime.decoding.arpa import END, START, UNKNOWN, Entry

Indices = NDArray[np.int64]

MARKERS = [UNKNOWN, START, END]
UNKNOWN_ID, START_ID, END_ID = range(3)
# In text that was prepared for another toolkit. Sphinx puts a clip's name after the sentence.
SENTENCE_MARK = re.compile(r"<s>|</s>(?:\s*\(\S+\)\s*$)?", re.IGNORECASE)
NOISE_MARK = re.compile(r"\[[\w-]+\]|</?[\w-]+>|\+\+[\w-]+\+\+")
FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)  # where there is too little text to estimate them


@dataclass
class Order:
    """Every n-gram of one length, sorted. `context` and `suffix` point into the order below."""

    context: Indices  # the n-gram without its last word
    suffix: Indices  # the n-gram without its first word
    word: Indices
    count: Indices
    opens: NDArray[np.bool_]  # whether it starts a sentence

    def __post_init__(self) -> None:
        self.probability = np.zeros(len(self.word))
        self.back_off = np.ones(len(self.word))
        self.gain = np.full(len(self.word), np.inf)  # what the text's log probability owes to it
        self.kept = np.ones(len(self.word), bool)


@dataclass(frozen=True)
class NgramModel:
    vocabulary: list[str]
    orders: list[Order]
    text_words: int

    @property
    def counts(self) -> list[int]:
        return [int(order.kept.sum()) for order in self.orders]

    def entries(self) -> Iterator[Iterator[Entry]]:
        """For each order, its n-grams with their log10 probability and back-off weight."""
        names: dict[int, str] = {0: ""}
        for order in self.orders:
            kept = np.flatnonzero(order.kept)
            parts = zip(
                *(a.tolist() for a in (kept, order.context[kept], order.word[kept])), strict=True
            )
            names = {i: f"{names[c]} {self.vocabulary[w]}".lstrip() for i, c, w in parts}
            logs = (
                np.log10(np.maximum(v[kept], 1e-99)).tolist()
                for v in (order.probability, order.back_off)
            )
            yield zip(names.values(), *logs, strict=True)


def build(sentences: Iterable[str], order: int, max_words: int, max_ngrams: int) -> NgramModel:
    vocabulary, text = _as_numbers(sentences, min(max_words, max(max_ngrams - len(MARKERS), 1)))
    orders = _count(text, len(vocabulary), order)
    _smooth(orders)
    _prune(orders, max_ngrams)
    words = len(text) - 2 * int((text == START_ID).sum())
    return NgramModel(vocabulary, [each for each in orders if each.kept.any()], words)


def _as_numbers(sentences: Iterable[str], max_words: int) -> tuple[list[str], Indices]:
    ids = {marker: number for number, marker in enumerate(MARKERS)}

    @functools.cache
    def numbers(token: str) -> list[int]:
        if token.lower() == UNKNOWN:
            return [UNKNOWN_ID]
        return [ids.setdefault(word, len(ids)) for word in normalise(token).split()]

    stream = array("q")
    for sentence in (part for line in sentences for part in SENTENCE_MARK.split(line)):
        sentence = NOISE_MARK.sub(
            lambda m: f" {m[0]} " if m[0].lower() == UNKNOWN else " ", sentence
        )
        if words := [number for token in sentence.split() for number in numbers(token)]:
            stream.extend([START_ID, *words, END_ID])
    if len(ids) == len(MARKERS):
        raise InputError("the text has no words; put one sentence on each line")
    text, names = np.frombuffer(stream, np.int64), list(ids)
    counts = np.bincount(text).tolist()
    commonest = sorted(range(len(MARKERS), len(ids)), key=lambda i: (-counts[i], names[i]))
    kept = [*range(len(MARKERS)), *sorted(commonest[:max_words], key=names.__getitem__)]
    renumbered = np.full(len(ids), UNKNOWN_ID)
    renumbered[kept] = np.arange(len(kept))
    return [names[i] for i in kept], renumbered[text]


def _count(text: Indices, size: int, length: int) -> list[Order]:
    words, nothing = np.arange(size), np.zeros(size, np.int64)
    orders = [Order(nothing, nothing, words, np.bincount(text, minlength=size), words == START_ID)]
    ending = text  # the n-gram that ends at each place, or -1 where the sentence is too young
    for _ in range(1, length):
        places = 1 + np.flatnonzero((ending[:-1] >= 0) & (text[1:] != START_ID))
        keys, first, which, count = np.unique(
            ending[places - 1] * size + text[places], True, True, True
        )
        context = keys // size
        orders.append(
            Order(context, ending[places[first]], keys % size, count, orders[-1].opens[context])
        )
        ending = np.full(len(text), -1)
        ending[places] = which
    return orders


def _discounts(counts: Indices) -> NDArray[np.float64]:
    """For counts of 0, 1, 2 and more, by Chen and Goodman's estimate."""
    seen = np.bincount(np.minimum(counts, 5), minlength=6)
    if seen[1:5].all():
        share = seen[1] / (seen[1] + 2 * seen[2])
        found = [k - (k + 1) * share * seen[k + 1] / seen[k] for k in (1, 2, 3)]
        if min(found) > 0:
            return np.array([0, *found])
    return np.array([0, *FALLBACK_DISCOUNTS])


def _smooth(orders: list[Order]) -> None:
    lower = np.array([1 / (len(orders[0].word) - 1)])  # every word but the start is equally likely
    for order, above in zip(orders, [*orders[1:], None], strict=True):
        # Below the top, an n-gram counts once for each different word that came before it.
        counts = order.count
        if above:
            counts = np.where(order.opens, counts, np.bincount(above.suffix, minlength=len(counts)))
        counts = np.where(order.word == START_ID, 0, counts)
        taken = _discounts(counts)[np.minimum(counts, 3)]
        totals = np.bincount(order.context, counts)[order.context]
        backed_off = np.bincount(order.context, taken)[order.context] / totals * lower[order.suffix]
        lower = order.probability = (counts - taken) / totals + backed_off
        if order is not orders[0]:
            # The discounted count is how often to expect it in as much new text.
            order.gain = (order.count - taken) * np.log(order.probability / backed_off)
    orders[0].probability[START_ID] = 0


def _prune(orders: list[Order], limit: int) -> None:
    pairs = list(zip(orders, orders[1:], strict=False))
    for below, order in reversed(pairs):  # an n-gram needs its context and its suffix
        np.maximum.at(below.gain, order.context, order.gain)
        np.maximum.at(below.gain, order.suffix, order.gain)
    gains = np.concatenate([order.gain for order in orders])
    least = np.partition(gains, -limit - 1)[-limit - 1] if len(gains) > limit else -np.inf
    for below, order in pairs:
        order.kept = kept = order.gain > least
        # What a context's listed words leave over is shared by the rest, as the order below has it.
        left, left_below = (
            1 - np.bincount(order.context[kept], listed, len(below.word))
            for listed in (order.probability[kept], below.probability[order.suffix[kept]])
        )
        below.back_off = np.maximum(left, 1e-12) / np.maximum(left_below, 1e-12)
