"""Lists of words or phrases, from a file or from a program."""

from collections.abc import Iterable
from pathlib import Path

from w2l.errors import InputError
from w2l.files import read_lines
from w2l.runtime.alphabet import Alphabet

Lines = str | Path | Iterable[str]  # a file's name, or the lines themselves


def numbered_lines(source: Lines, kind: str, limit: int = 0) -> list[tuple[str, str]]:
    """Each line that is no comment and not blank, after its place for messages."""
    is_file = isinstance(source, str | Path)
    name = source if is_file else f"{kind}s"
    lines = read_lines(Path(source)) if isinstance(source, str | Path) else source
    found = [(f"{name}:{number}", line.strip()) for number, line in enumerate(lines, 1)]
    if not (kept := [(place, line) for place, line in found if line and line[0] != "#"]):
        raise InputError(f"{name}: the {kind} list is empty; put one {kind} on each line")
    return kept


def spelt(text: str, alphabet: Alphabet, place: str) -> str:
    cleaned = alphabet.clean(text)
    if unknown := alphabet.unknown(cleaned):
        raise InputError(
            f"{place}: the model's alphabet has no {min(unknown)!r}, so it cannot "
            f"spell {text[:40]!r}; write it out in letters"
        )
    return cleaned
