"""A list of phrases, where `(a|b)` is a choice and `[a]` may be left out."""

import itertools
import logging
import re

from hassil.expression import Alternative, Expression, Sequence, TextChunk

from w2l.errors import InputError
from w2l.runtime.alphabet import ENGLISH, Alphabet
from w2l.runtime.commands.grammar import Grammar
from w2l.runtime.commands.graph import Builder
from w2l.runtime.commands.templates import Templates, at, finished
from w2l.runtime.decoding.lists import Lines, numbered_lines

MAX_LINES = 20_000
SAFE_LETTERS = 6
CLOSING = {"(": ")", "[": "]"}
MISTAKES = {
    r"^\d+[.):]\s": "the line's own number would have to be said; remove it",
    r"[^\W\d]\s*/\s*[^\W\d]": "a / is no choice; write (on|off)",
    r"[{}<>]": "a phrase has no lists or rules; write (a|b), or use a file of intents",
}

log = logging.getLogger(__name__)


def expand(pattern: str, place: str = "the phrase") -> list[str]:
    """Every phrase that a pattern allows, if that is at most 20,000.

    >>> expand("turn (on|off) [the] fan")
    ['turn on the fan', 'turn on fan', 'turn off the fan', 'turn off fan']
    """
    graph = _grammar([(place, pattern)], Alphabet(ENGLISH)).graph
    if len(texts := list(itertools.islice(graph.texts(ENGLISH), MAX_LINES + 1))) > MAX_LINES:
        raise InputError(f"{place}: over {MAX_LINES:,} phrases; expand a smaller pattern")
    return texts


def read_phrases(source: Lines, alphabet: Alphabet) -> Grammar:
    return _grammar(numbered_lines(source, "phrase", MAX_LINES), alphabet, decoys=True)


def read_wake_word(phrase: str, alphabet: Alphabet) -> Grammar:
    if re.search(r"[,;]", re.sub(r"(?i)^\W*(hey|hi|hello|ok|okay),", "", phrase)):
        raise InputError("the wake word: a comma may part two phrases; write (one|other) for that")
    grammar = _grammar([("the wake word", phrase)], alphabet)
    texts = itertools.islice(grammar.graph.texts(alphabet.characters), MAX_LINES)
    shortest = min(texts, key=lambda text: len(text.replace(" ", "")))
    if len(shortest.replace(" ", "")) < SAFE_LETTERS:
        log.warning(
            "the wake word %r is too short to be safe: other speech will set it off, and it will "
            "be missed more often; use %d letters or more, such as 'hey %s'",
            *(shortest, SAFE_LETTERS, shortest),
        )
    return grammar


def _grammar(lines: list[tuple[str, str]], alphabet: Alphabet, decoys: bool = False) -> Grammar:
    """`lines` has each phrase after its place, for messages."""
    alphabet.check_spells_letters("the search for commands")
    build, sentences = Builder(), []
    is_english = set(alphabet.characters) <= set(ENGLISH)
    templates = Templates(build, alphabet, "en" if is_english else None)
    for place, line in lines:
        with at(place):
            for pattern, cause in MISTAKES.items():
                if re.search(pattern, line):
                    raise InputError(cause)
            sentences.append(templates.sentence(_parsed(line), build.end()))
            for problem in templates.problems:
                raise InputError(problem)
    with at(lines[0][0].rsplit(":", 1)[0]):
        return Grammar(finished(build, alphabet, build.either(sentences), decoys), alphabet)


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
