"""An ONNX file as a `Source`: its ends, its graph, and onnxruntime to check against."""

import contextlib
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import tensorflow as tf

from w2l.errors import InputError
from w2l.quant.conversion import free_axes
from w2l.quant.conversion.draft import refusal
from w2l.quant.conversion.from_onnx import files
from w2l.quant.conversion.from_onnx.walking import CUT, OnnxReader, recurrent_ops, weights_of
from w2l.quant.conversion.graph import Graph
from w2l.quant.conversion.sources import HALF_TOLERANCE, TOLERANCE, Source
from w2l.schema import did_you_mean

SAMPLES_A_FRAME = 160  # an input with no axis but time is a waveform, and is read that much longer
LENGTHS = ((480, 960), (240, 480), (96, 192), (24, 48))


class Port(NamedTuple):
    """An input. Its shape has a batch of one, and None for a free axis."""

    dtype: np.dtype
    shape: tuple[int | None, ...]

    def at(self, length: int) -> list[int]:
        return [size or length for size in self.shape]


class Refused(InputError):
    """onnxruntime does not run the model on this input."""


class _OnnxSource(Source):
    def check_same_function(self, rebuilt: Callable[[Any], Any], batch: Any) -> None:
        """At a second length too, since the file may pad or crop by a rule that was not seen."""

        def shorter(x: Any, spec: tf.TensorSpec) -> Any:
            return x[(slice(1), *(slice(None if n else -3) for n in spec.shape[1:]))]

        super().check_same_function(rebuilt, batch)
        with contextlib.suppress(Refused):
            super().check_same_function(rebuilt, tf.nest.map_structure(shorter, batch, self.specs))


def onnx_source(path: Path, inputs: Sequence[str] = (), outputs: Sequence[str] = ()) -> Source:
    try:
        part = _Part(
            files.load(path), *([x] if isinstance(x, str) else x for x in (inputs, outputs))
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    specs = [tf.TensorSpec([None, *port.shape[1:]]) for port in part.data.values()]
    half = any(x.data_type == onnx.TensorProto.FLOAT16 for x in part.model.graph.initializer)
    return _OnnxSource(
        re.sub(r"[^A-Za-z0-9]+", "_", path.stem).strip("_") or "model",
        _bare(specs),
        list(part.data),
        part.read,
        part.run,
        HALF_TOLERANCE if half else TOLERANCE,
    )


def _bare(items: list[Any]) -> Any:
    return items[0] if len(items) == 1 else items


def _port(value: onnx.ValueInfoProto) -> Port:
    kind = value.type.tensor_type
    if not kind.elem_type or not kind.HasField("shape"):
        raise InputError(f"its input {value.name} has no type or shape; export it again")
    sizes = [dim.dim_value if dim.dim_value > 0 else None for dim in kind.shape.dim]
    shape = (sizes[0] or 1, *sizes[1:]) if sizes else ()
    return Port(onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type), shape)


