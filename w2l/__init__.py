"""wav2letter with learned quantization ranges. TensorFlow loads only when something needs it."""

import importlib
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from w2l.model.stock import SpeechModel

__version__ = "0.1.0"


def load_model(run_dir: str | Path) -> "SpeechModel":
    """The quantized Keras model that export ships: features [batch, time, features] to logits."""
    from w2l.runs.folder import RunFolder
    from w2l.runs.models import load_quantized

    return load_quantized(RunFolder(Path(run_dir)))[0]


def __getattr__(name: str) -> ModuleType:
    if name in ("export", "quant", "runtime"):
        return importlib.import_module(f"w2l.{name}")
    raise AttributeError(f"module 'w2l' has no attribute {name!r}")
