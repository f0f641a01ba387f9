"""Open a `.keras` or `.h5` file without running any code that it holds."""

import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import keras

from w2l.errors import InputError

HOLD_CODE = {"Lambda", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}
RESAVE = "build the model in Keras 3, call load_weights on this file, and save it as model.keras"


def _layers(fields: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield fields
    config = fields["config"]
    for inner in [*config.get("layers", []), *([config["layer"]] if "layer" in config else [])]:
        yield from _layers(inner)


def _is_stock(layer: dict[str, Any]) -> bool:
    kind, module = layer["class_name"], layer.get("module") or "keras.layers"
    if kind in ("Sequential", "Functional", "Model", "FakeQuant"):
        return True
    is_op = module.startswith(("keras.src.ops.", "keras.src.activations."))
    return is_op or (
        kind not in HOLD_CODE and module.startswith("keras") and hasattr(keras.layers, kind)
    )


def check_layers(fields: dict[str, Any]) -> None:
    """Only Keras's own layers and ops, which hold no code, may reach its loader."""
    named = {f"{x['config'].get('name')} ({x['class_name']})": x for x in _layers(fields)}
    if unknown := [name for name, layer in named.items() if not _is_stock(layer)]:
        raise InputError(
            f"loading {', '.join(unknown[:8])} takes code, and w2l runs none from a file; load the "
            "model in your own program, and pass it to w2l.quant.quantize"
        )


def _load_h5(path: Path) -> keras.Model:
    with h5py.File(path) as file:
        if "model_config" not in file.attrs:
            raise InputError(f"it holds weights, but no model; {RESAVE}")
        check_layers(json.loads(file.attrs["model_config"]))

    def depthwise(kind: type) -> type:
        """Keras 2 saved these with the settings of a plain convolution, which Keras 3 refuses."""
        spare = {"groups", "kernel_initializer", "kernel_regularizer", "kernel_constraint"}

        class Loader:
            @staticmethod
            def from_config(config: dict[str, Any]) -> Any:
                return kind.from_config({k: v for k, v in config.items() if k not in spare})  # type: ignore[attr-defined]

        return Loader

    names = [f"{kind}Conv{rank}D" for kind in ("Depthwise", "Separable") for rank in (1, 2)]
    loaders = {name: depthwise(getattr(keras.layers, name)) for name in names}
    return keras.saving.load_model(path, loaders, compile=False, safe_mode=True)


def load_stock_model(path: Path) -> keras.Model:
    try:
        if path.suffix.lower() != ".keras":
            return _load_h5(path)
        with zipfile.ZipFile(path) as archive:
            check_layers(json.loads(archive.read("config.json")))
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (OSError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: not a whole Keras model file; copy it again") from error
    except Exception as error:  # Keras raises many types for a file from another version
        cause = str(error).strip().splitlines()[-1][:160]
        raise InputError(f"{path}: Keras cannot load it ({cause}); {RESAVE}") from error
