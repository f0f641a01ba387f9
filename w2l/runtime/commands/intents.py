"""A grammar from Home Assistant's sentence templates. hassil says what a sentence means."""

import collections
import functools
import json
import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import hassil
from hassil.expression import Alternative, Sentence
from hassil.intents import IntentData, TextSlotList

from w2l.errors import InputError
from w2l.runtime.alphabet import Alphabet
from w2l.runtime.commands.grammar import Grammar, Meaning
from w2l.runtime.commands.graph import CONTEXT, INTENT, WEIGHT, Arc, Builder, State
from w2l.runtime.commands.intent_checks import checked, template
from w2l.runtime.commands.intent_files import IntentSource, load, place_of
from w2l.runtime.commands.templates import LITERAL, NAME, Templates, at, finished, plain

log = logging.getLogger(__name__)

MOST_SKIPPED = 3  # on each side of a sentence
OF_A_NAME = {"domain", "device_class"}  # context that never comes from the device


def read_intents(source: IntentSource, alphabet: Alphabet) -> Grammar:
    alphabet.check_spells_letters("the search for commands")
    name, document = load(source)
    intents = checked(document, name)
    _resolve_contexts(intents)
    build, sentences = Builder(), []
    unusable: dict[str, list[str]] = collections.defaultdict(list)  # the places of each cause
    common = Templates(build, alphabet, intents.language)
    blocks = [
        (key, block) for key in sorted(intents.intents) for block in intents.intents[key].data
    ]
    for rank, (intent, block) in enumerate(blocks):
        rules = intents.expansion_rules | block.expansion_rules
        lists = intents.slot_lists | block.slot_lists
        contexts = block.requires_context, block.excludes_context
        templates = Templates(build, alphabet, intents.language, True, rules, lists, *contexts)
        weight = LITERAL - 1 - rank + NAME * ("name" in block.slots)
        marks = [(INTENT, intent), (WEIGHT, weight), *block.slots.items()]
        with at(f"{name}: {intent}"):
            end = build.end(tuple((str(slot), json.dumps(value)) for slot, value in marks))
            end = _skippable(common, intents.skip_words, end)
        for text in block.sentence_texts:
            with at(place := f"{place_of(text, name)}: {intent}"):
                start = templates.sentence(template(text), end)
                sentences.append(_meeting(templates, block, start))
            for cause in dict.fromkeys(templates.problems):
                unusable[cause].append(place)
            templates.problems.clear()
    for text, intent, first in _twice(blocks):
        cause = f"{first} has the sentence {text[:60]!r} too; keep it under one intent"
        unusable[cause].append(f"{place_of(text, name)}: {intent}")
    _report(unusable, document.get("leave_out_unusable", False))
    with at(name):
        start = _skippable(common, intents.skip_words, build.either(sentences))
        graph = finished(build, alphabet, start, decoys=True)
    return Grammar(graph, alphabet, functools.partial(_match, _audible(intents)))


def _match(intents: hassil.Intents, text: str) -> Meaning | None:
    found = hassil.recognize_best(text, intents, best_slot_name="name")
    if found is None:
        return None
    return found.intent.name, {name: plain(each.value) for name, each in found.entities.items()}


def _audible(intents: hassil.Intents) -> hassil.Intents:
    """In which wildcards, and lists and rules that are missing, match nothing."""
    rules, blocks = intents.expansion_rules, [b for x in intents.intents.values() for b in x.data]
    sentences = [x for b in blocks for x in (*b.sentences, *b.expansion_rules.values())]
    scopes = [intents.slot_lists, *(block.slot_lists for block in blocks)]
    parts: list[Any] = [each.expression for each in (*sentences, *rules.values())]
    parts += [v.text_in for s in scopes for x in s.values() for v in getattr(x, "values", [])]
    while parts:
        parts += getattr(part := parts.pop(), "items", [])
        if hasattr(part, "rule_name"):
            rules.setdefault(part.rule_name, Sentence(Alternative([])))
        elif hasattr(part, "list_name") and not part.is_inline_range:
            intents.slot_lists.setdefault(part.list_name, TextSlotList(None, []))
    for lists in scopes:
        wild = (key for key, each in lists.items() if isinstance(each, hassil.WildcardSlotList))
        lists |= {key: TextSlotList(None, []) for key in wild}
    return intents


def _resolve_contexts(intents: hassil.Intents) -> None:
    """A context that only a device can supply, such as its own area, is taken as met."""
    for intent in intents.intents.values():
        for number, block in enumerate(intent.data):
            lists = (intents.slot_lists | block.slot_lists).values()
            values = (value for each in lists for value in getattr(each, "values", []))
            supplied = OF_A_NAME.union(*(value.context or () for value in values)) - {"area"}
            required = {k: x for k, x in block.requires_context.items() if k in supplied}
            required |= {"domain": sorted(block.name_domains)} if block.name_domains else {}
            slots = {"domain": block.inferred_domain} if block.inferred_domain else {}
            intent.data[number] = replace(
                block, requires_context=required, slots=slots | block.slots
            )


def _meeting(templates: Templates, block: IntentData, start: State) -> State:
    """The sentences whose values supply the block's context, and that hold one of its keywords."""
    build, characters = templates.build, templates.alphabet.characters

    def lacking(keys: frozenset[str], arc: Arc | None) -> Any:
        return keys - {key for name, key in arc.marks if name == CONTEXT} if arc else not keys

    def keyword(word: str | bool, arc: Arc | None) -> str | bool:
        """The word so far, as long as it may become one, and True once there was one."""
        ends = not arc or arc.starts_word
        if word is True or not arc or (ends and word in keywords):
            return word is True or word in keywords
        word = ("" if ends else word or " ") + characters[arc.letter]
        return any(each.startswith(word) for each in keywords) and word

    if keywords := block.required_keywords or set():
        start = build.only(start, False, keyword)
    if keys := frozenset(block.requires_context):
        values = [v for each in templates.lists.values() for v in getattr(each, "values", [])]
        for key in sorted(keys.difference(*(value.context or () for value in values))):
            templates.problems.append(f"no value of a list has the context {key}; give it one")
        start = build.only(start, keys, lacking)
    return start


def _twice(blocks: list[tuple[str, IntentData]]) -> Iterator[tuple[str, str, str]]:
    """Sentences that an earlier intent has too, under the same conditions."""
    first: dict[tuple[str, str], str] = {}
    for intent, block in blocks:
        own = block.slot_lists, block.expansion_rules, block.required_keywords
        terms = repr((block.requires_context, block.excludes_context, own))
        for text in block.sentence_texts:
            if (earlier := first.setdefault((text.lower(), terms), intent)) != intent:
                yield text, intent, earlier


def _report(unusable: Mapping[str, list[str]], leave_out: bool) -> None:
    for cause, (place, *others) in unusable.items():
        if not leave_out:
            more = f". {len(unusable) - 1} more cannot be used: to list them and hear the rest, "
            more += "add `leave_out_unusable: true` to the file"
            raise InputError(f"{place}: {cause}{more * (len(unusable) > 1)}")
        more = f", here and in {len(others)} more sentence(s)" * bool(others)
        log.warning("%s: %s. It is left out%s.", place, cause, more)


def _skippable(templates: Templates, words: list[str], then: State) -> State:
    """Words such as "please" may stand before a sentence and after it."""
    state = then
    for _ in range(MOST_SKIPPED):
        state = templates.build.either([then, *(templates.text(f" {x} ", state) for x in words)])
    return state
