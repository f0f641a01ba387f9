"""From sentence templates, as `hassil` parses them, to the graph of letters."""

import contextlib
import functools
import itertools
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from hassil import expression as parts
from hassil.intents import RangeSlotList, SlotList, TextSlotList, TextSlotValue
from hassil.util import check_excluded_context, check_required_context

from w2l.errors import InputError
from w2l.runtime.alphabet import Alphabet
from w2l.runtime.commands import spoken
from w2l.runtime.commands.grammar import written
from w2l.runtime.commands.graph import CONTEXT, HEARD, WEIGHT, WRITTEN, Builder, Graph, Marks, State
from w2l.runtime.commands.opposites import opposites
from w2l.runtime.commands.spoken import Unusable

MAX_VALUES = 20_000  # of one range, or of one value that is a template
MAX_PERMUTED = 10
MAX_LETTERS = 400  # of one sentence
MOST_IN_WORDS = 2000  # hassil takes seconds to spell a longer range, so it gets that in digits
# hassil prefers the longest {name}, then the most literal text, and then the first block.
LITERAL, NAME = 2**20, 2**32
TOO_LONG = f"a sentence has over {MAX_LETTERS} letters; shorten it"


@dataclass(eq=False)
class Templates:
    """Spells templates that share their rules and lists. A part that cannot be said is left out,
    and noted in `problems`."""

    build: Builder
    alphabet: Alphabet
    language: str | None  # of numbers
    marking: bool = False
    rules: Mapping[str, parts.Sentence] = field(default_factory=dict)
    lists: Mapping[str, SlotList] = field(default_factory=dict)
    # A list's value may have a context, such as {"domain": "light"}, that a sentence asks for.
    required: dict[str, Any] = field(default_factory=dict)
    excluded: dict[str, Any] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    _known: dict[tuple[str, State, int], State] = field(default_factory=dict)
    _lengths: dict[str, int | None] = field(default_factory=dict)

    def sentence(self, part: parts.Expression, then: State) -> State:
        if self._length(part) > 8 * MAX_LETTERS:  # at once, where rules would double and double
            raise InputError(TOO_LONG)
        return self.build.space(self._spell(part, then, LITERAL))

    def _length(self, part: parts.Expression) -> int:
        """The most characters that it can have."""
        if isinstance(part, parts.Group):
            lengths = [0, *map(self._length, part.items)]
            return 1 + (max(lengths) if isinstance(part, parts.Alternative) else sum(lengths))
        if isinstance(part, parts.TextChunk):
            return len(part.text)
        if (name := _name(part)) not in self._lengths:
            self._lengths[name] = None
            if isinstance(part, parts.ListReference):
                inner = [x.text_in for x in getattr(self.lists.get(part.list_name), "values", [])]
            else:
                inner = [self.rules[name[1:-1]].expression] if name[1:-1] in self.rules else []
            self._lengths[name] = self._length(parts.Alternative(inner))
        if (length := self._lengths[name]) is None:
            raise InputError(f"{name} holds itself; write out the repeats that you need")
        return length

    def _spell(self, part: parts.Expression, then: State, weight: int) -> State:
        """`weight` is what each character adds to the path's."""
        try:
            match part:
                case parts.TextChunk():
                    return self._chunk(part.text, part.text, then, weight)
                case parts.Alternative():
                    # In "(%| percent)", the sign is only a way to write the word.
                    said = [item for item in part.items if not spoken.is_sign(item)] or part.items
                    return self.build.either([self._spell(item, then, weight) for item in said])
                case parts.Permutation():
                    return self._permutation(part.items, then, weight)
                case parts.Sequence():
                    self._check_no_minus(part.items)
                    for item in reversed(part.items):
                        then = self._spell(item, then, weight)
                    return then
            if (key := (_name(part), then, weight)) not in self._known:
                self._known[key] = self._reference(part, then, weight)
            return self._known[key]
        except Unusable as error:
            self.problems.append(str(error))
            return self.build.nothing

    def _chunk(self, said: str, writing: str, then: State, weight: int) -> State:
        state, writing = self.text(said, then), writing.strip()
        if not (self.marking and any(map(str.isalnum, writing))):
            return state
        if not self.alphabet.unknown(writing.lower()):
            writing = writing.lower()
        size = len(said.strip()) + (weight == NAME)
        return self.build.mark(((WRITTEN, writing), (WEIGHT, str(weight * size))), state)

    def text(self, text: str, then: State) -> State:
        build, index = self.build, self.alphabet.characters.index
        if self.language and (found := spoken.NUMBER.search(text)):
            then = self.text(text[found.end() :], then)
            ways = spoken.in_words(int(found[1]), self.language, bool(found[2]))
            return self.text(
                text[: found.start()], build.either([self.text(x, then) for x in ways])
            )
        if (letters := spoken.cleaned(text, self.alphabet)).endswith("'"):
            glued, apart = build.split(then)
            letters, then = letters[:-1], build.either([build.letter(index("'"), glued), apart])
        if len(letters) > 2 * MAX_LETTERS:
            raise InputError(TOO_LONG)
        for character in reversed(letters):
            then = build.space(then) if character == " " else build.letter(index(character), then)
        return then

    def _check_no_minus(self, items: list[parts.Expression]) -> None:
        before = " "
        for item, after in itertools.pairwise(items):
            before += spoken.written_out(item)
            if before.endswith(" -") and isinstance(after, parts.ListReference):
                raise Unusable(
                    f"the - before {_name(after)} would not reach the slot; give the range "
                    "negative numbers, which are heard with minus"
                )

    def _permutation(self, items: list[parts.Expression], then: State, weight: int) -> State:
        if len(items) > MAX_PERMUTED:
            raise InputError(f"over {MAX_PERMUTED} parts come in any order; use fewer")

        @functools.cache
        def rest(left: frozenset[int]) -> State:
            orders = [self._spell(items[n], rest(left - {n}), weight) for n in sorted(left)]
            return self.build.either(orders) if left else then

        return rest(frozenset(range(len(items))))

    def _reference(self, part: parts.Expression, then: State, weight: int) -> State:
        if not isinstance(part, parts.ListReference):
            if (rule := self.rules.get(_name(part)[1:-1])) is None:
                raise Unusable(f"there is no rule {_name(part)}; add it under expansion_rules")
            return self._spell(rule.expression, then, weight)

        def filled(value: Any, state: State, context: Marks = ()) -> State:
            slot = ((HEARD + part.slot_name, json.dumps(value)),) * (not part.is_capture)
            return self.build.mark(slot + context, state)

        found, weight = self._list(part), NAME * (part.slot_name == "name")
        if isinstance(found, RangeSlotList):
            numbers = self._numbers(found, then, weight or LITERAL)
            return self.build.either(itertools.starmap(filled, numbers))
        values = [each for each in found.values if not spoken.is_sign(each.text_in)] or found.values
        return self.build.either(
            filled(value, state, self._context_of(each))
            for each in values
            if check_required_context(self.required, each.context, allow_missing_keys=True)
            and check_excluded_context(self.excluded, each.context)
            for value, state in self._ways(each, then, weight)
        )

    def _list(self, part: parts.ListReference) -> RangeSlotList | TextSlotList:
        name, inline = part.list_name, part.get_inline_range()
        if inline and not (inline[0] <= inline[1] and inline[2] > 0):
            raise InputError(f"{{{name}}} is empty; put the lower end first, and a step above 0")
        found = RangeSlotList(name, *inline) if inline else self.lists.get(name)
        if isinstance(found, RangeSlotList | TextSlotList):
            return found
        if found is None:
            raise Unusable(f"there is no list {{{name}}}; add it under lists")
        raise Unusable(f"{{{name}}} is a wildcard, which has no letters to hear; list its values")

    def _numbers(self, found: RangeSlotList, then: State, weight: int) -> list[tuple[Any, State]]:
        numbers = list(itertools.islice(found.get_numbers(), MAX_VALUES + 1))
        if len(numbers) > MAX_VALUES:
            raise InputError(f"{{{found.name}}} has over {MAX_VALUES:,} numbers; give it a step")
        glued, then = self.build.split(then)
        if glued != then == self.build.nothing:
            raise Unusable(
                f"letters follow {{{found.name}}} at once, as in 4th, and that is said in another "
                "way; list those words as values"
            )
        language, ways = found.words_language or self.language or "en", []
        for number in numbers:
            for words, is_known in spoken.in_words(number, language).items():
                writing = str(number)
                if is_known and found.words and len(numbers) <= MOST_IN_WORDS:
                    writing = words.replace("-", " ")
                state = self._chunk(words, writing, then, weight)
                ways.append((plain(number * (found.multiplier or 1)), state))
        return ways

    def _ways(self, value: TextSlotValue, then: State, weight: int) -> list[tuple[Any, State]]:
        """What the slot holds, which is `out` or else the words themselves, and how it is said."""
        if value.value_out is not None:
            return [(value.value_out, self._spell(value.text_in, then, weight))]
        graph = self.build.graph(self._spell(value.text_in, self.build.end(), weight))
        paths, ways = list(itertools.islice(graph.paths(), MAX_VALUES + 1)), []
        if len(paths) > MAX_VALUES:
            raise InputError(f"a value can be said in over {MAX_VALUES:,} ways; give it an out")
        for path in paths:
            state = then
            for arc in reversed(path):
                state = self.build.mark(arc.marks, self.build.letter(arc.letter, state))
                state = self.build.space(state) if arc.starts_word and arc is not path[0] else state
            ways.append((written(path), state))
        return ways

    def _context_of(self, value: TextSlotValue) -> Marks:
        marks = []
        for key, wanted in self.required.items():
            has = (value.context or {}).get(key)
            if (has := has.get("value") if isinstance(has, Mapping) else has) is not None:
                marks.append((CONTEXT, key))
                if slot := isinstance(wanted, Mapping) and wanted.get("slot"):
                    marks.append((slot if isinstance(slot, str) else key, json.dumps(has)))
        return tuple(marks)


def _name(part: Any) -> str:
    if isinstance(part, parts.RuleReference):
        return f"<{part.rule_name}>"
    return f"{{{part.list_name}:{'@' * part.is_capture}{part.slot_name}}}"


@contextlib.contextmanager
def at(place: str) -> Iterator[None]:
    """Puts the place before the message of each fault."""
    try:
        yield
    except RecursionError:
        raise InputError(f"{place}: a sentence is too long or too nested; shorten it") from None
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def finished(build: Builder, alphabet: Alphabet, start: State, decoys: bool) -> Graph:
    graph = build.graph(start, opposites(alphabet) if decoys else None)
    if not graph.arcs:
        raise InputError("there is nothing to listen for; write it in letters")
    if graph.longest() > MAX_LETTERS:
        raise InputError(TOO_LONG)
    return graph


def plain(value: Any) -> Any:
    """50 for 50.0, and 0.3 for three times 0.1."""
    if not isinstance(value, float):
        return value
    return int(value) if value.is_integer() else round(value, 9)
