"""Manifests with a row for each utterance: JSON Lines, CSV, TSV and LJSpeech's metadata."""

import csv
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from w2l.corpus.manifest import AUDIO_SUFFIXES, UNSPLIT, Manifest, Splits
from w2l.corpus.rows import COLUMNS, add_row, column_key, pick
from w2l.errors import InputError
from w2l.files import read_lines

DELIMITERS = "\t,;|"
HEADER_SEARCH_LINES = 30


def read_json_lines(path: Path) -> Splits:
    splits: Splits = defaultdict(Manifest)
    for number, line in enumerate(read_lines(path), 1):
        line = line.strip()
        if line.startswith("[") and not any(m.utterances for m in splits.values()):
            raise InputError(f"{path}: a JSON array; write one object on each line instead")
        if not line or line.startswith(("#", "//")):
            continue
        try:
            row = json.loads(line.removesuffix(","))
        except (ValueError, RecursionError):
            row = None
        if isinstance(row, dict):
            add_row(splits, row, path, number)
        else:
            splits[UNSPLIT].problems.append(
                f"{path}:{number}: not a JSON object; write one on each line"
            )
    return dict(splits) or {UNSPLIT: Manifest()}


def read_delimited(path: Path) -> Splits:
    lines = list(read_lines(path))
    start, delimiter, header = _find_header(path, lines)
    # Common Voice and LJSpeech never quote, so a quotation mark there is part of the sentence.
    bare_quotes = delimiter == "|" or (delimiter == "\t" and "client_id" in header)
    splits: Splits = defaultdict(Manifest)
    for number, cells in _records(lines, start, delimiter, bare_quotes):
        if not any(cell.strip() for cell in cells) or list(map(column_key, cells)) == header:
            continue
        if cells[0].startswith("#") and not any(map(_names_audio, cells)):
            continue
        named = len(header) - next(i for i, name in enumerate(reversed(header)) if name)
        if any(cell.strip() for cell in cells[named:]):
            splits[UNSPLIT].problems.append(
                f"{path}:{number}: {len(cells)} fields under {named} headings; "
                f"put text that holds {delimiter!r} in double quotes"
            )
            continue
        row = dict(zip(header, cells, strict=False))
        if row.get("spelt_out", "").strip():
            row["text"] = row["spelt_out"]
        add_row(splits, row, path, number)
    return dict(splits) or {UNSPLIT: Manifest()}


def is_manifest(start: list[str]) -> bool:
    """Whether these first lines are those of one, and no plain sentences."""
    rows = [re.split(r'[\t,;|"]', line) for line in start]
    headers = [{name: name for name in map(column_key, cells)} for cells in rows]
    return any(len(cells) > 1 and any(map(_names_audio, cells)) for cells in rows) or (
        any(pick(header, "audio") and pick(header, "text") for header in headers[:3])
        or all(re.match(r"[\w-]+\||\s*$", line) for line in start or ["none"])
    )


def _names_audio(cell: str) -> bool:
    return cell.strip().lower().endswith(AUDIO_SUFFIXES)


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The index of the first row of data, the delimiter, and the names of the columns."""
    for index, line in enumerate(lines[:HEADER_SEARCH_LINES]):
        for delimiter in DELIMITERS:
            header = [column_key(cell) for cell in _split(line, delimiter)]
            columns = {name: name for name in header}
            if pick(columns, "audio") and pick(columns, "text"):
                for name in (pick(columns, field) for field in COLUMNS):
                    if header.count(str(name)) > 1:
                        raise InputError(f"{path}:{index + 1}: two {name} columns; remove one")
                return index + 1, delimiter, header
    if any(line.strip("|").count("|") in (1, 2) for line in lines[:HEADER_SEARCH_LINES]):
        rows = [cells for line in lines if len(cells := line.rstrip("| ").split("|")) == 3]
        if 2 * sum(_spells_out(*cells[1:]) for cells in rows) < len(rows):
            raise InputError(
                f"{path}: the second or the third column could be the text; start the file with a "
                "line that names them, such as: path|text|speaker"
            )
        return 0, "|", ["audio", "text", "spelt_out"]  # LJSpeech
    raise InputError(
        f"{path}: no header row names an audio column and a text column; "
        "start the file with a line such as: path,text"
    )


def _spells_out(written: str, spoken: str) -> bool:
    words, said = ({*re.findall(r"\b[^\W\d]+\b", text.lower())} for text in (written, spoken))
    return (
        2 * len(words & said) >= len(words) or any(map(str.isdigit, written)) and bool(words & said)
    )


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _records(
    lines: list[str], start: int, delimiter: str, bare_quotes: bool
) -> Iterator[tuple[int, list[str]]]:
    """Rows and their line numbers. A stray quote never swallows the rows after it."""
    index = start
    while index < len(lines):
        cells, length = lines[index].split(delimiter), 1
        if bare_quotes and not cells[0].startswith('"'):
            yield index + 1, cells
        else:
            window = (line + "\n" for line in lines[index : index + 20])
            reader = csv.reader(window, delimiter=delimiter, skipinitialspace=True, strict=True)
            try:
                quoted = next(reader)
                later = lines[index + 1 : index + reader.line_num]
                if not any(_names_audio(c) for line in later for c in line.split(delimiter)):
                    cells, length = quoted, reader.line_num
            except csv.Error:
                lenient = _split(lines[index].rstrip(), delimiter)
                cells = cells if lines[index].count('"') % 2 else lenient
            yield index + 1, cells
        index += length
