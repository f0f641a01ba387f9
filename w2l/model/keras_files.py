"""Open a `.keras` or `.h5` file without running any code that it holds."""

import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import keras

from w2l.errors import InputError
from w2l.quant.conversion.stock import SUPPORTED, refusal

KNOWN = {kind.__name__ for kind in SUPPORTED} | {"Sequential", "Functional", "Model"}
RESAVE = "build the model in Keras 3, call load_weights on this file, and save it as model.keras"


def _layers(fields: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield fields
    config = fields["config"]
    for inner in [*config.get("layers", []), *([config["layer"]] if "layer" in config else [])]:
        yield from _layers(inner)


def check_layers(fields: dict[str, Any]) -> None:
    """Only layers that are known to hold no code may reach Keras's loader."""
    unknown = [layer for layer in _layers(fields) if layer["class_name"] not in KNOWN]
    if unknown:
        raise refusal([f"{each['config'].get('name')} ({each['class_name']})" for each in unknown])


def _read_config(path: Path) -> dict[str, Any]:
    if path.suffix.lower() == ".keras":
        with zipfile.ZipFile(path) as archive:
            return dict(json.loads(archive.read("config.json")))
    with h5py.File(path) as file:
        if "model_config" not in file.attrs:
            raise InputError(f"it holds weights, but no model; {RESAVE}")
        return dict(json.loads(file.attrs["model_config"]))


def load_stock_model(path: Path) -> keras.Model:
    if not path.is_file():
        raise InputError(f"{path}: no such file; check the path")
    try:
        check_layers(_read_config(path))
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (OSError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: not a whole Keras model file; copy it again") from error
    except Exception as error:  # Keras raises many types for a file from another version
        cause = str(error).strip().splitlines()[-1][:160]
        raise InputError(f"{path}: Keras cannot load it ({cause}); {RESAVE}") from error


def architecture_of(model: keras.Model) -> str:
    fields = keras.saving.serialize_keras_object(model)
    fields.pop("compile_config", None)
    return json.dumps(fields)
