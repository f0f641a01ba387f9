"""Copy what finished runs made into this folder.

    python models/ship.py an4|english U8_RUN INT8_RUN

INT8_RUN is an `experiment=ranges_only quant=int8` run from the shipped float weights.
Pass - for a run that is not to be shipped again.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import numpy as np

from w2l.cli.main import main
from w2l.export.golden import golden_vectors
from w2l.files import write_atomically
from w2l.runs.archives import write_archive
from w2l.runs.folder import RunFolder, read_float_model
from w2l.runtime import Recognizer
from w2l.schema import to_fields

HERE = Path(__file__).resolve().parent
EXPORTS = {"an4": {"u8": "an4", "u8_stream": "an4_stream"}, "english": {"u8_stream": "english"}}
SETTINGS = {  # chosen on the dev speakers
    "an4": [],
    "english": [
        "beam={width:100,lm_weight:0.7,word_bonus:-0.3}",
        "word_shift={start_shift:-0.09,end_shift:0.01}",
    ],
}
SHORT_CLIP = "data/test/espeak-max-02.opus"  # keeps the golden vectors small


def export(*overrides: str) -> None:
    if status := main(["export", *overrides]):
        sys.exit(status)


def ship_u8(model: str, run_dir: str) -> None:
    for kind, name in EXPORTS[model].items():
        export(f"run_dir={run_dir}", f"export={kind}", "max_clips=12", *SETTINGS[model])
        source = RunFolder(Path(run_dir)).exports / f"{kind}.tflite"
        write_atomically(HERE / f"{name}.tflite", source.read_bytes())
    read_float_model(run_dir).write(HERE / f"{model}_float16.npz", np.float16)


def ship_int8_ranges(model: str, run_dir: str) -> None:
    folder = RunFolder(Path(run_dir))
    checkpoint, weights = folder.latest_checkpoint(), read_float_model(model).weights
    if not checkpoint or not all(
        np.array_equal(checkpoint.variables[k], v) for k, v in weights.items()
    ):
        sys.exit(
            f"error: {run_dir} does not hold the weights of {model}; use experiment=ranges_only"
        )
    ranges = {name: value for name, value in checkpoint.variables.items() if "/range_" in name}
    note = {"quant": to_fields(folder.read_setup()[0].quant), "steps": checkpoint.step}
    write_archive(HERE / f"{model}_int8_ranges.npz", ranges, note)
    if model == "an4":
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            export("shipped=an4", "export=micro")
            write_atomically(
                HERE / "an4_micro.tflite", Path("an4_export/micro.tflite").read_bytes()
            )


def ship(model: str, u8_run: str, int8_run: str = "-") -> None:
    if u8_run != "-":
        ship_u8(model, u8_run)
    if int8_run != "-":
        ship_int8_ranges(model, int8_run)
    for path in HERE.glob(f"{model}*.tflite"):
        write_atomically(
            path.with_suffix(".golden.json"), golden_vectors(Recognizer(path), SHORT_CLIP)
        )


if __name__ == "__main__":
    ship(*sys.argv[1:])
