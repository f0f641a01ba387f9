"""Reading text as people save it, and writing files whole or not at all."""

import codecs
import contextlib
import gzip
import io
import lzma
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from w2l.errors import InputError

MAX_LINE_LENGTH = 100_000
PARTIAL_SUFFIX = ".partial"
COMPRESSED = {b"\x1f\x8b": gzip.open, b"\xfd7": lzma.open}  # by their first two bytes


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` only once it is complete and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        with partial.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes | str) -> None:
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(
            f"{path}: cannot be read ({error.strerror}); restore the file or its permissions"
        ) from error


def read_lines(path: Path) -> Iterator[str]:
    """The lines of a UTF-8 file, or a UTF-16 one with its mark, with any kind of line end removed.

    It may be compressed with gzip or xz.
    """
    number = 0
    try:
        with path.open("rb") as file:
            unpack: Any = COMPRESSED.get(file.peek(2)[:2])
            raw = unpack(file) if unpack else file
            wide = raw.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
            text = io.TextIOWrapper(raw, "utf-16" if wide else "utf-8")
            lines = iter(lambda: text.readline(MAX_LINE_LENGTH + 1), "")
            for number, line in enumerate(lines, 1):
                if len(line) > MAX_LINE_LENGTH:
                    raise InputError(
                        f"{path}:{number}: the line is longer than {MAX_LINE_LENGTH:,} "
                        "characters; put one entry on each line"
                    )
                if "\0" in line:
                    raise InputError(f"{path}:{number}: not UTF-8 text; save the file as UTF-8")
                # Files that were joined end to end have a byte order mark in the middle too.
                yield line.rstrip("\n\x1a").lstrip("\ufeff")
    except UnicodeDecodeError as error:
        number += 1 + error.object[: error.start].count(b"\n")
        raise InputError(f"{path}:{number}: not UTF-8 text; save the file as UTF-8") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot be read ({cause}); check the path") from error
