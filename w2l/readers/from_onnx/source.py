"""An ONNX file between two cuts. Lengths and masks are no inputs of it: it fills those itself."""

import contextlib
import itertools
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from w2l.errors import InputError, Notice, first_line
from w2l.graph.draft import Draft
from w2l.graph.recording import Value, as_value
from w2l.graph.records import Tensor
from w2l.graph.sizes import Lengths, Scalar, WrongLength, at_example
from w2l.readers.from_onnx import files
from w2l.readers.from_onnx.walking import CUT, Walk, plain
from w2l.readers.source import Port, Reading, Refused, Row, Source
from w2l.schema import did_you_mean

BATCH, TIME = re.compile(r"(?i).*batch.*|[bn]s?"), re.compile(r"(?i).*(time|seq|len|frame).*|[tl]")
LENGTH, MASK = re.compile(r"(?i)len|size|frames|samples"), re.compile(r"(?i)mask|pad")
SAMPLES_A_FRAME = 160  # an input with no axis but time is a waveform, and is tried that much longer
FRAMES = 480, 960


class OnnxSource(Source):
    """`inputs` and `outputs` name tensors to cut at. `fill` has one value for any other input."""

    def __init__(
        self,
        path: Path,
        inputs: Sequence[str] = (),
        outputs: Sequence[str] = (),
        fill: Mapping[str, Any] | None = None,
    ) -> None:
        self.name, self._folder, self._fill = plain(path.stem), path.parent, dict(fill or {})
        self._session: Any = None
        self._length: tuple[int, int, int] | None = (
            None  # the first input's axis, a gain, an offset
        )
        try:
            self._open(path, *([x] if isinstance(x, str) else x for x in (inputs, outputs)))
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    def _open(self, path: Path, starts: Sequence[str], ends: Sequence[str]) -> None:
        self._model = model = files.load(path)
        self._weights = files.weights_of(model.graph, self._folder)
        given = [x for x in model.graph.input if x.name not in self._weights]
        self._types = {x.name: _type(x) for x in given}
        self._shapes = {x.name: _shape(x) for x in given}
        known = {*self._types, *(name for node in model.graph.node for name in node.output)}
        for name in {*starts, *ends, *self._fill} - known:
            raise InputError(f"it has no tensor named {name}; {did_you_mean(name, known)}")
        self._ends = list(ends or (x.name for x in model.graph.output))
        self._nodes, self._needed = files.nodes_between(model, starts, self._ends)
        self.in_half = any(x.data_type in files.HALVES for x in model.graph.initializer)
        cuts = [name for name in starts if name not in self._types]
        self._fix_batch(cuts or self._ends)
        if cuts:
            self._measure(cuts)
        used = [name for name in dict.fromkeys([*cuts, *self._types]) if name in self._needed]
        self.ports = [Port(name, self._shapes[name]) for name in self._data(used)]
        self._others = [name for name in used if name not in self._data(used)]
        if not self.ports:
            raise InputError("it has no float input; export a model that takes audio or features")
        for name in self._others:
            if not (name in self._fill or self._is_mask(name) or LENGTH.search(name)):
                raise InputError(
                    f"its input {name} holds {self._types[name]}, and is neither a length nor a "
                    f"mask; say what it holds with {_how_to_fill(name, 'VALUE')}"
                )

    def _data(self, names: Sequence[str]) -> list[str]:
        return [x for x in names if "float" in self._types[x].name and x not in self._fill]

    def _is_mask(self, name: str) -> bool:
        named = len(self._shapes[name]) > 1 and MASK.search(name)
        return bool(self._types[name].kind == "b" or named)

    def _fix_batch(self, ends: Sequence[str]) -> None:
        """A file takes one example. The batch is mostly the first axis, but may come after time."""
        for name, shape in self._shapes.items():
            free = [n for n in shape[:2] if isinstance(n, str)] if shape[:1] != (1,) else []
            found = [n for n in free if BATCH.fullmatch(n)]
            found = found or [n for n in free if not TIME.fullmatch(n)][:1]
            doubtful = len(shape) == 3 and not BATCH.fullmatch((*found, "b")[0])
            if doubtful and isinstance(shape[2], int) and shape[1] in (1, *free):
                found = [n for n in free if self._is_batch(name, n, ends)][:1]
            if found and (len(shape) > 1 or name not in self._data([name])):
                for other, sizes in self._shapes.items():
                    self._shapes[other] = tuple(1 if n == found[0] else n for n in sizes)

    def _is_batch(self, name: str, label: str, ends: Sequence[str]) -> bool:
        """Whether what lies first along that axis gives the same results with or without more."""
        feeds = self._noise(lambda each: 2 if each == label else FRAMES[0], ends)
        alone = self._noise(lambda each: 1 if each == label else FRAMES[0], ends)
        alone |= {k: feeds[k][tuple(map(slice, alone[k].shape))] for k in self._data([*alone])}
        try:
            first = self._run(alone, ends)[0]
        except Refused:
            return False
        with contextlib.suppress(Refused):
            both = self._run(feeds, ends)[0]
            part = both[tuple(map(slice, first.shape))]
            return both.size == 2 * first.size and np.allclose(part, first, 1e-2, 1e-3)
        return True  # its exporter fixed that size at 1

    def _noise(self, size_of: Any, ends: Sequence[str]) -> dict[str, np.ndarray]:
        needed, feeds = files.nodes_between(self._model, (), ends)[1], dict[str, np.ndarray]()
        for name in (name for name in self._types if name in needed):
            shape = [size_of(n) if isinstance(n, str) else n for n in self._shapes[name]]
            longest = max((x.shape[-1] for x in feeds.values() if x.ndim), default=1)
            value = self._fill.get(name, 1 if self._is_mask(name) else longest)
            noise = np.random.default_rng(0).normal(size=shape)
            feeds[name] = (noise if self._data([name]) else np.full(shape, value)).astype(
                self._types[name]
            )
        return feeds

    def _measure(self, names: Sequence[str]) -> None:
        """The types and shapes of inner tensors, from running what comes before them. A length
        among the inputs goes on counting what was cut off."""
        waveform = any(
            sum(n != 1 for n in self._shapes[x]) == 1 for x in self._data([*self._types])
        )
        lengths = [frames * (SAMPLES_A_FRAME if waveform else 1) for frames in FRAMES]
        short, long = (self._run(self._noise(lambda _, n=n: n, names), names) for n in lengths)
        for name, a, b in zip(names, short, long, strict=True):
            pairs = list(enumerate(zip(a.shape, b.shape, strict=True)))
            self._types[name] = a.dtype
            self._shapes[name] = tuple(m if m == n else f"{m}..{n}" for _, (m, n) in pairs)
            for axis, (m, n) in (pair for pair in pairs if pair[1][0] != pair[1][1]):
                gain = round((lengths[1] - lengths[0]) / (n - m))
                self._length = self._length or (axis, gain, lengths[0] - gain * m)

    def _filled(self, shapes: Sequence[Sequence[Scalar]], fill: Any) -> dict[str, Any]:
        """The value and the shape of each input that is no data."""
        sizes = {
            n: m
            for x, y in zip(self.ports, shapes, strict=True)
            for n, m in zip(x.shape, y, strict=True)
        }
        axis, gain, offset = self._length or (0, 1, 0)
        length = shapes[0][axis] * gain + offset if self._others else 0
        return {
            name: (
                fill.get(name, length),
                [sizes.get(n, length) if isinstance(n, str) else n for n in self._shapes[name]],
            )
            for name in self._others
        }

    def read(self, reading: Reading, inputs: Sequence[Tensor]) -> dict[str, Value]:
        shapes = [at_example(x.shape) for x in inputs]
        masks = [x for x in self._others if x not in self._fill and self._is_mask(x)]
        if self._length is None and self._others:
            self._length = self._time_axis(shapes, masks), 1, 0
        if masks:
            self._fill |= self._hiding_nothing(shapes, masks)
        results = self._walk(reading, inputs, self._fill)
        self._given = [name for name, y in results.items() if reading.draft.is_data(y)]
        return results

    def _walk(self, reading: Reading, inputs: Sequence[Tensor], fill: Any) -> dict[str, Value]:
        reading.values |= self._weights | {
            x.name: y for x, y in zip(self.ports, inputs, strict=True)
        }
        for name, (value, shape) in self._filled([x.shape for x in inputs], fill).items():
            kind = {"b": "bool", "f": "float32"}.get(self._types[name].kind, "int32")
            one = reading.draft.cast(as_value(value), kind)
            reading.values[name] = reading.draft.op("broadcast", one, shape=shape)
        Walk(reading, files.opset_of(self._model), self._folder, self._needed).over(self._nodes)
        reading.check(CUT)
        return {name: reading.values[name] for name in self._ends}

    def _hidden_by(self, shapes: Sequence[Sequence[Scalar]], fill: Any) -> float:
        """How often a reading meets a tensor that is hidden as a whole."""
        draft = Draft()
        try:
            self._walk(
                Reading(draft), [draft.input("", shape) for shape in shapes], self._fill | fill
            )
        except WrongLength:
            return np.inf
        return draft.hidden

    def _time_axis(self, shapes: Sequence[tuple[int, ...]], masks: Sequence[str]) -> int:
        """The free axis. If all are fixed, the first one that could as well have been free."""
        port, long = self.ports[0], [axis for axis, n in enumerate(shapes[0]) if n > 1] or [0]
        if free := [axis for axis, size in enumerate(port.shape) if isinstance(size, str)]:
            return next((axis for axis in free if TIME.fullmatch(str(port.shape[axis]))), free[-1])

        def is_fixed(axis: int) -> bool:
            self._length, shape = (axis, 1, 0), list[Any](shapes[0])
            shape[axis] = Lengths([shape[axis]]).axes[0]
            return self._hidden_by([shape, *shapes[1:]], dict.fromkeys(masks, 1)) == np.inf

        axis = next((a for a in long if not is_fixed(a)), max(long, key=shapes[0].__getitem__))
        for name in (x for x in self._others if x not in (*self._fill, *masks) and len(long) > 1):
            _tell(
                f"{name} is given {shapes[0][axis]}, the size of axis {axis} of {port.name}", name
            )
        return axis

    def _hiding_nothing(
        self, shapes: Sequence[tuple[int, ...]], masks: list[str]
    ) -> dict[str, bool]:
        """A name does not say whether True keeps a frame or hides it, so try both."""
        choices = itertools.product([True, False], repeat=min(len(masks), 4))
        fills = [dict(zip(masks, itertools.cycle(each), strict=False)) for each in choices]
        counts = [self._hidden_by(shapes, fill) for fill in fills]
        best = [fill for fill, count in zip(fills, counts, strict=True) if count == min(counts)]
        for name in masks:
            if any(fill[name] != best[0][name] for fill in best) and name != "attention_mask":
                raise InputError(
                    f"cannot tell which value of the mask {name} hides nothing; say it with "
                    f"{_how_to_fill(name, '1')}, or with 0"
                )
            _tell(f"the mask {name} is filled with {best[0][name]}, which hides nothing", name)
        return best[0]

    def run(self, row: Row, tensors: Sequence[Any] = ()) -> list[np.ndarray]:
        pairs = zip(self.ports, row, strict=True)
        feeds = {port.name: port.whole(x).astype(self._types[port.name]) for port, x in pairs}
        for name, (value, shape) in self._filled(
            [x.shape for x in feeds.values()], self._fill
        ).items():
            feeds[name] = np.full(shape, value, self._types[name])
        return self._run(feeds, list(tensors) or self._given)

    def _run(self, feeds: Mapping[str, np.ndarray], ends: Sequence[str]) -> list[np.ndarray]:
        try:
            if not self._session or self._session[0] != ends:
                self._session = ends, files.session(self._model, self._folder, feeds, ends)
            with np.errstate(all="ignore"):
                return list(map(np.asarray, self._session[1].run(None, feeds)))
        except Exception as error:  # onnxruntime's errors share no other base
            raise Refused(
                f"onnxruntime cannot run the model ({first_line(error)}); check the file, and "
                "the length of the examples"
            ) from error

    def close(self) -> None:
        self._session = None


def _how_to_fill(name: str, value: str) -> str:
    return f'fill={{"{name}": {value}}} or --fill {name}={value}'


def _tell(choice: str, name: str) -> None:
    warnings.warn(f"{choice}. To change that: {_how_to_fill(name, 'VALUE')}", Notice, stacklevel=2)


def _type(value: onnx.ValueInfoProto) -> np.dtype:
    kind = value.type.tensor_type
    if not kind.elem_type or not kind.HasField("shape"):
        raise InputError(f"its input {value.name} is no tensor, or has no shape; export it again")
    wide = onnx.TensorProto.FLOAT if kind.elem_type in files.HALVES else kind.elem_type
    return onnx.helper.tensor_dtype_to_np_dtype(wide)


def _shape(value: onnx.ValueInfoProto) -> tuple[int | str, ...]:
    sizes = enumerate(value.type.tensor_type.shape.dim)
    return tuple(
        dim.dim_value if dim.dim_value > 0 else dim.dim_param or f"{value.name}[{axis}]"
        for axis, dim in sizes
    )
