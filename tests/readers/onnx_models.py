"""Write small ONNX models by hand: `m.Add(x, 1.0)` adds a node, and gives its output's name."""

import numpy as np
import pytest

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")


class Model:
    def __init__(self, opset=20, seed=0):
        self.nodes, self.weights, self.inputs = [], [], []
        self.opset, self.rng = opset, np.random.default_rng(seed)

    def input(self, name, shape, dtype=np.float32):
        kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(onnx.helper.make_tensor_value_info(name, kind, shape))
        return name

    def constant(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.weights.append(onnx.numpy_helper.from_array(array, f"c{len(self.weights)}"))
        return self.weights[-1].name

    def __getattr__(self, kind):
        def add(*inputs, outputs=1, **options):
            names = [f"{kind}{len(self.nodes)}_{number}" for number in range(outputs)]
            given = list(map(self.constant, inputs))
            self.nodes.append(onnx.helper.make_node(kind, given, names, **options))
            return names if outputs > 1 else names[0]

        return add

    def dense(self, x, inputs, units):
        kernel = self.rng.normal(size=(inputs, units)) / inputs**0.5
        return self.Add(self.MatMul(x, kernel), self.rng.normal(0, 0.1, units))

    def length(self, x, axis=1):
        return self.Gather(self.Shape(x), axis)

    def row(self, *sizes):
        return self.Concat(*(self.Unsqueeze(size, [0]) for size in sizes), axis=0)

    def save(self, path, *outputs):
        ends = [onnx.helper.make_tensor_value_info(name, 1, None) for name in outputs]
        graph = onnx.helper.make_graph(self.nodes, "test", self.inputs, ends, self.weights)
        opsets = [onnx.helper.make_opsetid("", self.opset)]
        onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
        return path


def original(path, *inputs):
    session = onnxruntime.InferenceSession(path)
    feeds = zip(session.get_inputs(), inputs, strict=True)
    return session.run(None, {port.name: value for port, value in feeds})
