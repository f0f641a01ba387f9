"""Lists of words or phrases, from a file or from a program."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from w2l.errors import InputError
from w2l.files import read_lines, read_text
from w2l.runtime.alphabet import Alphabet

Lines = str | Path | Iterable[str]  # a file's name, or the lines themselves
MAX_ENTRIES = 250_000
MAX_JSON = 10_000_000  # characters
COMMENT = re.compile(r"^\s*#.*|\s#(?!\d).*")  # but "room #2" stays, to be refused
VOSKS_OTHER_SPEECH = "[unk]"


def numbered_lines(source: Lines, kind: str, limit: int = MAX_ENTRIES) -> list[tuple[str, str]]:
    """Each entry that is no comment and not blank, after its place for messages."""
    name = source if isinstance(source, str | Path) else f"{kind}s"
    lines = _file_entries(Path(source)) if isinstance(source, str | Path) else source
    kept: list[tuple[str, str]] = []
    for number, line in enumerate(lines, 1):
        if (entry := COMMENT.sub("", line).strip()) and entry != VOSKS_OTHER_SPEECH:
            if len(kept) == limit:
                raise InputError(f"{name}: it has over {limit:,} {kind}s; shorten the list")
            kept.append((f"{name}:{number}", entry))
    if not kept:
        raise InputError(f"{name}: the {kind} list is empty; put one {kind} on each line")
    return kept


def _file_entries(path: Path) -> Iterator[str]:
    """Its lines, or the strings of a JSON list such as Vosk takes."""
    start = "".join(itertools.islice(filter(None, map(str.strip, read_lines(path, MAX_JSON))), 2))
    if re.match(r'\[\s*["\'“]|\{\s*"', start):
        try:
            entries = json.loads(read_text(path, MAX_JSON))
        except (json.JSONDecodeError, RecursionError):
            entries = None
        if not isinstance(entries, list) or not all(isinstance(each, str) for each in entries):
            raise InputError(
                f"{path}: it begins as JSON does, but is no JSON list of strings; correct it, or "
                "put one entry on each line"
            )
        yield from entries
        return
    for number, line in enumerate(read_lines(path), 1):
        entry = COMMENT.sub("", line).strip(" \t,;")
        # In a sentence that has its full stop, a comma is punctuation. Elsewhere it may part two.
        if found := re.search(
            r"\t" if entry.endswith(tuple(".!?")) else r"\t|[,;](?!\d{3})", entry
        ):
            cause = {"\t": "tab", ",": "comma", ";": "semicolon"}[found[0]]
            raise InputError(
                f"{path}:{number}: the {cause} may part two entries, or stand inside one; put each "
                f"entry on its own line, with no {cause}"
            )
        yield entry


def spelt(text: str, alphabet: Alphabet, place: str) -> str:
    cleaned = alphabet.clean(text)
    if unknown := alphabet.unknown(cleaned):
        raise InputError(
            f"{place}: the model's alphabet has no {min(unknown)!r}, so it cannot "
            f"spell {text[:40]!r}; write it out in letters"
        )
    return cleaned
