import keras
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support import run_examples
from w2l.errors import InputError
from w2l.export import export_model
from w2l.quant import FakeQuant, QuantConv1D, QuantDense, quantizers
from w2l.runtime.model.network import Runner

EXAMPLES = np.random.default_rng(0).normal(size=(20, 16, 8)).astype(np.float32)


def after(quant, per_channel=False):
    weights = FakeQuant(per_channel=per_channel)
    return {"input_quant": quant, "weight_quant": weights, "output_quant": FakeQuant()}


@pytest.mark.slow
def test_the_keyword_spotter_in_the_docs_learns_saves_logs_and_exports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_examples("your-model.md")
    model, file = names["model"], names["file"]
    assert names["accuracy"] > 0.8
    assert file.scheme == "u8" and (tmp_path / "spotter.tflite").read_bytes() == file.content

    assert names["written"].equal_codes == names["written"].codes
    ours, theirs = (
        Runner(export_model(names["small"], names["images"]).content),
        Runner(names["converted"]),
    )
    codes = [np.random.default_rng(0).integers(60, 200, (1, 9, 9, 3), np.uint8)]
    assert np.array_equal(ours(codes)[0], theirs(codes)[0]) and ours(codes)[0].std() > 10

    loaded = keras.saving.load_model("spotter.keras")
    assert len(quantizers(loaded)) == len(quantizers(model)) == 8
    assert np.array_equal(loaded(names["x"]), model(names["x"]))

    board = EventAccumulator("runs/spotter").Reload()
    for quantizer in quantizers(model):
        history = [event.value for event in board.Scalars(f"{quantizer.name}/max")]
        assert history[0] != history[-1] == float(quantizer.range_max)


def test_per_channel_weights_give_an_exact_int8_file():
    first = FakeQuant()
    conv = QuantConv1D(8, 3, padding="causal", dilation_rate=2, **after(first, True))
    each_frame = QuantDense(6, activation="relu", **after(conv.output_quant, True))
    last = QuantDense(5, **after(each_frame.output_quant, True))
    model = keras.Sequential([first, conv, each_frame, keras.layers.Flatten(), last])
    file = export_model(model, EXAMPLES)
    assert (file.scheme, file.equal_codes, file.codes) == ("int8", 100, 100)


def test_a_tensor_with_no_range_is_named(tmp_path):
    first = FakeQuant()
    dense = QuantDense(4, name="head", **after(first))
    pooled = keras.Sequential([first, keras.layers.GlobalAveragePooling1D(name="pool"), dense])
    with pytest.raises(InputError, match="output of pool .* has no range"):
        export_model(pooled, EXAMPLES, tmp_path / "m.tflite")
    unfed = keras.Sequential([QuantDense(4, name="lonely", **after(FakeQuant()))])
    with pytest.raises(InputError, match="input of lonely has no range"):
        export_model(unfed, EXAMPLES, tmp_path / "m.tflite")
    assert not list(tmp_path.iterdir())
