"""Modules that were released under other paths, which programs may still import."""

import importlib
import sys

# For each package: a module's released name, and where it is now.
MOVED = {
    "w2l.quant": {
        **{name: f"grids.{name}" for name in "fusing gradients grid ranges".split()},
        **{name: f"charts.{name}" for name in "board callback statistics".split()},
        **{name: f"learning.{name}" for name in "control optimizer".split()},
        **{name: f"layers.{name}" for name in "activations concatenate conv1d conv2d".split()},
        **{name: f"layers.{name}" for name in "dense pooling rescaling separable".split()},
        **{name: f"layers.{name}" for name in "tracing weighted".split()},
        "add": "layers.arithmetic",
        "converting": "conversion.quantizing",
        "fake_quant_layer": "layers.fake_quant",
        "folding": "conversion.folding",
        "moves": "lowering.moves",
        "rounding": "quality.rounding",
    },
    "w2l.runtime": {
        **{name: f"audio.{name}" for name in "containers features microphone pcm".split()},
        **{name: f"model.{name}" for name in "checksum inspection network".split()},
        **{name: f"decoding.{name}" for name in "arpa beam_search lexicon lists".split()},
        "pauses": "decoding.pauses",
        "model_file": "model.file",
    },
}


def keep_released_paths(package: str) -> None:
    for old, new in MOVED[package].items():
        module = sys.modules[f"{package}.{old}"] = importlib.import_module(f"{package}.{new}")
        setattr(sys.modules[package], old, module)
