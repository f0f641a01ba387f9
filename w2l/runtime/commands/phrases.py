"""A list of phrases, where `(a|b)` is a choice and `[a]` may be left out."""

import re

from hassil.expression import Alternative, Expression, Sequence, TextChunk

from w2l.errors import InputError
from w2l.runtime.alphabet import ENGLISH, Alphabet
from w2l.runtime.commands.graph import Builder, Graph
from w2l.runtime.commands.templates import Templates, at, finished
from w2l.runtime.decoding.lists import Lines, numbered_lines

MAX_LINES = 20_000
CLOSING = {"(": ")", "[": "]"}


def read_phrases(source: Lines, alphabet: Alphabet) -> Graph:
    return graph_of(numbered_lines(source, "phrase", MAX_LINES), alphabet)


def graph_of(lines: list[tuple[str, str]], alphabet: Alphabet) -> Graph:
    """`lines` has each phrase after its place, for messages."""
    alphabet.check_spells_letters("the search for commands")
    build, sentences = Builder(), []
    is_english = set(alphabet.characters) <= set(ENGLISH)
    templates = Templates(build, alphabet, "en" if is_english else None)
    for place, line in lines:
        with at(place):
            sentences.append(build.space(templates.spell(_parsed(line), build.end())))
    return finished(build, sentences, lines[0][0].rsplit(":", 1)[0])


def _parsed(line: str) -> Expression:
    stack: list[tuple[str, list[Sequence]]] = [("", [Sequence()])]  # open brackets, with choices
    for token in re.findall(r"[][()|]|[^][()|]+", line):
        bracket, choices = stack[-1]
        if token in CLOSING:
            stack.append((token, [Sequence()]))
        elif token == "|":
            choices.append(Sequence())
        elif token not in CLOSING.values():
            choices[-1].items.append(TextChunk(token))
        elif CLOSING.get(bracket) == token:
            stack.pop()
            stack[-1][1][-1].items.append(Alternative([*choices, *[Sequence()] * (token == "]")]))
        else:
            raise InputError(f"a {token} has no opening bracket; add or remove one")
    if len(stack) > 1:
        raise InputError(f"a {stack[-1][0]} is never closed; add or remove a bracket")
    return Alternative([*stack[0][1]])
