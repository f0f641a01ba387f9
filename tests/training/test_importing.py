"""Models that were trained elsewhere: Keras files, and named arrays."""

import json
import shutil

import keras
import numpy as np
import pytest
from keras import layers as L

from examples import stock_wav2letter as arm
from tests.support import (
    PLAIN,
    SENTENCE,
    assert_one_error_line,
    export,
    final_variables,
    range_rows,
    run_config,
    train,
)
from w2l.corpus.reading import read_splits
from w2l.errors import InputError
from w2l.export import export_model, feature_config
from w2l.quant import Mode, quantize
from w2l.runs.models import model_with
from w2l.runtime import Recognizer, read_audio
from w2l.training.starting import adopt_start

TEXT = read_splits("demo/sentence.jsonl")["all"].utterances[0].text
ONE = ["data.train=demo/sentence.jsonl", "data.dev=demo/sentence.jsonl", "features=librosa_mfcc"]
SHORT = ["train.quant_steps=10", "train.checkpoint_every=5"]


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    """The docs' example at a small size, which has memorised one sentence."""
    path = tmp_path_factory.mktemp("stock") / "model.keras"
    clip = arm.features(read_audio(SENTENCE)[0]), TEXT
    arm.train([clip], epochs=400, width=24).save(path)
    return path


@pytest.fixture(scope="module")
def stock_run(stock):
    return train(stock.parent / "run", f"init_from={stock}", base=[*ONE, *SHORT])


@pytest.mark.slow
def test_three_commands_take_a_stock_model_to_a_file_that_transcribes(cli, stock_run):
    report = export(stock_run)
    assert report.scheme == "u8" and report.parity.equal_codes == report.parity.codes
    assert cli("transcribe", report.file, SENTENCE) == (0, TEXT + "\n", "")
    assert "leaky_re_lu" in cli("sensitivity", stock_run)[1] and cli("inspect", report.file)[0] == 0


@pytest.mark.slow
def test_it_exports_no_streaming_file_but_hears_live_audio(cli, stock_run):
    file = export(stock_run).file
    assert cli("transcribe", "--stream", file, SENTENCE)[0] == 0
    assert_one_error_line(
        cli("export", f"run_dir={stock_run}", "export=u8_stream"), "cannot stream"
    )


@pytest.mark.slow
def test_it_resumes_to_the_same_bits(tmp_path, stock, stock_run):
    run = shutil.copytree(stock_run, tmp_path / "run")
    max(run.glob("checkpoints/step-*")).unlink()
    ours = final_variables(train(run, f"init_from={stock}", base=[*ONE, *SHORT]))
    assert all(np.array_equal(ours[name], v) for name, v in final_variables(stock_run).items())


@pytest.mark.slow
def test_it_recovers_from_unit_ranges_on_one_sentence(tmp_path, stock):
    options = ["experiment=one_sentence", "features=librosa_mfcc", f"init_from={stock}"]
    run = train(tmp_path / "run", base=options)
    assert {(r["min"], r["max"]) for r in range_rows(run) if r["step"] == "0"} == {("0", "1")}
    assert export(run).scores["file"].cer == 0


@pytest.mark.slow
def test_a_wrong_front_end_or_alphabet_is_questioned(cli, tmp_path, stock):
    def run(*options):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        return cli(
            "train",
            *ONE,
            "train.quant_steps=1",
            f"init_from={stock}",
            f"run_dir={folder}",
            *options,
        )

    assert "check features=" in run("data.blank=0")[2]
    assert_one_error_line(run("features.deltas=1"), "takes 39 features", "gives 26")
    assert_one_error_line(run("data.alphabet= abc"), "29 classes")


def test_a_file_that_holds_code_is_refused_before_any_of_it_runs(cli, tmp_path):
    trap = tmp_path / "ran"
    code = L.Lambda(eval(f"lambda x: (open({str(trap)!r}, 'w'), x)[1]"), name="mine")
    for name in ("m.keras", "m.h5"):
        keras.Sequential([keras.Input([None, 39]), code, L.Dense(29)]).save(tmp_path / name)
        trap.unlink(missing_ok=True)
        assert_one_error_line(cli("train", *ONE, f"init_from={tmp_path / name}"), "mine (Lambda)")
        assert not trap.exists()


