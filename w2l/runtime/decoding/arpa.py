"""N-gram language models in the ARPA text format."""

import functools
import itertools
import math
import re
import shlex
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from w2l.errors import InputError
from w2l.files import read_lines
from w2l.runtime.alphabet import normalise

Words = tuple[str, ...]
Entry = tuple[str, float, float]  # an n-gram, its log10 probability and its back-off weight

START, END, UNKNOWN = "<s>", "</s>", "<unk>"
LN10 = math.log(10)
MAX_NGRAMS = 5_000_000  # they are held in a dict, at about 300 bytes each
UNSEEN = -10 * math.log(10)  # the score of a word that a model without <unk> lacks
LEAST_END = -30.0  # some models give -99 to a sentence end they never saw, which must not veto it


@dataclass(frozen=True)
class LanguageModel:
    """Natural-log probabilities and back-off weights, keyed by lower-case n-gram."""

    order: int
    ngrams: dict[Words, tuple[float, float]]

    @property
    def vocabulary(self) -> list[str]:
        return [key[0] for key in self.ngrams if len(key) == 1 and not is_marker(key[0])]

    def extend(self, context: Words, word: str) -> Words:
        return (*context, word)[-(self.order - 1) :] if self.order > 1 else ()

    def score(self, context: Words, word: str) -> float:
        """log P(word | context), backing off to shorter contexts."""
        if (word,) not in self.ngrams:
            if word == END:
                return 0.0
            word = UNKNOWN
        context = tuple(each if (each,) in self.ngrams else UNKNOWN for each in context)
        back_off = 0.0
        for start in range(len(context) + 1):
            if entry := self.ngrams.get((*context[start:], word)):
                return back_off + entry[0]
            back_off += self.ngrams.get(context[start:], (0.0, 0.0))[1]
        return UNSEEN

    def for_kenlm(self) -> Iterator[str]:
        """ARPA text with what KenLM insists on: the three markers, and every part of an n-gram."""
        markers = {(START,): (-99.0, 0.0), (END,): (0.0, 0.0), (UNKNOWN,): (UNSEEN, 0.0)}
        ngrams = markers | self.ngrams
        for key in self.ngrams:
            if len(key) == 1 or (key[:-1] in self.ngrams and key[1:] in self.ngrams):
                continue
            for part in (key[a:b] for a, b in itertools.combinations(range(len(key) + 1), 2)):
                if part not in ngrams:
                    ngrams[part] = (self.score(part[:-1], part[-1]), 0.0)
        if self.order == 1:  # it has no unigram models
            ngrams[START, END] = ngrams[END,]
        orders: list[list[Entry]] = [[] for _ in range(max(self.order, 2))]
        for key, (probability, back_off) in ngrams.items():
            probability = min(max(probability, LEAST_END) if key[-1] == END else probability, 0)
            orders[len(key) - 1].append((" ".join(key), probability / LN10, back_off / LN10))
        return arpa_text(list(map(len, orders)), orders, digits=6)


def arpa_text(
    counts: Sequence[int], orders: Iterable[Iterable[Entry]], digits: int
) -> Iterator[str]:
    yield "\\data\\\n"
    yield from (f"ngram {length}={count}\n" for length, count in enumerate(counts, 1))
    for length, entries in enumerate(orders, 1):
        yield f"\n\\{length}-grams:\n"
        for words, probability, back_off in entries:
            weight = round(back_off, digits) if length < len(counts) else 0
            yield f"{probability:.{digits}f}\t{words}" + (f"\t{weight:g}\n" if weight else "\n")
    yield "\n\\end\\\n"


def is_marker(word: str) -> bool:
    return word[0] + word[-1] in ("<>", "[]", "++")


def spelling_of(word: str) -> str:
    """A token that is not one word, such as "no !" or "twenty-one", still stays one token."""
    spelt = word.lower() if is_marker(word) else normalise(word) or word
    return spelt.replace(" ", "-")


def read_arpa(path: Path) -> LanguageModel:
    lines = ((number, line.strip(" \t")) for number, line in enumerate(read_lines(path), 1))
    if not any(line.lower() == "\\data\\" for _, line in lines):
        raise InputError(
            f"{path}: no \\data\\ line, so not an ARPA file; if it holds sentences, build a "
            f"model from them with: w2l lm {shlex.quote(str(path))} model.arpa"
        )
    declared: Counter[int] = Counter()
    found: Counter[int] = Counter()
    ngrams: dict[Words, tuple[float, float]] = {}
    order = 0
    for number, line in lines:
        if line.lower() == "\\end\\":
            break
        if heading := re.fullmatch(r"\\(\d\d?)-grams:", line.lower()):
            order = int(heading[1])
        elif count := re.fullmatch(r"ngram\s+(\d\d?)\s*=\s*(\d{1,18})", line.lower()):
            declared[int(count[1])] = int(count[2])
            if declared.total() > MAX_NGRAMS:
                raise InputError(f"{path}: more than {MAX_NGRAMS:,} n-grams; prune the model")
        elif line and not line.startswith("#"):
            fields = [field for field in line.replace("\t", " ").split(" ") if field]
            key, scores = _read_entry(fields, order, f"{path}:{number}")
            ngrams[key] = scores
            found[order] += 1
            if found[order] > declared[order]:
                break
    for order in sorted(declared | found):
        if found[order] != declared[order]:
            amount = "more" if found[order] > declared[order] else found[order]
            raise InputError(
                f"{path}: the header promises {declared[order]} {order}-grams, but there are "
                f"{amount}; copy the file again, or correct the count"
            )
    if not found[1]:
        raise InputError(f"{path}: the language model has no words; build it again")
    return LanguageModel(max(found), _respelt(ngrams))


def _respelt(ngrams: dict[Words, tuple[float, float]]) -> dict[Words, tuple[float, float]]:
    """ "The", "the" and "the," sound alike, so their probabilities add up. As a context, the
    likeliest of them stands for all."""
    spell = functools.cache(spelling_of)
    contexts: dict[Words, Words] = {}
    merged: dict[Words, tuple[float, float]] = {}
    for key in sorted(ngrams, key=lambda key: (len(key), -ngrams[key][0])):
        spelt = tuple(map(spell, key))
        contexts.setdefault(spelt, key)
        stands_for_all = contexts.get(spelt[:-1], key[:-1]) == key[:-1]
        if spelt not in merged or (stands_for_all and contexts[spelt][:-1] != key[:-1]):
            merged[spelt], contexts[spelt] = ngrams[key], key
        elif contexts[spelt][:-1] == key[:-1]:
            total, back_off = merged[spelt]
            merged[spelt] = total + math.log1p(math.exp(ngrams[key][0] - total)), back_off
    return merged


def _read_entry(fields: list[str], order: int, place: str) -> tuple[Words, tuple[float, float]]:
    try:
        numbers = [float(field) * math.log(10) for field in fields[:1] + fields[order + 1 :]]
    except ValueError:
        numbers = []
    well_formed = order and len(fields) > order and len(numbers) in (1, 2)
    if not well_formed or not all(value < math.inf for value in numbers) or numbers[0] > 1e-3:
        raise InputError(
            f"{place}: expected a log probability, {order} word(s) and an optional back-off "
            "weight; correct the line"
        )
    probability, back_off = (max(value, -1e3) for value in [*numbers, 0.0][:2])
    return tuple(map(sys.intern, fields[1 : order + 1])), (probability, back_off)
