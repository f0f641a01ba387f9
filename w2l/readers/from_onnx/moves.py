"""ONNX's ops that only move or pick values."""

import functools
import math
from typing import Any

import numpy as np
import onnx

from w2l.graph.draft import Draft, axes_of, numbers, scalars
from w2l.graph.recording import Unsupported, Value, as_value, dtype_of
from w2l.graph.sizes import Scalar, compute, surely
from w2l.readers.from_onnx.table import TRANSLATIONS, reads

MOST_UPDATES = 16  # that a scatter is spelt out in

TRANSLATIONS |= {
    "Shape": lambda draft, x, *, start=0, end=None: as_value(np.array(x.shape[start:end], object)),
    "Size": lambda draft, x: as_value(math.prod(x.shape)),
    "Flatten": lambda draft, x, *, axis=1: draft.reshaped(
        x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])]
    ),
    "Squeeze": lambda draft, x, given=None, *, axes=None: draft.squeezed(x, _either(given, axes)),
    "Unsqueeze": lambda draft, x, given=None, *, axes=None: draft.expanded(x, _either(given, axes)),
    "Transpose": lambda draft, x, *, perm=None: draft.rearranged(x, perm or [*range(x.ndim)][::-1]),
    "Concat": lambda draft, *parts, axis: draft.joined(parts, axis),
    "Gather": lambda draft, x, places, *, axis=0: draft.gathered(x, places, axis),
    "Tile": lambda draft, x, repeats: draft.tiled(x, scalars(repeats)),
    "Expand": lambda draft, x, shape: draft.op("broadcast", x, shape=scalars(shape)),
}


def _either(given: Any, attribute: Any) -> Any:
    """Later opsets made inputs of many attributes."""
    return attribute if given is None else given


@reads("ConstantOfShape")
def _filled(draft: Draft, shape: Value, *, value: Any = None) -> Value:
    one = np.float32(0) if value is None else onnx.numpy_helper.to_array(value).reshape(())
    return draft.op("broadcast", one, shape=scalars(shape))


@reads("Reshape")
def _reshape(draft: Draft, x: Value, target: Value, *, allowzero: int = 0) -> Value:
    sizes = enumerate(scalars(target))
    return draft.reshaped(x, [x.shape[a] if n == 0 and not allowzero else n for a, n in sizes])


@reads("Slice")
def _slice(
    draft: Draft, x: Value, starts: Value, ends: Value, axes: Any = None, steps: Any = None
) -> Value:
    count = len(scalars(starts))
    parts = zip(scalars(starts), scalars(ends), numbers(_either(steps, [1] * count)), strict=True)
    return draft.sliced(x, dict(zip(numbers(_either(axes, range(count))), parts, strict=True)))


