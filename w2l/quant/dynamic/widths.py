"""How many bits each kernel gets under a dynamic scheme."""

import heapq
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from w2l.errors import InputError
from w2l.graph import writer
from w2l.graph.dynamic import Codes, at_eight_bits, spelt, with_codes
from w2l.graph.front_end import before_logarithms
from w2l.graph.kinds import WEIGHTED
from w2l.graph.records import Graph, Op
from w2l.quant.conversion.recipe import Recipe
from w2l.quant.sweep.blocks import frames_of, typical_frames
from w2l.readers.float_file import data_in, release, weight_count
from w2l.schema import did_you_mean

FEW = 4096  # weights; a convolution that computes in float anyway keeps so few as they are
BUSY_SHARE = 0.1  # of the weights, that may keep 8 bits for running on more frames than the others
NOISE = {2: 0.12, 4: 0.012, 8: 0.0001}  # of the variance of weights, by their bits

Widths = dict[Op, int]  # the products that it leaves out stay in float


def names_of(op: Op) -> list[str]:
    """The most particular first."""
    return [f"{op.origin.name}.weights", op.origin.name, *reversed(op.origin.within)]


def widths_for(graph: Graph, recipe: Recipe) -> Widths:
    """Only dense layers go below 8 bits, and neither the first, the last, nor a busy one does."""
    known = {name for op in graph.ops for name in names_of(op)} | {"input", "output"}
    for name in {*recipe.keep_float, *recipe.bits} - known:
        raise InputError(f"no layer is named {name}; {did_you_mean(name, known)}")
    products, data = [op for op in graph.ops if op.kind in WEIGHTED], data_in(graph)
    on_data, widths = [op for op in products if op.output in data], {}
    unrounded, wide = before_logarithms(graph), {*on_data[:1], *on_data[-1:], *_busy(on_data)}
    usual = 2 if recipe.budget_bytes else recipe.pointwise_bits or 8
    for op in products:
        small = op.kind == "conv" and (
            op.options["kernel"].size < FEW or op.inputs[0].shape[-1] == 1
        )
        if small or op.output in unrounded or {*names_of(op)} & {*recipe.keep_float}:
            continue
        narrow = op.kind != "conv" and op not in wide
        chosen = [recipe.bits[name] for name in names_of(op) if name in recipe.bits]
        widths[op] = (*chosen, usual if narrow else 8)[0]
        if widths[op] not in ((8,) if op.kind == "conv" else (8, 4, 2)):
            raise InputError(
                f"{op.origin.name} cannot have {widths[op]} bits; a dense layer, a recurrent one "
                "or a 1-D convolution takes 8, 4 or 2, and any other only 8"
            )
    return widths


def _busy(layers: Collection[Op]) -> list[Op]:
    """Early layers that run on many frames hold few weights, and would take most of the time."""
    usual, found = typical_frames(layers) if layers else 0, list[Op]()
    for op in sorted(layers, key=lambda op: -frames_of(op.output)):
        if frames_of(op.output) < 1.5 * usual or weight_count(
            [*found, op]
        ) > BUSY_SHARE * weight_count([*layers]):
            break
        found.append(op)
    return found


def rounded_plainly(graph: Graph, widths: Widths) -> Graph:
    """The layers that have 8 bits, to their nearest codes."""
    ops = []
    for op in graph.ops:
        ops.append(at_eight_bits(op) if widths.get(op) == 8 else op)
        release([op])
    return replace(graph, ops=tuple(ops))


def file_bytes(graph: Graph, widths: Widths) -> int:
    rng = np.random.default_rng(0)  # equal constants would share their bytes

    def blank(op: Op) -> Op:
        codes, bits = np.zeros(op.options["kernel"].shape, np.int8), widths[op]
        codes[:8] = rng.integers(-1, 2, codes[:8].shape)
        scale, offset, bias = rng.random((3, codes.shape[1]), np.float32) + 1
        return with_codes(op, Codes(codes, scale, offset if bits < 8 else None, bits), bias)

    ops = tuple(blank(op) if op in widths else op for op in graph.ops)
    return len(writer.pack(writer.to_flatbuffer(spelt(replace(graph, ops=ops)))))


def widened(widths: Widths, harm: Mapping[Op, float], spare: int) -> Widths:
    """Spend `spare` bytes on the layers in `harm`, each time where a byte removes most harm."""
    widths, offers = dict(widths), list[tuple[float, int, int, Op]]()

    def offer(place: int, op: Op) -> None:
        if (bits := widths[op]) < 8:
            cost = -(-op.options["kernel"].size * bits // 8)
            heapq.heappush(
                offers, (harm[op] * (NOISE[2 * bits] - NOISE[bits]) / cost, place, cost, op)
            )

    for place, op in enumerate(harm):
        offer(place, op)
    while offers:
        _, place, cost, op = heapq.heappop(offers)
        if cost <= spare:
            spare, widths[op] = spare - cost, 2 * widths[op]
            offer(place, op)
    return widths
