"""The words that a search may spell, and their language model, loaded into Flashlight and KenLM."""

import contextlib
import itertools
import logging
import math
import os
import re
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from flashlight.lib.text import decoder as flashlight
from flashlight.lib.text.decoder.kenlm import KenLM
from flashlight.lib.text.dictionary import Dictionary

from w2l.assets import asset
from w2l.errors import InputError
from w2l.files import check_whole, read_lines, silenced_stderr
from w2l.runtime.alphabet import Alphabet
from w2l.runtime.decoding.arpa import (
    END,
    LEAST_END,
    LN10,
    START,
    UNKNOWN,
    LanguageModel,
    Words,
    is_marker,
    read_arpa,
    spelling_of,
)
from w2l.runtime.decoding.lists import Lines, numbered_lines, spelt

KENLM_BINARY = b"mmap lm "
MAX_ORDER = 6  # as KenLM is built
MAX_PLACES = 2_000_000  # in the tree of letters, which then takes about 1 GB
RARE_WORD = -6  # log10. An added word scores as the model's unknown word does, and at least this
UNIGRAM = re.compile(r"(-?\d*\.?\d+(?:e-?\d+)?)\t([^\t]+)(\t-?[\d.e-]+)?")
PLAIN_WORD = re.compile(r"[A-Za-z]+(?:'[A-Za-z]+)?")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Lexicon:
    trie: Any  # the words as a tree of letters
    lm: Any
    words: list[str]  # by their number in the trie
    skipped: tuple[str, ...]  # words of the language model that the alphabet cannot spell


def read_word_list(source: Lines, alphabet: Alphabet) -> list[str]:
    """A word on each line, and `#` starts a comment line."""
    lines = [
        (place, spelt(line, alphabet, place)) for place, line in numbered_lines(source, "word")
    ]
    for place, line in [(place, line) for place, line in lines if " " in line][:1]:
        log.warning(
            "%s: %r counts as separate words, in any order; to hear it whole, use --phrases",
            *(place, line[:40]),
        )
    if not (words := [word for _, line in lines for word in line.split()]):
        raise InputError(f"{lines[0][0]}: the word list is empty; put one word on each line")
    return words


def load_lexicon(
    alphabet: Alphabet, words: Lines | None, lm: str | Path | None, added: Lines | None = None
) -> Lexicon:
    alphabet.check_spells_letters("the search through a word list or a language model")
    listed = None if words is None else read_word_list(words, alphabet)
    if lm is None:
        known = dict.fromkeys(listed or [], UNKNOWN)
        return _build(alphabet, known, flashlight.ZeroLM())
    path = Path(lm)
    if str(lm) == "english" and not path.is_file():
        path = asset("models/english.arpa.gz")
    check_whole(path)
    extra = [] if added is None else read_word_list(added, alphabet)

    def with_model(tokens: list[str], load: Callable[[list[str]], Any]) -> Lexicon:
        known, skipped = _spellings(alphabet, tokens, listed, extra, path)
        return _build(alphabet, known, load([*known.values(), UNKNOWN]), skipped)

    with contextlib.suppress(RuntimeError, UnicodeDecodeError):  # KenLM reads only the strictest
        return with_model(_tokens_if_regular(path, bool(extra)), partial(_kenlm, path))
    model = read_arpa(path)
    if extra and model.score((), UNKNOWN) < RARE_WORD * LN10:
        model.ngrams[UNKNOWN,] = (RARE_WORD * LN10, 0.0)
    if model.order > MAX_ORDER:
        return with_model(model.vocabulary, partial(_AnyOrder, model))
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".arpa") as regular:
        regular.writelines(model.for_kenlm())
        regular.flush()
        try:
            return with_model(model.vocabulary, partial(_kenlm, Path(regular.name)))
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1][:120]
            raise InputError(f"{lm}: KenLM refuses it ({cause}); build it again") from error


def _kenlm(path: Path, names: list[str]) -> Any:
    with silenced_stderr():  # it draws a progress bar, and has no setting for that
        return KenLM(str(path), Dictionary(names))


