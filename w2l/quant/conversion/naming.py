"""The names of a model's inputs and outputs, which its file keeps.

A lone input or output whose name Keras made up is called "input" or "output".
"""

import functools
import re
from typing import Any
from urllib.parse import quote, unquote

import keras
import tensorflow as tf

from w2l.quant.layers.base import Shape, every_op

MARK = ".out"  # on a layer that only gives a lone output its name


def for_keras(name: str) -> str:
    """A layer's name cannot hold a slash or a colon, and ONNX's names are full of them."""
    return quote(name, safe="").replace("~", "%7E").replace("%", ">")


def _from_keras(name: str) -> str:
    return unquote(re.sub(">(?=[0-9A-F]{2})", "%", name))


@functools.cache
def _made_up() -> re.Pattern[str]:
    kinds = [*dir(keras.layers), *dir(keras.ops), *(op.__name__ for op in every_op())]
    kinds += ["Sequential", "Functional", "GetItem", "KerasTensor", "ModelInput", "Rearrange"]
    bare = "|".join(re.escape(kind.replace("_", "").lower()) for kind in kinds)
    return re.compile(rf"({bare})\d*(activation|axes)*\d*(\.output)?")


def lone_name(name: str, usual: str) -> str:
    return usual if _made_up().fullmatch(name.replace("_", "")) else name


def layer_name(tensor: Any) -> str:
    return str(layer_of(tensor).name)


def layer_of(tensor: Any) -> Any:
    return tensor._keras_history.operation  # Keras has no public way to ask


def _names(structure: Any, usual: str) -> list[str]:
    if isinstance(structure, dict) and not any(map(tf.nest.is_nested, structure.values())):
        return sorted(structure)
    names = list(map(layer_name, tf.nest.flatten(structure)))
    if len(names) == 1:
        marked = names[0].endswith(MARK)
        names = [names[0].removesuffix(MARK) if marked else lone_name(names[0], usual)]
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


def input_tensor(name: str, shape: Shape) -> Any:
    return keras.Input(shape[1:], name="model_input" if name == "input" else name, dtype="float32")


def named_output(tensor: Any, name: str, is_single: bool) -> Any:
    if is_single:
        if _names(tensor, "output") == [name]:
            return tensor
        return keras.layers.Identity(name=for_keras(name) + MARK)(tensor)
    return (
        tensor
        if layer_name(tensor) == name
        else keras.layers.Identity(name=for_keras(name))(tensor)
    )
