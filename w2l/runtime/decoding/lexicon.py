"""The words that a search may spell, and their language model, loaded into Flashlight and KenLM."""

import logging
import re
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flashlight.lib.text import decoder as flashlight
from flashlight.lib.text.decoder.kenlm import KenLM
from flashlight.lib.text.dictionary import Dictionary

from w2l.assets import asset
from w2l.errors import InputError
from w2l.files import read_lines
from w2l.runtime.alphabet import Alphabet
from w2l.runtime.decoding.arpa import UNKNOWN, is_marker, read_arpa, spelling_of
from w2l.runtime.decoding.lists import Lines, numbered_lines, spelt

KENLM_BINARY = b"mmap lm "
MAX_ORDER = 6  # as KenLM is built
UNIGRAM = re.compile(r"(-?[\d.e-]+)\t([^\t]+)(\t-?[\d.e-]+)?")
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
    try:
        return _with_model(alphabet, listed, path, _tokens_if_regular(path))
    except RuntimeError:  # KenLM reads only the strictest form, so rewrite the file in that
        model = read_arpa(path)
    if model.order > MAX_ORDER:
        raise InputError(f"{lm}: its order is above {MAX_ORDER}; build it with a lower one")
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".arpa") as regular:
        regular.writelines(model.for_kenlm())
        regular.flush()
        try:
            return _with_model(alphabet, listed, Path(regular.name), model.vocabulary)
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1][:120]
            raise InputError(f"{lm}: KenLM refuses it ({cause}); build it again") from error


def _tokens_if_regular(path: Path) -> list[str]:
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
            tokens.append("" if match[2] == "</s>" and match[1].startswith("-99") else match[2])
        elif "\t" in line:
            raise RuntimeError
    if "" in tokens or UNKNOWN not in tokens or len(set(map(_spelling, tokens))) < len(tokens):
        raise RuntimeError
    return [token for token in tokens if not is_marker(token)]


def _spelling(token: str) -> str:
    return token.lower() if PLAIN_WORD.fullmatch(token) else spelling_of(token)


def _with_model(
    alphabet: Alphabet, listed: list[str] | None, path: Path, tokens: Iterable[str]
) -> Lexicon:
    letters = set(alphabet.characters)
    known = {t if letters.issuperset(t) else alphabet.clean(t) or t: t for t in tokens}
    if listed:
        known = {word: known.get(word, word) for word in listed}
    skipped = tuple(word for word in known if " " in word or not letters.issuperset(word))
    for word in skipped:
        del known[word]
    if not known:
        raise InputError(f"{path}: the model's alphabet can spell none of its words; use another")
    names = Dictionary([*known.values(), UNKNOWN])
    return _build(alphabet, known, KenLM(str(path), names), skipped)


def _build(
    alphabet: Alphabet, words: Iterable[str], lm: Any, skipped: tuple[str, ...] = ()
) -> Lexicon:
    classes = {character: label for label, character in enumerate(alphabet.characters)}
    trie, start = flashlight.Trie(alphabet.classes, classes[" "]), lm.start(True)
    for number, word in enumerate(words):
        trie.insert([classes[letter] for letter in word + " "], number, lm.score(start, number)[1])
    trie.smear(flashlight.SmearingMode.MAX)  # an unfinished word ranks as the best it can become
    return Lexicon(trie, lm, list(words), skipped)
