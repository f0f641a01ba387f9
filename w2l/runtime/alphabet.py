"""Text as the network sees it: normalised, and spelt in an alphabet with CTC's blank last."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from w2l.errors import InputError

ENGLISH = " abcdefghijklmnopqrstuvwxyz'"
APOSTROPHES = str.maketrans(dict.fromkeys("\u2019\u2018\u02bc`\u00b4\u2032", "'"))
SPOKEN_PUNCTUATION = "%&@#§‰"  # these stand for words, so dropping them would change the text
# Thai and Lao letters, which NFKC would take apart as if they were ligatures.
WHOLE_LETTERS = "\u0e33\u0eb3\u0edc\u0edd"
JOINERS = "\u200c\u200d"  # part of the spelling in Persian and in Indic scripts
INNER_MARKS = "·\u05f3\u05f4\u0f0b"  # part of the spelling in Catalan, Hebrew and Tibetan


def normalise(text: str, keep: str = "") -> str:
    """Lower-case, compose (NFKC) and turn punctuation into spaces.

    `keep` is the alphabet, if there is one yet. Its characters stay as they are.

    >>> normalise("“Don’t  STOP,” she said—twice.")
    "don't stop she said twice"
    """
    spelling = set(keep or WHOLE_LETTERS + JOINERS)
    apostrophes = {code: "'" for code in APOSTROPHES if chr(code) not in spelling}
    text = unicodedata.normalize("NFC", text).translate(apostrophes)
    text = "".join(c if c in spelling else unicodedata.normalize("NFKC", c) for c in text)
    kept = spelling | set("'" + SPOKEN_PUNCTUATION + INNER_MARKS)
    characters = []
    for character in unicodedata.normalize("NFC", _in_the_case_of(keep, text)):
        category = unicodedata.category(character)
        if character in kept:
            characters.append(character)
        elif category != "Cf":  # invisible: soft hyphens, direction marks
            characters.append(" " if category[0] in "PZ" or category == "Cc" else character)
    words = (word.strip("'·\u200c") for word in "".join(characters).split())
    return " ".join(word for word in words if word)


def _in_the_case_of(alphabet: str, text: str) -> str:
    """Lower case, unless the alphabet has capitals, as those of some published models do."""
    if alphabet == alphabet.lower():
        return text.replace("İ", "i").lower()
    text = text.replace("i", "İ") if "İ" in alphabet and "i" not in alphabet else text
    forms = ((c, c.lower(), c.upper()) for c in text)
    return "".join(next((x for x in each if x in alphabet), each[1]) for each in forms)


@dataclass(frozen=True)
class Alphabet:
    """Class i is `characters[i]`. The class after the last character is the blank.

    A model of word pieces has `pieces` as its classes, such as " the" and "ing".
    """

    characters: str
    pieces: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if " " not in self.characters or len(set(self.characters)) != len(self.characters):
            raise InputError("the alphabet must hold a space, and no character twice; correct it")
        if self.pieces and " " not in self.pieces:
            raise InputError("one of the word pieces must be a lone space; correct them")

    @classmethod
    def from_setting(cls, characters: str) -> "Alphabet":
        """Some systems type é as e and an accent, which is then the second e in the list."""
        repeats = len(set(characters)) < len(characters)
        parts = [unicodedata.normalize("NFC", characters)] if repeats else list(characters)
        composed = "".join(unicodedata.normalize("NFC", part) for part in parts)
        # NFC spells a few letters, such as Hindi's za, as a letter and a mark that may be listed.
        grew = len(composed) > len(characters)
        return cls("".join(dict.fromkeys(composed)) if grew else composed)

    @classmethod
    def from_texts(cls, texts: Iterable[str]) -> "Alphabet":
        """Every letter and combining mark in `texts`. Digits and symbols must be spelt out."""
        seen = {character for text in texts for character in normalise(text)}
        marks = "'" + JOINERS + INNER_MARKS
        letters = (c for c in seen if c in marks or unicodedata.category(c)[0] in "LM")
        return cls(" " + "".join(sorted(letters)))

    @property
    def symbols(self) -> Sequence[str]:
        """The text of each class."""
        return self.pieces or self.characters

    @property
    def space(self) -> int:
        return self.symbols.index(" ")

    @property
    def blank(self) -> int:
        return len(self.symbols)

    @property
    def classes(self) -> int:
        return len(self.symbols) + 1

    def clean(self, text: str) -> str:
        cleaned = normalise(text, keep=self.characters)
        return cleaned if "'" in self.characters else cleaned.replace("'", "")

    def unknown(self, cleaned: str) -> set[str]:
        return set(cleaned) - set(self.characters)

    def encode(self, cleaned: str) -> list[int]:
        """Of word pieces, the longest that fits comes first."""
        if not self.pieces:
            return [self.characters.index(character) for character in cleaned]
        found = self._longest_piece.findall(f" {cleaned} " if cleaned else "")
        return [self.pieces.index(piece) for piece in found[: -1 if found[-1:] == [" "] else None]]

    @functools.cached_property
    def _longest_piece(self) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, sorted(self.pieces, key=len, reverse=True))))

    def check_spells_letters(self, purpose: str) -> None:
        if self.pieces:
            raise InputError(
                f"{purpose} spells words letter by letter, and this model's classes are word "
                "pieces; leave that option out, or use a model of letters"
            )


def frames_needed(text: Sequence[object]) -> int:
    """CTC needs a frame for each character, and a blank between equal neighbours.

    >>> frames_needed("hello")
    6
    """
    return len(text) + sum(a == b for a, b in zip(text, text[1:], strict=False))
