"""A w2l `.tflite` file: a TFLite flatbuffer with one metadata entry. See docs/porting.md."""

import contextlib
import json
import shlex
import struct
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from ai_edge_litert import schema_py_generated as tflite

from w2l.assets import asset
from w2l.errors import InputError
from w2l.runtime.alphabet import Alphabet
from w2l.runtime.audio.features import FrontEnd
from w2l.runtime.model import checksum
from w2l.runtime.settings import BeamSettings, WordShift, from_json
from w2l.schema import Between, added, parse, to_fields, version_needed

FORMAT_VERSION = 4  # the newest; a file gets the oldest that can describe it
SETTINGS_NAMES = {BeamSettings: b"w2l_beam", WordShift: b"w2l_word_shift"}  # optional entries
METADATA_NAME = b"w2l"
MAX_METADATA_BYTES = 4_000_000
SHIPPED_MODELS = ("english", "an4", "an4_stream", "an4_micro")


@dataclass(frozen=True)
class Metadata:
    """What a client needs besides the network. Frames here are input frames."""

    scheme: str  # such as u8 or dynamic, or float
    alphabet: Annotated[str, Between(1, 20_000)]  # the classes, without the blank that comes last
    front_end: FrontEnd
    stride: Annotated[int, Between(1, 64)]  # input frames for each output frame
    look_ahead: Annotated[int, Between(0, 1_000)]  # the output's delay, and the frames to flush
    receptive_field: Annotated[int, Between(1, 20_000)]  # frames that one output depends on
    chunk_frames: Annotated[int, Between(1, 3_000)] | None = None  # set when shapes are static
    causal: bool = added(True)  # otherwise an output may depend on any input, even a later one
    trim: Annotated[int, Between(0, 20_000)] = added(0)  # frames that unpadded layers use up
    blank: Annotated[int, Between(0, 20_000)] | None = added(None)  # its class, if not the last
    # The text of each class, where those are word pieces. `alphabet` then lists their letters.
    pieces: Annotated[tuple[str, ...], Between(0, 100_000)] = added((), 3)
    max_frames: Annotated[int, Between(4, 10**6)] | None = added(None, 3)  # that it takes at once

    def __post_init__(self) -> None:
        Alphabet(self.alphabet, self.pieces)
        if (self.chunk_frames or 0) % self.stride:
            raise InputError("chunk_frames must be a multiple of stride")
        if (self.blank or 0) >= self.classes:
            raise InputError("blank must be one of the classes")

    @property
    def classes(self) -> int:
        return len(self.pieces or self.alphabet) + 1

    @property
    def why_it_cannot_stream(self) -> str | None:
        if self.front_end.needs_whole_utterance:
            return "its features depend on the whole utterance"
        return None if self.causal else "it reads later frames, or keeps no state of earlier ones"

    def to_json(self) -> bytes:
        fields = {"format_version": version_needed(self)} | to_fields(self)
        return json.dumps(fields, separators=(",", ":")).encode()

    @classmethod
    def from_json(cls, content: bytes) -> "Metadata":
        if len(content) > MAX_METADATA_BYTES:
            raise InputError(f"its metadata is over {MAX_METADATA_BYTES:,} bytes; export it again")
        try:
            fields = json.loads(content)
            version = int(fields.pop("format_version"))
            if version <= FORMAT_VERSION:
                return parse(cls, fields)
        except InputError as error:
            raise InputError(f"its metadata is invalid: {error}; export it again") from error
        except (
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            ArithmeticError,
            RecursionError,
        ):
            raise InputError("its metadata is damaged; export it again") from None
        raise InputError(
            f"it has format version {version}, and this w2l reads up to {FORMAT_VERSION}; "
            "upgrade w2l"
        )


