"""Rounded weights in a float graph. XNNPACK quantizes each frame that they multiply as it runs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from w2l.graph import kernels
from w2l.graph.cells import step_graph
from w2l.graph.draft import Draft
from w2l.graph.recording import Value
from w2l.graph.records import Graph, Op, Tensor
from w2l.graph.simplifying import rewritten
from w2l.graph.spelling import Speller, arranged, window_of
from w2l.graph.windows import Sliding
from w2l.graph.writer import PACKED_BITS

MOST_TAPS = 32  # that a convolution's input is stacked for


@dataclass(frozen=True, eq=False)
class Codes:
    """Stands in the place of a kernel [inputs, filters]: `scale * codes + offset`, by filter."""

    codes: np.ndarray
    scale: np.ndarray
    offset: np.ndarray | None = None
    bits: int = 8

    @classmethod
    def nearest(cls, kernel: np.ndarray) -> "Codes":
        scale = np.maximum(np.abs(kernel).max(axis=0), np.float32(1e-20)) / np.float32(127)
        return cls(np.rint(kernel / scale).astype(np.int8), scale)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    @property
    def size(self) -> int:
        return self.codes.size

    def __getitem__(self, part: Any) -> "Codes":
        """Some of its filters."""
        offset = None if self.offset is None else self.offset[part]
        return Codes(self.codes[part], self.scale[part], offset, self.bits)

    def __len__(self) -> int:
        return len(self.codes)


def with_stacked_taps(graph: Graph) -> Graph:
    """A convolution as a dense layer over its taps, side by side.

    Given floats, LiteRT's CONV_2D quantizes all frames on one grid, and the quiet ones are lost.
    Its FULLY_CONNECTED gives each frame a grid of its own.
    """

    def change(draft: Draft, op: Op, inputs: list[Value]) -> Value | None:
        if op.kind != "conv" or op.options["groups"] > 1:
            return None
        (x,), how = inputs, op.options
        axes = list(map(Sliding, how["size"], how["strides"], how["dilation"]))
        busy = [(axis, row) for axis, row in enumerate(axes, 1) if row != Sliding()]
        if len(busy) > 1 or any(row.taps > MOST_TAPS or x.shape[-1] == 1 for _, row in busy):
            return None  # on a waveform, 8 bits are too few for the samples of a window
        for axis, row in busy:
            padded = row.same(x.shape[axis]) if how["padding"] == "same" else row
            x = draft.padded(x, {axis: (padded.before, padded.after)})
            starts = range(0, row.reach, row.dilation)
            parts = [(start, start + 1 - row.reach or None, row.stride) for start in starts]
            x = draft.op(
                "join", *(draft.sliced(x, {axis: part}) for part in parts), axis=x.ndim - 1
            )
        return draft.op("dense", x, **{key: how[key] for key in ("kernel", "gain", "bias")})

    return rewritten(graph, change)


class DynamicSpeller(Speller):
    def _dense(self, op: Op, x: Tensor, kernel: Any, gain: Any, bias: Any) -> Tensor:
        if not isinstance(kernel, Codes):
            return super()._dense(op, x, kernel, gain, bias)
        dtype, codes, wide = f"int{kernel.bits}", kernel.codes.T, x
        if spare := -len(kernel) % (
            8 // PACKED_BITS.get(dtype, 8)
        ):  # a row must fill its last byte
            codes = np.pad(codes, [(0, 0), (0, spare)])
            amounts = [(0, 0)] * (x.ndim - 1) + [(0, spare)]
            output = x.but(shape=(*x.shape[:-1], codes.shape[1]))
            wide = self._pad(op.but(output=output), x, amounts, 0)
        weights = Tensor(f"{self.name}.weights", codes.shape, kernel.scale, 0, dtype, codes)
        y = self.fully_connected(wide, weights, bias, asymmetricQuantizeInputs=True)
        self.made_by[y] = self.made_by[y].but(version=14 if kernel.bits == 2 else 12)
        if kernel.offset is None:
            return y
        # LiteRT wants a zero point of 0, so each filter's offset gets a product of its own.
        total = self.reduced("sum", x, [x.ndim - 1])
        return self.each("add", y, self.each("mul", total, kernel.offset))

    def _recurrent(
        self, op: Op, *given: Tensor, kernel: Any, gain: Any, bias: Any, **how: Any
    ) -> Tensor:
        def filled(inner: Op) -> Op:
            weights, columns = (
                {"kernel": kernel, "gain": gain, "bias": bias},
                inner.options.get("columns"),
            )
            options = (
                {k: x[..., slice(*columns)] for k, x in weights.items()}
                if columns
                else inner.options
            )
            return inner.but(options=options, origin=op.origin)

        step = step_graph(given[0].shape[0], given[0].shape[-1], given[1].shape[-1], **how)
        step = spelt(Graph(step.inputs, tuple(map(filled, step.ops)), step.outputs))
        states = self.kernel(kernels.RECURRENT, given, op.output.shape, step=step)
        return self.then(self.made_by[states].but(inexact=isinstance(kernel, Codes)))

    def _conv(self, op: Op, x: Tensor, kernel: Any, gain: Any, bias: Any, **how: Any) -> Tensor:
        """It computes in float. Only its file is smaller."""
        if not isinstance(kernel, Codes):
            return super()._conv(op, x, kernel, gain, bias, **how)
        depthwise = how["groups"] == x.shape[-1] > 1
        codes = arranged(kernel.codes, window_of(**how), depthwise)
        stored = Tensor(f"{self.name}.weights", codes.shape, kernel.scale, 0, "int8", codes)
        stored = stored.but(axis=3 * depthwise)
        weights = self.then(
            Op(kernels.DEQUANTIZE, (stored,), stored.as_float(self.next_name()), version=5)
        )
        return self.convolved(op, x, weights, bias)


def with_codes(op: Op, codes: Codes, bias: Any = None) -> Op:
    """`codes` stand for the kernel times its gain."""
    bias = op.options["bias"] if bias is None else bias
    return op.but(options={**op.options, "kernel": codes, "gain": np.ones_like(bias), "bias": bias})


def at_eight_bits(op: Op) -> Op:
    return with_codes(op, Codes.nearest(op.options["kernel"] * op.options["gain"]))


def spelt(graph: Graph) -> Graph:
    """A float graph, whether or not its weights are rounded, in TFLite's kernels."""
    return DynamicSpeller(graph.inputs.values()).graph(graph)
