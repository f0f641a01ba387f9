"""Open an ONNX file, cut a part out of it, and run that part in onnxruntime.

The file is only ever data: no custom op is loaded, and its weights come from its own folder.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnxruntime
from google.protobuf.message import DecodeError

from w2l.errors import InputError

MOST_BYTES = 2_000_000_000  # protobuf's own limit
MOST_NODES = 50_000
OLDEST_OPSET = 11
DAMAGED = "cut short, damaged or not an ONNX model; copy or export it again"


def load(path: Path) -> onnx.ModelProto:
    if not path.is_file():
        raise InputError("no such file; pass a .keras, .h5 or .onnx file")
    _check_size(path.stat().st_size)
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        pointer = path.read_bytes().startswith(b"version https://git-lfs")
        raise InputError("a Git LFS pointer; run git lfs pull" if pointer else DAMAGED) from error
    if not (model.graph.node and model.graph.output and opset_of(model)):
        raise InputError(DAMAGED)
    if opset_of(model) < OLDEST_OPSET:
        raise InputError(f"it has opset {opset_of(model)}; export it with {OLDEST_OPSET} or later")
    if len(model.graph.node) > MOST_NODES:
        raise InputError(f"it has over {MOST_NODES:,} ops, which is w2l's limit; export a part")
    _check_size(4 * sum(math.prod(tensor.dims) for tensor in model.graph.initializer))
    for tensor in model.graph.initializer:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            _check_weights_file(path.parent, {x.key: x.value for x in tensor.external_data})
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (onnx.checker.ValidationError, ValueError, OSError) as error:
        raise InputError(f"its weights cannot be read ({first_line(error)})") from error
    return onnx.inliner.inline_local_functions(model) if model.functions else model


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise InputError(
            f"it takes {size / 1e9:,.1f} GB, and the limit is {MOST_BYTES / 1e9:g} GB; "
            "use a smaller model"
        )


def _check_weights_file(folder: Path, entry: Mapping[str, str]) -> None:
    name = entry.get("location", "")
    if not (folder / name).resolve().is_relative_to(folder.resolve()):
        raise InputError(f"its weights, {name}, lie outside its folder; copy them in beside it")
    if not (folder / name).is_file():
        raise InputError(f"its weights are in {name}, which is missing; put that file beside it")
    ends = [entry.get(key, "0") for key in ("offset", "length")]
    if not all(map(str.isdecimal, ends)) or sum(map(int, ends)) > (folder / name).stat().st_size:
        raise InputError(f"its weights file, {name}, is cut short; copy it again")


def first_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200]


def opset_of(model: onnx.ModelProto) -> int:
    return next((x.version for x in model.opset_import if x.domain in ("", "ai.onnx")), 0)


def names_read_by(node: onnx.NodeProto) -> Iterator[str]:
    """The branches of an `If` read outer tensors without listing them."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from names_read_by(inner)


def nodes_between(
    model: onnx.ModelProto, starts: Collection[str], ends: Sequence[str]
) -> tuple[list[onnx.NodeProto], set[str]]:
    """In their order, with the names of all that they read and give."""
    needed, nodes = set(ends), []
    for node in reversed(model.graph.node):
        if any(name in needed and name not in starts for name in node.output):
            nodes.append(node)
            needed.update(names_read_by(node))
    return nodes[::-1], needed


def session(model: onnx.ModelProto, feeds: Mapping[str, np.ndarray], ends: Sequence[str]) -> Any:
    """For the part from `feeds` to `ends`, at any size of those."""
    nodes, needed = nodes_between(model, feeds, ends)
    inputs = [
        onnx.helper.make_tensor_value_info(
            name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), None
        )
        for name, x in feeds.items()
    ]
    outputs = list(map(onnx.helper.make_empty_tensor_value_info, ends))
    weights = [x for x in model.graph.initializer if x.name in needed - feeds.keys()]
    graph = onnx.helper.make_graph(nodes, "part", inputs, outputs, weights)
    part = onnx.helper.make_model(
        graph, opset_imports=model.opset_import, ir_version=max(model.ir_version, 4)
    )
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.enable_cpu_mem_arena = 4, False
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(part.SerializeToString(), options, ["CPUExecutionProvider"])
