"""Start or resume a run: claim its folder, prepare its data, and hand over to the loop."""

import contextlib
import dataclasses
import logging
import signal
import tempfile
import threading
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from w2l.config import KERAS_SUFFIXES, RunConfig
from w2l.corpus.checking import choose_alphabet
from w2l.corpus.folders import Splits
from w2l.corpus.reading import locate
from w2l.corpus.splitting import choose_splits
from w2l.errors import InputError
from w2l.model.front_ends import build_front_end, normalised
from w2l.model.weights import with_new_alphabet
from w2l.runs.archives import Blueprint, FloatModel, read_arrays
from w2l.runs.folder import RunFolder, RunInfo, read_float_model
from w2l.training import allocator, distribution
from w2l.training.batches import Batches
from w2l.training.dataset import Dataset, prepare
from w2l.training.importing import from_keras_file, from_named_arrays
from w2l.training.loop import Loop
from w2l.training.recorder import Recorder

EVENING_CLIPS = 24  # enough to see how large each channel of a Keras model gets

log = logging.getLogger(__name__)


def train(config: RunConfig) -> float | None:
    """Train to the end and return the dev WER, which workers other than the chief do not know."""
    allocator.keep_freed_memory()
    strategy = distribution.make_strategy(config.train.strategy)
    chief = distribution.is_chief(strategy)
    if config.train.strategy == "multi_worker" and not config.run_dir:
        raise InputError("several workers need one shared folder; pass run_dir=DIR")
    config, start = _adopt_start(_with_absolute_paths(config))
    splits = choose_splits(config.data)
    folder = (
        RunFolder(Path(config.run_dir).expanduser()) if config.run_dir else RunFolder.create_new()
    )

    with contextlib.ExitStack() as stack:
        stack.enter_context(distribution.reporting_lost_workers(strategy))
        if chief:
            stack.enter_context(folder.locked())
        checkpoint = folder.latest_checkpoint()
        if checkpoint:
            folder.check_same_settings(config)
            if checkpoint.step == config.train.steps:
                log.info(
                    "%s is finished, and stays as it is. Pass a new run_dir to train again.",
                    folder.path,
                )
                return checkpoint.dev_wer
        log.info(
            "%s %s.",
            f"Resuming at step {checkpoint.step} in" if checkpoint else "Training in",
            folder.path,
        )

        scratch = stack.enter_context(tempfile.TemporaryFile(dir=folder.path if chief else None))
        dataset, info = prepare_data(config, splits, start, scratch)
        if checkpoint:
            info = _check_same_data(folder, info)
        step = checkpoint.step if checkpoint else None
        fingerprint = repr(
            (step, info.data_digest, config.seed, config.model, config.quant, config.train)
        )
        distribution.check_agreement(strategy, zlib.crc32(fingerprint.encode()) % 2**24)
        if start:
            start = _fitted_to_data(start, config, dataset, info.blueprint)
        if chief:
            folder.write_setup(config, info)

        recorder = stack.enter_context(Recorder(folder, config, step)) if chief else None
        batches = Batches(dataset, info.blueprint, config, strategy.num_replicas_in_sync)
        stop = stack.enter_context(_stop_on_signal())
        loop = Loop(config, info.blueprint, batches, folder, strategy, recorder, stop)
        loop.run(start, checkpoint)
    if loop.skipped_steps:
        log.warning("%d steps were skipped for a non-finite loss or gradient.", loop.skipped_steps)
    log.info("Done. Export it with: w2l export run_dir=%s", folder.path)
    log.info("See the ranges with: tensorboard --logdir %s", folder.path)
    return loop.dev_wer


def _with_absolute_paths(config: RunConfig) -> RunConfig:
    """Export may run from another folder. The bundled corpus keeps its name, and so can move."""
    paths = {
        key: str(locate(path).absolute())
        for key in ("root", "train", "dev", "test")
        if (path := getattr(config.data, key)) and locate(path) == Path(path).expanduser()
    }
    return dataclasses.replace(config, data=dataclasses.replace(config.data, **paths))  # type: ignore[arg-type]


def _is_keras_file(config: RunConfig) -> bool:
    return (config.init_from or "").lower().endswith(KERAS_SUFFIXES)


def _fitted_to_data(
    start: FloatModel, config: RunConfig, dataset: Dataset, blueprint: Blueprint
) -> FloatModel:
    if _is_keras_file(config):
        examples = dataset.train[:: -(-len(dataset.train) // EVENING_CLIPS)]
        clips = [blueprint.front_end.from_energies(dataset.store.read(each)) for each in examples]
        start = from_keras_file(Path(config.init_from or "").expanduser(), config, clips)
    if blueprint.architecture and start.blueprint.alphabet != blueprint.alphabet:
        raise InputError(f"a Keras model keeps its classes; pass 'data.alphabet={start.blueprint.alphabet}'")
    weights = with_new_alphabet(start.weights, start.blueprint.alphabet, blueprint.alphabet)
    return FloatModel(blueprint, weights)


def _adopt_start(config: RunConfig) -> tuple[RunConfig, FloatModel | None]:
    if config.data.blank is not None and not _is_keras_file(config):
        raise InputError("data.blank describes a Keras file; pass init_from=MODEL.keras, or drop it")
    if config.quant.distill and not (config.init_from or config.train.float_steps):
        raise InputError(
            "quant.distill needs a float model to learn from; pass init_from=, or set "
            "train.float_steps above 0, or quant.distill=0"
        )
    if not config.init_from:
        return config, None
    path = Path(config.init_from).expanduser()
    if _is_keras_file(config):
        start = from_keras_file(path, config)
        return dataclasses.replace(config, model=start.blueprint.model), start
    if path.is_file() and "note" not in (arrays := read_arrays(path)):
        return config, from_named_arrays(arrays, config, path)
    start = read_float_model(config.init_from)
    model, features = start.blueprint.model, start.blueprint.features
    if (model, features) != (config.model, config.features):
        log.info("The model and features are those of init_from=%s.", config.init_from)
    return dataclasses.replace(config, model=model, features=features), start


def prepare_data(
    config: RunConfig, splits: Splits, start: FloatModel | None, scratch: IO[bytes]
) -> tuple[Dataset, RunInfo]:
    alphabet = choose_alphabet(config.data.alphabet, splits["train"], splits["dev"])
    front_end = start.blueprint.front_end if start else build_front_end(config.features)
    dataset = prepare(config, splits, alphabet, front_end, scratch)
    if config.features.normalise == "corpus" and (not start or _is_keras_file(config)):
        front_end = normalised(front_end, map(dataset.store.read, dataset.train))
    architecture = start.blueprint.architecture if start else None
    blueprint = Blueprint(config.model, config.features, front_end, alphabet.characters, architecture)
    return dataset, RunInfo(blueprint, dataset.store.digest.hexdigest())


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
