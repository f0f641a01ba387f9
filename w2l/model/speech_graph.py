"""A user's CTC model as a graph from frames [1, time, features] to logits [1, time, classes]."""

from collections.abc import Sequence

import numpy as np

from w2l.config import MAX_STRIDE, StockModel
from w2l.errors import InputError
from w2l.graph.draft import Draft
from w2l.graph.recording import Value
from w2l.graph.records import Graph, Op
from w2l.graph.simplifying import folded, replayed
from w2l.graph.sizes import LONGEST, Lengths, Size, WrongLength, with_none
from w2l.quant.conversion.opening import checked
from w2l.readers.source import Port, Source

SHORTEST_HOP_MS, LONGEST_HOP = 5, 768
ENDS = "a speech model takes and gives [batch, time, channels] in any order, or with more axes of 1"


def read_speech(source: Source, waveform: bool) -> Graph:
    """Checked against the model, which may have been built for one length."""
    if len(source.ports) != 1:
        raise InputError(
            f"the model has {len(source.ports)} inputs; pass one from features to logits, with no "
            "labels, lengths or loss in it"
        )
    (port,), fixed = source.ports, None
    long = [axis for axis, size in enumerate(port.shape) if size != 1]
    if waveform != (len(long) == 1):
        raise InputError(
            f"the model takes {list(port.shape)}, which is {'not ' * waveform}a waveform; "
            f"pass features={'librosa_mel, or what it was trained on' if waveform else 'waveform'}"
        )
    if not any(isinstance(size, str) for size in port.shape):
        fixed = port.shape[long[0]]
        source.ports = [
            Port(port.name, (*port.shape[: long[0]], "time", *port.shape[long[0] + 1 :]))
        ]
    try:
        return checked(source, []).graph
    except WrongLength as error:
        raise InputError(
            f"the model takes only {fixed or 'one count of'} frames, and speech has any length "
            f"({str(error).partition(';')[0]}); build it on keras.Input([None, features]) without "
            "Flatten, or export it with a free time axis"
        ) from error


def _time_and_channels(shape: Sequence[object], channels: int = 1) -> list[int]:
    long = [axis for axis, size in enumerate(shape) if size != 1]
    free = [axis for axis in long if isinstance(shape[axis], Size)]
    if len(free) != 1 or len(long) != 1 + channels:
        raise InputError(f"{ENDS}, and this one has {with_none(shape)}; reshape its ends")
    return [*free, *(axis for axis in long if axis not in free)]


def _frames(graph: Graph) -> tuple[Size, Size]:
    """The input's length, and the output's."""
    if len(graph.outputs) != 1:
        raise InputError(
            f"the model has {len(graph.outputs)} outputs; pass one that gives only logits"
        )
    (x,), (y,) = graph.inputs.values(), graph.outputs.values()
    if not (x.free and y.free):
        raise InputError("the model's output does not grow with its input; pass a CTC model")
    return x.shape[x.time], y.shape[y.time]


def _stride(graph: Graph) -> int:
    given, made = (size.values[size.lengths.valid] for size in _frames(graph))
    order = np.argsort(given)
    middle, last = order[len(order) // 2], order[-1]
    return max(round((given[last] - given[middle]) / max(made[last] - made[middle], 1)), 1)


def hop_for(graph: Graph, sample_rate: int) -> int:
    """For a model of the waveform: a frame of samples that divides its stride."""
    stride, shortest = _stride(graph), sample_rate * SHORTEST_HOP_MS // 1000
    hops = [
        hop for hop in range(shortest, min(sample_rate // 10, LONGEST_HOP) + 1) if not stride % hop
    ]
    if not hops:
        raise InputError(f"it gives a frame every {stride} samples; pass a CTC speech model")
    return hops[-1]


def speech_graph(graph: Graph, hop: int | None = None) -> Graph:
    """Without a last softmax, since decoders want logits. A waveform's frame is `hop` samples."""
    draft, (old,), length = Draft(), graph.inputs.values(), _frames(graph)[0]
    (frames,) = Lengths([int(length) // (hop or 1)]).axes
    order = _time_and_channels(old.shape, hop is None)
    features = draft.input("input", (1, frames, hop or old.shape[order[1]]))
    if hop:
        x = draft.reshaped(features, [1 if size == 1 else -1 for size in old.shape])
    else:
        places = [order.index(a) + 1 if a in order else None for a in range(old.ndim)]
        x = draft.rearranged(features, places)

    def is_last(op: Op | None) -> bool:
        return op is None or all(
            x is None or (x.kind == "axes" and is_last(x)) for x in graph.readers[op.output]
        )

    def change(draft: Draft, op: Op, inputs: list[Value]) -> Value | None:
        return inputs[0] if op.kind in ("softmax", "log_softmax") and is_last(op) else None

    (y,) = replayed(draft, graph, [x], change).values()
    logits = draft.rearranged(y, [None, *_time_and_channels(y.shape)])
    return folded(draft.graph({"input": features}, {"output": logits}))


def timing(graph: Graph, classes: int, blank: int | None) -> StockModel:
    """Of a `speech_graph`. `classes` is how many the alphabet has, with the blank."""
    check_classes(next(iter(graph.outputs.values())).shape[-1], classes, blank)
    if (stride := _stride(graph)) > MAX_STRIDE:
        raise InputError(
            f"the model gives one frame for every {stride}, and the limit is {MAX_STRIDE}; "
            "lower its strides"
        )
    given, made = (size.values[size.lengths.valid] for size in _frames(graph))
    trim = (given - made * stride)[given >= np.median(given)].max()
    return StockModel(stride, max(int(trim), 0), None if blank == classes - 1 else blank)


def check_classes(found: int, classes: int, blank: int | None) -> None:
    if found != classes:
        raise InputError(
            f"the model has {found} classes, and the alphabet {classes - 1} and the blank; "
            "give the alphabet that it was trained with, in its order"
        )
    if not 0 <= (blank or 0) < classes:
        raise InputError(f"the blank must be a class from 0 to {classes - 1}; correct it")


def most_frames(graph: Graph) -> int | None:
    """A table of positions limits the input."""
    (x,) = graph.inputs.values()
    most = x.shape[x.time].most
    return most if most < min(LONGEST // LONGEST_HOP, 10**6) else None
