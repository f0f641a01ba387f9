"""What quantizing loses is small, or is said with its cause."""

import keras
import numpy as np
import pytest
from keras import layers as L
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.quant.files import decibels, file_decibels, kept, noise, through_a_file
from tests.quant.stock_models import as_if_trained
from w2l.export import export_model
from w2l.quant import Mode, compare, quantize, use_mode
from w2l.quant.quality import fidelity, improving, rounding
from w2l.quant.sweep.harm import curvature
from w2l.quant.sweep.static import Course
from w2l.runtime.model.file import op_name, unpack

X, UNSEEN = noise(64, 21, 5), noise(16, 21, 5, seed=1)


def stack(*layers):
    return as_if_trained(keras.Sequential([keras.Input([None, 5]), *layers]))


def deep(width=24):
    hidden = [L.Dense(width, "relu", name=f"d{number}") for number in range(3)]
    return stack(L.Conv1D(width - 1, 3, activation="relu"), *hidden, L.Dense(4))


def test_features_of_very_different_sizes_are_named_with_advice_that_holds():
    sizes = np.float32([1, 1000, 0.01, 50, 5])
    norm, rest = L.BatchNormalization(), [L.Dense(8, "relu"), L.Dense(3)]
    model = stack(norm, *rest)
    norm.moving_variance.assign(sizes**2)
    norm.moving_mean.assign(0 * sizes)
    with pytest.warns(UserWarning, match=r"only -?\d\.\d dB.* input hurts most.* normalise"):
        quantized = quantize(model, X * sizes, "u8")
    report = compare(model, quantized, UNSEEN * sizes)
    assert report.snr_db == pytest.approx(
        kept(*(m(UNSEEN * sizes) for m in (model, quantized))), abs=0.1
    )
    assert report.worst[0].name == "input" and "To gain" in str(report)
    (advice,) = (each for each in report.advice if "normalise" in each.action)
    followed = quantize(stack(*rest), norm(X * sizes))
    gained = kept(model(UNSEEN * sizes), followed(norm(UNSEEN * sizes))) - report.snr_db
    assert advice.gain_db == pytest.approx(gained, abs=4) and gained > 20


@pytest.mark.parametrize("wild", [(7, 3, 2), (7,), (slice(None), 3, 2)])
def test_wild_values_set_no_range_and_are_named(wild):
    model, examples = stack(L.Dense(8, "relu"), L.Dense(3)), X.copy()
    examples[wild] = 1000 * np.sign(examples[wild])
    with pytest.warns(UserWarning, match="example [07].* reaches 1000"):
        assert decibels(model(UNSEEN), quantize(model, examples)(UNSEEN)) > 30


def test_one_loud_example_does_not_flatter_the_figure():
    signal = noise(20, 8)
    signal[0] *= 1000
    assert fidelity.snr_db([fidelity.energies(signal, signal + 1)]) < 3


@pytest.mark.parametrize("activation, bias", [("softmax", -1e4), ("relu", -1e6)])
def test_a_class_or_a_channel_that_a_huge_bias_shuts_does_no_harm(activation, bias):
    model = stack(L.Dense(8, "relu"), shut := L.Dense(4, activation))
    shut.bias.assign([bias, 0.1, -0.2, 0.3])
    assert through_a_file(model, X, UNSEEN)[1] > 30


@pytest.mark.filterwarnings("ignore:the quantized model keeps")
@pytest.mark.parametrize("scheme", ["w4", "w2"])
def test_narrow_kernels_are_rounded_with_care_and_run_exactly(scheme, monkeypatch):
    monkeypatch.setattr(fidelity, "POOR_DB", -99)  # the warning's own report takes time
    model = deep()
    quantized = quantize(model, X, scheme, steps=0)
    file = export_model(quantized, X[:4])
    flat = unpack(file.content)
    kinds = [op_name(flat, operator) for operator in flat.subgraphs[0].operators]
    assert (file.scheme, kinds.count("FULLY_CONNECTED"), file.inexact_ops) == (scheme, 3, ())
    assert file.equal_codes == file.codes
    with use_mode(quantized, Mode.FLOAT):
        assert decibels(model(X), quantized(X)) > 90
    before, report = quantized(X), compare(model, quantized, UNSEEN)
    assert np.array_equal(quantized(X), before)
    assert report.worst[0].bits < 8 and "8 bits" in report.advice[0].action
    followed = quantize(model, X, scheme, steps=0, bits={report.advice[0].action.split()[1]: 8})
    gained = kept(model(UNSEEN), followed(UNSEEN)) - report.snr_db
    assert report.advice[0].gain_db == pytest.approx(gained, abs=1.2)
    monkeypatch.setattr(rounding.Rounded, "give_to", lambda *_: None)
    assert report.snr_db > kept(model(UNSEEN), quantize(model, X, scheme, steps=0)(UNSEEN)) + 2


