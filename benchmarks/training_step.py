"""The cost of a training step: float against the matmul rate, quantized against float and TFMOT."""

import functools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks.common import an4_overrides, arguments
from benchmarks.tfmot import launch
from w2l.allocator import keep_freed_memory
from w2l.cli.hydra_commands import compose
from w2l.cli.tables import print_table
from w2l.config import RunConfig
from w2l.corpus.splitting import choose_splits
from w2l.model.weights import assign_weights
from w2l.quant import Mode, calibrate
from w2l.runs.archives import Blueprint
from w2l.runs.folder import read_float_model
from w2l.runs.models import model_from
from w2l.runtime.timing import cpu_name
from w2l.training.batches import Batch, Batches, batch_spec
from w2l.training.learner import Learner
from w2l.training.optimizers import float_optimizer, quantized_optimizer
from w2l.training.run import prepare_data
from w2l.training.starting import adopt_start

ROUNDS, STEPS = 15, 2
MATRIX = 2048
MODELS = {
    "small": ([], ("muon", "adam")),
    "english": (
        ["init_from=english", "train.batch_seconds=32", "train.learning_rate=1e-4"],
        ("lamb",),
    ),
}

Step = Callable[[], object]


def start_peer(work: Path, config: RunConfig, batch: Batch, xla: bool) -> Step:
    command = [*launch.command(work, "step", config.model), work / "batch.npz", str(int(xla))]
    np.savez(work / "batch.npz", **batch._asdict())
    peer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def step() -> None:
        assert peer.stdin and peer.stdout
        print(file=peer.stdin, flush=True)
        if not peer.stdout.readline():
            sys.exit("the TFMOT peer stopped")

    return step


def stepper(config: RunConfig, blueprint: Blueprint, batch: Batch, quantized: bool) -> Step:
    """A small model warms up from scratch, with batch norm. The English one is fine-tuned."""
    mode = Mode.QUANTIZE if quantized else Mode.FLOAT
    model = model_from(blueprint, config.quant, mode, not (quantized or config.init_from))
    if config.init_from:
        assign_weights(model, read_float_model(config.init_from).weights)
    if quantized:
        calibrate(model, batch.features, valid=batch.valid)
    optimizer = (quantized_optimizer if quantized else float_optimizer)(config)
    learner = Learner(model, optimizer, config)
    return lambda: learner.update(batch, batch_spec(batch.features.shape[-1]))


def median_seconds(steps: dict[str, Step]) -> dict[str, float]:
    samples: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(ROUNDS + 1):  # in turns, so that a busy spell slows them all
        for name, step in steps.items():
            step()  # it refills the caches
            start = time.perf_counter()
            for _ in range(STEPS):
                step()
            samples[name].append((time.perf_counter() - start) / STEPS)
    return {name: float(np.median(values[1:])) for name, values in samples.items()}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--no-peer", action="store_true", help="leave out TFMOT")
    options = parser.parse_args()
    keep_freed_memory()
    matrix = tf.random.normal([MATRIX, MATRIX])
    steps: dict[str, Step] = {"matmul": lambda: (matrix @ matrix).numpy()}
    work: dict[str, float] = {}
    for model, (settings, optimizers) in MODELS.items():
        overrides = [*an4_overrides(options.an4), *settings, "quant.distill=0"]
        config, start = adopt_start(compose(RunConfig, "train", overrides))
        scratch = tempfile.TemporaryFile()  # noqa: SIM115 (read until the process ends)
        dataset, info = prepare_data(config, choose_splits(config.data), start, scratch)
        batches = Batches(dataset, info.blueprint, config)
        batch = batches.at(0)
        steps[f"{model}, building a batch"] = functools.partial(batches.at, 0)
        for optimizer in optimizers:
            run = replace(config, train=replace(config.train, optimizer=optimizer))  # type: ignore[arg-type]
            for kind in ("float", "learned ranges"):
                step = stepper(run, info.blueprint, batch, kind != "float")
                steps[f"{model}, {optimizer}, {kind}"] = step
        if not (start or options.no_peer):
            for kind, xla in (("TFMOT", False), ("TFMOT under XLA", True)):
                steps[f"{model}, adam, {kind}"] = start_peer(options.work, config, batch, xla)
        weights = model_from(info.blueprint, config.quant).weights
        kernels = [int(np.prod(v.shape)) for v in weights if v.name == "kernel"]
        frames = batch.features[..., 0].size / config.model.stride
        work[model] = frames * (6 * sum(kernels) - 2 * kernels[0])  # features need no gradient

    seconds = median_seconds(steps)
    peak, rows = 2 * MATRIX**3 / seconds.pop("matmul"), []
    for name, spent in seconds.items():
        in_float = seconds.get(f"{name.rpartition(',')[0]}, float")
        share = work[name.split(",")[0]] / spent / peak
        ratios = [f"{share:.0%}", f"{spent / in_float:.2f}"] if in_float else ["", ""]
        rows.append([name, f"{1000 * spent:.0f}", *ratios])
    steps_work = ", ".join(f"{model} {flop / 1e9:.1f}" for model, flop in work.items())
    print(f"{cpu_name()}: {peak / 1e9:.0f} GFLOP/s in a matmul. GFLOP a step: {steps_work}\n")
    print_table(["step", "ms", "of the matmul rate", "of the float step"], rows)


if __name__ == "__main__":
    main()
