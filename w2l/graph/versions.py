"""The version that each op of a file has, and the oldest runtime that takes them all.

TensorFlow lists these in `op_version.cc` and `runtime_version.cc`. LiteRT counts its releases anew,
but files still name TensorFlow's.
"""

from w2l.graph import kernels
from w2l.graph.records import Graph, Op

OLDEST = 11  # 2.11 has every op that w2l writes, but for these versions:
SINCE = {
    ("FULLY_CONNECTED", 12): 17,
    ("FULLY_CONNECTED", 14): 21,
    ("TRANSPOSE", 6): 12,
    ("ABS", 5): 12,
    ("SIGN", 2): 12,
    ("PAD", 5): 20,
}
FOR_TYPE = {("ABS", "int32"): 5, ("SIGN", "int32"): 2, ("PAD", "bool"): 5, ("GATHER", "bool"): 3}
FOR_TYPE |= {("TRANSPOSE", "bool"): 3, ("STRIDED_SLICE", "bool"): 3}
FOR_FIVE_AXES = {"TRANSPOSE": 4, "STRIDED_SLICE": 4, "PAD": 4, "PADV2": 4, "DIV": 2, "SUB": 3}


def version_of(op: Op) -> int:
    unsigned, signed = op.kind.versions
    needed = [op.version, signed if any(x.dtype == "int8" for x in op.inputs) else unsigned]
    needed.append(FOR_TYPE.get((op.kind, op.output.dtype), 1))
    if op.output.ndim > 4:
        six = op.kind is kernels.TRANSPOSE and op.output.ndim > 5
        needed.append(6 if six else FOR_FIVE_AXES.get(op.kind, 1))
    if op.kind is kernels.MUL and op.output.scale is not None:
        needed.append(3 if op.inputs[0].scale * op.inputs[1].scale >= op.output.scale else 1)
    return max(needed)


def least_runtime(graph: Graph) -> str:
    ops = (op for each in graph.with_inner for op in each.ops)
    return f"2.{max(SINCE.get((op.kind, version_of(op)), OLDEST) for op in ops)}.0"
