"""`train` and `export`. Hydra stops here: below, code takes frozen dataclasses."""

import dataclasses
import math
import os
import re
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from w2l.assets import asset
from w2l.cli.console import print_error, show_logs
from w2l.cli.overrides import completed, from_run
from w2l.config import ExportConfig, RunConfig
from w2l.errors import InputError
from w2l.schema import did_you_mean, flatten, parse

Config = TypeVar("Config")


class _PastHydra(BaseException):
    """Carries an error out of a job without the lines that Hydra prints for an Exception."""


def compose(kind: type[Config], name: str, overrides: Sequence[str] = ()) -> Config:
    """The config that `w2l NAME OVERRIDES` would run with, for scripts and tests."""
    try:
        return _typed(kind, _compose(name, completed(overrides, name)))
    except (HydraException, OmegaConfBaseException) as error:
        raise _explain(error, name) from error


def train(arguments: Sequence[str]) -> int:
    def task(composed: DictConfig) -> float | None:
        config, state = _typed(RunConfig, composed), HydraConfig.get()
        from w2l.training.loop import Diverged, Stopped
        from w2l.training.run import train

        if state.mode != RunMode.MULTIRUN:
            return train(config)
        sweep = Path(config.run_dir or state.sweep.dir)
        try:
            return train(dataclasses.replace(config, run_dir=str(sweep / str(state.job.num))))
        except Stopped as stop:
            raise Stopped(stop.step, sweep) from None
        except Diverged as error:  # that is a result too, and the other jobs have yet to run
            print_error(f"job {state.job.num}: {error}")
            diverged.append(state.job.num)
            return math.inf

    diverged: list[int] = []
    return _launch("train", task, arguments) or int(bool(diverged))


def export(arguments: Sequence[str]) -> int:
    def task(composed: DictConfig) -> None:
        config = _typed(ExportConfig, composed)
        from w2l.cli.export_report import print_report
        from w2l.export.pipeline import export_run

        print_report(export_run(config))

    return _launch("export", task, arguments)


def _compose(name: str, overrides: Sequence[str]) -> DictConfig:
    with hydra.initialize_config_dir(str(asset("conf")), version_base="1.3"):
        return hydra.compose(name, list(overrides))


def _typed(kind: type[Config], composed: DictConfig) -> Config:
    OmegaConf.register_new_resolver("from_run", from_run, replace=True)
    try:
        fields: Any = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
        if fields.get("quant", {}).get("budget_bytes"):
            fields["quant"]["per_channel"] = True
        return parse(kind, fields)
    except MissingMandatoryValue as error:
        raise InputError(f"{error.full_key} is not set; pass {error.full_key}=PATH") from error
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}; correct it") from error


def _launch(name: str, task: Callable[[DictConfig], Any], arguments: Sequence[str]) -> int:
    @hydra.main(str(asset("conf")), name, version_base="1.3")
    def main(composed: DictConfig) -> Any:
        show_logs()  # a sweep's launcher may run this in a process of its own
        try:
            return task(composed)
        except (InputError, OSError, ImportError) as error:
            raise _PastHydra(error) from None

    # Hydra reads sys.argv, and prints its own tracebacks unless it is told to raise.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    argv, sys.argv = sys.argv, [f"w2l {name}", *completed(arguments, name)]
    try:
        main()
    except _PastHydra as carrier:
        raise carrier.args[0] from None
    except (HydraException, OmegaConfBaseException) as error:
        raise _explain(error, name) from error
    finally:
        sys.argv = argv
    return 0


def _explain(error: Exception, name: str) -> InputError:
    message = str(error).strip()
    if isinstance(error, MissingConfigException) and error.options:
        group, _, option = (error.missing_cfg_file or "").rpartition("/")
        return InputError(f"there is no {group}={option}; {did_you_mean(option, error.options)}")
    if isinstance(error, OverrideParseException):
        key, equals, value = error.override.partition("=")
        example = shlex.quote(f'{key}="{value}"') if equals else "key=value"
        return InputError(f"cannot parse the override {error.override}; write it as {example}")
    if unknown := re.match(r"Could not override '(.+?)'", message):
        keys = flatten(OmegaConf.to_container(_compose(name, [])))
        if unknown[1].startswith("quant.bits."):
            return InputError(f"{unknown[1]} adds a key; write it as +{unknown[1]}=BITS")
        return InputError(f"there is no key {unknown[1]}; {did_you_mean(unknown[1], keys)}")
    return InputError(f"{message.splitlines()[0]}; see `w2l {name} --help`")
