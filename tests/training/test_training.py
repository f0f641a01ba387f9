import shutil

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.util.tensor_util import make_ndarray

from tests.support import (
    PLAIN,
    QUICK,
    assert_one_error_line,
    export,
    final_variables,
    range_rows,
    train,
    write_manifest,
    write_noise,
)
from w2l.assets import asset
from w2l.quant.charts.board import Board
from w2l.runs.folder import RunFolder, read_float_model
from w2l.runtime import Recognizer


def events(folder):
    return EventAccumulator(str(folder), {"histograms": 0, "tensors": 0}).Reload()


@pytest.mark.slow
def test_one_sentence_is_memorised_from_unit_ranges(tmp_path):
    run = train(tmp_path / "run", base=["experiment=one_sentence"])
    assert export(run).scores["file"].cer == 0
    rows = range_rows(run)
    first, last = ([r for r in rows if r["step"] == row["step"]] for row in (rows[0], rows[-1]))
    assert first[0]["step"] == "0" and {(r["min"], r["max"]) for r in first} == {("0", "1")}
    assert len(last) == 19 and all(row["max"] != "1" for row in last)


@pytest.mark.slow
def test_four_clips_are_memorised_in_float_and_quantized(tmp_path):
    data = ["data.train=demo/test.jsonl", "data.dev=demo/test.jsonl", "data.max_clips=4"]
    steps = ["train=no_augment", "train.float_steps=200", "train.quant_steps=20", "features=mfcc"]
    model = ["model.blocks=[{channels:48,kernel:9,stride:3},{channels:48,kernel:13}]"]
    quick = ["train.xla=false", "train.buckets=1", "model.look_ahead=15"]
    scores = export(train(tmp_path / "run", *data, *steps, *model, *quick, base=[])).scores
    assert {name: score.cer for name, score in scores.items()} == {
        "float": 0,
        "simulated": 0,
        "file": 0,
    }


def test_ranges_csv_has_each_range_before_its_first_update_and_at_each_logged_step(u8_run):
    rows = range_rows(u8_run)
    names = {row["name"] for row in rows}
    expected = {(str(step), name) for step in range(10, 31, 5) for name in names}
    assert len(rows) == len(expected) == 60 and {(r["step"], r["name"]) for r in rows} == expected
    for name in names:
        assert len({row["max"] for row in rows if row["name"] == name}) > 1


def test_tensorboard_charts_every_range_against_its_tensor(u8_run):
    board, rows = events(u8_run / "tensorboard"), range_rows(u8_run)
    scalars = set(board.Tags()["scalars"])
    assert {"train/loss", "train/learning_rate", "dev/wer", "dev/cer", "dev/loss"} <= scalars
    encoded = make_ndarray(board.Tensors("custom_scalars__config__")[0].tensor_proto).item()
    layout = layout_pb2.Layout.FromString(encoded)
    charts = {chart.title: (c.title, chart) for c in layout.category for chart in c.chart}
    assert charts.keys() == {row["name"] for row in rows}
    for name, (layer, chart) in charts.items():
        assert name.startswith(layer)
        assert {tag for s in chart.margin.series for tag in (s.value, s.lower, s.upper)} == {
            f"{name}/{key}" for key in ("min", "max", "observed_min", "observed_max")
        }
        assert {f"{name}/{k}" for k in ("clipped_share", "snr_db", "gradient_min")} <= scalars
        logged = {event.step: event.value for event in board.Scalars(f"{name}/max")}
        kept = {int(row["step"]): np.float32(row["max"]) for row in rows if row["name"] == name}
        assert len(logged) >= 15 and kept.items() <= logged.items()
        assert any(event.value for event in board.Scalars(f"{name}/gradient_max"))
        assert {10, 30} <= {event.step for event in board.Histograms(f"{name}/values")}
    assert board.Tensors("dev/transcripts")
    assert "_hparams_/session_start_info" in board.PluginTagToContent("hparams")


