"""How the written parts of a template are said."""

import functools
import re

from hassil import expression as parts
from unicode_rbnf import FormatPurpose, RbnfEngine

from w2l.errors import InputError
from w2l.runtime.alphabet import Alphabet

# Not the parts of 2.5, 1,000, 12:30, -5 or 007, which are said in other ways.
NUMBER = re.compile(r"(?<![\w.,:/+−-])(0|[1-9][0-9]{0,8})(st|nd|rd|th)?(?!\w|[.,:/-]\d)")


class Unusable(InputError):
    """What no sound can stand for. The rest of the grammar may still be fine."""


@functools.lru_cache(4096)
def cleaned(text: str, alphabet: Alphabet) -> str:
    """A chunk may be part of a word, as in "what['s]" or "l'{area}", so its edges matter."""
    letter = alphabet.characters.strip(" '")[0]
    core, padded = alphabet.clean(text), alphabet.clean(letter + text + letter)
    if unknown := alphabet.unknown(core):
        word = next(word for word in core.split() if unknown & set(word))
        raise Unusable(
            f"the model's alphabet has no {min(unknown & set(word))!r}, so it cannot spell "
            f"{text.strip()[:60]!r}; write it out in letters"
        )
    before = re.match(r" |'(?=\w\w?\b)|", padded[1:-1])
    after = re.search(r"( |(?<=\w)'|)$", padded[1:-1])
    return f"{before and before[0]}{core}{after and after[0]}"


def written_out(part: parts.Expression) -> str:
    """Its choices one after another, with "a" for each list or rule."""
    if isinstance(part, parts.Group):
        return "".join(map(written_out, part.items))
    return part.text if isinstance(part, parts.TextChunk) else "a"


def is_sign(part: parts.Expression) -> bool:
    return bool(re.fullmatch(r"\s*([%&°$€£]|°\s*[cf]|\d/\d)\s*", written_out(part).lower()))


@functools.cache
def _engine(language: str) -> RbnfEngine:
    for name in (language.replace("-", "_"), re.split("[-_]", language)[0].lower()):
        if name in RbnfEngine.get_supported_languages():
            return RbnfEngine.for_language(name)
    raise Unusable(f"numbers cannot be spelt in the language {language!r}; write them in letters")


@functools.lru_cache(40_000)
def in_words(number: float, language: str, ordinal: bool = False) -> dict[str, bool]:
    """Each way to say it, and whether hassil knows that way."""
    purpose = FormatPurpose.ORDINAL if ordinal else FormatPurpose.CARDINAL
    known = list(_engine(language).format_number(number, purpose).text_by_ruleset.values())
    ways = [re.sub("hundred (?!and|thousand|million|point)", "hundred and ", way) for way in known]
    ways += [re.sub("^one (?=hundred|thousand)", "a ", way) for way in known + ways]
    return {way: way in known for way in known + ways}
