import itertools
import json
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as tflite

import w2l
from tests.support import (
    PLAIN,
    SENTENCE,
    assert_one_error_line,
    export,
    range_rows,
    train,
)
from w2l.cli.export_report import print_report
from w2l.errors import InputError
from w2l.export import parity, pipeline, verification
from w2l.export.flatbuffer import pack, tensor_index
from w2l.export.speech_file import WHOLE, make_file
from w2l.quant import calibrate, make_grid
from w2l.quant.lowering.walk import lower
from w2l.runs.folder import RunFolder
from w2l.runtime import Recognizer, read_audio
from w2l.runtime.model.file import ModelFile, op_name, unpack
from w2l.runtime.model.network import KERNELS, Network

TARGETS = ["u8", "u8_stream", "int8", "int8_stream", "micro"]
FEATURES = np.random.default_rng(0).normal(size=(3000, 40)).astype(np.float32)


def flatbuffer_of(report):
    return unpack(Path(report.file).read_bytes())


def count_ops(model):
    return Counter(op_name(model, operator) for operator in model.subgraphs[0].operators)


@pytest.fixture
def run_copy(u8_run, tmp_path):
    return shutil.copytree(u8_run, tmp_path / "run", ignore=shutil.ignore_patterns("export"))


@pytest.mark.parametrize("name", TARGETS)
def test_the_file_computes_what_was_trained(exported, name):
    report = exported(name)
    assert report.parity.distinct_codes > 50 and report.parity.codes > 5000
    recognizer = Recognizer(report.file)
    features = recognizer.features(*read_audio(SENTENCE))
    trained = w2l.load_model(Path(report.file).parents[1])(features[None])[0]
    steps = np.abs(recognizer.logits(features) - trained) / recognizer.network.output_scale
    assert steps.max() <= 8 * report.parity.allowed_layer_steps


def test_the_u8_file_holds_only_uint8_with_one_op_for_each_layer(exported):
    model = flatbuffer_of(exported("u8"))
    types = {tensor.type for tensor in model.subgraphs[0].tensors}
    assert types == {tflite.TensorType.UINT8, tflite.TensorType.INT32}
    expected = {"CONV_2D": 4, "DEPTHWISE_CONV_2D": 1, "ADD": 1, "PAD": 3, "STRIDED_SLICE": 1}
    assert count_ops(model) == expected
    convolutions = [
        c for c in model.operatorCodes if c.builtinCode == tflite.BuiltinOperator.CONV_2D
    ]
    assert [code.version for code in convolutions] == [1]


def test_the_int8_file_has_a_scale_for_each_channel_between_uint8_ends(exported):
    model = flatbuffer_of(exported("int8"))
    graph = model.subgraphs[0]
    weights = graph.tensors[tensor_index(model, "block02.weights")]
    assert weights.type == tflite.TensorType.INT8 and len(set(weights.quantization.scale)) == 24
    assert {graph.tensors[i].type for i in [*graph.inputs, *graph.outputs]} == {
        tflite.TensorType.UINT8
    }
    assert count_ops(model)["QUANTIZE"] == 2


def test_file_scales_are_those_of_ranges_csv_at_the_shipped_step(exported, u8_run):
    report = json.loads(Path(exported("u8").file).with_suffix(".json").read_text())
    model = flatbuffer_of(exported("u8"))
    rows = [row for row in range_rows(u8_run) if int(row["step"]) == report["step"]]
    assert len(rows) == report["parity"]["grids"] == 12
    for row in rows:
        narrow = row["name"].endswith(("weights", "depthwise"))
        grid = make_grid(float(row["min"]), float(row["max"]), narrow=narrow)
        shipped = model.subgraphs[0].tensors[tensor_index(model, row["name"])].quantization
        assert (shipped.scale[0], shipped.zeroPoint[0]) == (grid.scale, grid.zero_point)