@pytest.mark.parametrize("padding", ["causal", "valid"])
def test_an_h5_model_with_a_fixed_length_a_softmax_and_the_blank_first(tmp_path, padding):
    stack = [
        L.Conv1D(8, 5, 2, padding),
        L.BatchNormalization(),
        L.ReLU(),
        L.Conv1D(8, 4, 1, padding),
    ]
    model = keras.Sequential([keras.Input([90, 40]), *stack, L.Dense(29, "softmax")])
    model.save(tmp_path / "m.h5")
    options = [
        f"init_from={tmp_path}/m.h5",
        "data.blank=0",
        # Ranges that fit the clip which is compared, or its loudest frames would be cut.
        "data.train=demo/sentence.jsonl",
        "data.dev=demo/sentence.jsonl",
        "train=no_augment",
        "quant.range_rate=0.001",
        "train.quant_steps=2",
    ]
    run = train(tmp_path / "run", base=options)

    def errors(target):
        file = Recognizer(export(run, f"export={target}").file)
        features = file.features(*read_audio(SENTENCE))[:90]
        expected = np.log(np.roll(model(features[None])[0], -1, axis=1))
        found = file.logits(features)
        return np.abs((found - found[:, :1]) - (expected - expected[:, :1]))

    assert errors("float").max() < 1e-4
    assert errors("u8_stream" if padding == "causal" else "u8").mean() < 0.05


@pytest.mark.slow
def test_export_model_attaches_the_alphabet_and_the_front_end(tmp_path, stock):
    examples = [arm.features(read_audio(SENTENCE)[0])]
    quantized = quantize(keras.saving.load_model(stock, compile=False), examples)
    options = {"alphabet": arm.ALPHABET, "front_end": "librosa_mfcc"}
    file = export_model(quantized, examples, tmp_path / "m.tflite", **options)
    assert file.equal_codes == file.codes
    assert Recognizer(tmp_path / "m.tflite").transcribe_file(SENTENCE).text == TEXT
    with pytest.raises(InputError, match="takes 39 features"):
        export_model(quantized, examples, **options | {"front_end": feature_config("librosa_mel")})


def test_a_stride_past_the_limit_is_named():
    model = keras.Sequential([keras.Input([None, 39]), keras.layers.Conv1D(29, 1, 65)])
    examples = np.random.default_rng(0).normal(size=(8, 650, 39))
    with pytest.raises(InputError, match="every 65, and the limit is 64"):
        options = {"alphabet": arm.ALPHABET, "front_end": "librosa_mfcc"}
        export_model(quantize(model, examples), examples, **options)


BLOCKS = [
    {"channels": 3, "kernel": 3, "stride": 3},
    {"channels": 3, "kernel": 3, "expand": 5, "residual": True},
]
# PyTorch's [filters, inputs, taps]. Equal sizes would hide a wrong order from a check of shapes.
SHAPES = {
    "block01_conv": (3, 40, 3),
    "block02_depthwise": (3, 1, 3),
    "block02_expand": (5, 3, 1),
    "block02_conv": (3, 5, 1),
    "letters_conv": (29, 3, 1),
}


def imported(path, arrays):
    np.savez(path, **arrays)
    blocks = json.dumps(BLOCKS).replace('"', "")
    return adopt_start(run_config(*PLAIN, f"model.blocks={blocks}", f"init_from={path}"))


@pytest.fixture
def arrays():
    rng = np.random.default_rng(0)
    found = {"features/mean": rng.normal(size=40), "features/deviation": np.ones(40)}
    for name, shape in SHAPES.items():
        found |= {
            f"{name}.weight": rng.normal(size=shape),
            f"{name}.bias": rng.normal(size=shape[0]),
        }
    return found


def test_named_arrays_in_pytorchs_order_compute_what_its_conv1d_defines(tmp_path, arrays):
    def conv(name, x, stride=1):
        weight = arrays[f"{name}.weight"]
        padded = np.pad(x, [(0, 0), (weight.shape[2] - 1, 0)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, weight.shape[2], 1)[:, ::stride]
        rule = "otk,oik->ot" if "depthwise" in name else "itk,oik->ot"
        return np.einsum(rule, windows, weight) + arrays[f"{name}.bias"][:, None]

    features = np.random.default_rng(1).normal(size=(30, 40)).astype("f")
    x = conv("block01_conv", features.T, 3).clip(0)
    x = x + conv("block02_conv", conv("block02_expand", conv("block02_depthwise", x)).clip(0))
    config, start = imported(tmp_path / "w.npz", arrays)
    found = model_with(start, config.quant, Mode.FLOAT)(features[None])[0]
    np.testing.assert_allclose(found, conv("letters_conv", x).T, rtol=1e-3, atol=1e-3)
    assert start.blueprint.front_end.mean == pytest.approx(arrays["features/mean"])


def test_missing_misshapen_and_spare_arrays_are_named(tmp_path, arrays):
    arrays["block02_expand/kernel"] = arrays.pop("block02_expand.weight")
    arrays["norm.gamma"] = arrays.pop("letters_conv.bias")
    with pytest.raises(InputError) as caught:
        imported(tmp_path / "w.npz", arrays)
    for part in (
        "block02_expand/kernel is [5, 3, 1]",
        "letters_conv/bias is missing",
        "norm/gamma",
    ):
        assert part in str(caught.value)
