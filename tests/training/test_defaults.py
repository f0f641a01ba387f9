"""A run's defaults do no harm, and what goes wrong is said."""

import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.support import PLAIN, assert_one_error_line, export, run_config, train
from tests.training.test_training import events
from w2l.corpus.manifest import Manifest, Utterance
from w2l.corpus.splitting import hold_out
from w2l.quant import RangeLogger, quantize
from w2l.runs.folder import RunFolder
from w2l.runtime import Recognizer
from w2l.training import loop


def test_the_calibrated_start_is_exported_if_no_step_beats_it(u8_run, tmp_path, monkeypatch):
    evaluate, losses = loop.evaluate, iter(range(100))

    def ever_worse(*given):
        return dataclasses.replace(first(*given), loss=next(losses))

    def first(*given, kept=[]):  # noqa: B006
        kept += [evaluate(*given)] if not kept else []
        return kept[0]

    monkeypatch.setattr(loop, "evaluate", ever_worse)
    run = train(
        tmp_path / "run", f"init_from={u8_run}", "train.float_steps=0", "train.quant_steps=3"
    )
    assert [export(run, *flags).step for flags in ([], ["checkpoint=last"])] == [0, 3]


def test_a_u8_run_exports_int8_by_calibration(u8_run):
    report = export(u8_run, "export=int8_stream", "max_clips=2")
    assert Recognizer(report.file).metadata.scheme == "int8"


@pytest.mark.slow
def test_settings_and_the_decoders_follow_the_weights_of_english(cli, tmp_path):
    small = ["data.max_clips=4", "train.batch_seconds=4", "train.quant_steps=1", "train.xla=false"]
    first = tmp_path / "first"
    out = cli("train", "init_from=english", *small, "train.float_steps=1", f"run_dir={first}")[1]
    assert "On the start's kind of speech: WER" in out
    ours, theirs = (run_config(f"init_from={start}").train for start in (first, "english"))
    assert (ours.optimizer, ours.learning_rate) == (theirs.optimizer, theirs.learning_rate)
    assert Recognizer(export(first, "max_clips=1").file).beam == Recognizer("english").beam


def test_divergence_is_named_and_leaves_nothing_to_export(cli, tmp_path):
    wild = [
        "train.float_steps=60",
        "train.learning_rate=1",
        "train.weight_decay=10",
        f"run_dir={tmp_path}/run",
    ]
    assert_one_error_line(cli("train", *PLAIN, *wild), "diverged")
    assert cli("export", wild[-1])[0]


def test_a_stray_checkpoint_is_ignored(u8_run):
    (stray := u8_run / "checkpoints/step-best.npz").write_bytes(b"")
    try:
        assert RunFolder(u8_run).latest_checkpoint().step == 30
    finally:
        stray.unlink()


def test_about_a_tenth_is_held_out_where_no_speaker_is_that_small(tmp_path):
    speakers = [name for name, count in (("a", 100), ("b", 95), ("c", 5)) for _ in range(count)]
    clips = [Utterance(tmp_path / f"{n}.wav", "a", "", name) for n, name in enumerate(speakers)]
    assert len(hold_out(Manifest(clips), 0.1)[1].utterances) == 20


@pytest.mark.parametrize("form", ["ragged", "dataset"])
def test_the_logger_takes_any_examples_and_gives_a_short_fit_fifteen_points(form, tmp_path):
    layers = [keras.layers.Dense(4, name=f"enc.{n}.fc") for n in (0, 1)]
    model = keras.Sequential([keras.Input([None, 3]), *layers])
    x = np.random.default_rng(0).normal(size=(32, 9, 3)).astype("f")
    given = [x[0], x[1, :5]] if form == "ragged" else tf.data.Dataset.from_tensor_slices(x).batch(4)
    (quantized := quantize(model, x, "u8")).compile("sgd", "mse", jit_compile=False)
    quantized.fit(x, model(x), 2, verbose=0, callbacks=[RangeLogger(tmp_path, given)])
    board = events(tmp_path)
    assert len(board.Scalars("enc.1.fc.output/max")) >= 15 and board.Images("0_overview/all_ranges")
