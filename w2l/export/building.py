"""From a lowered model to a flatbuffer."""

from typing import Any

from w2l.errors import InputError
from w2l.graph import passes
from w2l.graph.records import Graph
from w2l.graph.writer import to_flatbuffer
from w2l.quant.lowering.walk import Lowered


def check_exportable(lowered: Lowered) -> None:
    for quantizer in lowered.quantizers:
        if not quantizer.narrow and quantizer.bits != 8:
            raise InputError(
                f"{quantizer.name} has {quantizer.bits} bits, and TFLite has no kernels for "
                "activations below 8, so this run is for study; train with 8 to export"
            )
        if quantizer.bits not in ((4, 8) if quantizer.per_channel else (8,)):
            raise InputError(
                f"{quantizer.name} has {quantizer.bits} bits, and TFLite runs only 8-bit weights, "
                "or 4-bit ones per channel, so this run is for study; use quant=w4 to export"
            )
    passes.check_ratios(lowered.graph)


def build_flatbuffer(graph: Graph, in_float: bool = False) -> Any:
    return to_flatbuffer(passes.in_float(graph) if in_float else passes.with_matching_types(graph))