@pytest.mark.filterwarnings("ignore:the quantized model keeps")
def test_each_narrow_kernel_makes_up_for_those_before_it(monkeypatch):
    inputs = keras.Input([None, 5])
    x = L.Dense(16)(inputs)
    for _ in range(3):
        x = x + L.Dense(16)(L.Dense(40, "relu")(x)) / 2
    model = as_if_trained(keras.Model(inputs, L.Dense(4)(x)))
    in_turn = through_a_file(model, X, UNSEEN, scheme="w2", steps=0)[1]
    monkeypatch.setattr(improving, "round_in_turn", lambda *_: {})
    assert in_turn > decibels(model(UNSEEN), quantize(model, X, "w2", steps=0)(UNSEEN)) + 3


@pytest.mark.filterwarnings("ignore:the quantized model keeps")
def test_filters_make_up_for_each_other_where_the_output_reads_few_mixes_of_them(monkeypatch):
    monkeypatch.setattr(fidelity, "POOR_DB", -99)
    monkeypatch.setattr(Course, "take", lambda *_: None)
    model = stack(L.Dense(16, "relu"), L.Dense(48), L.Dense(2))
    together = kept(model(UNSEEN), quantize(model, X, "w2")(UNSEEN))
    monkeypatch.setattr(Course, "curvatures", {})
    alone = kept(model(UNSEEN), quantize(model, X, "w2")(UNSEEN))
    assert together > alone + 3


def test_channels_are_weighed_together_only_on_many_frames_that_matter():
    slopes = noise(400, 8)
    assert curvature([slopes]) == pytest.approx(slopes.T @ slopes)
    assert np.array_equal(curvature([slopes, np.nan * slopes[:1]]), curvature([slopes]))
    slopes[10:] /= 100
    assert curvature([slopes]) == pytest.approx(np.square(slopes).sum(axis=0))


def test_a_convolution_with_a_long_hop_is_the_same_function():
    model = keras.Sequential([keras.Input([None, 2]), L.Conv1D(4, 50, 20), L.Dense(3)])
    file, kept = through_a_file(model, noise(16, 400, 2), noise(2, 517, 2, seed=1))
    assert kept > 30 and file.equal_codes == file.codes


def test_w8a8_takes_channels_that_no_one_grid_can_hold():
    wide, last = L.Dense(16, "tanh"), L.Dense(3)
    model = stack(wide, norm := L.LayerNormalization(), last)
    sizes = np.float32([300, *[1] * 15])
    norm.gamma.assign(sizes)
    last.kernel.assign(last.kernel / sizes[:, None])
    file = export_model(quantize(model, X, "w8a8"), X[:2])
    assert file.scheme == "w8a8" and norm.name in file.float_ops
    assert file_decibels(model, file.content, UNSEEN) > 33


@pytest.mark.filterwarnings("ignore:the quantized model keeps")
@pytest.mark.slow
def test_learning_without_labels_helps_and_is_charted(tmp_path, monkeypatch):
    monkeypatch.setattr(Course, "curvatures", {})  # so both start from the same rounding
    model = deep(12)
    start, learnt = (quantize(model, X, "w2", steps=n, log_dir=tmp_path) for n in (0, None))
    assert decibels(model(UNSEEN), learnt(UNSEEN)) > decibels(model(UNSEEN), start(UNSEEN)) + 0.3
    file = export_model(learnt, X[:2])
    assert file.equal_codes == file.codes
    events = EventAccumulator(str(tmp_path / "block01")).Reload()
    histories = [events.Scalars(x) for x in events.Tags()["scalars"] if x.endswith("output/max")]
    # A range that starts well has no steady slope, and rightly stays.
    assert max(len({event.value for event in each}) for each in histories) > 4


@pytest.mark.parametrize("scheme", ["u8", "w8a8"])
def test_learning_that_does_harm_is_thrown_away(scheme, monkeypatch, tmp_path):
    monkeypatch.setattr("w2l.quant.sweep.learning.WEIGHT_RATE", 30.0)
    model = stack(L.Dense(8, "relu"), L.Dense(3))
    learnt = quantize(model, X, scheme, steps=10, log_dir=tmp_path)
    assert np.array_equal(learnt(UNSEEN), quantize(model, X, scheme)(UNSEEN))
    assert EventAccumulator(str(tmp_path)).Reload().Scalars("held_out/before_db")
