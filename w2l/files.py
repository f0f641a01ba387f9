"""Reading text as people save it, and writing files whole or not at all."""

import bz2
import codecs
import contextlib
import glob
import gzip
import io
import lzma
import os
import re
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from w2l.errors import InputError

MAX_LINE_LENGTH = 100_000
PARTIAL_SUFFIX = ".partial"
COMPRESSED = {rb"\x1f\x8b": gzip.open, rb"\xfd7zXZ": lzma.open, rb"BZh\d1AY&SY": bz2.open}


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` only once it is complete and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _clear_leftovers(path)
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        with partial.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _clear_leftovers(path: Path) -> None:
    """Of processes that were killed while they wrote this file."""
    for leftover in path.parent.glob(f".{glob.escape(path.name)}.*{PARTIAL_SUFFIX}"):
        try:
            os.kill(int(leftover.suffixes[-2][1:]), 0)
        except (ProcessLookupError, OverflowError):
            leftover.unlink(missing_ok=True)
        except (PermissionError, ValueError):  # another user's process, or another program's file
            pass


def write_atomically(path: Path, content: bytes | str) -> None:
    write_together({path: content})


def write_together(files: Mapping[Path, bytes | str]) -> None:
    """All are on disk before the first takes its place, so a full disk changes none."""
    with contextlib.ExitStack() as stack:
        for path, content in files.items():
            file = stack.enter_context(replacing(path))
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(
            f"{path}: cannot be read ({error.strerror}); restore the file or its permissions"
        ) from error


def unpacked(file: io.BufferedReader) -> Any:
    """The content of a file that may be compressed, known by its first bytes."""
    unpack: Any = next((u for mark, u in COMPRESSED.items() if re.match(mark, file.peek(10))), None)
    return unpack(file) if unpack else file


def check_whole(path: Path) -> None:
    """A compressed file's checksum is at its end, which a reader of its content may not reach."""
    with _reading(path) as raw:
        while not isinstance(raw, io.BufferedReader) and raw.read(2**20):
            pass


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as file:
            yield unpacked(file)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        cause = getattr(error, "strerror", None)
        fix = "check the path" if cause else "it is damaged, so copy it again"
        raise InputError(f"{path}: cannot be read ({cause or error}); {fix}") from error


def read_text(path: Path, limit: int) -> str:
    """All that `read_lines` gives, if that is at most `limit` characters."""
    text = io.StringIO()
    for line in read_lines(path, limit):
        if text.tell() + len(line) > limit:
            raise InputError(f"{path}: it has over {limit:,} characters; shorten it")
        text.write(line + "\n")
    return text.getvalue()


def read_lines(path: Path, longest: int = MAX_LINE_LENGTH) -> Iterator[str]:
    """The lines of a UTF-8 file, or a UTF-16 one with its mark, with any kind of line end removed.

    It may be compressed with gzip, xz or bzip2.
    """
    number = 0
    try:
        with _reading(path) as raw:
            wide = raw.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
            text = io.TextIOWrapper(raw, "utf-16" if wide else "utf-8")
            lines = iter(lambda: text.readline(longest + 1), "")
            for number, line in enumerate(lines, 1):
                if len(line.rstrip("\n")) > longest:
                    raise InputError(
                        f"{path}:{number}: the line is longer than {longest:,} "
                        "characters; put one entry on each line"
                    )
                if "\0" in line:
                    raise InputError(f"{path}:{number}: not UTF-8 text; save the file as UTF-8")
                # Files that were joined end to end have a byte order mark in the middle too.
                yield line.rstrip("\n\x1a").lstrip("\ufeff")
    except UnicodeDecodeError as error:
        number += 1 + error.object[: error.start].count(b"\n")
        raise InputError(f"{path}:{number}: not UTF-8 text; save the file as UTF-8") from None


@contextlib.contextmanager
def silenced_stderr() -> Iterator[int]:
    """For libraries that write straight to descriptor 2. Yields a copy of the real one."""
    real = os.dup(2)
    try:
        with open(os.devnull, "w") as nothing:
            os.dup2(nothing.fileno(), 2)
        yield real
    finally:
        os.dup2(real, 2)
        os.close(real)
