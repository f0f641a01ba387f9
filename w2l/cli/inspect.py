"""`w2l inspect`."""

import json
from argparse import Namespace
from dataclasses import asdict

from w2l.cli.tables import listed, print_table
from w2l.runtime import Recognizer
from w2l.runtime.model.file import plain_content
from w2l.runtime.model.inspection import Layer, PlainInspection, inspect, inspect_plain
from w2l.runtime.model.network import tried

HEADER = ("layer", "op", "output", "range", "weights", "range", "bytes")


def run(options: Namespace) -> int:
    if content := plain_content(options.model):
        return _plain(inspect_plain(content, tried(content, options.model)), options.json)
    file = Recognizer(options.model).file  # loading it first proves that it is whole
    found = inspect(file)
    if options.json:
        print(json.dumps(asdict(found)))
        return 0
    print_table((*HEADER, "mult-adds/s"), map(_row, found.layers))
    kind = (
        f"streaming, {found.state_tensors} state tensors"
        if found.state_tensors
        else "whole utterances"
    )
    chunks = f", chunks of {found.chunk_ms:g} ms" if found.chunk_ms else ""
    print(f"\nFile:            {found.size_bytes:,} bytes, {found.scheme}, {kind}{chunks}")
    print(f"Input:           {found.features} features of {found.sample_rate:,} Hz audio")
    pieces = file.metadata.pieces
    classes = f"{len(pieces):,} word pieces" if pieces else repr(found.alphabet)
    print(f"Output:          {classes} and blank, every {found.output_frame_ms:g} ms")
    if reason := file.metadata.why_it_cannot_stream:
        print(f"Streaming:       no, since {reason}")
    if file.metadata.causal:
        print(f"Receptive field: {found.receptive_field_ms:g} ms")
        print(f"Look-ahead:      {found.look_ahead_ms:g} ms")
    if found.float_ops:
        print(f"In float:        {listed(found.float_ops)}")
    print(f"Multiply-adds:   {found.multiply_adds_per_second:,} for each second of audio")
    return 0


def _plain(found: PlainInspection, as_json: bool) -> int:
    if as_json:
        print(json.dumps(asdict(found)).replace('"multiply_adds_per_second":', '"multiply_adds":'))
        return 0
    print_table((*HEADER, "mult-adds"), map(_row, found.layers))
    print(f"\nFile:          {found.size_bytes:,} bytes, {found.scheme}")
    for kind, ends in (("Input:", found.inputs), ("Output:", found.outputs)):
        for end in ends:
            grid = f", scale {end.scale:.6g}, zero point {end.zero_point}" * bool(end.scale)
            print(f"{kind:15}{end.name}: {end.dtype} {end.shape}{grid}")
    print(f"Ops:           {', '.join(found.ops)}")
    if found.float_ops:
        print(f"In float:      {listed(found.float_ops)}")
    print(f"Multiply-adds: {found.multiply_adds:,} for one call, at the length of its examples")
    return 0


def _row(layer: Layer) -> list[str]:
    row = [layer.name, layer.op, f"{layer.channels} {layer.dtype}", _span(layer.output_range)]
    if layer.weight_range is None:
        return row + [""] * 4
    weights = [f"k{layer.kernel} {layer.weight_dtype}", _span(layer.weight_range)]
    return [*row, *weights, f"{layer.size_bytes:,}", f"{layer.multiply_adds_per_second:,}"]


def _span(ends: tuple[float, float]) -> str:
    return f"{ends[0]:.3g}..{ends[1]:.3g}" if any(ends) else ""  # a float tensor has none