class _AnyOrder(flashlight.LM):
    """Slower than KenLM, for the orders that it is not built for."""

    def __init__(self, model: LanguageModel, names: list[str]) -> None:
        super().__init__()
        self._model, self._names = model, names
        self._states: dict[Words, Any] = {}  # equal contexts share one, so that their paths merge
        self._contexts: dict[Any, Words] = {}

    def start(self, start_with_nothing: bool) -> Any:
        return self._state(() if start_with_nothing else (START,))

    def score(self, state: Any, number: int) -> tuple[Any, float]:
        return self._after(self._contexts[state], self._names[number])

    def finish(self, state: Any) -> tuple[Any, float]:
        state, score = self._after(self._contexts[state], END)
        return state, max(score, LEAST_END / LN10)

    def _after(self, context: Words, word: str) -> tuple[Any, float]:
        longer = self._model.extend(context, word)
        while longer and longer not in self._model.ngrams:
            longer = longer[1:]
        return self._state(longer), self._model.score(context, word) / LN10

    def _state(self, context: Words) -> Any:
        if context not in self._states:
            self._states[context] = flashlight.LMState()
            self._contexts[self._states[context]] = context
        return self._states[context]


def _tokens_if_regular(path: Path, needs_unknown: bool) -> list[str]:
    """The words of a file that KenLM can take as it is, with only its unigrams read here."""
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(KENLM_BINARY)) == KENLM_BINARY:
                raise InputError(
                    f"{path}: KenLM's binary form; pass the ARPA file that it was built from"
                )
    tokens: list[str] = []
    for number, line in enumerate(read_lines(path)):
        if line == "\\2-grams:" or (number > 20 and not tokens):
            break
        if match := UNIGRAM.fullmatch(line):
            token = UNKNOWN if match[2] == UNKNOWN.upper() else match[2]
            least = {END: -98, UNKNOWN: RARE_WORD if needs_unknown else -math.inf}
            tokens.append("" if float(match[1]) < least.get(token, -math.inf) else token)
        elif "\t" in line:
            raise RuntimeError
    if "" in tokens or UNKNOWN not in tokens or len(set(map(_spelling, tokens))) < len(tokens):
        raise RuntimeError
    return [token for token in tokens if not is_marker(token)]


def _spelling(token: str) -> str:
    return token.lower() if PLAIN_WORD.fullmatch(token) else spelling_of(token)


def _spellings(
    alphabet: Alphabet, tokens: list[str], listed: list[str] | None, added: list[str], path: Path
) -> tuple[dict[str, str], tuple[str, ...]]:
    """The model's token for each word that may be heard, and the words that cannot be spelt."""
    letters = set(alphabet.characters)
    if not listed and len(tokens) > 9 and all(len(t) == 1 and t < "\u0900" for t in tokens):
        raise InputError(
            f"{path}: its entries are letters, and the search needs a model of words; build one "
            "with `w2l lm`. To hear spelt letters, list them with --words"
        )
    known = {t if letters.issuperset(t) else alphabet.clean(t) or t: t for t in tokens}
    known = {word: known.get(word, word) for word in [*(listed or known), *added]}
    skipped = tuple(word for word in known if " " in word or not letters.issuperset(word))
    for word in skipped:
        del known[word]
    if not known:
        raise InputError(f"{path}: the model's alphabet can spell none of its words; use another")
    return known, skipped


def _build(
    alphabet: Alphabet, words: Iterable[str], lm: Any, skipped: tuple[str, ...] = ()
) -> Lexicon:
    ordered = ["", *sorted(words)]
    places = sum(
        len(b) + 1 - len(os.path.commonprefix([a, b])) for a, b in itertools.pairwise(ordered)
    )
    if places > MAX_PLACES:
        raise InputError(
            f"the {len(ordered) - 1:,} words need a tree of {places:,} letters, and the limit is "
            f"{MAX_PLACES:,}; keep fewer words"
        )
    classes = {character: label for label, character in enumerate(alphabet.characters)}
    trie, start = flashlight.Trie(alphabet.classes, classes[" "]), lm.start(True)
    for number, word in enumerate(words):
        trie.insert([classes[letter] for letter in word + " "], number, lm.score(start, number)[1])
    trie.smear(flashlight.SmearingMode.MAX)  # an unfinished word ranks as the best it can become
    return Lexicon(trie, lm, list(words), skipped)
