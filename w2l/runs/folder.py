"""The files of one run, and the rules for starting, resuming and finding it."""

import contextlib
import fcntl
import itertools
import json
import logging
import re
import time
import zlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import yaml

from w2l.assets import asset
from w2l.config import RunConfig
from w2l.errors import InputError
from w2l.files import PARTIAL_SUFFIX, read_bytes, write_atomically
from w2l.runs.archives import (
    Arrays,
    Blueprint,
    Damaged,
    FloatModel,
    check_version,
    read_archive,
    write_archive,
)
from w2l.schema import flatten, parse, to_fields, version_needed

RUNS = Path("runs")
EARLIER = "earlier"  # holds a copy of a run as it was before each extension
KEPT_CHECKPOINTS = 2
# These may change on resume, since they do not alter the result. The data's content is compared.
FREE_KEYS = {"run_dir", "train.workers", "data.root", "data.train", "data.dev", "data.test"} | {
    f"train.{action}_every" for action in ("log", "eval", "checkpoint")
}
STEP_KEYS = ("train.float_steps", "train.quant_steps")  # these may be raised
SETUP_CRC = "setup_crc"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    step: int  # updates done so far
    quantized: bool
    variables: Arrays
    skipped_steps: int  # those with a non-finite loss or gradient
    dev_wer: float | None  # the latest


