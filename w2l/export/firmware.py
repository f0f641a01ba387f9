"""A file for TFLite Micro: run there if that is installed, and written as C source."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from w2l.errors import InputError
from w2l.export import c_source
from w2l.quant.lowering.file import FileRunner
from w2l.readers.source import Row
from w2l.runtime.model.network import Runner
from w2l.targets import micro
from w2l.targets.remote import RemoteInterpreter, TargetFailed, TargetMissing

GOLDEN, CHECKED = 3, 4  # vectors to write, and examples to run
MOST_APART = 0.05  # of an output's span, on average; Micro's kernels round in other ways


def tried_on_micro(content: bytes, rows: Sequence[Row]) -> tuple[list[Any], int | None]:
    """Golden inputs and outputs, and the arena's size. Without Micro, its kernels in LiteRT give
    those outputs, and the size is not known."""
    runner, rng = FileRunner(content), np.random.default_rng(0)
    # Noise, so that no user's example leaves with the model.
    moments = [(np.mean(xs, axis=0), np.std(xs, axis=0)) for xs in zip(*rows, strict=True)]
    golden = [runner.stored([rng.normal(*x) for x in moments]) for _ in range(GOLDEN)]
    real = [runner.stored(row) for row in rows[:CHECKED]]
    peaks = [2 * np.abs(xs).max() + 1 for xs in zip(*rows, strict=True)]
    flat = (
        [np.full(x.shape, n * peak) for x, peak in zip(rows[0], peaks, strict=True)]
        for n in (0, 1, -1)
    )
    inputs = [*golden, *real, *map(runner.stored, flat)]
    try:
        with RemoteInterpreter(micro.environment(), content) as interpreter:
            outputs = list(map(interpreter, inputs))
        arena: int | None = micro.arena_in(interpreter.log)
    except TargetMissing:
        outputs, arena = list(map(Runner(content, kernels="reference"), inputs)), None
    except TargetFailed as error:
        raise InputError(
            f"TFLite Micro cannot run the file ({error}), so none was written; change that layer, "
            "or export for LiteRT"
        ) from error
    wanted = zip(*map(runner.runner, real), strict=True)
    for ours, theirs in zip(wanted, zip(*outputs[GOLDEN:], strict=True), strict=True):
        span = np.ptp(ours) + 1e-6 if ours[0].dtype == np.float32 else 255
        if (
            np.abs(np.array(ours, "f") - np.array(theirs[: len(real)], "f")).mean()
            > MOST_APART * span
        ):
            raise InputError(
                "TFLite Micro gives other outputs than the model, so no file was written; keep its "
                "last layers in float, or export for LiteRT"
            )
    return list(zip(golden, outputs, strict=False)), arena


def files_for(
    path: Path, content: bytes, golden: Sequence[Any], arena: int | None
) -> dict[Path, bytes | str]:
    runner = Runner(content)
    names = runner.names()
    vectors = [
        {
            side: {name: x.tolist() for name, x in zip(keys, arrays, strict=True)}
            for side, keys, arrays in zip(("inputs", "outputs"), names, pair, strict=True)
        }
        for pair in golden
    ]
    files: dict[str, bytes | str] = {".tflite": content, ".golden.json": json.dumps(vectors)}
    files |= c_source.of_any_file(content, path.stem, arena, golden)
    return {path.with_suffix(suffix): each for suffix, each in files.items()}