@dataclass(frozen=True)
class ModelFile:
    content: bytes
    metadata: Metadata
    name: str  # for messages
    beam: BeamSettings = BeamSettings()  # the search settings that suit this model
    word_shift: WordShift = WordShift()

    @classmethod
    def parse(cls, content: bytes, name: str = "the model") -> "ModelFile":
        if not checksum.is_intact(content):
            raise InputError(
                "its checksum is wrong, so it is truncated, damaged or edited; copy it again"
            )
        entries = _metadata_entries(content, [METADATA_NAME, *SETTINGS_NAMES.values()])
        if METADATA_NAME not in entries:
            raise InputError(
                "a TFLite model, but without w2l's metadata; use one from `w2l export`, or give "
                "export_model the alphabet and the front end"
            )
        beam = from_json(BeamSettings, entries.get(SETTINGS_NAMES[BeamSettings]))
        shift = from_json(WordShift, entries.get(SETTINGS_NAMES[WordShift]))
        return cls(content, Metadata.from_json(entries[METADATA_NAME]), name, beam, shift)

    @classmethod
    def read(cls, model: str | Path) -> "ModelFile":
        """`model` is a file, a run folder, or the name of a model that ships with w2l."""
        content = read_content(model)
        try:
            return cls.parse(content, str(model))
        except InputError as error:
            raise InputError(f"{model}: {error}") from error


def read_content(model: str | Path) -> bytes:
    path = Path(model)
    if (path / "run.json").is_file():
        path = _latest_export(path)
    elif str(model) in SHIPPED_MODELS and not path.is_file():
        path = asset(f"models/{model}.tflite")
    try:
        with path.open("rb") as file:
            if (header := file.read(8))[4:] != b"TFL3":
                raise InputError(
                    f"{model}: not a TFLite model; pass a .tflite file from `w2l export`"
                )
            return header + file.read()
    except OSError as error:
        raise InputError(
            f"{model}: {error.strerror}; pass a .tflite file from `w2l export`, english or an4"
        ) from error


def plain_content(model: str | Path) -> bytes | None:
    """Of a file that is whole and has no alphabet, such as a classifier's."""
    content = read_content(model)
    with contextlib.suppress(InputError):
        if checksum.is_intact(content) and not metadata_text(content, METADATA_NAME):
            return content
    return None


def _latest_export(run: Path) -> Path:
    """The newest quantized file of a run, unless the run has trained on since."""

    def newest(pattern: str) -> Path | None:
        paths = (path for path in run.glob(pattern) if path.name != "float.tflite")
        return max(paths, key=lambda path: path.stat().st_mtime, default=None)

    file, checkpoint = newest("export/*.tflite"), newest("checkpoints/step-[0-9]*.npz")
    report = file and file.with_suffix(".json")
    with contextlib.suppress(OSError, ValueError, KeyError):  # the file serves without its report
        fields = json.loads(report.read_bytes()) if report else {}
        if checkpoint and fields.get("run_steps", fields["step"]) < int(checkpoint.stem[5:]):
            file = None
    if file is None:
        raise InputError(
            f"{run} has no export of its latest step; run: w2l export "
            + shlex.quote(f"run_dir={run}")
        )
    return file


def metadata_text(content: bytes, name: bytes) -> str:
    """Without its padding, and empty if the file has no such entry."""
    return _metadata_entries(content, [name]).get(name, b"").rstrip(b"\0").decode(errors="replace")


def _metadata_entries(content: bytes, names: Collection[bytes]) -> dict[bytes, bytes]:
    try:
        model = tflite.Model.GetRootAs(content, 0)
        return {
            entry.Name(): model.Buffers(entry.Buffer()).DataAsNumpy().tobytes()
            for entry in map(model.Metadata, range(model.MetadataLength()))
            if entry.Name() in names
        }
    except (struct.error, ValueError, TypeError, IndexError, AttributeError) as error:
        raise InputError("the file is truncated or damaged; copy it again") from error


def unpack(content: bytes) -> Any:
    """The flatbuffer as mutable objects of LiteRT's schema."""
    return tflite.ModelT.InitFromPackedBuf(content, 0)


def enum_name(enum: type, value: int) -> str:
    return next(name for name, member in vars(enum).items() if member == value)


def op_name(model: Any, operator: Any) -> str:
    code = model.operatorCodes[operator.opcodeIndex]
    return enum_name(tflite.BuiltinOperator, max(code.builtinCode, code.deprecatedBuiltinCode))