@pytest.mark.parametrize("name", TARGETS)
def test_one_file_takes_any_length_growing_and_shrinking(exported, name):
    recognizer = Recognizer(exported(name).file)
    whole = Recognizer(exported("u8" if name.startswith("u8") else "int8").file).logits(FEATURES)
    for frames in [1, 2, 37, 3000, 37, 1]:
        assert np.array_equal(recognizer.logits(FEATURES[:frames]), whole[: -(-frames // 3)])


@pytest.mark.parametrize("name", ["u8", "int8"])
def test_reference_kernels_stay_within_one_step_for_each_layer(exported, request, name):
    model = w2l.load_model(request.getfixturevalue(f"{name}_run"))
    lowered, file = lower(model, (1, None, 40), (1, 3, 40)), flatbuffer_of(exported(name))
    steps = parity.Pieces(file, lowered).differences(model, FEATURES[None, :300], "reference")
    assert len(steps) >= 6 and max(steps.values()) <= 1


def test_a_dead_channel_with_a_large_bias_does_not_wrap_around(int8_run):
    model = w2l.load_model(int8_run)
    conv = model.blocks[0].conv
    conv.kernel.assign(conv.kernel.numpy() * (np.arange(24) > 0))
    conv.bias.assign(np.where(np.arange(24) > 0, conv.bias.numpy(), 5.0))
    calibrate(model, FEATURES[None])
    blueprint = RunFolder(int8_run).read_setup()[1].blueprint
    file, _ = make_file(model, blueprint.spelling, blueprint.front_end, WHOLE)
    for kernels in KERNELS:
        network = Network(file, kernels=kernels)
        logits = network.dequantize(network.session().feed(network.quantize(FEATURES)))
        assert np.abs(logits - model(FEATURES[None])[0]).max() < 8 * network.output_scale


def test_a_range_that_has_collapsed_still_gives_an_exact_file(u8_run):
    model = w2l.load_model(u8_run)
    model.blocks[1].conv.output_quant.set_range(0.0, 0.0)
    blueprint = RunFolder(u8_run).read_setup()[1].blueprint
    file, _ = make_file(model, blueprint.spelling, blueprint.front_end, WHOLE)
    trained = model(FEATURES[None])[0]
    assert np.array_equal(Recognizer(file).logits(FEATURES), trained) and np.std(trained) > 0.1


@pytest.mark.parametrize("fault", ["weights", "scale"])
def test_a_mismatch_names_the_first_layer_and_writes_nothing(cli, run_copy, monkeypatch, fault):
    def faulty(*arguments):
        file, lowered = make_file(*arguments)
        model = unpack(file.content)
        for name in ("block02.weights", "letters.weights"):
            tensor = model.subgraphs[0].tensors[tensor_index(model, name)]
            if fault == "scale":
                tensor.quantization.scale = np.nextafter(tensor.quantization.scale, np.float32(1))
            else:
                model.buffers[tensor.buffer].data = model.buffers[tensor.buffer].data[::-1].copy()
        return ModelFile.parse(pack(model)), lowered

    monkeypatch.setattr(pipeline, "make_file", faulty)
    result = cli("export", f"run_dir={run_copy}", "max_clips=2")
    assert_one_error_line(result, "block02.", "is the first")
    assert not (run_copy / "export").exists()


def test_export_never_calls_tensorflows_converter(run_copy, monkeypatch):
    monkeypatch.setattr("tensorflow.lite.TFLiteConverter", None)
    monkeypatch.setattr("tensorflow.compat.v1.lite.TFLiteConverter", None)
    assert export(run_copy, "max_clips=1").parity.clips == 1


def test_a_signature_names_the_tensors_in_their_positions(exported):
    interpreter = Recognizer(exported("int8_stream").file).network.runner.interpreter
    signature, states = interpreter.get_signature_runner(), ["state1", "state2", "state3"]
    for first, side in (("features", "input"), ("logits", "output")):
        named, listed = (getattr(o, f"get_{side}_details")() for o in (signature, interpreter))
        assert [named[name]["index"] for name in [first, *states]] == [d["index"] for d in listed]


def test_one_flipped_bit_anywhere_is_refused(exported):
    content = Path(exported("u8").file).read_bytes()
    assert b'{"format_version":1,' in content
    for place in np.random.default_rng(0).integers(len(content), size=200):
        flipped = bytearray(content)
        flipped[place] ^= 4
        with pytest.raises(InputError, match="checksum"):
            ModelFile.parse(bytes(flipped))


@pytest.mark.parametrize("unrounded, steps, rounding", [(0.31, 1, 1), (0.4, 10, -8)])
def test_the_report_splits_the_change_from_float(capsys, exported, unrounded, steps, rounding):
    report = exported("u8")
    before, after, off = (replace(report.scores["file"], wer=w) for w in (0.3, 0.32, unrounded))
    capsys.readouterr()
    print_report(replace(report, scores={"float": before, "file": after}, unrounded=off))
    printed = capsys.readouterr().out
    assert f"moved it by {steps:+.2f} points, and quantizing by {rounding:+.2f}." in printed
    assert ("do worse without them" in printed) == (rounding < 0)


def test_the_float_file_runs_in_every_command_and_a_run_folder_is_a_model(cli, run_copy):
    assert_one_error_line(cli("transcribe", run_copy, SENTENCE), "w2l export run_dir=")
    quantized = export(run_copy, "max_clips=3", "beam={width:7}")
    report = export(run_copy, "export=float", "max_clips=3")
    assert report.file.endswith("float.tflite") and report.size_bytes > quantized.size_bytes
    assert report.scores["file"] == quantized.scores["float"] and quantized.unrounded
    for command in (
        ["transcribe", SENTENCE],
        ["inspect"],
        ["bench", SENTENCE],
        ["targets", "--clips=1"],
    ):
        assert cli(command[0], report.file, *command[1:])[0] == 0
    recognizer = Recognizer(run_copy)
    assert (recognizer.metadata.scheme, recognizer.beam.width) == ("u8", 7)


def test_arm_hosts_get_one_step_for_each_layer_and_are_told(cli, run_copy, monkeypatch):
    monkeypatch.setattr(parity.platform, "machine", lambda: "aarch64")
    status, out, _ = cli("export", f"run_dir={run_copy}", "max_clips=2")
    assert status == 0 and "on Arm, so each layer alone may be one code off" in out
    assert parity.allowed_steps("int8") == (0, None)


def test_a_u8_run_is_refused_four_bits_with_the_way_to_them(cli, u8_run):
    assert_one_error_line(cli("export", f"run_dir={u8_run}", "export=w4"), "quant=w4")


def test_widths_that_tflite_cannot_run_are_refused(cli, tmp_path):
    train(tmp_path / "run", "quant.activation_bits=3", "train.float_steps=0", base=PLAIN)
    assert_one_error_line(cli("export", f"run_dir={tmp_path}/run"), "block01.output has 3 bits")


def test_w4_packs_its_weights(tmp_path, u8_run):
    run = train(tmp_path / "run", "quant=w4", f"init_from={u8_run}", "train.float_steps=0")
    report = export(run, "export=int8")
    assert report.file.endswith("w4.tflite") and report.unrounded is None
    model = flatbuffer_of(report)
    weights = model.subgraphs[0].tensors[tensor_index(model, "block03.weights")]
    assert report.parity.equal_codes == report.parity.codes
    assert weights.type == tflite.TensorType.INT4 and count_ops(model)["FULLY_CONNECTED"] == 1
    assert len(model.buffers[weights.buffer].data) == np.prod(weights.shape) / 2


def test_the_files_receptive_field_is_the_configs(exported, u8_run):
    config = RunFolder(u8_run).read_setup()[0]
    metadata = ModelFile.read(exported("u8").file).metadata
    assert metadata.receptive_field == config.model.receptive_field == 29


def test_transcripts_that_differ_are_not_counted_as_equal(run_copy, monkeypatch):
    texts = map(str, itertools.count())
    monkeypatch.setattr(verification, "greedy_text", lambda *_: next(texts))
    assert export(run_copy, "max_clips=1").parity.equal_transcripts == 0
