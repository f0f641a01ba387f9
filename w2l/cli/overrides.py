"""Hydra's arguments as the user meant them: quoted, and with settings that suit the start."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.types import Quote, QuotedString

from w2l.config import MODEL_SUFFIXES, is_hub_folder
from w2l.errors import InputError
from w2l.schema import flatten

TEXT_KEYS = r"run_dir|init_from|clips|data\.(?:root|train|dev|test|earlier|alphabet)"
SWEEP_FLAGS = ("-m", "--multirun")
# Their defaults differ between releases, and a run goes on with those that it began with.
AS_STARTED = ["quant.range_rate", "quant.local_weight", "quant.distill", "train.hold_steps"]
AS_STARTED += ["train.optimizer", "train.learning_rate", "train.quant_learning_rate"]
AS_STARTED += ["train.weight_decay", "train.keep_start"]


def completed(arguments: Sequence[str], name: str) -> list[str]:
    for argument in arguments:
        if re.search("[\udc80-\udcff]", argument):
            shown = argument.encode(errors="surrogateescape").decode(errors="backslashreplace")
            raise InputError(f"{shown} is not UTF-8 text; use a name that is")
    # Hydra wants all overrides in one row, with no flag among them.
    flags = [each for each in arguments if each in SWEEP_FLAGS]
    rest = [each for each in arguments if each not in SWEEP_FLAGS]
    given = {k: v.strip("'\"") for k, _, v in (x.lstrip("+").partition("=") for x in rest) if v}
    added = [*_start(given, bool(flags)), *_as_started(given)] if name == "train" else []
    place = next((n for n, each in enumerate(rest) if "=" in each and each[0] != "-"), len(rest))
    return [*flags, *(_quoted(x, bool(flags)) for x in (*rest[:place], *added, *rest[place:]))]


def _kind_of(source: str) -> str | None:
    if source.lower().endswith(MODEL_SUFFIXES):
        return "keras"
    if source and is_hub_folder(Path(source)):
        return "hub"
    return "run" if _settings_of(source) else source if source in ("english", "an4") else None


def _start(given: dict[str, str], sweeping: bool) -> list[str]:
    """The defaults train from scratch, at rates that would undo a trained model."""
    sources = given.get("init_from", "")
    start, *others = {*map(_kind_of, sources.split(",") if sweeping else [sources])}
    if others and "start" not in given:
        raise InputError(f"init_from={sources} need different settings; sweep each kind apart")
    # With every tensor in integers, a large model gives nonsense.
    scheme = ["quant=w8a8"] * (start == "hub" and "quant" not in given)
    return [f"start={start}"] * bool(start and "start" not in given) + scheme


def _settings_of(run_dir: str) -> dict[str, Any]:
    """Empty if it is no run, or a damaged one, which is reported where it is opened."""
    with contextlib.suppress(OSError, ValueError, yaml.YAMLError):
        saved = yaml.safe_load((Path(run_dir).expanduser() / "config.yaml").read_bytes())
        if run_dir and isinstance(saved, dict) and "train.optimizer" in flatten(saved):
            return {"train.keep_start": 0} | flatten(saved)
    return {}


def _as_started(given: dict[str, str]) -> list[str]:
    folder = given.get("run_dir", "")
    trained = folder and any(Path(folder).expanduser().glob("checkpoints/step-*"))
    saved = _settings_of(folder) if trained else {}
    return [f"{key}={saved[key]}" for key in AS_STARTED if key in saved and key not in given]


def from_run(run_dir: str | None, key: str) -> Any:
    """For `conf/start/run.yaml`."""
    if not (saved := _settings_of(run_dir or "")):
        raise InputError("start=run needs a run folder; pass init_from=RUN")
    from_scratch = key == "learning_rate" and not saved.get("init_from")
    return saved[f"train.{key}"] / 10 if from_scratch else saved[f"train.{key}"]


def _quoted(argument: str, sweeping: bool) -> str:
    """Quote paths, whose spaces, brackets and accents Hydra's grammar would refuse."""
    match = re.fullmatch(rf"({TEXT_KEYS})=(?!null$|['\"]|.*\$\{{)(.+)", argument)
    if match and not (sweeping and re.fullmatch(r"\S+,\S+", match[2])):
        return f"{match[1]}={QuotedString(match[2], Quote.single).with_quotes()}"
    return argument
