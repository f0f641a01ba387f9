"""Start or resume a run: claim its folder, prepare its data, and hand over to the loop."""

import contextlib
import dataclasses
import logging
import shlex
import signal
import tempfile
import threading
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from w2l import allocator
from w2l.config import RunConfig
from w2l.corpus.checking import choose_alphabet
from w2l.corpus.folders import Splits
from w2l.corpus.reading import locate
from w2l.corpus.splitting import choose_splits
from w2l.errors import InputError
from w2l.model.front_ends import build_front_end
from w2l.quant.charts.overview import worst_of
from w2l.runs import resuming
from w2l.runs.archives import Blueprint, FloatModel
from w2l.runs.folder import RunFolder, RunInfo
from w2l.training import distribution, rehearsal
from w2l.training.batches import Batches
from w2l.training.dataset import Dataset, prepare
from w2l.training.labelling import model_labelled
from w2l.training.loop import Loop
from w2l.training.recorder import Recorder
from w2l.training.starting import adopt_start, fitted_to_data, is_model_file

log = logging.getLogger(__name__)


def train(config: RunConfig) -> float | None:
    """Train to the end and return the dev WER, which workers other than the chief do not know.

    For a script that is written without spaces, it is the CER.
    """
    allocator.keep_freed_memory()
    strategy = distribution.make_strategy(config.train.strategy)
    chief = distribution.is_chief(strategy)
    if config.train.strategy == "multi_worker" and not config.run_dir:
        raise InputError("several workers need one shared folder; pass run_dir=DIR")
    config, start = adopt_start(_with_absolute_paths(config))
    splits = choose_splits(config.data)
    folder = (
        RunFolder(Path(config.run_dir).expanduser()) if config.run_dir else RunFolder.create_new()
    )

    with contextlib.ExitStack() as stack:
        stack.enter_context(distribution.reporting_lost_workers(strategy))
        if chief:
            stack.enter_context(folder.locked())
        config = resuming.as_it_was_started(folder, config)
        checkpoint = resuming.resume_point(folder, config)
        finished = checkpoint and checkpoint.step == config.train.steps
        if not finished:
            doing = f"Resuming at step {checkpoint.step} in" if checkpoint else "Training in"
            log.info("%s %s, on %s.", doing, folder.path, distribution.describe(strategy))

        def scratch() -> IO[bytes]:
            return stack.enter_context(tempfile.TemporaryFile(dir=folder.path if chief else None))

        dataset, info = prepare_data(config, splits, start, scratch())
        if checkpoint:
            info = _check_same_data(folder, info)
        if checkpoint and finished:
            log.info(
                "%s is finished, and stays as it is. Raise train.quant_steps to go on, or pass a "
                "new run_dir to train again.",
                folder.path,
            )
            return checkpoint.dev_wer
        step = checkpoint.step if checkpoint else None
        fingerprint = repr(
            (step, info.data_digest, config.seed, config.model, config.quant, config.train)
        )
        distribution.check_agreement(strategy, zlib.crc32(fingerprint.encode()) % 2**24)
        corpus = rehearsal.earlier_speech(config, start)
        if start:
            start = fitted_to_data(start, info.blueprint)
        dataset = model_labelled(dataset, start, config)
        if chief and checkpoint:
            resuming.prepare_extension(folder, config, checkpoint)
        if chief and not (checkpoint and folder.read_setup()[0] == config):
            folder.write_setup(config, info)

        recorder = stack.enter_context(Recorder(folder, config, step)) if chief else None
        replicas = strategy.num_replicas_in_sync
        batches = Batches(dataset, info.blueprint, config, replicas)
        earlier = (
            rehearsal.batches_of(corpus, config, info.blueprint, replicas, scratch())
            if corpus
            else None
        )
        stop = stack.enter_context(_stop_on_signal())
        stack.enter_context(batches.in_workers(distribution.batch_workers(config.train.workers)))
        loop = Loop(config, info.blueprint, batches, folder, strategy, recorder, stop, earlier)
        loop.run(start, checkpoint)
    if loop.skipped_steps:
        log.warning("%d steps were skipped for a non-finite loss or gradient.", loop.skipped_steps)
    for each in worst_of(recorder.health) if recorder and config.train.quant_steps else ():
        if each.remedy:
            log.info("Note: the range %s %s; %s.", each.name, each.fault, each.remedy)
    if chief and config.train.quant_steps and loop.best[2] != config.train.steps:
        log.info("Step %d did best on dev, so export takes that one.", loop.best[2])
    log.info("Done. Export it with: w2l export %s", shlex.quote(f"run_dir={folder.path}"))
    log.info("See the ranges with: tensorboard --logdir %s", shlex.quote(str(folder.path)))
    return loop.dev_wer


def _with_absolute_paths(config: RunConfig) -> RunConfig:
    """Export may run from another folder. The bundled corpus keeps its name, and so can move."""
    paths = {
        key: str(locate(path).absolute())
        for key in ("root", "train", "dev", "test", "earlier")
        if (path := getattr(config.data, key)) and locate(path) == Path(path).expanduser()
    }
    return dataclasses.replace(config, data=dataclasses.replace(config.data, **paths))  # type: ignore[arg-type]


def prepare_data(
    config: RunConfig, splits: Splits, start: FloatModel | None, scratch: IO[bytes]
) -> tuple[Dataset, RunInfo]:
    alphabet = choose_alphabet(config.data.alphabet, splits["train"], splits["dev"])
    if start and start.blueprint.pieces:
        alphabet = start.blueprint.spelling
    front_end = start.blueprint.front_end if start else build_front_end(config.features)
    dataset = prepare(config, splits, alphabet, front_end, scratch)
    if config.features.normalise == "corpus" and (not start or is_model_file(config)):
        front_end = dataclasses.replace(front_end, mean=dataset.mean, deviation=dataset.deviation)
    blueprint = Blueprint(config.model, config.features, front_end, alphabet.characters)
    if start:
        blueprint = dataclasses.replace(
            start.blueprint, front_end=front_end, alphabet=alphabet.characters
        )
    return dataset, RunInfo(blueprint, dataset.digest)


def _check_same_data(folder: RunFolder, info: RunInfo) -> RunInfo:
    saved = folder.read_setup()[1]
    if saved.blueprint.alphabet != info.blueprint.alphabet:
        difference = f"the alphabet {saved.blueprint.alphabet!r}, not {info.blueprint.alphabet!r}"
    elif saved.data_digest != info.data_digest:
        difference = "other audio or transcripts"
    else:
        return saved
    raise InputError(
        f"{folder.path} was started with {difference}; restore the data, or pass a new run_dir"
    )


@contextlib.contextmanager
def _stop_on_signal() -> Iterator[threading.Event]:
    """Ctrl-C and SIGTERM let the step finish and save. A second one stops at once."""
    stop = threading.Event()

    def request(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    previous = {number: signal.signal(number, request) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
