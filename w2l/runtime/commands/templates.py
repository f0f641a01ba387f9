"""From sentence templates, as `hassil` parses them, to the graph of letters."""

import contextlib
import functools
import itertools
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from hassil import expression as parts
from hassil.intents import RangeSlotList, SlotList, TextSlotList, TextSlotValue
from unicode_rbnf import RbnfEngine

from w2l.errors import InputError
from w2l.runtime.alphabet import Alphabet
from w2l.runtime.commands.grammar import Grammar
from w2l.runtime.commands.graph import Builder, State

MAX_VALUES = 20_000  # of one range, or of one value that is a template
MAX_PERMUTED = 10
MAX_LETTERS = 400  # of one sentence
# Not the parts of 2.5, 1,000, 12:30, -5, 007 or 3rd, which are said in other ways.
WHOLE_NUMBER = re.compile(r"(?<![\w.,:/+−-])(0|[1-9][0-9]{0,8})(?!\w|[.,:/-]\d)")


class Unusable(InputError):
    """What no sound can stand for. Other sentences may still be fine."""


@dataclass(eq=False)
class Templates:
    """Spells templates that share their rules and lists."""

    build: Builder
    alphabet: Alphabet
    language: str | None  # of numbers
    rules: Mapping[str, parts.Sentence] = field(default_factory=dict)
    lists: Mapping[str, SlotList] = field(default_factory=dict)
    # A list's value may have a context, such as {"domain": "light"}, that a sentence asks for.
    required: Mapping[str, Any] = field(default_factory=dict)
    excluded: Mapping[str, Any] = field(default_factory=dict)
    _known: dict[tuple[str, State], State] = field(default_factory=dict)
    _open: list[str] = field(default_factory=list)  # the rules and lists that are being spelt

    def spell(self, part: parts.Expression, then: State) -> State:
        match part:
            case parts.TextChunk():
                return self.text(part.text, then)
            case parts.Alternative():
                # In "(%| percent)", the sign is only a way to write the word.
                spoken = [item for item in part.items if not _is_sign(item)] or part.items
                return self.build.either([self.spell(item, then) for item in spoken])
            case parts.Permutation():
                return self._permutation(part.items, then)
            case parts.Sequence():
                for item in reversed(part.items):
                    then = self.spell(item, then)
                return then
            case parts.RuleReference():
                return self._reference(f"<{part.rule_name}>", part, then)
            case parts.ListReference():
                return self._reference(f"{{{part.list_name}:{part.slot_name}}}", part, then)
        raise TypeError(part)

    def text(self, text: str, then: State) -> State:
        if self.language and (found := WHOLE_NUMBER.search(text)):
            then = self._number(int(found[0]), self.language, self.text(text[found.end() :], then))
            return self.text(text[: found.start()], then)
        for character in reversed(_cleaned(text, self.alphabet)):
            if character == " ":
                then = self.build.space(then)
            else:
                then = self.build.letter(self.alphabet.characters.index(character), then)
        return then

    def _number(self, number: float, language: str, then: State) -> State:
        return self.build.either([self.text(words, then) for words in _in_words(number, language)])

    def _permutation(self, items: list[parts.Expression], then: State) -> State:
        if len(items) > MAX_PERMUTED:
            raise InputError(f"over {MAX_PERMUTED} parts come in any order; use fewer")

        @functools.cache
        def rest(left: frozenset[int]) -> State:
            orders = [self.spell(items[first], rest(left - {first})) for first in sorted(left)]
            return self.build.either(orders) if left else then

        return rest(frozenset(range(len(items))))

    def _reference(
        self, name: str, part: parts.RuleReference | parts.ListReference, then: State
    ) -> State:
        if (name, then) not in self._known:
            if name in self._open:
                raise InputError(f"{name} holds itself; write out the repeats that you need")
            self._open.append(name)
            try:
                if isinstance(part, parts.ListReference):
                    self._known[name, then] = self._list(part, then)
                elif part.rule_name in self.rules:
                    self._known[name, then] = self.spell(
                        self.rules[part.rule_name].expression, then
                    )
                else:
                    raise Unusable(f"there is no rule {name}; add it under expansion_rules")
            finally:
                self._open.pop()
        return self._known[name, then]

    def _list(self, part: parts.ListReference, then: State) -> State:
        def filled(value: Any) -> State:
            mark = (part.slot_name, json.dumps(value))
            return then if part.is_capture else self.build.mark(mark, then)

        name, inline = part.list_name, part.get_inline_range()
        found = RangeSlotList(name, *inline) if inline else self.lists.get(name)
        if isinstance(found, TextSlotList):
            spoken = [each for each in found.values if not _is_sign(each.text_in)] or found.values
            values = [pair for value in spoken for pair in self._with_value(value)]
            return self.build.either([self.spell(said, filled(value)) for said, value in values])
        if isinstance(found, RangeSlotList):
            numbers = list(itertools.islice(found.get_numbers(), MAX_VALUES + 1))
            if len(numbers) > MAX_VALUES:
                raise InputError(f"{{{name}}} has over {MAX_VALUES:,} numbers; give it a step")
            language, factor = found.words_language or self.language or "en", found.multiplier or 1
            return self.build.either(
                [self._number(n, language, filled(_plain(n * factor))) for n in numbers]
            )
        if found is None:
            raise Unusable(f"there is no list {{{name}}}; add it under lists")
        raise Unusable(f"{{{name}}} is a wildcard, which has no letters to hear; list its values")

    def _with_value(self, value: TextSlotValue) -> list[tuple[parts.Expression, Any]]:
        """What is said, and what the slot then holds: `out`, or else the words themselves."""
        for key, has in (value.context or {}).items():
            if not _matches(self.required.get(key), has, True):
                return []
            if _matches(self.excluded.get(key), has, False):
                return []
        if value.value_out is not None:
            return [(value.text_in, value.value_out)]
        graph = self.build.graph(self.spell(value.text_in, self.build.end()))
        texts = list(itertools.islice(graph.texts(self.alphabet.characters), MAX_VALUES + 1))
        if len(texts) > MAX_VALUES:
            raise InputError(f"a value can be said in over {MAX_VALUES:,} ways; give it an out")
        return [(parts.TextChunk(text), text) for text in texts]


