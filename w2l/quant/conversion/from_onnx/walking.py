"""Go through an ONNX graph at one length. Each value is a constant, or a node of the float graph.

With every size known, all arithmetic on shapes and masks has constant inputs, and is simply
computed. A node has one axis more than its ONNX tensor, the float graph's batch, so the model can
move its own batch axis as it likes. The layout pass then takes the spare axis out.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from w2l.errors import InputError
from w2l.quant.conversion import naming
from w2l.quant.conversion.draft import RECURRENT, Draft, refusal
from w2l.quant.conversion.free_axes import WrongLength
from w2l.quant.conversion.from_onnx import arithmetic, files, layers, moves
from w2l.quant.conversion.graph import Node, Unsupported
from w2l.quant.layers.base import every_op

TRANSLATIONS = arithmetic.TRANSLATIONS | layers.TRANSLATIONS | moves.TRANSLATIONS
MOST_VALUES = 2**28  # in a constant that the file computes
CAUSES = {
    **dict.fromkeys(["LSTM", "GRU", "RNN", "Loop", "Scan"], RECURRENT),
    **dict.fromkeys(["STFT", "DFT"], "a front end; cut it off with inputs=[NAME]"),
}
CUT = "cut them off at a tensor with inputs=[NAME] or outputs=[NAME]"
QUANTIZED = re.compile(r"(?i).*quantizelinear|QLinear.*|.*Integer|MatMulNBits")
# What stands for a value after an op that could not be read, so that the others can be named too.
LOST_TENSOR, LOST_CONSTANT = object(), object()


def recurrent_ops(nodes: Iterable[onnx.NodeProto]) -> Iterator[str]:
    for node in nodes:
        if CAUSES.get(node.op_type) == RECURRENT:
            yield f"{node.name or node.output[0]} ({node.op_type}: {RECURRENT})"
        yield from recurrent_ops(x for attribute in node.attribute for x in attribute.g.node)


def _in_float32(value: Any) -> Any:
    is_float = isinstance(value, np.ndarray | np.generic) and "float" in value.dtype.name
    return np.asarray(value, np.float32) if is_float else value


def weights_of(graph: onnx.GraphProto) -> dict[str, np.ndarray]:
    try:
        return {x.name: _in_float32(onnx.numpy_helper.to_array(x)) for x in graph.initializer}
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(files.DAMAGED) from error


class OnnxReader(Draft):
    def __init__(self, opset: int, weights: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        self.opset = opset
        self.values: dict[str, Any] = {"": None, **weights}
        self.faults: dict[str, list[str]] = defaultdict(list)  # the ops, by what is wrong
        self.outputs = 1  # of the op that is being read

    def source(self, name: str, shape: Sequence[int]) -> Node:
        self.name = self.unique(naming.for_keras(name)) if name != "input" else name
        node = Node(None, self.name, (), (None, *shape))
        self.name = _plain(name)
        self.values[name] = self.rearranged(node, [0, None, *range(1, len(node.shape))])
        return node

    def results(self, nodes: Iterable[onnx.NodeProto], ends: Sequence[str]) -> dict[str, Node]:
        """The ends that depend on the data. The others only tell its length."""
        self._walk(nodes)
        if self.faults:
            raise refusal(
                [
                    f"{names[0]}{f' and {len(names) - 1} more' * bool(names[1:])} ({cause})"
                    for cause, names in self.faults.items()
                ],
                CUT,
            )
        results = {}
        for name in (name for name in ends if isinstance(self.values.get(name), Node)):
            y, self.name = self.values[name], _plain(name)
            has_batch = len(y.shape) > 2 and y.shape[1] == 1
            order = [0, *range(1 + has_batch, len(y.shape))]
            results[name] = self.rearranged(y, order if order[1:] else [0, None])
        if not results:
            raise InputError("no output of the model depends on its input; check the cut")
        return results

    def _walk(self, nodes: Iterable[onnx.NodeProto]) -> None:
        for node in nodes:
            if missing := [name for name in node.input if name not in self.values]:
                raise InputError(f"nothing gives {missing[0]}: the file is {files.DAMAGED}")
            self.name, self.origin = _names(node)
            self.outputs, given = len(node.output), [self.values[name] for name in node.input]
            try:
                made = self._translated(node, given)
            except Unsupported as fault:
                cause = ": ".join(filter(None, [node.op_type, str(fault)]))
                self.faults[cause].append(node.name or node.output[0])
                made = [LOST_TENSOR] * self.outputs
            except InputError:
                raise
            except (ValueError, TypeError, LookupError, RuntimeError, AttributeError) as error:
                cause = f"{node.op_type}: {files.first_line(error)}"
                raise WrongLength(
                    f"cannot read {node.name or self.name} ({cause}); if its exporter fixed the "
                    "length, export it again with dynamo=True and dynamic_shapes"
                ) from error
            made = made if isinstance(made, list) else [made]
            self.values |= {k: x for k, x in zip(node.output, made, strict=False) if k}

    def _translated(self, node: onnx.NodeProto, given: list[Any]) -> Any:
        kind, options = node.op_type, _attributes(node)
        if QUANTIZED.fullmatch(kind):
            raise InputError(f"the model is quantized already ({kind}); pass its float form")
        if node.domain not in ("", "ai.onnx"):
            raise Unsupported(f"from {node.domain}; export the model without optimising it")
        if kind in CAUSES or kind.startswith("Random"):
            raise Unsupported(CAUSES.get(kind, "it is random; export the model in eval mode"))
        lost = [x for x in given if x is LOST_TENSOR or x is LOST_CONSTANT]
        on_data = any(isinstance(x, Node) or x is LOST_TENSOR for x in given)
        translate = TRANSLATIONS.get(kind) or _by_its_own_class(kind)
        if on_data and not translate:
            raise Unsupported("")
        if lost:
            gives_data = (on_data or kind == "If") and kind not in ("Shape", "Size", "IsNaN")
            return [LOST_TENSOR if gives_data else LOST_CONSTANT] * self.outputs
        if kind == "If":
            branch = options["then_branch" if given[0].all() else "else_branch"]
            self.values |= weights_of(branch)
            self._walk(branch.node)
            return [self.values[end.name] for end in branch.output]
        if not on_data:
            return self._computed(node, given)
        if kind not in ("Softmax", "Cast", "Shape", "Where", "Add"):
            given = [x.spelt_out(self) if isinstance(x, arithmetic.Causal) else x for x in given]
        return translate(self, *given, **options)

    def _computed(self, node: onnx.NodeProto, given: list[Any]) -> list[Any]:
        size = 0.0
        if node.op_type in ("ConstantOfShape", "Expand", "Tile"):
            size = math.prod(given[-1].tolist()) * (given[0].size if node.op_type == "Tile" else 1)
        elif node.op_type == "Range":
            size = float((given[1] - given[0]) / given[2])
        if max(size, *(np.size(x) for x in [0, *given])) > MOST_VALUES:
            raise Unsupported(f"it makes a constant of over {MOST_VALUES:,} values")
        feeds = dict(zip(node.input, given, strict=True))
        reads, writes = (
            [*map(onnx.helper.make_empty_tensor_value_info, x)] for x in (feeds, node.output)
        )
        graph = onnx.helper.make_graph([node], "one", reads, writes)  # alone it has no opset
        with np.errstate(all="ignore"):
            made = ReferenceEvaluator(graph, opsets={"": self.opset}).run(None, feeds)
        return [np.asarray(_in_float32(x)) for x in made]


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    values = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    return {key: x.decode() if isinstance(x, bytes) else x for key, x in values.items()}


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[-100:] or "op"


def _names(node: onnx.NodeProto) -> tuple[str, tuple[str, ...]]:
    """A name for the layer, and all that `keep_float` may call it: its PyTorch modules too."""
    own = node.name or node.output[0]
    notes = {entry.key: entry.value for entry in node.metadata_props}
    if scopes := re.findall(r"'([\w.]+)'", notes.get("pkg.torch.onnx.name_scopes", ""))[:-1]:
        return _plain(scopes[-1]), (own, *scopes)
    parts = own.strip("/").split("/")[:-1]
    return _plain(own), (own, *(".".join(parts[: n + 1]) for n in range(len(parts))))


def _by_its_own_class(kind: str) -> Any:
    """An op whose class in `layers/` lists this ONNX name."""
    for op in every_op():
        if kind in op.onnx_names:
            ours = {theirs: name for name, theirs in op.onnx_names[kind].items()}
            return lambda reader, x, op=op, ours=ours, **options: reader.add(
                op, x, **{ours[key]: value for key, value in options.items() if key in ours}
            )
    return None
