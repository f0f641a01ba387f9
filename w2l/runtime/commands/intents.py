"""Home Assistant's sentence templates, from a YAML file or from what such a file holds."""

import copy
import json
import logging
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from hassil import Intents, parse_sentence
from hassil.intents import IntentData
from hassil.parser import ParseError

from w2l.errors import InputError
from w2l.files import read_text
from w2l.runtime.alphabet import Alphabet
from w2l.runtime.commands.grammar import Grammar
from w2l.runtime.commands.graph import INTENT, Builder, State
from w2l.runtime.commands.templates import Templates, Unusable, at, finished

log = logging.getLogger(__name__)

MAX_CHARACTERS = 2_000_000
SHAPE = "intents: {NAME: {data: [{sentences: [TEMPLATE, ...]}]}}"


def read_intents(source: str | Path | Mapping[str, Any], alphabet: Alphabet) -> Grammar:
    alphabet.check_spells_letters("the search for commands")
    name = "intents" if isinstance(source, Mapping) else str(source)
    document = copy.deepcopy(source) if isinstance(source, Mapping) else _load(Path(source))
    with at(name):
        intents = _parsed(document)
    build, sentences = Builder(), []
    unusable: dict[str, None] = {}
    common = Templates(build, alphabet, intents.language)
    for intent, block in ((key, b) for key, each in intents.intents.items() for b in each.data):
        templates = _templates(common, intents, block)
        with at(f"{name}: {intent}"):
            marks = [(INTENT, intent), *block.slots.items()]
            end = build.end(tuple((str(slot), json.dumps(value)) for slot, value in marks))
            end = _skippable(common, intents.skip_words, end)
        for text in block.sentence_texts:
            try:
                with at(f"{_place(text, name)}: {intent}"):
                    sentences.append(build.space(templates.spell(_template(text), end)))
            except Unusable as error:
                unusable[str(error)] = None
    if unusable and not document.get("leave_out_unusable"):
        more = len(unusable) > 1
        raise InputError(
            next(iter(unusable))
            + more * f". {len(unusable) - 1} more cannot be used: to list them and hear the rest, "
            + more * "add `leave_out_unusable: true` to the file"
        )
    for message in unusable:
        log.warning("%s. The sentence is left out.", message)
    with at(name):
        start = _skippable(common, intents.skip_words, build.either(sentences))
    return finished(common, [start], name)


def _templates(common: Templates, intents: Intents, block: IntentData) -> Templates:
    domains = {"domain": sorted(block.name_domains)} if block.name_domains else {}
    return Templates(
        common.build,
        common.alphabet,
        common.language,
        intents.expansion_rules | block.expansion_rules,
        intents.slot_lists | block.slot_lists,
        domains | block.requires_context,
        block.excludes_context,
    )


def _skippable(templates: Templates, words: list[str], then: State) -> State:
    """Words such as "please" may stand before a sentence and after it."""
    return templates.build.either([then, *(templates.text(f" {word} ", then) for word in words)])


def _template(text: str) -> Any:
    try:
        for opening, closing in ("()", "[]", "{}", "<>"):  # hassil lets some of these pass
            if text.count(opening) != text.count(closing):
                raise ParseError
        return parse_sentence(text).expression
    except (ParseError, AssertionError) as error:
        raise InputError(f"the brackets of {text[:60]!r} do not pair up; correct them") from error


def _place(text: str, name: str) -> str:
    return f"{name}:{text.line}" if isinstance(text, _Text) else name


def _parsed(document: Any) -> Intents:
    if not isinstance(document, Mapping) or not document.get("intents"):
        raise InputError(f"it has no intents; write them as {SHAPE}")
    for scope in _scopes(document):
        for rule in _mapping(scope, "expansion_rules").values():
            _template(_words(rule, "a rule"))
        for name, found in _mapping(scope, "lists").items():
            _check_list(name, found)
    kept = {key: value for key, value in document.items() if value is not None}
    skipped = [_words(word, "a skip word") for word in _listed(kept, "skip_words")]
    try:
        return Intents.from_dict({"language": "en"} | kept | {"skip_words": skipped})
    except (KeyError, TypeError, ValueError, AttributeError, AssertionError) as error:
        raise InputError(f"hassil cannot read it ({error!r}); correct that entry") from error


