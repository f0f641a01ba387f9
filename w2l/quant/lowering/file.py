"""From a Keras model of quantized layers to its file, and that file run on real values."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from w2l.errors import InputError
from w2l.graph import passes
from w2l.graph.micro import for_micro
from w2l.graph.records import Graph
from w2l.graph.writer import to_flatbuffer
from w2l.parallel import network_threads
from w2l.quant.examples import Examples
from w2l.quant.lowering.walk import Lowered, lower_ends
from w2l.quant.lowering.wiring import Wiring
from w2l.readers.from_keras import ends
from w2l.readers.source import Row
from w2l.runtime.model.network import Runner


class Unexportable(InputError):
    """The model has widths that no file can hold."""


def check_exportable(lowered: Lowered) -> None:
    packed = {op.inputs[1].name for op in lowered.graph.ops if passes.is_packed_product(op)}
    for quantizer in lowered.quantizers:
        if not quantizer.narrow and quantizer.bits != 8:
            raise Unexportable(
                f"{quantizer.name} has {quantizer.bits} bits, and TFLite has no kernels for "
                "activations below 8, so this run is for study; train with 8 to export"
            )
        widths = (8, 4) if quantizer.per_channel else (8,)
        if quantizer.bits not in widths and quantizer.name not in packed:
            raise Unexportable(
                f"{quantizer.name} has {quantizer.bits} bits, and TFLite runs only 8-bit weights, "
                "4-bit ones per channel, and 2-bit ones in a dense layer or a 1x1 convolution, so "
                "this run is for study; use the scheme w4 or w2 to export"
            )


def build_flatbuffer(graph: Graph, scheme: str, micro: bool = False, types: Any = ({}, {})) -> Any:
    """`types` has those of the inputs and the outputs that are not to be uint8, by name."""
    if scheme == "float":
        return to_flatbuffer(passes.in_float(graph))
    if not micro:  # which has no 4-bit FULLY_CONNECTED with a scale for each channel
        graph = passes.with_packed_products(graph)
    typed = passes.with_matching_types(graph)
    typed = passes.with_end_types(typed, *types) if any(types) else typed
    return to_flatbuffer(for_micro(typed) if micro else typed, scheme)


def plain_graph(
    model: keras.Model, examples: Examples, micro: bool = False, wiring: Wiring | None = None
) -> tuple[Graph, Lowered]:
    """It keeps the names and the shapes of the model's ends, for a batch of one."""
    first, (inputs, outputs) = examples.batch(examples.rows[:1]), ends.ends(model)
    if micro and len({tuple(x.shape for x in row) for row in examples.rows}) > 1:
        raise InputError("TFLite Micro has no free axes; pass examples that all have one shape")
    names = ends.names_of(examples.specs, "input", inputs)
    output_names = ends.names_of(model(first) if outputs is None else outputs, "output", outputs)
    sized = first if micro else examples.specs
    specs = tf.nest.map_structure(lambda x: tf.TensorSpec([1, *x.shape[1:]]), sized)
    shapes, free = (
        {name: tuple(x.shape) for name, x in zip(names, tf.nest.flatten(each), strict=True)}
        for each in (first, specs)
    )
    lowered = lower_ends(model, specs, shapes, output_names, wiring)
    check_exportable(lowered)
    graph = passes.with_end_shapes(
        lowered.graph, _in_file(free, inputs), _in_file(lowered.output_shapes, outputs)
    )
    return graph, lowered


def _in_file(shapes: dict[str, Any], symbolic: Any) -> dict[str, Any]:
    bare = (
        [False] * len(shapes) if symbolic is None else map(ends.is_bare, tf.nest.flatten(symbolic))
    )
    return {name: shape[cut:] for (name, shape), cut in zip(shapes.items(), bare, strict=True)}


class FileRunner:
    """Takes one example in real values, and gives its outputs in real values."""

    def __init__(self, content: bytes) -> None:
        self.runner = Runner(content, network_threads())

    def stored(self, row: Any) -> list[NDArray[Any]]:
        """As the file takes it."""
        inputs = []
        for x, detail in zip(row, self.runner.inputs, strict=True):
            x = np.reshape(x, (1, 1, 1, *x.shape)[3 + x.ndim - len(detail["shape"]) :])
            if (grid := detail["quantization"])[0]:
                limits = np.iinfo(detail["dtype"])
                x = (np.rint(x / np.float32(grid[0])) + grid[1]).clip(limits.min, limits.max)
            inputs.append(x.astype(detail["dtype"]))
        return inputs

    def codes(self, row: Row) -> list[NDArray[Any]]:
        return self.runner(self.stored(row))

    def __call__(self, row: Row) -> list[NDArray[np.float32]]:
        grids = (detail["quantization"] for detail in self.runner.outputs)
        pairs = zip(self.codes(row), grids, strict=True)
        return [
            (y.astype(np.float32) - zero) * np.float32(scale or 1) for y, (scale, zero) in pairs
        ]
