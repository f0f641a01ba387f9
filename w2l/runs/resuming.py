"""Where a run goes on from. A folder that holds anything of worth is never started over."""

import dataclasses
import errno
import logging
import os
import shutil

from w2l.config import RunConfig
from w2l.errors import InputError
from w2l.files import PARTIAL_SUFFIX, read_bytes
from w2l.runs.archives import FloatModel
from w2l.runs.folder import EARLIER, Checkpoint, RunFolder
from w2l.runs.released import same_scheme

log = logging.getLogger(__name__)


def as_it_was_started(folder: RunFolder, config: RunConfig) -> RunConfig:
    saved = folder.read_setup()[0].quant if folder.checkpoint_files() else config.quant
    return dataclasses.replace(config, quant=saved) if same_scheme(saved, config.quant) else config


def resume_point(folder: RunFolder, config: RunConfig) -> Checkpoint | None:
    """The checkpoint to go on from, or None for a new run. It only reads."""
    checkpoint = folder.latest_checkpoint()
    if checkpoint is None:
        _check_nothing_would_be_lost(folder)
        return None
    folder.check_same_settings(config)
    if checkpoint.step < config.train.steps:
        _check_it_can_be_added_to(folder)
    if checkpoint.quantized and config.train.float_steps > folder.read_setup()[0].train.float_steps:
        if not folder.warm_up.exists():
            raise InputError(
                f"{folder.path} has not kept its last float step; raise train.quant_steps, or "
                f"train in a new run_dir with init_from={folder.path}"
            )
        return folder.read_checkpoint(folder.warm_up)
    has_float = config.init_from or config.train.float_steps
    if checkpoint.quantized and checkpoint.step < config.train.steps:
        if has_float:
            FloatModel.read(folder.float_weights)
        if folder.best.exists():
            folder.read_checkpoint(folder.best)
    return checkpoint


def _check_it_can_be_added_to(folder: RunFolder) -> None:
    if folder.ranges_csv.exists():
        read_bytes(folder.ranges_csv)
    for place in (folder.path, folder.checkpoints, folder.tensorboard):
        if place.exists() and not os.access(place, os.W_OK | os.X_OK):
            raise InputError(f"{place}: cannot be written to; restore its permissions")


def _check_nothing_would_be_lost(folder: RunFolder) -> None:
    """A run that stopped before its first checkpoint holds only what a new start writes again."""
    saved = folder.read_setup()[0] if folder.info_file.exists() else None
    kept = [
        path
        for place in (folder.checkpoints, folder.exports, folder.path / EARLIER)
        for path in (place.iterdir() if place.exists() else ())
        if not path.name.endswith(PARTIAL_SUFFIX)
    ]
    if saved and not saved.train.float_steps and folder.float_weights in kept:
        kept.remove(folder.float_weights)  # a copy of init_from's
    rows = read_bytes(folder.ranges_csv).splitlines()[1:] if folder.ranges_csv.exists() else []
    if kept or folder.trained_mark.exists() or any(not row.startswith(b"0,") for row in rows[:-1]):
        raise InputError(
            f"{folder.path} holds a run whose checkpoints are missing; restore them, or pass a "
            "new run_dir"
        )


def _copy(source: str, target: str) -> None:
    """`copytree` would go on after an OSError, and list them all."""
    try:
        shutil.copy2(source, target)
    except OSError as error:
        fix = "free some space" if error.errno != errno.EACCES else "restore its permissions"
        raise InputError(f"cannot keep a copy of {source}: {error.strerror}; {fix}") from error


def prepare_extension(folder: RunFolder, config: RunConfig, checkpoint: Checkpoint) -> None:
    """If more steps are asked for, first keep a whole copy of the run as it is."""
    saved = folder.read_setup()[0].train
    if saved.steps == config.train.steps:
        return
    later = [path for path in folder.checkpoint_files() if int(path.stem[5:]) > checkpoint.step]
    step = max([checkpoint.step, *(int(path.stem[5:]) for path in later)])
    copy = folder.path / EARLIER / f"step-{step}-of-{saved.float_steps}+{saved.quant_steps}"
    if not copy.exists():
        partial = copy.with_name(f".{copy.name}{PARTIAL_SUFFIX}")
        leave = shutil.ignore_patterns(EARLIER, folder.tensorboard.name, ".*")
        try:
            shutil.copytree(
                folder.path, partial, ignore=leave, copy_function=_copy, dirs_exist_ok=True
            )
            partial.rename(copy)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    log.info("Extending the run. It is kept as it was in %s.", copy)
    if not checkpoint.quantized:  # the quantized steps are done again, from the new float weights
        folder.save_checkpoint(checkpoint)
        for path in (*later, folder.best, folder.float_weights):
            path.unlink(missing_ok=True)