def _scopes(document: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """The file itself, and each block of sentences: both may have rules and lists."""
    yield document
    for name, intent in _mapping(document, "intents").items():
        blocks = intent.get("data") if isinstance(intent, Mapping) else None
        for block in blocks if isinstance(blocks, list) and blocks else [None]:
            if not isinstance(block, Mapping) or not _listed(block, "sentences"):
                raise InputError(f"{name} has no sentences; write it as {SHAPE}")
            for sentence in block["sentences"]:
                _words(sentence, f"a sentence of {name}")
            for value in _mapping(block, "slots").values():
                _check_value(value)
            yield block


def _check_list(name: str, found: Any) -> None:
    if not isinstance(found, Mapping) or not any(map(found.get, ("values", "range", "wildcard"))):
        raise InputError(f"the list {name} has no values; give it `values:` or `range:`")
    for number, value in enumerate(values := _listed(found, "values")):
        if not isinstance(value, str):
            entry = dict(value) if isinstance(value, Mapping) else {"in": value}
            if type(entry.get("in")) is int:  # which hassil would not take
                entry = {"out": entry["in"]} | entry | {"in": str(entry["in"])}
            _check_value(entry.get("out"))
            values[number], value = entry, entry.get("in")
        _template(_words(value, f"a value of the list {name}"))
    limits = _mapping(found, "range")
    start, stop, step = limits.get("from"), limits.get("to"), limits.get("step", 1)
    are_whole = isinstance(start, int) and isinstance(stop, int) and isinstance(step, int)
    if limits and not (are_whole and step > 0 and limits["from"] <= limits["to"]):
        raise InputError(f"the range {name} needs whole numbers `from` and `to`, the lower first")


def _check_value(value: Any) -> None:
    for item in value if isinstance(value, list) else [value]:
        if not isinstance(item, str | int | float | None):
            raise InputError("a slot holds text, a number or a list of those; correct it")


def _words(value: Any, what: str) -> str:
    if not isinstance(value, str):
        kind = "missing" if value is None else "not text"
        raise InputError(f"{what} is {kind}; write it in quotes")
    return value


def _mapping(scope: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    if not isinstance(found := scope.get(key) or {}, Mapping):
        raise InputError(f"`{key}` must hold names; write each as `NAME: ...` below it")
    return found


def _listed(scope: Mapping[str, Any], key: str) -> list[Any]:
    if not isinstance(found := scope.get(key) or [], list):
        raise InputError(f"`{key}` must be a list; begin each entry with `- `")
    return found


class _Text(str):
    line: int


class _Loader(yaml.SafeLoader):
    """Keeps `on`, `no` and `12:30` as text, which YAML 1.1 would not, and notes each line."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        is_literal = r"true|false|-?(0|[1-9]\d*)(\.\d+)?"
        kind = node.tag.rsplit(":", 1)[-1]
        if kind not in ("str", "bool", "int", "float", "timestamp", "value") or (
            kind != "str" and re.fullmatch(is_literal, str(node.value), re.IGNORECASE)
        ):
            return super().construct_object(node, deep)
        text = _Text(self.construct_scalar(node))  # type: ignore[arg-type]
        text.line = node.start_mark.line + 1
        return text

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"{key.value} comes twice, and only the second would count"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _load(path: Path) -> Any:
    try:
        return yaml.load(read_text(path, MAX_CHARACTERS), _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(
            f"{path}:{line}: bad YAML ({error.problem}); correct it, and quote each template"
        ) from error
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path}: not a YAML file of intents; check the path") from error
