"""Check the float file against the original model, so that no reader's word is taken for it."""

import bisect
import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from w2l.errors import InputError, first_line
from w2l.graph.records import Graph, has_batch
from w2l.graph.sizes import Size
from w2l.readers.float_file import outputs_of
from w2l.readers.reading import Translation
from w2l.readers.source import Refused, Row, Source

TOLERANCE = 2e-3  # of the largest output; sums run in another order
HALF_TOLERANCE = 0.1
NUDGE = 1e-4
FAINT = 1e-3  # an output counts as at least this large: onnxruntime's sigmoid has steps of 6e-8
FAR = 50  # times the example's length, if the following allow it
MOST_VALUES = 2**25  # in a tensor
MOST_PRODUCTS = 2e11  # in all the layers


def check(translation: Translation, example: Row | None = None) -> None:
    """At the example's length, at the shortest ones, at odd ones, and at one that is far longer."""
    source, graph = translation.source, translation.graph
    rows, expected = [], []
    for number, row in enumerate(_rows(graph, example)):
        with contextlib.suppress(*[Refused] * bool(number)):
            results = source.run(row)
            if not number or all(y.size for y in results):
                rows.append(row)
                expected.append(results)
    tolerance = HALF_TOLERANCE if source.in_half else TOLERANCE
    peaks = [_peak(y) for y in expected[0]]
    source.close()
    try:
        found = outputs_of(graph, rows, errors=True)
    except (RuntimeError, ValueError) as failure:
        found = [failure] * len(rows)
    for row, wanted, got in zip(rows, expected, found, strict=True):
        failed = isinstance(got, Exception)
        error = math.inf if failed else max(map(_error, wanted, got, peaks))
        if error > tolerance and error > _touchiness(source, row, wanted, peaks):
            what = f"fails in LiteRT ({first_line(got)})" if failed else "differs from the model"
            raise InputError(
                f"for an input of shape {row[0].shape}, the float file {what}"
                f"{_first_that_differs(translation, row, tolerance)}; write that step in another "
                "way, or cut the model before it"
            )


def _touchiness(source: Source, row: Row, wanted: Sequence[np.ndarray], peaks: Any) -> float:
    """How far the model's own output moves for a change in the last digits of its input."""
    rng, size = np.random.default_rng(0), NUDGE * (30 if source.in_half else 1)
    nudged = tuple(np.float32(x * rng.normal(1, size, x.shape)) for x in row)
    return min(max(map(_error, wanted, source.run(nudged), peaks)), 1.0)  # type: ignore[arg-type]


def _peak(y: np.ndarray) -> float:
    return max(float(np.abs(y[np.isfinite(y)]).max(initial=0)), FAINT)


def _error(wanted: np.ndarray, found: np.ndarray, peak: float = 0) -> float:
    if wanted.shape != found.shape:
        return math.inf
    wanted, found = wanted.astype(float), found.astype(float)
    gaps = np.abs(found - wanted, where=np.isfinite(wanted), out=np.zeros(wanted.shape))
    return float(np.nan_to_num(gaps, nan=math.inf).max(initial=0)) / max(_peak(wanted), peak)


def _rows(graph: Graph, example: Row | None) -> Iterator[Row]:
    """The example, cut or repeated. Without one, noise."""
    rng = np.random.default_rng(0)
    for probe in _probes(graph):
        shapes = [
            [int(_at(size)[probe % len(_at(size))]) for size in x.shape[has_batch(x.shape) :]]
            for x in graph.inputs.values()
        ]
        if example is None:
            yield tuple(rng.normal(size=shape).astype(np.float32) for shape in shapes)
            continue
        places = (
            np.ix_(*(np.arange(n) % had for n, had in zip(shape, x.shape, strict=True)))
            for shape, x in zip(shapes, example, strict=True)
        )
        yield tuple(x[each] for x, each in zip(example, places, strict=True))


def _at(size: Any) -> np.ndarray:
    return np.atleast_1d(size.values if isinstance(size, Size) else size).astype(float)


def _probes(graph: Graph) -> Sequence[int]:
    free = [size for x in graph.inputs.values() for size in x.shape if isinstance(size, Size)]
    if not free:
        return [0]
    lengths, example, largest, work = free[0].values, int(free[0]), np.zeros(1), 0.0
    for op in graph.ops:
        values = math.prod(map(_at, op.output.shape))
        largest = np.maximum(largest, values)
        work = work + values * len(op.options.get("kernel", [0]))
    cheap = (largest <= MOST_VALUES) & (work <= MOST_PRODUCTS) & (lengths <= FAR * example + 1)
    usable = np.flatnonzero((free[0].lengths.valid & cheap)[1:]) + 1
    shorter, far = usable[lengths[usable] < example], usable[lengths[usable] % 2 == 1]
    middle = len(shorter) // 2
    odd = [*shorter[middle : middle + 3], *usable[len(shorter) + 1 :][:1]]
    return list(dict.fromkeys([0, *odd, *usable[:2], *(far if len(far) else usable)[-1:]]))


def _first_that_differs(translation: Translation, row: Row, tolerance: float) -> str:
    """By halves, since LiteRT gives nothing at all where one op fails."""
    graph, names = translation.literal, list(translation.literal.outputs)
    try:
        expected = translation.source.run(row, names)
    except Refused:
        return ""

    def differs(count: int) -> bool:
        outputs = {f"{n}": graph.outputs[name] for n, name in enumerate(names[:count])}
        try:
            (found,) = outputs_of(Graph(graph.inputs, graph.ops, outputs).pruned(), [row])
        except (RuntimeError, ValueError):
            return True
        return max(map(_error, expected, found)) > tolerance

    place = bisect.bisect_left(range(1, len(names) + 1), True, key=differs)
    return f", first at {translation.ops[names[place]]}" if place < len(names) else ""
