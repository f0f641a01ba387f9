"""Open a model of any kind, and read it into a float graph."""

import os
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from w2l.errors import InputError, Notice
from w2l.graph.draft import Draft
from w2l.graph.records import Graph, Tensor
from w2l.graph.simplifying import simplified
from w2l.graph.sizes import Lengths, WrongLength
from w2l.readers.source import Reading, Source

KINDS = "pass a .keras, .h5 or .onnx file"
TO_ONNX = "export it with torch.onnx.export, and pass the .onnx file"
# For a model that comes with no example: lengths that most models take.
USUAL_LENGTHS = (200, 16_000, 96, 1024, 24, 64_000)


@dataclass(frozen=True)
class Translation:
    source: Source
    graph: Graph
    literal: Graph  # op by op, with an output for each tensor that the model has a name for
    ops: Mapping[Any, str]  # for each of those, the model's op that gives it


def source_of(model: Any, marks: tuple[type, ...] = (), **options: Any) -> Source:
    """`marks` are Keras layers to keep as they are. `options` are those of an ONNX model."""
    if isinstance(model, str | os.PathLike):
        path = Path(model).expanduser()
        _check_kind(path)
        if path.suffix.lower() == ".onnx":
            from w2l.readers.from_onnx import OnnxSource  # which needs the extra

            return OnnxSource(path, **options)
    if any(options.values()):
        raise InputError(
            "inputs, outputs and fill are for ONNX; cut a Keras model with keras.Model"
        )
    from w2l.readers.from_keras.source import KerasSource  # which needs TensorFlow

    return KerasSource(model, marks)


def _check_kind(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path}: {'a folder' if path.is_dir() else 'no such file'}; {KINDS}")
    with path.open("rb") as file:
        start = file.read(32)
    members = zipfile.ZipFile(path).namelist() if zipfile.is_zipfile(path) else []
    if start[4:8] == b"TFL3":
        raise InputError(f"{path}: a TFLite file; {KINDS}, such as the one that it was made from")
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path}: a Git LFS pointer; run git lfs pull")
    if any(name.endswith("/constants.pkl") for name in members):
        raise InputError(f"{path}: a TorchScript model; {TO_ONNX}")
    pickled = start[:1] == b"\x80" or any(name.endswith(".pkl") for name in members)
    if pickled or path.suffix.lower() in (".safetensors", ".pt", ".pt2", ".pth", ".ckpt"):
        raise InputError(f"{path}: PyTorch's weights or a pickle; load the model, {TO_ONNX}")


def translate(source: Source, shapes: Sequence[Sequence[Sequence[int]]] = ()) -> Translation:
    """`shapes` are those of the examples, if there are any. The file starts at the first."""
    if not shapes:
        return _at_a_usual_length(source)
    sizes: dict[str, list[int]] = {}
    for row in shapes:
        for port, shape in zip(source.ports, row, strict=True):
            for label, size in zip(port.row_shape, shape, strict=True):
                sizes.setdefault(label, []).append(size) if isinstance(label, str) else None
    free, why = {label: found[0] for label, found in sizes.items()}, ""
    while True:
        try:
            translation = _read(source, free, {label: x[0] for label, x in sizes.items()})
            break
        except WrongLength as error:
            if error.axis is None:
                raise WrongLength(
                    f"example 0, of shape {tuple(shapes[0][0])}, is too short for the model or "
                    f"does not fit it, at {error}; leave it out"
                ) from error
            del free[label := list(free)[error.axis]]
            if len(set(sizes[label])) > 1:
                raise WrongLength(
                    f"the examples differ in length, but at {error}; pass examples of that length, "
                    "or build the model so that it takes any",
                    error.axis,
                ) from error
            is_channels = free and any(port.shape[-1] == label for port in source.ports)
            why = why if is_channels else str(error)
    if why:
        message = (
            f"the model takes only the examples' length, and so will its file, because of {why}"
        )
        warnings.warn(message, Notice, stacklevel=2)
    return translation


def _at_a_usual_length(source: Source) -> Translation:
    labels, errors = [n for port in source.ports for n in port.shape if isinstance(n, str)], []
    for length in USUAL_LENGTHS:
        try:
            return _read(source, *[dict.fromkeys(labels, length)] * 2)
        except WrongLength as error:
            errors.append(error)
    raise WrongLength(f"at {errors[0]}; pass an example of a length that it takes", errors[0].axis)


def _read(source: Source, free: Mapping[str, int], every: Mapping[str, int]) -> Translation:
    sizes: dict[Any, Any] = {
        **every,
        **dict(zip(free, Lengths([*free.values()]).axes, strict=True)),
    }
    reading = Reading(draft := Draft())
    inputs = {x.name: draft.input(x.name, [sizes.get(n, n) for n in x.shape]) for x in source.ports}
    results = source.read(reading, [*inputs.values()])
    outputs = {name: y for name, y in results.items() if draft.is_data(y)}  # not those of lengths
    if not outputs:
        raise InputError("no output of the model depends on its input; check the model, or the cut")
    for name in (name for name, y in outputs.items() if not y.is_float):
        raise InputError(
            f"the output {name} holds whole numbers or truth values, which cannot be quantized; "
            "end the model at the scores that they come from"
        )
    inner = {k: y for k, y in reading.values.items() if isinstance(y, Tensor) and k in reading.ops}
    graph = simplified(draft.graph(inputs, outputs))
    return Translation(source, graph, draft.graph(inputs, inner), reading.ops)