class _Part:
    """The model between two cuts. Lengths and masks are no inputs of it: it fills those itself."""

    def __init__(self, model: onnx.ModelProto, starts: Sequence[str], ends: Sequence[str]) -> None:
        self.model, self.weights = model, weights_of(model.graph)
        ports = {x.name: _port(x) for x in model.graph.input if x.name not in self.weights}
        known = {*ports, *(name for node in model.graph.node for name in node.output)}
        for name in {*starts, *ends} - known:
            raise InputError(f"it has no tensor named {name}; {did_you_mean(name, known)}")
        self.ends = list(ends or (x.name for x in model.graph.output))
        self.nodes, needed = files.nodes_between(model, starts, self.ends)
        self._true_lengths, self._session = False, None
        self._given: list[str] | None = None  # the ends that depend on the data
        ports = self._measured([x for x in starts if x not in ports], ports) | ports
        ports = {name: port for name, port in ports.items() if name in needed}
        self.data = {name: port for name, port in ports.items() if port.dtype.kind == "f"}
        self.others = {name: port for name, port in ports.items() if name not in self.data}
        try:
            self._check_inputs()
        except InputError as error:  # a state explains an odd input
            loops = list(recurrent_ops(self.nodes))
            raise refusal(loops[:3], CUT) if loops else error from None

    def _check_inputs(self) -> None:
        self._filled(self.others, 1)
        for name, port in self.data.items():
            if not 2 <= len(port.shape) <= 5 or port.shape[0] != 1:
                raise InputError(
                    f"its input {name} is {list(port.shape)}; export it with a batch axis first, "
                    "of size 1 or free, and with no recurrent state"
                )
        if not self.data:
            raise InputError("it has no float input; export a model that takes audio or features")

    def _measured(self, names: Sequence[str], ports: Mapping[str, Port]) -> dict[str, Port]:
        """The types and shapes of inner tensors, from running what comes before them."""
        if not names:
            return {}
        found, needed = [], files.nodes_between(self.model, (), names)[1]
        ports = {name: port for name, port in ports.items() if name in needed}
        floats = {name: port for name, port in ports.items() if port.dtype.kind == "f"}

        def run(feeds: dict[str, Any]) -> Any:
            return files.session(self.model, feeds, names).run(None, feeds)

        for length in np.multiply(LENGTHS[0], _unit(floats)).tolist():
            feeds = {name: np.ones(port.at(length), port.dtype) for name, port in floats.items()}
            feeds |= self._filled({k: v for k, v in ports.items() if k not in floats}, length)
            found.append(_ran(functools.partial(run, feeds)))
        return {
            name: Port(
                a.dtype, tuple(m if m == n else None for m, n in np.c_[a.shape, b.shape].tolist())
            )
            for name, a, b in zip(names, *found, strict=True)
        }

    def _filled(self, ports: Mapping[str, Port], length: int) -> dict[str, np.ndarray]:
        """A length may count the samples of a front end that was cut off, so at first it is only
        "long enough". If the model then depends on it, as a mean does, it gets the true one."""
        values = {}
        for name, port in ports.items():
            if "mask" in name.lower():
                value = int("pad" not in name.lower())
            elif re.search("len|size|frames|samples", name.lower()):
                value = length if self._true_lengths else min(length * 1000, 2**30)
            else:
                raise InputError(
                    f"its input {name} holds {port.dtype}, and is neither a length nor a mask; "
                    "export it with that value fixed, or cut it with inputs=[NAME]"
                )
            values[name] = np.full(port.at(length), value, port.dtype)
        return values

    def read(self, specs: Any) -> Graph:
        shapes = [tuple(spec.shape) for spec in tf.nest.flatten(specs)]

        def at(length: int) -> Graph:
            reader = OnnxReader(files.opset_of(self.model), self.weights)
            sizes = {
                k: [n or length for n in x[1:]] for k, x in zip(self.data, shapes, strict=True)
            }
            sources = [reader.source(name, shape) for name, shape in sizes.items()]
            reader.values |= self._filled(self.others, length or max(sizes.values())[-1])
            results = reader.results(self.nodes, self.ends)
            self._given = list(results)
            return Graph(_bare(sources), _bare([*results.values()]), tuple(results))

        def whole() -> Graph:
            if all(None not in shape[1:] for shape in shapes):
                return at(0)
            return free_axes.read_at_two_lengths(at, LENGTHS, _unit(self.data))

        try:
            return whole()
        except InputError:
            if self._true_lengths or not self.others:
                raise
            self._true_lengths = True
            return whole()

    def run(self, batch: Any) -> Any:
        if self._given is None:
            self.read([tf.TensorSpec(port.shape) for port in self.data.values()])
        rows = zip(*map(np.asarray, tf.nest.flatten(batch)), strict=True)
        columns = zip(*map(self._run_one, rows), strict=True)
        return _bare([np.concatenate(column).astype(np.float32) for column in columns])

    def _run_one(self, row: Sequence[np.ndarray]) -> list[np.ndarray]:
        pairs = zip(self.data.items(), row, strict=True)
        feeds = {name: x[None].astype(port.dtype) for (name, port), x in pairs}
        first = next(iter(self.data.values())).shape
        length = row[0].shape[first.index(None) - 1 if None in first else -1]
        feeds |= self._filled(self.others, length)
        ends = self._given or []
        self._session = self._session or _ran(lambda: files.session(self.model, feeds, ends))
        results = map(np.atleast_1d, _ran(lambda: self._session.run(None, feeds)))  # type: ignore[attr-defined]
        return [y if y.ndim > 1 and len(y) == 1 else y[None] for y in results]


def _unit(ports: Mapping[str, Port]) -> int:
    on_waveform = any(set(port.shape) == {1, None} for port in ports.values())
    return SAMPLES_A_FRAME if on_waveform else 1


def _ran(action: Callable[[], Any]) -> Any:
    try:
        return action()
    except Exception as error:  # onnxruntime's errors share no other base
        raise Refused(
            f"onnxruntime cannot run the model ({files.first_line(error)}); check the file, and "
            "the length of the examples"
        ) from error
