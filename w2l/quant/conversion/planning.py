"""From a float graph to a plan: the layer that computes each op. What has no layer of its own, or
does not fit that layer, becomes a `FloatOps`."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from w2l.graph.front_end import before_logarithms
from w2l.graph.recording import follows_length
from w2l.graph.records import Graph, Op, Tensor, has_batch
from w2l.graph.shortcuts import MOVES, SHUT
from w2l.quant.conversion.folding import fused
from w2l.quant.conversion.integer_forms import with_integer_forms
from w2l.quant.conversion.plan import Node, Plan, make
from w2l.quant.layers import activations, arithmetic, attention, functions, moves, pooling
from w2l.quant.layers.concatenate import QuantConcatenate
from w2l.quant.layers.constant import QuantConstant
from w2l.quant.layers.conv1d import QuantConv1D
from w2l.quant.layers.conv2d import QuantConv2D
from w2l.quant.layers.dense import QuantDense
from w2l.quant.layers.fake_quant import FakeQuant
from w2l.quant.layers.float_ops import FloatOps, described, in_keras
from w2l.quant.layers.gates import QuantSwish
from w2l.quant.layers.norm import FloatNorm
from w2l.quant.layers.penalties import Unfolded, UnfoldedConstraint
from w2l.quant.layers.recurrent import FloatRecurrent
from w2l.quant.layers.rescaling import QuantRescaling
from w2l.readers.float_file import data_in
from w2l.readers.from_keras.ends import for_keras

PLAIN: dict[str, type] = {
    "sigmoid": functions.QuantSigmoid,
    "tanh": functions.QuantTanh,
    "hard_swish": functions.QuantHardSwish,
    "gelu": functions.QuantGELU,
    "swish": QuantSwish,
    "softmax": attention.QuantSoftmax,
    "log_softmax": attention.QuantLogSoftmax,
}
ARITHMETIC = {"add": arithmetic.QuantAdd, "sub": arithmetic.QuantSubtract}
ARITHMETIC["mul"] = arithmetic.QuantMultiply
MOST_AXES = 5  # of a quantized layer's tensors, with the batch

Choice = tuple[Any, dict[str, Any], dict[str, np.ndarray]] | None  # a class, options and weights


def plan(graph: Graph) -> Plan:
    graph = with_integer_forms(graph)
    planner = _Planner(graph)
    for op in graph.ops:
        if op.output.is_float:
            planner.add(op)
    ends = ([planner.nodes[x] for x in each.values()] for each in (graph.inputs, graph.outputs))
    bare = [
        name
        for name, x in (*graph.inputs.items(), *graph.outputs.items())
        if not has_batch(x.shape)
    ]
    inputs, outputs = map(tuple, ends)
    return fused(Plan(inputs, outputs, tuple(graph.outputs), frozenset(bare)))


class _Planner:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.data = graph, data_in(graph)
        self.made_by = {op.output: op for op in graph.ops}
        self.unrounded = before_logarithms(graph)
        self.nodes = {
            x: Node(None, for_keras(key), (), in_keras(x.shape), in_float=x in self.unrounded)
            for key, x in graph.inputs.items()
        }
        self.statistics: set[Tensor] = set()  # a norm's, and what it makes of them
        self.masked: set[Tensor] = set()
        self.uses = Counter(
            (id(op.origin.layer), op.origin.name) for op in graph.ops if "kernel" in op.options
        )

    def add(self, op: Op) -> None:
        choice = self._choice(op) if self._fits_a_layer(op) else None
        if choice is None:
            node = self._float_ops(op)
        else:
            kind, options, weights = choice
            is_move = kind.__module__ == moves.__name__ or op.kind in ("reshape", "max_pool")
            name = op.origin.name
            name += f"_{op.kind}" * (
                is_move
                and not isinstance(op.origin.layer, keras.Layer)
                or op.kind in ("axes", "pad", "slice")
            )
            node = Node(kind, name, self._operands(op), in_keras(op.output.shape), options, weights)
        layer = op.options.get("layer")
        self.nodes[op.output] = node.but(
            origin=(*op.origin.within, op.origin.name),
            in_float=self._must_be_float(op) or op.output in self.unrounded,
            placed=layer if isinstance(layer, FakeQuant) else None,
            shared="kernel" in op.options and self._is_shared(op),
        )

    def _is_shared(self, op: Op) -> bool:
        layer = op.origin.layer
        return hasattr(layer, "use_bias") and self.uses[id(layer), op.origin.name] > 1

    def _must_be_float(self, op: Op) -> bool:
        """A norm loses too much in integers, however it is spelt, and no range can hold a mask."""
        linear = op.kind in ("scale", "mul", "div", "add", "sub", "axes", "reshape")
        reads = [x in self.statistics for x in op.inputs if x in self.data]
        is_residual = op.kind in ("add", "sub") and not all(reads)
        if op.kind in ("norm", "sqrt", "rsqrt") or (linear and any(reads) and not is_residual):
            self.statistics.add(op.output)
        if (
            op.kind == "join"
            and any(map(_may_be_empty, op.inputs))
            and not _may_be_empty(op.output)
        ):
            return True  # the integer kernels take no empty tensor
        low = any(self._least(x) <= SHUT for x in op.inputs if x not in self.data)
        if (op.kind in ("add", "where") and low) or (
            op.kind != "softmax" and self.masked & {*op.inputs}
        ):
            self.masked.add(op.output)
        return op.output in self.statistics or bool(self.masked & {op.output, *op.inputs})

    def _least(self, x: Tensor) -> float:
        """Of the constants that a tensor is made from."""
        if x.data is not None:
            return float(x.data.min(initial=0))
        return min(map(self._least, self.made_by[x].inputs), default=0) if x.is_float else 0

    def _fits_a_layer(self, op: Op) -> bool:
        tensors = (*op.inputs, op.output)
        plain = all(x.is_float and 2 <= len(in_keras(x.shape)) <= MOST_AXES for x in tensors)
        return (
            plain
            and op.output in self.data
            and (op.kind == "reshape" or not follows_length(op.options))
        )

    def _operands(self, op: Op) -> tuple[Node, ...]:
        """With a constant as a layer, and each with as many axes as the result where they meet."""
        if op.kind == "recurrent":
            return tuple(self.nodes[x] for x in op.inputs if x.data is None)
        if op.kind not in (*ARITHMETIC, "join"):
            return (self.nodes[op.inputs[0]],)
        rank, like = len(in_keras(op.output.shape)), next(x for x in op.inputs if x in self.data)

        def operand(x: Tensor) -> Node:
            if x.data is not None:
                values = x.data.reshape(((1,) * rank + x.shape)[x.ndim + 1 :])
                node = make(
                    QuantConstant,
                    f"{op.origin.name}_constant",
                    self.nodes[like],
                    weights={"kernel": values},
                    shape=values.shape,
                )
                return node.but(origin=(*op.origin.within, op.origin.name))
            node = self.nodes[x]
            order = [0, *[None] * (rank - len(node.shape)), *range(1, len(node.shape))]
            return (
                make(moves.Rearrange, f"{node.name}_axes", node, order=order)
                if None in order
                else node
            )

        return tuple(map(operand, op.inputs))

    def _float_ops(self, op: Op) -> Node:
        """With all the whole numbers and truth values that it reads, which no layer hands on."""
        steps, pending = {op}, [op]
        while pending:
            below = {
                self.made_by[x]
                for x in pending.pop().inputs
                if x in self.made_by and not x.is_float
            }
            pending += below - steps
            steps |= below
        ordered = tuple(each for each in self.graph.ops if each in steps)
        values = [*dict.fromkeys(x for each in ordered for x in each.inputs if x in self.nodes)]
        on_length = any(follows_length(each.options) for each in ordered)
        on_length |= any(len(x.free) > 1 for x in (*values, op.output))  # to reshape those
        sources = [x for x in self.graph.inputs.values() if (x.free and on_length) or not values]
        inputs = dict(enumerate([*values, *(x.but() for x in sources)]))
        program, weights = described(Graph(inputs, ordered, {"": op.output}), len(values))  # type: ignore[arg-type]
        nodes = tuple(self.nodes[x] for x in (*values, *sources))
        name = op.origin.name + f"_{op.kind}" * (op.kind in MOVES)
        return Node(FloatOps, name, nodes, in_keras(op.output.shape), {"program": program}, weights)

    def _choice(self, op: Op) -> Choice:
        if op.kind in PLAIN:
            return PLAIN[op.kind], dict(op.options), {}
        if op.kind in ARITHMETIC:
            return ARITHMETIC[op.kind], {}, {}
        x, y, choose = op.inputs[0], op.output, getattr(self, f"_{op.kind}", None)
        spare = [not has_batch(each.shape) for each in (x, y)]
        if choose is None or (op.kind not in ("axes", "reshape") and spare[0] != spare[1]):
            return None
        return choose(op, x, int(spare[0]), **op.options)

    # Each of these takes the op, its input, what to add to an axis for Keras, and the options.

    def _clip(self, op: Op, x: Tensor, shift: int, low: float, high: float) -> Choice:
        cap = None if high == math.inf else high
        return (activations.QuantReLU, {"max_value": cap}, {}) if low == 0 else None

    def _leaky_relu(self, op: Op, x: Tensor, shift: int, alpha: float) -> Choice:
        return activations.QuantLeakyReLU, {"negative_slope": alpha}, {}

    def _mark(self, op: Op, x: Tensor, shift: int, layer: Any) -> Choice:
        if isinstance(layer, FakeQuant):
            return activations.QuantReLU, {"activation": None}, {}
        kind: Any = next(k for k in type(layer).__mro__ if k.__module__.startswith("keras."))
        options = {k: v for k, v in kind.get_config(layer).items() if k != "name"}
        rank = len(in_keras(x.shape))  # an axis of size 1 may have gone
        if kind.__name__.startswith("SpatialDropout") and rank != int(kind.__name__[-2]) + 2:
            kind = keras.layers.SpatialDropout1D if rank == 3 else keras.layers.Dropout
            options = {"rate": layer.rate}
        return kind, options | {"dtype": "float32"}, {}

    def _scale(self, op: Op, x: Tensor, shift: int, gain: np.ndarray, offset: np.ndarray) -> Choice:
        gain, offset = np.broadcast_arrays(gain, offset)
        learns = isinstance(op.origin.layer, keras.layers.BatchNormalization) or hasattr(
            op.origin.layer, "gamma"
        )
        options = {"learn": True, "trainable": op.origin.layer.trainable} if learns else {}
        return QuantRescaling, options, {"kernel": gain[None], "bias": offset}

    def _norm(self, op: Op, x: Tensor, shift: int, axes: Sequence[int], **options: Any) -> Choice:
        options |= {
            "axis": _axes(x, axes, shift),
            "trainable": getattr(op.origin.layer, "trainable", True),
        }
        weights = {"kernel": np.ones((1, 1), np.float32), "bias": np.zeros(1, np.float32)}
        return (FloatNorm, options, weights) if options["axis"] else None

    def _mean(self, op: Op, x: Tensor, shift: int, axes: Sequence[int]) -> Choice:
        return pooling.QuantMean, {"axis": _axes(x, axes, shift), "keepdims": True}, {}

    def _max(self, op: Op, x: Tensor, shift: int, axes: Sequence[int]) -> Choice:
        return moves.Max, {"axes": _axes(x, axes, shift)}, {}

    def _dense(self, op: Op, x: Tensor, shift: int, kernel: Any, gain: Any, bias: Any) -> Choice:
        options = {"units": kernel.shape[1]} | _training(op)
        return QuantDense, options, {"kernel": kernel * gain, "bias": bias}

    def _conv(
        self, op: Op, x: Tensor, shift: int, kernel: Any, gain: Any, bias: Any, **how: Any
    ) -> Choice:
        options = {"filters": kernel.shape[1], "padding": how["padding"]} | _training(op)
        for ours, theirs in (
            ("size", "kernel_size"),
            ("strides",) * 2,
            ("dilation", "dilation_rate"),
        ):
            options[theirs] = list(how[ours]) if x.ndim == 4 else how[ours][0]
        if (
            how["groups"] > 1
            or hasattr(op.origin.layer, "depth_multiplier")
            and _part(op) == "depthwise"
        ):
            options |= (
                {"depthwise": True} if how["groups"] == x.shape[-1] else {"groups": how["groups"]}
            )
        kind = QuantConv2D if x.ndim == 4 else QuantConv1D
        return None if shift else (kind, options, {"kernel": kernel * gain, "bias": bias})

    def _recurrent(
        self, op: Op, x: Tensor, shift: int, kernel: Any, gain: Any, bias: Any, **how: Any
    ) -> Choice:
        options = {"cell": how["cell"], "function": how["activation"], "gate": how["gate"]}
        weights, first = {"kernel": kernel * gain, "bias": bias}, op.inputs[1].data
        weights |= {} if first is None else {"start": first}
        return (
            None
            if shift
            else (FloatRecurrent, options | {"trainable": op.origin.layer.trainable}, weights)
        )

    def _max_pool(self, op: Op, x: Tensor, shift: int, size: Any, **how: Any) -> Choice:
        options = {
            "pool_size": list(size),
            "strides": list(how["strides"]),
            "padding": how["padding"],
        }
        return None if shift else (getattr(keras.layers, f"MaxPooling{len(size)}D"), options, {})

    def _average_pool(self, op: Op, x: Tensor, shift: int, size: Any, **how: Any) -> Choice:
        options = {
            "pool_size": list(size),
            "strides": list(how["strides"]),
            "padding": how["padding"],
        }
        options |= {"signed": True} if how["padding"] == "same" else {}
        return None if shift else (pooling.QuantAveragePooling, options, {})

    def _axes(self, op: Op, x: Tensor, shift: int, order: Sequence[int | None]) -> Choice:
        moved = [None if axis is None or axis + shift == 0 else axis + shift for axis in order]
        moved = [0, *moved[has_batch(op.output.shape) :]]
        only_transposes = None not in moved and len(moved) == len(in_keras(x.shape))
        return (
            (moves.Rearrange, {"order": moved}, {}) if only_transposes or len(x.free) < 2 else None
        )

    def _reshape(self, op: Op, x: Tensor, shift: int, shape: Any) -> Choice:
        target = [-1 if size is None else size for size in in_keras(op.output.shape)[1:]]
        fits = len(op.output.free) == len(x.free) < 2
        return (keras.layers.Reshape, {"target_shape": target}, {}) if fits else None

    def _slice(self, op: Op, x: Tensor, shift: int, parts: Any) -> Choice:
        sizes = list(in_keras(op.output.shape)[1:])
        return moves.Slice, {"parts": [*map(list, parts[1 - shift :])], "sizes": sizes}, {}

    def _pad(self, op: Op, x: Tensor, shift: int, amounts: Any, value: float) -> Choice:
        return None if value else (moves.Pad, {"amounts": [*map(list, amounts[1 - shift :])]}, {})

    def _join(self, op: Op, x: Tensor, shift: int, axis: int) -> Choice:
        if any(has_batch(each.shape) == bool(shift) for each in op.inputs):
            return None
        one_grid = len(set(map(self._unmoved, op.inputs))) == 1
        return moves.Join if one_grid else QuantConcatenate, {"axis": axis + shift}, {}

    def _unmoved(self, x: Tensor) -> Any:
        """The node on whose grid it lies."""
        node = self.nodes.get(x)
        while node and node.is_a(moves.Move, keras.layers.Reshape):
            node = node.inputs[0]
        return node or x


def _axes(x: Tensor, axes: Sequence[int], shift: int) -> list[int]:
    return [axis + shift for axis in axes if axis + shift]


def _part(op: Op) -> str:
    """What the op's Keras layer calls this kernel."""
    layer = op.origin.layer
    if hasattr(layer, "pointwise_kernel") and not op.origin.name.endswith("_depthwise"):
        return "pointwise"
    return "depthwise" if hasattr(layer, "depth_multiplier") else "kernel"


