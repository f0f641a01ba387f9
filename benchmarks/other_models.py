"""Stock models with random weights: how exactly each tool's file matches its own model."""

import json
import subprocess

import keras
import numpy as np

from benchmarks.common import arguments
from benchmarks.stock_models import MODELS, settled
from benchmarks.tfmot import launch
from w2l.cli.tables import print_table, share
from w2l.export import export_model
from w2l.quant import quantize


def main() -> None:
    options = arguments(__doc__, an4=False).parse_args()
    command = [str(launch.python(options.work)), "-m", "benchmarks.tfmot.models"]
    peer = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
    rows = []
    for name, build in MODELS.items():
        keras.utils.set_random_seed(0)
        model = build(keras)
        examples = np.random.default_rng(0).normal(size=(8, *model.input_shape[1:])).astype("f")
        settled(model, examples)
        files = [export_model(quantize(model, examples, s), examples) for s in ("u8", "int8")]
        cells = [" ".join([share(f.equal_codes, f.codes), *f.inexact_ops]) for f in files]
        rows.append([name, *cells, peer[name]])
    print_table(["model", "u8", "int8", "TFMOT"], rows)


if __name__ == "__main__":
    main()
