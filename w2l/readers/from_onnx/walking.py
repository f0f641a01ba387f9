"""Go through an ONNX graph, and hand each op to its translation."""

import functools
import inspect
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from w2l.errors import InputError
from w2l.graph.draft import numbers
from w2l.graph.recording import MOST_VALUES, Unsupported, as_value, is_constant
from w2l.graph.records import Origin
from w2l.readers.from_onnx import arithmetic, files, layers, moves, recurrent  # noqa: F401
from w2l.readers.from_onnx.table import TRANSLATIONS
from w2l.readers.source import LOOP, LOST, Reading

CAUSES = {
    **dict.fromkeys(["Loop", "Scan"], LOOP),
    **dict.fromkeys(["STFT", "DFT"], "a front end; cut it off with inputs=[NAME]"),
}
CUT = "cut them off at a tensor with inputs=[NAME] or outputs=[NAME]"
QUANTIZED = re.compile(r"(?i).*quantizelinear|QLinear.*|.*Integer|MatMulNBits")


class Walk:
    def __init__(self, reading: Reading, opset: int, folder: Path, needed: set[str]) -> None:
        self.reading, self.opset, self.folder, self.needed = reading, opset, folder, needed
        reading.values[""] = None  # an input that is left out

    def over(self, nodes: Iterable[onnx.NodeProto]) -> None:
        values = self.reading.values
        for node in nodes:
            if missing := [name for name in node.input if name not in values]:
                raise InputError(f"nothing gives {missing[0]}: the file is {files.DAMAGED}")
            self.reading.draft.origin = _origin(node)
            outputs = [name for name in node.output if name]
            with self.reading.op(node.name or outputs[0], node.op_type, outputs):
                made = self._translated(node, [values[name] for name in node.input])
                made = made if isinstance(made, list) else [made]
                for name in self.needed.intersection(node.output[len(made) :]):
                    raise Unsupported(f"its output {name}")
                values |= {name: x for name, x in zip(node.output, made, strict=False) if name}

    def _translated(self, node: onnx.NodeProto, given: list[Any]) -> Any:
        kind, options = node.op_type, _attributes(node)
        if QUANTIZED.fullmatch(kind):
            raise InputError(f"the model is quantized already ({kind}); pass its float form")
        if node.domain not in ("", "ai.onnx"):
            raise Unsupported(f"from {node.domain}; export the model without optimising it")
        if kind in CAUSES or kind.startswith(("Random", "Bernoulli", "Multinomial")):
            raise Unsupported(CAUSES.get(kind, "it is random; export the model in eval mode"))
        self._check_version(kind)
        constant = all(x is None or is_constant(x) for x in given)
        if not (kind in TRANSLATIONS or kind == "If" or constant):
            raise Unsupported("")
        if any(x is LOST for x in given):
            return [LOST] * len(node.output)
        if kind == "If":
            branch = options["then_branch" if numbers(given[0])[0] else "else_branch"]
            self.reading.values |= files.weights_of(branch, self.folder)
            self.over(branch.node)
            return [self.reading.values[end.name] for end in branch.output]
        if kind not in TRANSLATIONS or (constant and kind in ("Conv", "Softmax", "Resize")):
            return self._computed(node, given)
        known, takes_more = _options_of(kind)
        for name in options.keys() - known if not takes_more else ():
            raise Unsupported(f"w2l does not know its option {name}")
        context = {"opset": self.opset, "outputs": len(node.output)}
        options |= {name: value for name, value in context.items() if name in known}
        return TRANSLATIONS[kind](self.reading.draft, *given, **options)

    def _check_version(self, kind: str) -> None:
        """An opset that this reader has not seen may have changed what the op means."""
        if self.opset > files.OPSETS[-1]:
            raise Unsupported(f"opset {self.opset}, and w2l knows up to {files.OPSETS[-1]}")
        is_old = self.opset < files.OPSETS[0] and onnx.defs.has(kind)
        if is_old and onnx.defs.get_schema(kind, files.OPSETS[0]).since_version > self.opset:
            raise Unsupported(f"opset {self.opset}; export with {files.OPSETS[0]} or later")

    def _computed(self, node: onnx.NodeProto, given: list[Any]) -> list[Any]:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            node.attribute[0].t.name = "value"
            holder = onnx.GraphProto(initializer=[node.attribute[0].t])
            return [*files.weights_of(holder, self.folder).values()]
        if math.prod(max(np.size(x), 1) for x in given) > MOST_VALUES * 16:
            raise Unsupported("it makes too large a constant")
        feeds = dict(zip(node.input, given, strict=True))
        reads, writes = (
            [*map(onnx.helper.make_empty_tensor_value_info, x)] for x in (feeds, node.output)
        )
        graph = onnx.helper.make_graph([node], "one", reads, writes)  # alone it has no opset
        try:
            with np.errstate(all="ignore"):
                made = ReferenceEvaluator(graph, opsets={"": self.opset}).run(None, feeds)
        except RuntimeError as error:
            raise Unsupported("") from error
        return list(map(as_value, made))


@functools.cache
def _options_of(kind: str) -> tuple[set[str], bool]:
    """The options that its translation names, and whether it checks any others itself."""
    every = inspect.signature(TRANSLATIONS[kind]).parameters.values()
    named = {each.name for each in every if each.kind is each.KEYWORD_ONLY}
    return named, any(each.kind is each.VAR_KEYWORD for each in every)


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    values = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    return {key: x.decode() if isinstance(x, bytes) else x for key, x in values.items()}


def plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[-100:] or "op"


def _origin(node: onnx.NodeProto) -> Origin:
    """PyTorch's exporters each have their way to say which modules an op comes from."""
    own = node.name or node.output[0]
    notes = {entry.key: entry.value for entry in node.metadata_props}
    if scopes := re.findall(r"'([\w.]+)'", notes.get("pkg.torch.onnx.name_scopes", ""))[:-1]:
        return Origin(plain(scopes[-1]), (own, *scopes))
    parts = own.strip("/").split("/")[:-1]
    return Origin(plain(own), (own, *(".".join(parts[: n + 1]) for n in range(len(parts)))))
