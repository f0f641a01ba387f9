"""A user's float model, whichever way it came: in memory, or as a Keras or an ONNX file."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from w2l.errors import InputError
from w2l.quant.conversion import naming
from w2l.quant.conversion.draft import refusal
from w2l.quant.conversion.folding import fold
from w2l.quant.conversion.from_keras import read_keras
from w2l.quant.conversion.from_keras.files import load_stock_model
from w2l.quant.conversion.graph import Graph
from w2l.quant.conversion.layout import channels_last
from w2l.quant.conversion.recognising import recognise
from w2l.quant.examples import Examples, shapes_of
from w2l.quant.layers.fake_quant import Mode
from w2l.quant.learning.control import find_layers, use_mode

TOLERANCE = 1e-3  # of the largest output; folding and channel scales round in float32
HALF_TOLERANCE = 0.1
FAINT = 1e-3  # an output counts as at least this large: onnxruntime's sigmoid has steps of 6e-8


@dataclass(frozen=True)
class Source:
    name: str
    specs: Any  # its argument, with a `tf.TensorSpec` for each tensor; None if it does not say
    input_names: list[str]
    read: Callable[[Any], Graph]  # for inputs of these specs
    run: Callable[[Any], Any]  # a batch, in the library that it was made for
    tolerance: float = TOLERANCE
    rank: int | None = None  # of a subclassed model's input, if it has been built

    def graph(self, specs: Any) -> Graph:
        """With all that is only a matter of spelling taken out."""
        graph = fold(recognise(channels_last(self.read(specs))))
        if lone := [node.name for node in graph.nodes if node.options.get("kind") == "ERF"]:
            raise refusal([f"{name} (an erf that is not part of a GELU)" for name in lone])
        return graph

    def examples(self, given: Any) -> Examples:
        specs = self.specs
        if specs is None:
            specs, given = shapes_of(given, self.rank)
        return Examples.of(given, specs, self.input_names)

    def check_same_function(self, rebuilt: Callable[[Any], Any], batch: Any) -> None:
        """`rebuilt` has its quantizers off."""
        outputs = (tf.nest.flatten(model(batch)) for model in (self.run, rebuilt))
        for wanted, got in zip(*outputs, strict=True):
            expected, found = np.asarray(wanted, np.float32), np.asarray(got, np.float32)
            error = np.inf
            if found.shape == expected.shape:
                error = np.abs(found - expected).max() / max(np.abs(expected).max(), FAINT)
            if not error <= self.tolerance:
                raise InputError(
                    f"with its quantizers off, the new model differs from {self.name} by "
                    f"{error:.2%} of the largest output; check for NaN weights, a mask, or a layer "
                    "called with training=True"
                )


def source_of(model: Any, **cuts: Any) -> Source:
    """`cuts` are the `inputs` and `outputs` at which to cut an ONNX model."""
    is_path = isinstance(model, str | os.PathLike)
    if is_path and Path(model).suffix.lower() == ".onnx":
        from w2l.quant.conversion.from_onnx import onnx_source  # which needs the extra

        return onnx_source(Path(model).expanduser(), **cuts)
    if any(cuts.values()):
        raise InputError("only an ONNX model is cut by name; cut a Keras one with keras.Model")
    if is_path:
        model = load_stock_model(Path(model).expanduser())
    if not isinstance(model, keras.Layer):
        raise InputError(
            f"a {type(model).__name__} is no Keras 3 model; pass one or a .keras, .h5 or .onnx path"
        )

    def run(batch: Any) -> Any:
        with use_mode(model, Mode.FLOAT):
            return model(batch)

    inputs, specs, names = naming.ends(model)[0], None, []
    if inputs is not None:
        specs = tf.nest.map_structure(lambda x: tf.TensorSpec([None, *x.shape[1:]]), inputs)
        names = [tensor.name for tensor in model.inputs]
    half = any(layer.compute_dtype != "float32" for layer in find_layers(model, keras.Layer))
    built = (model.get_build_config() or {}).get("input_shape") if specs is None else None
    rank = len(built) if built and not any(map(tf.nest.is_nested, built)) else None
    tolerance = HALF_TOLERANCE if half else TOLERANCE
    return Source(model.name, specs, names, lambda s: read_keras(model, s), run, tolerance, rank)