@dataclass(frozen=True)
class RunInfo:
    """What the data decided when the run began."""

    blueprint: Blueprint
    data_digest: str


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config_file = path / "config.yaml"
        self.info_file = path / "run.json"
        self.checkpoints = path / "checkpoints"
        self.float_weights = self.checkpoints / "float.npz"
        self.warm_up = self.checkpoints / "warm-up.npz"  # the last float step, to go on from
        self.best = self.checkpoints / "best.npz"
        self.trained_mark = path / ".trained"  # outlives the checkpoints
        self.ranges_csv = path / "ranges.csv"
        self.tensorboard = path / "tensorboard"
        self.exports = path / "export"

    @classmethod
    def create_new(cls) -> "RunFolder":
        stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
        for attempt in itertools.count(1):
            path = RUNS / (stamp if attempt == 1 else f"{stamp}_{attempt}")
            with contextlib.suppress(FileExistsError):
                path.mkdir(parents=True)
                break
        return cls(path)

    @classmethod
    def latest(cls) -> "RunFolder":
        checkpoints = [
            p for p in RUNS.glob("**/checkpoints/step-[0-9]*.npz") if p.parts[-4] != EARLIER
        ]
        if not checkpoints:
            raise InputError(f"there is no run under {RUNS}/; train one, or pass run_dir=DIR")
        return cls(max(checkpoints, key=lambda path: path.stat().st_mtime).parent.parent)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder for one process. The system lets go when that process dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        ours = {self.config_file.name, self.info_file.name}
        names = {entry.name for entry in self.path.glob("[!.]*") if entry.suffix != ".log"}
        if names and not (self.path / ".lock").exists() and not ours <= names:
            raise InputError(f"{self.path} holds other files; pass a new or empty run_dir")
        with (self.path / ".lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(
                    f"another process is training in {self.path}; stop it, or pass another run_dir"
                ) from None
            for folder in (self.path, self.checkpoints):
                for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
                    leftover.unlink()
            yield

    def write_setup(self, config: RunConfig, info: RunInfo) -> None:
        text = yaml.safe_dump(to_fields(config), allow_unicode=True, sort_keys=False)
        write_atomically(self.config_file, text)
        version = {"format_version": version_needed((config, info))}
        write_atomically(self.info_file, json.dumps(version | to_fields(info)))

    def read_setup(self) -> tuple[RunConfig, RunInfo]:
        if not self.info_file.is_file():
            raise InputError(
                f"{self.path} is not a run folder (no run.json); pass one that training wrote"
            )
        contents = read_bytes(self.info_file), read_bytes(self.config_file)
        try:
            info, config = dict(json.loads(contents[0])), yaml.safe_load(contents[1])
        except (ValueError, TypeError, yaml.YAMLError) as error:
            raise InputError(
                f"{self.path}: run.json or config.yaml is damaged; restore it from a copy"
            ) from error
        check_version(info, self.info_file)
        try:
            return parse(RunConfig, config), parse(RunInfo, info)
        except InputError as error:
            raise InputError(f"{self.path}: its saved settings are invalid: {error}") from error

    def check_same_settings(self, config: RunConfig) -> None:
        saved, wanted = (flatten(asdict(each)) for each in (self.read_setup()[0], config))
        for key in saved | wanted:
            raised = key in STEP_KEYS and wanted[key] > saved[key]
            raised = raised and (saved[key] > 0 or key == "train.quant_steps")
            if key not in FREE_KEYS and not raised and saved.get(key) != wanted.get(key):
                raise InputError(
                    f"{self.path} was started with {key}={saved.get(key)!r}, not "
                    f"{wanted.get(key)!r}; keep that setting, or pass a new run_dir"
                )

    def save_checkpoint(self, checkpoint: Checkpoint, path: Path | None = None) -> None:
        """Into the rolling pair of latest ones, unless it has a `path` of its own."""
        note = {name: value for name, value in vars(checkpoint).items() if name != "variables"}
        newest = path or self.checkpoints / f"step-{checkpoint.step:09}.npz"
        write_archive(newest, checkpoint.variables | {SETUP_CRC: self._setup_crc()}, note)
        self.trained_mark.touch()
        older = [] if path else [file for file in self.checkpoint_files() if file <= newest]
        for file in older[KEPT_CHECKPOINTS:]:
            file.unlink()

    def _setup_crc(self) -> int:
        """Ties a checkpoint to the alphabet and front end that it was trained with."""
        info = to_fields(self.read_setup()[1]) if self.info_file.exists() else None
        return zlib.crc32(json.dumps(info, sort_keys=True).encode())

    def read_checkpoint(self, path: Path) -> Checkpoint:
        variables, note = read_archive(path)
        crc = variables.pop(SETUP_CRC, None)
        if crc is not None and crc != self._setup_crc():
            raise InputError(f"{self.info_file} is missing or has changed; restore it from a copy")
        return Checkpoint(variables=variables, **note)

    def latest_checkpoint(self) -> Checkpoint | None:
        """Only damage gives way to the one before. A file that cannot be read may be whole."""
        paths = self.checkpoint_files()
        for number, path in enumerate(paths):
            with contextlib.suppress(Damaged):
                checkpoint = self.read_checkpoint(path)
                for damaged in paths[:number]:
                    log.warning("%s is damaged; falling back to the checkpoint before it", damaged)
                return checkpoint
        if paths:
            raise InputError(
                f"every checkpoint in {self.checkpoints} is damaged; restore one from a copy, or "
                "pass a new run_dir"
            )
        return None

    def checkpoint_files(self) -> list[Path]:
        """The latest first. Unlike glob, listing a folder fails if it cannot be read."""
        files = self.checkpoints.iterdir() if self.checkpoints.exists() else ()
        return sorted(
            (path for path in files if re.fullmatch(r"step-[0-9]+\.npz", path.name)), reverse=True
        )


def stems_from(source: str | None) -> str | None:
    """The shipped model that `init_from` names, or that the run there was fine-tuned from."""
    folder = RunFolder(Path(source or "").expanduser())
    if not (source and folder.info_file.is_file()):
        return source if source == "english" else None
    config, info = folder.read_setup()
    return info.blueprint.stems_from or ("english" if config.init_from == "english" else None)


def read_float_model(source: str) -> FloatModel:
    """The float weights of a run folder, of a weights file, or of a shipped model."""
    path = Path(source).expanduser()
    if path.is_file():
        return FloatModel.read(path)
    if RunFolder(path).float_weights.is_file():
        return FloatModel.read(RunFolder(path).float_weights)
    if source in ("an4", "english"):
        return FloatModel.read(asset(f"models/{source}_float16.npz"))
    raise InputError(
        f"init_from={source} has no float weights; pass english, an4, a Keras or .npz file, "
        "or a run that is past its warm-up"
    )
