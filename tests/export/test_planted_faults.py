"""Whichever op of a file is wrong, and whatever kind of file it is, export writes nothing."""

import copy

import keras
import numpy as np
import pytest
from keras import layers as L
from keras import ops

from tests.quant.files import noise, run_file
from tests.quant.stock_models import as_if_trained
from w2l import quant
from w2l.errors import InputError
from w2l.export import export_model, keras_model, parity
from w2l.runtime.model.file import op_name
from w2l.targets import micro
from w2l.targets.remote import RemoteInterpreter

X = noise(8, 12, 4)


def with_tail(tail):
    inputs = keras.Input([None, 4])
    x = L.Dense(6, name="last")(L.Dense(7, "relu")(L.Conv1D(8, 3)(inputs)))
    return as_if_trained(keras.Model(inputs, tail(x)[..., ::-1][..., 1:]))


KINDS = {
    "u8": ("u8", ops.tanh),
    "w4": ("w4", L.Dense(6)),
    "w2": ("w2", L.Dense(6)),
    "mean": ("int8", lambda x: ops.mean(x, 1)),
    "softmax": ("u8", ops.softmax),
    "float stretch": ("u8", L.LayerNormalization()),
    "w8a8": ("w8a8", ops.silu),
}


def spoil(file, operator):
    """Change a constant that the op reads, if it has one that can be changed safely."""
    graph, kind = file.subgraphs[0], op_name(file, operator)
    if kind == "STRIDED_SLICE":
        operator.builtinOptions = options = copy.copy(operator.builtinOptions)
        begin, end, step = (file.buffers[graph.tensors[i].buffer] for i in operator.inputs[1:])
        if step.data.view(np.int32)[-1] < 0:
            step.data = np.abs(step.data.view(np.int32)).view(np.uint8)
        else:
            begin.data, end.data = (np.int32([0, 0, 0, n]).view(np.uint8) for n in (0, -1))
            options.endMask &= 7
        return True
    buffer = file.buffers[
        graph.tensors[operator.inputs[-1 if kind == "MUL" else 1 % len(operator.inputs)]].buffer
    ]
    if kind == "MUL" and buffer.data is not None and graph.tensors[operator.inputs[-1]].type == 0:
        buffer.data = (buffer.data.view(np.float32) * 0.9).view(np.uint8)
        return True
    if kind in ("CONV_2D", "FULLY_CONNECTED", "MUL") and buffer.data is not None:
        before, buffer.data = buffer.data, np.roll(buffer.data, 4)
        return np.abs(before.astype(int) - buffer.data).max() > 0
    return False


@pytest.mark.parametrize(
    "kind",
    [pytest.param(k, marks=[] if k in ("w4", "mean") else [pytest.mark.slow]) for k in KINDS],
)
@pytest.mark.filterwarnings("ignore:the quantized model keeps")
def test_a_fault_in_any_op_is_caught(kind, monkeypatch, tmp_path):
    scheme, tail = KINDS[kind]
    quantized, pack, caught = quant.quantize(with_tail(tail), X, scheme), keras_model.pack, 0
    count = len(parity.unpack(export_model(quantized, X).content).subgraphs[0].operators)
    for number in range(count):

        def faulty(file, number=number):
            if not spoil(file, file.subgraphs[0].operators[number]):
                raise LookupError
            return pack(file)

        monkeypatch.setattr(keras_model, "pack", faulty)
        with pytest.raises((parity.Mismatch, LookupError)) as found:
            export_model(quantized, X[:1], tmp_path / "m.tflite")
        caught += found.type is parity.Mismatch
    assert caught >= 5 and not list(tmp_path.iterdir())


def test_a_cast_after_the_last_layer_is_refused():
    inner = quant.quantize(with_tail(L.Dense(6)), X, "w4")
    model = keras.Model(inner.input, ops.cast(ops.cast(inner.output, "int32"), "float32"))
    with pytest.raises(InputError, match="casts to int32"):
        export_model(model, X)


ON_MICRO = {
    "same pooling": L.AveragePooling1D(4, 1, "same"),
    "gates": lambda x: ops.tanh(ops.glu(x)) - ops.silu(x[..., :3]) * ops.hard_silu(x[..., 3:]),
    "means": lambda x: ops.log_softmax(x - ops.mean(x, 1, keepdims=True) * ops.max(x, 2, True)),
    "groups and transposes": lambda x: L.Conv1DTranspose(3, 3, 2)(L.Conv1D(4, 3, groups=2)(x)),
    "norm and attention": lambda x: L.MultiHeadAttention(2, 3)(x, L.LayerNormalization()(x)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ON_MICRO)
def test_what_is_written_for_micro_is_right_there(name):
    pytest.importorskip("tflite_micro")
    quantized = quant.quantize(with_tail(ON_MICRO[name]), X, "int8")
    file = export_model(quantized, X, micro=True)
    tensors = (graph := parity.unpack(file.content).subgraphs[0]).tensors
    with RemoteInterpreter(micro.environment(), file.content) as interpreter:
        (found,) = interpreter([parity.stored(X[:1], tensors[graph.inputs[0]])])
    expected = parity.stored(run_file(file.content, X[0])[0], tensors[graph.outputs[0]])
    assert np.abs(found.astype(int) - expected).mean() < 1 < np.std(found) / 5


def test_what_micro_would_get_wrong_is_refused_with_the_reason():
    with pytest.raises(InputError, match="since it has no GELU"):
        export_model(quant.quantize(with_tail(ops.gelu), X, "int8"), X, micro=True)
    first, weights = quant.FakeQuant(), quant.FakeQuant(per_channel=True)
    dense = quant.QuantDense(
        3, input_quant=first, weight_quant=weights, output_quant=quant.FakeQuant()
    )
    gate = quant.QuantSigmoid(input_quant=dense.output_quant, output_quant=quant.FakeQuant())
    model = keras.Sequential([first, dense, gate])
    assert export_model(model, X).inexact_ops == ("LOGISTIC",)
    with pytest.raises(InputError, match="LOGISTIC has a fixed output range"):
        export_model(model, X, micro=True)
