"""From a lowered model to a flatbuffer."""

from typing import Any

from w2l.errors import InputError
from w2l.graph import passes
from w2l.graph.records import Graph
from w2l.graph.writer import to_flatbuffer
from w2l.quant.lowering import Lowered


def check_exportable(lowered: Lowered) -> None:
    packed = {op.inputs[1].name for op in lowered.graph.ops if passes.is_packed_product(op)}
    for quantizer in lowered.quantizers:
        if not quantizer.narrow and quantizer.bits != 8:
            raise InputError(
                f"{quantizer.name} has {quantizer.bits} bits, and TFLite has no kernels for "
                "activations below 8, so this run is for study; train with 8 to export"
            )
        widths = (8, 4) if quantizer.per_channel else (8,)
        if quantizer.bits not in widths and quantizer.name not in packed:
            raise InputError(
                f"{quantizer.name} has {quantizer.bits} bits, and TFLite runs only 8-bit weights, "
                "4-bit ones per channel, and 2-bit ones in a dense layer or a 1x1 convolution, so "
                "this run is for study; use the scheme w4 or w2 to export"
            )


def build_flatbuffer(graph: Graph, in_float: bool = False, micro: bool = False) -> Any:
    if in_float:
        return to_flatbuffer(passes.in_float(graph))
    if not micro:  # which has no 4-bit FULLY_CONNECTED with a scale for each channel
        return to_flatbuffer(passes.with_matching_types(passes.with_packed_products(graph)))
    graph = passes.with_matching_types(graph)
    passes.check_for_micro(graph)
    return to_flatbuffer(graph)
