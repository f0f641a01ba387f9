"""What hassil would ignore, misread or crash on, in a document of intents."""

import difflib
from collections.abc import Mapping
from typing import Any

from hassil import Intents, parse_sentence
from hassil.parser import ParseError

from w2l.errors import InputError
from w2l.runtime.commands.intent_files import place_of
from w2l.runtime.commands.templates import at
from w2l.schema import did_you_mean

SHAPE = "intents: {NAME: {data: [{sentences: [TEMPLATE, ...]}]}}"
# For each kind of entry, its keys and what they hold.
Keys = dict[str, Any]
SCOPE: Keys = {"lists": dict, "expansion_rules": dict, "settings": dict}
FILE: Keys = SCOPE | {"language": str, "intents": dict, "skip_words": list, "responses": dict}
FILE |= {"leave_out_unusable": bool}
BLOCK: Keys = SCOPE | dict.fromkeys(["sentences", "required_keywords", "name_domains"], list)
BLOCK |= dict.fromkeys(["slots", "requires_context", "excludes_context", "metadata"], dict)
BLOCK |= {"response": object, "example": object, "inferred_domain": str, "speech_to_phrase": bool}
LIST = {"values": list, "range": dict, "wildcard": bool}
VALUE = {"in": str, "out": object, "context": dict, "metadata": dict}
RANGE = {"from": int, "to": int, "step": int, "multiplier": object, "digits": bool, "words": bool}
RANGE |= dict.fromkeys(["type", "fractions", "words_language"], str)
FORMS = {
    dict: "hold names, each as `NAME: ...` below it",
    list: "be a list, with `- ` before each entry",
    str: "be text, in quotes",
    bool: "be true or false",
    int: "be a whole number",
}


def checked(document: Any, name: str) -> Intents:
    if not isinstance(document, Mapping) or not document.get("intents"):
        is_part = isinstance(document, Mapping) and "data" in document
        fix = "pass the whole folder of its language" if is_part else f"write them as {SHAPE}"
        raise InputError(f"{name}: it has no intents; {fix}")
    # Other keys may hold YAML's anchors, or settings of Home Assistant's.
    ours = {
        key: value
        for key, value in document.items()
        if difflib.get_close_matches(str(key), FILE, cutoff=0.75)
        or (isinstance(value, Mapping) and value.keys() & {"data", "range", "values"})
    }
    found = _scope(ours, FILE, "the file", name)
    found["skip_words"] = _texts(found.get("skip_words", []), "a skip word", name)
    found["intents"] = {
        str(key): {"data": _blocks(key, intent, place_of(key, name))}
        for key, intent in found["intents"].items()
    }
    try:
        return Intents.from_dict({"language": "en"} | found)
    except (KeyError, TypeError, ValueError, AttributeError, AssertionError) as error:
        raise InputError(
            f"{name}: hassil cannot read it ({error!r}); correct that entry"
        ) from error


def template(text: str) -> Any:
    try:
        for opening, closing in ("()", "[]", "{}", "<>"):  # hassil lets some of these pass
            if text.count(opening) != text.count(closing):
                raise ParseError
        return parse_sentence(text).expression
    except (ParseError, AssertionError) as error:
        raise InputError(f"the brackets of {text[:60]!r} do not pair up; correct them") from error


def _entries(found: Any, known: Mapping[str, type], what: str, place: str) -> dict[str, Any]:
    """Without those that are empty."""
    if not isinstance(found, Mapping):
        raise InputError(f"{place}: {what} must {FORMS[dict]}; correct it")
    for key, value in found.items():
        if key not in known:
            raise InputError(
                f"{place_of(key, place)}: {what} has no `{key}`; check its indentation, or "
                f"{did_you_mean(str(key), list(known))}"
            )
        if value is not None and not isinstance(value, known[key]):
            raise InputError(
                f"{place_of(key, place)}: `{key}` must {FORMS[known[key]]}; correct it"
            )
    return {key: value for key, value in found.items() if value is not None}


def _scope(found: Any, known: Mapping[str, type], what: str, place: str) -> dict[str, Any]:
    """The file itself, or a block of sentences: both may have rules and lists."""
    scope = _entries(found, known, what, place)
    _check_templates([*scope.get("expansion_rules", {}).values()], "a rule", place)
    lists = scope.get("lists", {}).items()
    return scope | {"lists": {key: _list(key, each, place_of(key, place)) for key, each in lists}}


def _blocks(name: str, intent: Any, place: str) -> list[dict[str, Any]]:
    data = _entries(intent or {}, {"data": list}, f"the intent {name}", place).get("data")
    blocks = [_scope(block, BLOCK, f"a block of {name}", place) for block in data or [{}]]
    for block in blocks:
        if not block.get("sentences"):
            raise InputError(f"{place}: {name} has no sentences; write it as {SHAPE}")
        for key in block.keys() & {"sentences", "required_keywords", "name_domains"}:
            _texts(block[key], f"one of the {key} of {name}", place)
        for slot, value in block.get("slots", {}).items():
            _check_value(value, place_of(slot, place))
    return blocks


def _list(name: str, given: Any, place: str) -> dict[str, Any]:
    found = _entries(given or {}, LIST, f"the list {name}", place)
    if not any(found.values()):
        raise InputError(f"{place}: the list {name} has no values; give it `values:` or `range:`")
    if "range" in found:
        found["range"] = ends = _entries(found["range"], RANGE, f"the range {name}", place)
        if not (ends.get("from", 1) <= ends.get("to", 0) and ends.get("step", 1) > 0):
            raise InputError(f"{place}: the range {name} needs `from` and `to`, the lower first")
    for number, value in enumerate(values := found.get("values", [])):
        if not isinstance(value, str):
            entry = dict(value) if isinstance(value, Mapping) else {"in": value}
            if type(entry.get("in")) is int:  # which hassil would not take
                entry = {"out": entry["in"]} | entry | {"in": str(entry["in"])}
            values[number] = entry = _entries(entry, VALUE, f"a value of the list {name}", place)
            _check_value(entry.get("out"), place)
            value = entry.get("in")
        _check_templates([value], f"a value of the list {name}", place)
    return found


def _check_templates(texts: list[Any], what: str, place: str) -> None:
    for text in _texts(texts, what, place):
        with at(place_of(text, place)):
            template(text)


def _check_value(value: Any, place: str) -> None:
    for item in value if isinstance(value, list) else [value]:
        if not isinstance(item, str | int | float | None):
            raise InputError(f"{place}: a slot holds text, a number or a list of those; correct it")


def _texts(values: list[Any], what: str, place: str) -> list[str]:
    for value in (value for value in values if not isinstance(value, str)):
        kind = "missing" if value is None else "not text"
        raise InputError(f"{place}: {what} is {kind}; write it in quotes")
    return values
