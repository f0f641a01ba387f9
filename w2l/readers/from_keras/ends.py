"""The names of a Keras model's inputs and outputs, which its file keeps.

A lone input or output whose name Keras made up is called "input" or "output".
"""

import functools
import re
from typing import Any
from urllib.parse import quote, unquote

import keras
import tensorflow as tf

MARK = ".out"  # on a layer that only gives a lone output its name
BARE = ".bare"  # on an end that has no batch axis in the file


def for_keras(name: str) -> str:
    """A layer's name cannot hold a slash or a colon, and ONNX's names are full of them."""
    return quote(name, safe="").replace("~", "%7E").replace("%", ">")


def _from_keras(name: str) -> str:
    return unquote(re.sub(">(?=[0-9A-F]{2})", "%", name))


@functools.cache
def _made_up() -> re.Pattern[str]:
    kinds = [*dir(keras.layers), *dir(keras.ops), "Sequential", "Functional", "GetItem"]
    kinds += ["KerasTensor", "ModelInput", "Rearrange", "Swish", "HardSwish", "Norm", "Ops"]
    bare = "|".join(re.escape(kind.replace("_", "").lower()) for kind in kinds)
    return re.compile(rf"(quant|float)?({bare}|fakequant)\d*(activation|axes)*\d*(\.output)?")


def layer_of(tensor: Any) -> Any:
    return tensor._keras_history.operation  # Keras has no public way to ask


def is_bare(tensor: Any) -> bool:
    return bool(layer_of(tensor).name.endswith(BARE))


def _names(structure: Any, usual: str) -> list[str]:
    if isinstance(structure, dict) and not any(map(tf.nest.is_nested, structure.values())):
        return sorted(structure)
    names = [layer_of(x).name.removesuffix(BARE) for x in tf.nest.flatten(structure)]
    if len(names) == 1:
        made_up = _made_up().fullmatch(names[0].replace("_", ""))
        names = [usual if made_up else names[0].removesuffix(MARK)]
    return [_from_keras(f"{n}_{i}" if n in names[:i] else n) for i, n in enumerate(names)]


def ends(model: keras.Model) -> tuple[Any, Any]:
    """Its symbolic inputs and outputs, as it takes and gives them. None if it is subclassed."""
    if not getattr(model, "inputs", None):
        return None, None
    plain = isinstance(model, keras.Sequential)
    inputs, outputs = (model.inputs, model.outputs) if plain else (model.input, model.output)
    if plain or (isinstance(inputs, list) and len(inputs) == 1):
        inputs = inputs[0] if len(inputs) == 1 else inputs
    return inputs, outputs[0] if plain and len(outputs) == 1 else outputs


def names_of(structure: Any, usual: str, symbolic: Any = None) -> list[str]:
    """For the entries of `structure`, by the model's `symbolic` tensors if it has any."""
    if symbolic is not None or isinstance(structure, dict):
        return _names(structure if symbolic is None else symbolic, usual)
    count = len(tf.nest.flatten(structure))
    return [usual] if count == 1 else [f"{usual}_{number}" for number in range(count)]


def input_tensor(name: str, shape: Any, bare: bool = False) -> Any:
    name = ("model_input" if name == "input" else name) + BARE * bare
    return keras.Input(shape[1:], name=name, dtype="float32")


def named_output(tensor: Any, name: str, is_single: bool, bare: bool = False) -> Any:
    named = _names(tensor, "output") == [name] if is_single else layer_of(tensor).name == name
    if named and not bare:
        return tensor
    return keras.layers.Identity(name=for_keras(name) + MARK * is_single + BARE * bare)(tensor)
