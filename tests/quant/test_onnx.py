"""Small files from both of PyTorch's exporters, against onnxruntime. onnx/make.py writes them."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.quant.files import decibels, noise, run_file
from w2l.errors import InputError
from w2l.export import export_model
from w2l.quant import Mode, compare, quantize, use_mode

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore:the quantized model keeps")

FILES = Path(__file__).parent / "onnx"
# The shape of an example, and of one whose length calibration never saw.
SHAPES = {
    "gated": ((6, 40), (6, 57)),
    "attending": ((40, 6), (23, 6)),
    "picture": ((40, 4), (64, 4)),
    "wav2vec2": ((4000,), (7001,)),
}
QUICK = ("gated_traced", "attending_dynamo", "wav2vec2_dynamo")


def theirs(path, x):
    session = onnxruntime.InferenceSession(path)
    feeds = zip(session.get_inputs(), (x[None], np.array([x.shape[-1]])), strict=False)
    outputs = session.run(None, {port.name: value for port, value in feeds})
    return [y for y in outputs if y.dtype.kind == "f"]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(path.stem, marks=[] if path.stem in QUICK else [pytest.mark.slow])
        for path in sorted(FILES.glob("*.onnx"))
    ],
)
def test_the_file_follows_onnxruntime_at_another_length(name):
    path, (seen, unseen) = FILES / f"{name}.onnx", SHAPES[name.split("_")[0]]
    x = noise(*(seen if name == "attending_traced" else unseen), seed=1)  # its length is fixed
    quantized = quantize(path, noise(16, *seen), "w8a8" if "wav" in name else "int8")
    with use_mode(quantized, Mode.FLOAT):
        in_float = quantized(x[None])
    in_float = in_float if isinstance(in_float, list | tuple) else [in_float]
    assert min(map(decibels, theirs(path, x), in_float)) > 70
    found = run_file(export_model(quantized, noise(2, *seen)).content, x)
    assert min(map(decibels, theirs(path, x), found)) > 20


def test_a_cut_float16_model_keeps_its_names(tmp_path):
    from ai_edge_litert.interpreter import Interpreter

    path = tmp_path / "m.onnx"
    nodes = [("Log", ["audio"], ["/mel"]), ("MatMul", ["/mel", "w"], ["out:0"])]
    write(path, nodes, onnx.TensorProto.FLOAT16, w=noise(4, 3).astype(np.float16))
    examples = noise(16, 9, 4)
    quantized = quantize(path, examples, inputs=["/mel"])
    assert compare(path, quantized, noise(4, 5, 4, seed=1), inputs=["/mel"]).snr_db > 25
    interpreter = Interpreter(model_content=export_model(quantized, examples[:1]).content)
    (signature,) = interpreter.get_signature_list().values()
    assert signature == {"inputs": ["/mel"], "outputs": ["out:0"]}
    with pytest.raises(InputError, match="no tensor named /mell; did you mean /mel"):
        quantize(path, examples, inputs=["/mell"])


def write(path, nodes, kind=onnx.TensorProto.FLOAT, **weights):
    helper = onnx.helper
    graph = helper.make_graph(
        [helper.make_node(*node) for node in nodes],
        "test",
        [helper.make_tensor_value_info(nodes[0][1][0], kind, [1, "time", 4])],
        [helper.make_tensor_value_info(nodes[-1][2][0], kind, None)],
        [onnx.numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def test_every_op_that_it_cannot_take_is_in_one_message(tmp_path):
    nodes = [("Atan", ["x"], ["a"]), ("Relu", ["a"], ["b"]), ("Hardmax", ["b"], ["c"])]
    with pytest.raises(InputError, match=r"Atan.*Hardmax.*outputs=\[NAME"):
        quantize(write(tmp_path / "m.onnx", nodes), noise(4, 9, 4))


def test_a_quantized_model_is_told_so(tmp_path):
    nodes = [("Relu", ["x"], ["a"]), ("DequantizeLinear", ["w", "s"], ["k"])]
    nodes.append(("MatMul", ["a", "k"], ["y"]))
    path = write(tmp_path / "m.onnx", nodes, w=np.ones((4, 2), np.int8), s=np.float32(0.1))
    with pytest.raises(InputError, match="quantized already .* its float form"):
        quantize(path, noise(4, 9, 4))


def test_a_detector_that_never_fires_asks_for_other_examples(tmp_path):
    nodes = [("MatMul", ["x", "w"], ["a"]), ("Add", ["a", "b"], ["c"]), ("Sigmoid", ["c"], ["y"])]
    path = write(tmp_path / "m.onnx", nodes, w=noise(4, 1) / 4, b=np.float32([-16]))
    with pytest.warns(UserWarning, match="add examples that make it answer"):
        quantize(path, noise(8, 9, 4), "int8")


def test_a_floor_may_follow_the_largest_value(tmp_path):
    nodes = [("MatMul", ["x", "w"], ["a"]), ("ReduceMax", ["a"], ["top"])]
    nodes += [("Squeeze", ["top"], ["one"]), ("Sub", ["one", "depth"], ["floor"])]
    nodes += [("Clip", ["a", "floor"], ["y"])]
    path = write(tmp_path / "m.onnx", nodes, w=noise(4, 6), depth=np.float32(4))
    x, examples = noise(13, 4, seed=1), noise(16, 9, 4)
    found = run_file(export_model(quantize(path, examples, "w8a8"), examples[:1]).content, x)
    assert decibels(theirs(path, x)[0], found[0]) > 25


def test_a_bad_file_gets_one_line(tmp_path):
    (folder := tmp_path / "model").mkdir()
    model = onnx.load(write(folder / "m.onnx", [("MatMul", ["x", "w"], ["y"])], w=noise(4, 300)))
    whole = model.SerializeToString()
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="w.data")
    assert quantize(folder / "m.onnx", noise(4, 9, 4)).output_shape == (None, None, 300)
    shutil.copy(folder / "w.data", tmp_path / "data")
    apart = (folder / "m.onnx").read_bytes()
    model.graph.initializer[0].dims[0] = 10**9
    for content, cause in [
        (whole[:2000], "cut short"),
        (b"<html>", "not an ONNX model"),
        (apart.replace(b"w.data", b"../dat"), "outside its folder"),
        (apart.replace(b"w.data", b"x.data"), "x.data, which is missing"),
        (model.SerializeToString(), "the limit is 2 GB"),
        (b"\x1c\0\0\0TFL3", "a TFLite file"),
    ]:
        (folder / "m.onnx").write_bytes(content)
        with pytest.raises(InputError, match=cause) as found:
            quantize(folder / "m.onnx", noise(4, 9, 4))
        assert "\n" not in str(found.value)