def test_a_transcript_stays_text_in_tensorboards_markdown(tmp_path):
    board = Board(tmp_path)
    board.table(1, "t", ("said", "heard"), [("=a | <b>c</b> *d*", "")])
    board.close()
    page = markdown_to_safe_html(make_ndarray(events(tmp_path).Tensors("t")[0].tensor_proto).item())
    assert page.count("<td>") == 2 and "<b>" not in page and "<em>" not in page


def test_bad_rows_are_listed_once_and_left_out(tmp_path, caplog):
    frames = {"five": 15, "six": 16}  # at stride 3, and "hello" needs six output frames
    rows = [
        {"path": write_noise(tmp_path / f"{name}.wav", 0.015 + count / 100), "text": "HELLO"}
        for name, count in frames.items()
    ]
    rows += [{"path": "missing.wav", "text": "a"}, {"path": "six.wav", "text": "room 5"}]
    manifest = write_manifest(tmp_path / "m.jsonl", rows)
    run = train(tmp_path / "run", f"data.train={manifest}", "data.dev=demo", base=PLAIN)
    warnings = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert [warning.split(": ")[0] for warning in warnings] == [
        f"{manifest}:{n}" for n in (1, 3, 4)
    ]
    assert "five.wav is too short" in warnings[0] and "write digits as words" in warnings[2]
    assert RunFolder(run).latest_checkpoint().skipped_steps == 0


@pytest.mark.slow
def test_another_script_stops_training_until_the_alphabet_is_set(cli, tmp_path, u8_run):
    texts = ["नमस्ते", "दुनिया", "Привет"]
    rows = [{"path": write_noise(tmp_path / f"{i}.wav"), "text": t} for i, t in enumerate(texts)]
    options = [*PLAIN, f"data.train={write_manifest(tmp_path / 'm.jsonl', rows)}"]
    assert_one_error_line(cli("train", *options, f"run_dir={tmp_path}/run"), "data.alphabet=auto")

    tuning = ["data.alphabet=auto", f"init_from={u8_run}", "train.quant_steps=2"]
    run = train(tmp_path / "run", *tuning, base=options)
    assert set("्ेि") & set(Recognizer(export(run).file).metadata.alphabet)


def test_init_from_takes_the_float_weights_as_they_are(u8_run, int8_run):
    source, taken = read_float_model(str(u8_run)), read_float_model(str(int8_run))
    assert source.blueprint == taken.blueprint
    assert all(np.array_equal(source.weights[name], taken.weights[name]) for name in source.weights)
    assert not np.array_equal(
        final_variables(int8_run)["letters_conv/kernel"], source.weights["letters_conv/kernel"]
    )


@pytest.mark.parametrize("rule, moves", [("clipped", True), ("ema", True), ("frozen", False)])
def test_the_other_rules_train(tmp_path, rule, moves):
    options = [f"quant.rule={rule}", "quant.init=unit", "train.float_steps=0"]
    last = range_rows(train(tmp_path / "run", *options, base=PLAIN))[-1]
    assert ((last["min"], last["max"]) != ("0", "1")) == moves


@pytest.mark.slow
def test_sensitivity_puts_the_one_narrow_quantizer_first(cli, tmp_path):
    """The float model labels the clips, so that rounding can only raise their loss."""
    options = ["+quant.bits={block04.output:2}", "train.float_steps=0", "train.quant_steps=1"]
    (clips := tmp_path / "clips").mkdir()
    for path in sorted(asset("data/test").iterdir())[::5]:
        shutil.copy(path, clips)
    options += ["data=custom", f"data.train={clips}", "data.transcripts=optional"]
    run = train(tmp_path / "run", "init_from=an4", "data.dev_share=0.4", *options, base=QUICK)
    status, out, _ = cli("sensitivity", run)
    _, table, _, tensors, *_ = out.split("\n\n")
    assert status == 0 and tensors.splitlines()[1].startswith("block04.output")
    rows = [row.split("|") for row in table.splitlines()[2:]]
    losses = {row[1].strip(): float(row[3]) for row in rows}
    assert list(losses.values()) == sorted(losses.values(), reverse=True)
    assert next(iter(losses)) == "block04.output" and losses["block04.output"] > 0
    assert "'+quant.bits={block04.output:8}'" in out
