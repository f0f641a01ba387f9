"""The files of one run, and the rules for starting, resuming and finding it."""

import contextlib
import fcntl
import itertools
import json
import logging
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import yaml

from w2l.assets import asset
from w2l.config import RunConfig
from w2l.errors import InputError
from w2l.files import PARTIAL_SUFFIX, write_atomically
from w2l.runs.archives import (
    Arrays,
    Blueprint,
    FloatModel,
    check_version,
    read_archive,
    write_archive,
)
from w2l.schema import flatten, parse, to_fields, version_needed

RUNS = Path("runs")
KEPT_CHECKPOINTS = 2
# These may change on resume, since they do not alter the result. The data's content is compared.
FREE_KEYS = {"run_dir", "data.root", "data.train", "data.dev", "data.test"} | {
    f"train.{action}_every" for action in ("log", "eval", "checkpoint")
}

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
        checkpoints = list(RUNS.glob("**/checkpoints/step-*.npz"))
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
            raise InputError(f"{self.path} is not a run folder; pass one that training wrote")
        try:
            info = dict(json.loads(self.info_file.read_bytes()))
            config = yaml.safe_load(self.config_file.read_bytes())
        except (OSError, ValueError, TypeError, yaml.YAMLError) as error:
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
            if key not in FREE_KEYS and saved.get(key) != wanted.get(key):
                raise InputError(
                    f"{self.path} was started with {key}={saved.get(key)!r}, not "
                    f"{wanted.get(key)!r}; keep that setting, or pass a new run_dir"
                )

    def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        note = {name: value for name, value in vars(checkpoint).items() if name != "variables"}
        newest = self.checkpoints / f"step-{checkpoint.step:09}.npz"
        write_archive(newest, checkpoint.variables, note)
        older = [path for path in self._checkpoint_files() if path <= newest]
        for path in older[KEPT_CHECKPOINTS:]:
            path.unlink()

    def latest_checkpoint(self) -> Checkpoint | None:
        for path in self._checkpoint_files():
            try:
                variables, note = read_archive(path)
                return Checkpoint(variables=variables, **note)
            except InputError:
                log.warning("%s is damaged; falling back to the checkpoint before it", path)
        return None

    def _checkpoint_files(self) -> list[Path]:
        return sorted(self.checkpoints.glob("step-*.npz"), reverse=True)


def read_float_model(source: str) -> FloatModel:
    """The float weights of a run folder, of a weights file, or of the shipped model "an4"."""
    path = Path(source).expanduser()
    if path.is_file():
        return FloatModel.read(path)
    if RunFolder(path).float_weights.is_file():
        return FloatModel.read(RunFolder(path).float_weights)
    if source == "an4":
        return FloatModel.read(asset("models/an4_float16.npz"))
    raise InputError(
        f"init_from={source} has no float weights; pass an4, or a run that is past its warm-up"
    )
