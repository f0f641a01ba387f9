"""The conformance cases of the `onnx` package, for the ops that w2l claims.

The first float input is the data, and the other inputs become constants of the model.
"""

import warnings

import numpy as np
import pytest

from w2l.errors import InputError
from w2l.graph.records import has_batch
from w2l.readers.checking import check
from w2l.readers.float_file import outputs_of
from w2l.readers.reading import source_of, translate

onnx = pytest.importorskip("onnx")


def cases():
    from onnx.backend.test.case.node import collect_testcases

    from w2l.readers.from_onnx.walking import TRANSLATIONS

    with warnings.catch_warnings(action="ignore"):
        every = collect_testcases(None)
    for case in (case for case in every if case.model and len(case.model.graph.node) == 1):
        inputs, outputs = case.data_sets[0]
        arrays = all(isinstance(x, np.ndarray | np.generic) for x in (*inputs, *outputs))
        floats = [n for n, x in enumerate(inputs) if arrays and x.dtype == np.float32]
        if floats and case.model.graph.node[0].op_type in TRANSLATIONS and inputs[floats[0]].size:
            yield case, floats[0]


def as_a_model(case, data, path):
    """An output that holds no floats is cast to them, so that a file can give it."""
    model, (inputs, outputs) = onnx.ModelProto(), case.data_sets[0]
    model.CopyFrom(case.model)
    for number, (port, x) in enumerate(zip(model.graph.input, inputs, strict=True)):
        if number != data:
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(x), port.name))
    for port, y in zip(model.graph.output, outputs, strict=True):
        if y.dtype != np.float32:
            cast = onnx.helper.make_node("Cast", [port.name], [f"{port.name}_f"], to=1)
            model.graph.node.append(cast)
            port.name += "_f"
    onnx.save(model, path)
    return path


def outcome(case, data, path):
    inputs, expected = case.data_sets[0]
    x, node = np.asarray(inputs[data]), case.model.graph.node[0]
    row = (x[0] if has_batch(x.shape) else x,)
    try:
        translation = translate(source_of(as_a_model(case, data, path)), [[row[0].shape]])
        check(translation, row)
    except InputError as error:
        if "no output of the model depends on its input" in str(error):
            return "needs no file"
        return "refused" if f"({node.op_type}: " in str(error) else f"unclear: {error}"
    (found,) = outputs_of(translation.graph, [row])
    for wanted, got in zip(expected, found, strict=False):
        if got.shape != wanted.shape or not np.allclose(got, wanted, 2e-3, 1e-4, equal_nan=True):
            return "wrong"
    return "right"


@pytest.mark.slow
def test_each_case_is_right_or_refused_with_its_op_and_option(tmp_path):
    found = {case.name: outcome(case, data, tmp_path / "m.onnx") for case, data in cases()}
    fine = ("right", "refused", "needs no file")
    assert not {name: result for name, result in found.items() if result not in fine}
    assert sum(result == "right" for result in found.values()) > 0.8 * len(found) > 400