@reads("Split")
def _split(
    draft: Draft,
    x: Value,
    given: Any = None,
    *,
    outputs: int,
    axis: int = 0,
    split: Any = None,
    num_outputs: int = 0,
) -> list[Value]:
    even = [(x.shape[axis] + outputs - 1) // outputs] * outputs
    return draft.split(x, axis, scalars(_either(_either(given, split), np.array(even, object))))


@reads("SplitToSequence")
def _split_to_sequence(
    draft: Draft, x: Value, split: Value, *, axis: int = 0, keepdims: int = 1
) -> list[Value]:
    counts = scalars(split) * (1 if split.ndim else -(-numbers(x.shape[axis])[0] // int(split)))
    return [tuple(draft.split(x, axis, counts))]


TRANSLATIONS["SequenceAt"] = lambda draft, parts, place: parts[numbers(place)[0]]


@reads("GatherElements")
def _gather_elements(draft: Draft, x: Value, places: Value, *, axis: int = 0) -> Value:
    every = [draft.places(places.shape, each) for each in range(x.ndim)]
    every[axis] = places
    return draft.picked(x, every)


def _columns(draft: Draft, places: Value) -> list[Value]:
    below = draft.maker(places, "join")  # as PyTorch stacks them, each only broadcast
    if below and below.options["axis"] == places.ndim - 1 and places.shape[-1] == len(below.inputs):
        return [draft.squeezed(x, -1) for x in below.inputs]
    return [draft.gathered(places, column, -1) for column in range(numbers(places.shape[-1])[0])]


@reads("GatherND")
def _gather_nd(draft: Draft, x: Value, places: Value, *, batch_dims: int = 0) -> Value:
    outer = [draft.places(places.shape[:-1], axis) for axis in range(batch_dims)]
    return draft.picked(x, [*outer, *_columns(draft, places)])


@reads("ScatterND")
def _scatter_nd(
    draft: Draft, x: Value, places: Value, updates: Value, *, reduction: str = "none"
) -> Value:
    count, depth = math.prod(places.shape[:-1]), places.shape[-1]
    if reduction != "none":
        raise Unsupported(f"reduction={reduction}")
    if not surely(count <= MOST_UPDATES):
        raise Unsupported(f"it writes to over {MOST_UPDATES} places")
    places = draft.reshaped(places, [count, depth])
    updates = draft.reshaped(updates, [count, *x.shape[depth:]])
    for number in range(numbers(count)[0]):
        columns = enumerate(_columns(draft, draft.gathered(places, number)))
        hits = [
            draft.op("equal", draft.places(x.shape, a), draft.binary("floor_mod", n, x.shape[a]))
            for a, n in columns
        ]
        hit = functools.reduce(functools.partial(draft.op, "logical_and"), hits)
        x = draft.op("where", hit, draft.gathered(updates, number), x)
    return x


@reads("Trilu")
def _triangle(draft: Draft, x: Value, k: Any = 0, *, upper: int = 1) -> Value:
    ends = draft.add(draft.places(x.shape[-2:], 0), scalars(k)[0]), draft.places(x.shape[-2:], 1)
    kept = draft.op("less_equal", *(ends if upper else ends[::-1]))
    return draft.op("where", kept, x, draft.cast(0, dtype_of(x)))


@reads("Pad")
def _pad(
    draft: Draft,
    x: Value,
    pads: Value,
    value: Any = None,
    axes: Any = None,
    *,
    mode: str = "constant",
) -> Value:
    chosen, amounts = numbers(_either(axes, range(x.ndim))), scalars(pads)
    pairs = zip(amounts, amounts[len(chosen) :], strict=False)
    filler = [*numbers(_either(value, 0)), 0][0]
    return draft.padded(x, dict(zip(chosen, pairs, strict=True)), mode, filler)


@reads("Resize")
def _resize(
    draft: Draft,
    x: Value,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    axes: Any = None,
    antialias: int = 0,
    keep_aspect_ratio_policy: str = "stretch",
    # These three serve only modes that are refused.
    cubic_coeff_a: float = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
) -> Value:
    placing = coordinate_transformation_mode
    for option, taken in {
        f"mode={mode}": mode in ("nearest", "linear"),
        f"coordinate_transformation_mode={placing}": "crop" not in placing and "nn" not in placing,
        f"keep_aspect_ratio_policy={keep_aspect_ratio_policy}": keep_aspect_ratio_policy
        == "stretch",
        "antialias": not antialias,
    }.items():
        if not taken:
            raise Unsupported(option)
    given, chosen = scalars(_either(sizes, scales)), axes_of(x, None) if axes is None else axes
    for axis, each in zip((axis % x.ndim for axis in chosen), given, strict=True):
        old = compute("cast", x.shape[axis], dtype="float32")
        scale = (
            each if sizes is None else compute("div", compute("cast", each, dtype="float32"), old)
        )
        size = each if sizes is not None else compute("cast", old * scale, dtype="int32")
        whole = size // x.shape[axis]
        if placing == "align_corners" and sizes is None and old * scale != size:
            raise Unsupported("align_corners with scales that give no whole size")
        repeats = (placing, nearest_mode) == ("asymmetric", "floor") or (
            placing.startswith(("half", "pytorch")) and nearest_mode.startswith("round")
        )
        if scale == whole and (whole == 1 or (mode == "nearest" and repeats)):
            x = draft.repeated(x, axis, whole)
        else:
            places = _coordinates(draft, placing, x.shape[axis], size, scale)
            x = _sampled(draft, x, axis, places, nearest_mode if mode == "nearest" else mode)
    return x


def _coordinates(draft: Draft, placing: str, old: Scalar, new: Scalar, scale: Scalar) -> Value:
    """Where in the input each value of the output lies."""
    places = draft.cast(draft.counted(0, new), "float32")
    old, new = (compute("cast", size, dtype="float32") for size in (old, new))
    if placing == "asymmetric":
        return draft.divided(places, scale)
    if placing == "align_corners":
        return draft.divided(draft.mul(places, old - 1), compute("maximum", new - 1, 1.0))
    places = draft.sub(draft.divided(draft.add(places, 0.5), scale), 0.5)
    if placing == "half_pixel_symmetric":
        return draft.add(places, (old - compute("div", new, scale)) * 0.5)
    return draft.mul(places, new > 1) if placing == "pytorch_half_pixel" else places


def _sampled(draft: Draft, x: Value, axis: int, places: Value, mode: str) -> Value:
    def at(whole: Value) -> Value:
        return draft.gathered(
            x, draft.clipped(draft.cast(whole, "int32"), 0, x.shape[axis] - 1), axis
        )

    if mode != "linear":
        shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(mode, 0.0)
        upwards = mode in ("ceil", "round_prefer_floor")
        return at(draft.op("ceil" if upwards else "floor", draft.add(places, shift)))
    below = draft.op("floor", places)
    share = draft.expanded(draft.sub(places, below), range(1, x.ndim - axis))
    return draft.add(
        draft.mul(at(below), draft.sub(1, share)), draft.mul(at(draft.add(below, 1)), share)
    )