@contextlib.contextmanager
def at(place: str) -> Iterator[None]:
    """Puts the place before the message of each fault."""
    try:
        yield
    except RecursionError:
        raise InputError(f"{place}: a sentence is too long or too nested; shorten it") from None
    except InputError as error:
        raise type(error)(f"{place}: {error}") from None


def finished(templates: Templates, sentences: list[State], place: str) -> Grammar:
    with at(place):
        graph = templates.build.graph(templates.build.either(sentences))
        if not graph.arcs:
            raise InputError("there is nothing to listen for; write it in letters")
        if graph.longest() > MAX_LETTERS:
            raise InputError(f"a sentence has over {MAX_LETTERS} letters; shorten it")
    return Grammar(graph, templates.alphabet)


@functools.lru_cache(4096)
def _cleaned(text: str, alphabet: Alphabet) -> str:
    """A chunk may be part of a word, as in "what['s]", so its edges matter."""
    letter = alphabet.characters.strip(" '")[0]
    core, padded = alphabet.clean(text), alphabet.clean(letter + text + letter)
    if unknown := alphabet.unknown(core):
        word = next(word for word in core.split() if unknown & set(word))
        raise Unusable(
            f"the model's alphabet has no {min(unknown & set(word))!r}, so it cannot spell "
            f"{word[:40]!r}; write it out in letters"
        )
    if len(core) > 2 * MAX_LETTERS:
        raise InputError(f"a sentence has over {MAX_LETTERS} letters; shorten it")
    before = re.match(r" |'(?=\w\w?\b)|", padded[1:-1])
    return f"{before and before[0]}{core}{' ' * padded[:-1].endswith(' ')}"


def _is_sign(part: parts.Expression) -> bool:
    def written(part: parts.Expression) -> str:
        if isinstance(part, parts.Group):
            return "".join(map(written, part.items))
        return part.text if isinstance(part, parts.TextChunk) else "a"

    return bool(re.fullmatch(r"\s*([%&°$€£]|°\s*[cf]|\d/\d)\s*", written(part).lower()))


@functools.cache
def _engine(language: str) -> RbnfEngine:
    for name in (language.replace("-", "_"), re.split("[-_]", language)[0].lower()):
        if name in RbnfEngine.get_supported_languages():
            return RbnfEngine.for_language(name)
    raise Unusable(f"numbers cannot be spelt in the language {language!r}; write them in letters")


@functools.lru_cache(2 * MAX_VALUES)
def _in_words(number: float, language: str) -> tuple[str, ...]:
    ways = list(_engine(language).format_number(number).text_by_ruleset.values())
    ways += [re.sub("hundred (?!and|thousand|million|point)", "hundred and ", way) for way in ways]
    ways += [re.sub("^one (?=hundred|thousand)", "a ", way) for way in ways]
    return tuple(dict.fromkeys(ways))


def _plain(number: float) -> float:
    return int(number) if number == int(number) else round(number, 9)


def _matches(wanted: Any, has: Any, if_unset: bool) -> bool:
    wanted = wanted.get("value") if isinstance(wanted, dict) else wanted
    if wanted is None:
        return if_unset
    return has in wanted if isinstance(wanted, list) else has == wanted
