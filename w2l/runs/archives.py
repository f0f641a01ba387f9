"""Named arrays and a JSON note in one `.npz` file, which holds nothing executable."""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from w2l.config import FeatureConfig, ModelConfig, StockModel
from w2l.errors import InputError
from w2l.files import read_bytes, replacing
from w2l.runtime.alphabet import Alphabet
from w2l.runtime.audio.features import FrontEnd
from w2l.schema import added, parse, to_fields, version_needed

Arrays = dict[str, NDArray[Any]]

FORMAT_VERSION = 4  # the newest of the run folder; each file gets the oldest that can hold it
# A changed byte in a zip's directory can also ask for an unknown method, or a password.
DAMAGE = (ValueError, TypeError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


class Damaged(InputError):
    """A file was read, and its bytes are wrong. One that cannot be read may still be whole."""


def check_version(fields: dict[str, Any], path: Path) -> None:
    version = fields.pop("format_version", None)
    if not isinstance(version, int):
        raise InputError(f"{path}: no format version, so w2l did not write it; check the path")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path}: format version {version}, and this w2l reads up to {FORMAT_VERSION}; "
            "upgrade w2l"
        )


def write_archive(
    path: Path, arrays: Mapping[str, Any], note: dict[str, Any], version: int = 1
) -> None:
    encoded = json.dumps({"format_version": version} | note).encode()
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, note=np.frombuffer(encoded, np.uint8), **arrays)


def read_arrays(path: Path) -> Arrays:
    content = read_bytes(path)
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            # Reading a member to its end checks its CRC, and NumPy may stop short of that.
            # A wrong length in the directory hides the members after it, but not their count.
            listed = len(archive) == int.from_bytes(content[-12:-10], "little")
            if listed and archive.zip.testzip() is None:
                return {name: archive[name] for name in archive}
    except (*DAMAGE, OSError):
        pass
    raise Damaged(f"{path}: damaged, or not an .npz file of plain arrays; restore it from a copy")


def read_archive(path: Path) -> tuple[Arrays, dict[str, Any]]:
    arrays = read_arrays(path)
    try:
        note = dict(json.loads(arrays.pop("note").tobytes()))
    except DAMAGE as error:
        raise Damaged(f"{path}: damaged; restore it from a copy") from error
    check_version(note, path)
    return arrays, note


@dataclass(frozen=True)
class Blueprint:
    """What gives a set of weights its meaning."""

    model: ModelConfig | StockModel
    features: FeatureConfig
    front_end: FrontEnd
    alphabet: str
    architecture: str | None = added(None)  # of a user's model in format 2, as Keras's JSON
    graph: str | None = added(None, 3)  # and since then, as a plan of its layers
    pieces: tuple[str, ...] = added((), 3)  # its classes, where those are word pieces
    float_ops: bool = added(False, 4)  # that plan has layers or settings that format 3 lacks
    stems_from: str | None = added(None, 4)  # the shipped model whose decoder settings suit it

    @property
    def spelling(self) -> Alphabet:
        return Alphabet(self.alphabet, self.pieces)

    @property
    def is_a_users(self) -> bool:
        return isinstance(self.model, StockModel)


@dataclass(frozen=True)
class FloatModel:
    """Float kernels and biases with batch norm folded in. Any scheme can start from them."""

    blueprint: Blueprint
    weights: Arrays

    def write(self, path: Path, dtype: type = np.float32) -> None:
        arrays: Arrays = {name: value.astype(dtype) for name, value in self.weights.items()}
        write_archive(path, arrays, to_fields(self.blueprint), version_needed(self.blueprint))

    @classmethod
    def read(cls, path: Path) -> "FloatModel":
        arrays, note = read_archive(path)
        weights = {name: value.astype(np.float32) for name, value in arrays.items()}
        return cls(parse(Blueprint, note), weights)
