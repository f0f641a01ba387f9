"""Mel energies that outlive the process, so that a resume or a sweep decodes no audio."""

import contextlib
import hashlib
import json
import logging
import os
import time
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any

from w2l.files import replacing

VERSION = 1  # raise it when the check or the front end would give something else
KEPT_BYTES = 20 * 2**30  # besides the entry in use; the least recently used go first
FOOTER = 12  # the length of the index, then a CRC of all that comes before it
ABANDONED_SECONDS = 3600

log = logging.getLogger(__name__)

Index = dict[str, Any]


def folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("W2L_CACHE") or Path(home, "w2l")) / "features"


def key(settings: object, files: Iterable[Path]) -> str:
    """It changes with any setting, and with any write to one of the files."""
    digest = hashlib.sha256(repr((VERSION, settings)).encode(errors="backslashreplace"))
    for path in dict.fromkeys(files):
        with contextlib.suppress(OSError, ValueError):  # the check reports it
            status = path.stat()
            digest.update(repr((status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
        digest.update(b"|")
    return digest.hexdigest()[:32]


def open_entry(name: str, write: Callable[[IO[bytes]], Index]) -> tuple[IO[bytes], Index]:
    """The entry, which `write` makes if it is missing or damaged. Its index follows its data."""
    path = folder() / name
    if path.exists():
        if found := _read(path):
            return found
        log.warning("the feature cache %s is damaged; building it again", path)
    _make_room()
    with replacing(path) as file:
        index = json.dumps(write(file)).encode()
        file.write(index + len(index).to_bytes(8, "little"))
        file.flush()
        with open(file.name, "rb") as written:
            file.write(_crc(written, file.tell()))
    found = _read(path, verify=False)
    assert found
    return found


def _crc(file: IO[bytes], size: int) -> bytes:
    crc = 0
    for start in range(0, size, 2**20):
        crc = zlib.crc32(os.pread(file.fileno(), min(2**20, size - start), start), crc)
    return crc.to_bytes(4, "little")


def _read(path: Path, verify: bool = True) -> tuple[IO[bytes], Index] | None:
    file, size = path.open("rb"), path.stat().st_size
    footer = os.pread(file.fileno(), FOOTER, max(size - FOOTER, 0))
    if size < FOOTER or (verify and _crc(file, size - 4) != footer[8:]):
        file.close()
        return None
    os.utime(path)
    length = int.from_bytes(footer[:8], "little")
    return file, json.loads(os.pread(file.fileno(), length, size - FOOTER - length))


def _make_room() -> None:
    with contextlib.suppress(FileNotFoundError):  # another process may be doing the same
        entries = sorted(((p.stat(), p) for p in folder().iterdir()), key=lambda e: -e[0].st_mtime)
        total = 0
        for status, path in entries:
            total += status.st_size
            unfinished, old = path.name[0] == ".", time.time() - status.st_mtime > ABANDONED_SECONDS
            if old if unfinished else total > KEPT_BYTES:
                path.unlink()