def _training(op: Op) -> dict[str, Any]:
    """How the user's layer trains. Its penalties and constraints were for the unfolded weights."""
    layer, part, gain = op.origin.layer, _part(op), op.options["gain"]
    first_of_two = part == "depthwise" and hasattr(layer, "pointwise_kernel")
    own = None if first_of_two else getattr(layer, "bias", None)
    options: dict[str, Any] = {"use_bias": own is not None or bool(op.options["bias"].any())}
    if not hasattr(layer, "bias_regularizer"):
        return options | {"trainable": getattr(layer, "trainable", True)}
    options["trainable"] = layer.trainable
    options["activity_regularizer"] = None if first_of_two else layer.activity_regularizer
    kernel = (
        getattr(layer, f"{part}_kernel", None)
        if hasattr(layer, "pointwise_kernel")
        else layer.kernel
    )
    parts: dict[str, Any] = {"kernel": (part, kernel, 0.0)}
    if own is not None and np.size(own) == len(gain):
        parts["bias"] = "bias", own, op.options["bias"] - np.ravel(own) * gain
    for ours, (theirs, weights, offset) in parts.items():
        options[f"{ours}_regularizer"] = Unfolded.after(
            getattr(layer, f"{theirs}_regularizer"), gain, offset
        )
        if constraint := getattr(layer, f"{theirs}_constraint"):
            options[f"{ours}_constraint"] = UnfoldedConstraint(
                constraint, weights.shape, gain, offset
            )
    return options


def _may_be_empty(x: Tensor) -> bool:
    return any(x.shape[axis].least == 0 for axis in x.free)
