"""Open an ONNX file, cut a part out of it, and run that part in onnxruntime.

The file is only ever data: no custom op is loaded, and its weights come from its own folder.
"""

import functools
import math
import mmap
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnxruntime
from google.protobuf.message import DecodeError
from onnx.reference import ReferenceEvaluator

from w2l.errors import InputError
from w2l.graph.recording import as_value

MOST_BYTES = 2_000_000_000  # protobuf's own limit, for a file with its weights inside
MOST_WEIGHTS = 1_900_000_000  # at a byte each, they fill a TFLite file
MOST_NODES = 50_000
OPSETS = range(11, 30)
HALVES = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
DAMAGED = "cut short, damaged or not an ONNX model; copy or export it again"


def load(path: Path) -> onnx.ModelProto:
    """Weights in files of their own are left there."""
    if path.stat().st_size > MOST_BYTES:
        raise InputError("it is over 2 GB, which ONNX cannot read; save it with external data")
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise InputError(DAMAGED) from error
    if not (model.graph.node and model.graph.output and opset_of(model)):
        raise InputError(DAMAGED)
    if len(model.graph.node) > MOST_NODES:
        raise InputError(f"it has over {MOST_NODES:,} ops, which is w2l's limit; export a part")
    if (count := sum(math.prod(tensor.dims) for tensor in model.graph.initializer)) > MOST_WEIGHTS:
        raise InputError(
            f"its file would take {count / 1e9:,.1f} GB, and the limit is 2 GB; use a smaller model"
        )
    return onnx.inliner.inline_local_functions(model) if model.functions else model


def weights_of(graph: onnx.GraphProto, folder: Path) -> dict[str, np.ndarray]:
    """Those in files of their own are mapped, and not copied."""

    @functools.cache
    def mapped(name: str) -> mmap.mmap:
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise InputError(f"its weights, {name}, lie outside its folder; copy them in beside it")
        if not (folder / name).is_file():
            raise InputError(
                f"its weights are in {name}, which is missing; put that file beside it"
            )
        with (folder / name).open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def values(tensor: onnx.TensorProto) -> np.ndarray:
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            return onnx.numpy_helper.to_array(tensor)
        entry = {each.key: each.value for each in tensor.external_data}
        dtype, name = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type), entry["location"]
        try:
            place = math.prod(tensor.dims), int(entry.get("offset", 0))
            return np.frombuffer(mapped(name), dtype, *place).reshape(tensor.dims)
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"its weights file, {name}, is cut short; copy it again") from error

    try:
        return {tensor.name: as_value(values(tensor)) for tensor in graph.initializer}
    except InputError:
        raise
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(DAMAGED) from error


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


def session(
    model: onnx.ModelProto, folder: Path, feeds: Mapping[str, np.ndarray], ends: Sequence[str]
) -> Any:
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
    part = onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=10)
    _widen(part.graph, folder)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.enable_cpu_mem_arena = 4, False
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")  # a copy of each kernel
    folder_key = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(folder_key, str(folder.resolve()))
    try:
        return onnxruntime.InferenceSession(part.SerializeToString(), options)
    except Exception:  # onnxruntime lags behind the newest opsets, and lacks some ops in some types
        onnx.load_external_data_for_model(part, str(folder))
        return ReferenceEvaluator(part)


def _widen(graph: onnx.GraphProto, folder: Path) -> None:
    """From floats of 16 bits to 32. Their noise would hide a fault of a reader's."""
    attributes = [each for node in graph.node for each in node.attribute]
    for tensor in (*graph.initializer, *(each.t for each in attributes if each.HasField("t"))):
        if tensor.data_type in HALVES:
            values = onnx.numpy_helper.to_array(tensor, str(folder)).astype(np.float32)
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    for each in attributes:
        if each.name == "to" and each.i in HALVES:
            each.i = onnx.TensorProto.FLOAT
        if each.HasField("g"):
            _widen(each.g, folder)
