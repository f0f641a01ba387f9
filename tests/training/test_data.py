"""The feature cache, batches, augmentation, losses and schedules."""

import os
import shutil
import tempfile
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from tests.support import (
    DIGITS,
    PLAIN,
    assert_one_error_line,
    run_config,
    write_manifest,
    write_noise,
)
from w2l.corpus import checking
from w2l.corpus.splitting import choose_splits
from w2l.quant import FakeQuant, RangeOptimizer, observe
from w2l.quant.charts.overview import worst_of
from w2l.quant.charts.statistics import examine
from w2l.training import cache
from w2l.training.batches import Batch, Batches, bucket_limits
from w2l.training.losses import ctc_loss, distillation_loss
from w2l.training.optimizers import quantized_optimizer
from w2l.training.run import prepare_data


def prepare(*overrides):
    config = run_config(*PLAIN, *overrides)
    return config, *prepare_data(config, choose_splits(config.data), None, tempfile.TemporaryFile())  # noqa: SIM115


def test_a_second_start_decodes_nothing_and_notices_a_change_or_damage(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("W2L_CACHE", str(tmp_path / "cache"))
    path = write_manifest(
        tmp_path / "m.jsonl", [{"path": shutil.copy(DIGITS, tmp_path / "a"), "text": "a"}]
    )
    data = f"data.train={path}", f"data.dev={path}"
    first = prepare(*data)[2]
    with monkeypatch.context() as patch:
        patch.setattr(checking, "AudioFile", None)
        assert prepare(*data)[2] == first
    (entry,) = cache.folder().iterdir()
    entry.write_bytes(b"1234" + entry.read_bytes()[4:])
    assert prepare(*data)[2] == first and "damaged" in caplog.text
    write_noise(tmp_path / "a", format="WAV")
    assert prepare(*data)[2].data_digest != first.data_digest
    monkeypatch.setenv("W2L_CACHE", os.devnull)
    assert prepare(*data)[1].train and "W2L_CACHE" in caplog.text


@pytest.mark.slow
def test_worker_processes_build_the_same_batches():
    config, dataset, info = prepare()
    batches = Batches(dataset, info.blueprint, config)
    with batches.in_workers(2):
        found = list(batches.stream(3, 9, tf.distribute.InputContext()))
    assert len(found) == 6
    for step, batch in enumerate(found, 3):
        assert np.array_equal(batch.features, batches.at(step).features)


def test_one_long_clip_costs_about_that_clip():
    short = np.random.default_rng(0).integers(100, 400, 300)

    def padded(lengths):
        limits = bucket_limits(lengths, 2)
        return limits[np.searchsorted(limits, lengths)].sum()

    assert len(bucket_limits(short, 2)) == 2
    assert padded(np.append(short, 3900)) < 1.02 * padded(short) + 3900


@pytest.mark.parametrize(
    "key, value",
    {
        "noise": 1,
        "reverb": 1,
        "gain_db": 20,
        "colour_db": 3,
        "narrowband": 1,
        "frequency_masks": 4,
        "time_masks": 9,
        "trim": 1,
        "tempo": 0.3,
    }.items(),
)
def test_each_augmentation_changes_the_features(key, value):
    config, dataset, info = prepare("train=no_augment")
    changed = replace(
        config, train=replace(config.train, augment=replace(config.train.augment, **{key: value}))
    )
    plain, augmented = (
        Batches(dataset, info.blueprint, each).at(0).features for each in (config, changed)
    )
    assert np.abs(plain - augmented).mean() > 0.005


def test_distillation_is_the_divergence_from_the_teacher_on_real_frames():
    teacher, student = (
        np.log(np.float32([[[0.5, 0.5]] * 2])),
        np.log(np.float32([[[0.9, 0.1]] * 2])),
    )
    expected = 0.5 * np.log(0.5 / 0.9) + 0.5 * np.log(0.5 / 0.1)
    assert float(distillation_loss(student, teacher, [[True, False]])) == pytest.approx(expected)


def test_a_letter_during_the_look_ahead_is_punished():
    batch, model = Batch(None, tf.constant([9]), np.int32([[1]])), run_config(*PLAIN).model
    losses = [
        float(ctc_loss(30 * np.eye(29, dtype="f")[path][None], batch, model))
        for path in ([28, 28, 1], [1, 28, 1])
    ]
    assert losses == pytest.approx([0, 30], abs=1e-3)


def test_weights_wait_for_hold_steps_while_ranges_move():
    optimizer = quantized_optimizer(run_config(*PLAIN, "train.hold_steps=4"))
    rates = []
    for step in (3, 4):
        optimizer.weight_optimizer.iterations.assign(step)
        rates.append(float(optimizer.learning_rate))
    assert rates[0] == 0 < rates[1] and float(optimizer.range_optimizer.learning_rate) > 0


def test_the_range_rate_falls_to_a_half_at_settle_steps():
    layer, optimizer = (
        FakeQuant(initial_range=(0.0, 1.0)),
        RangeOptimizer("sgd", 0.01, settle_steps=5),
    )
    layer.build((1,))
    widths = []
    for _ in range(7):
        widths.append(float(layer.range_max))
        optimizer.apply([tf.constant(-1.0)], [layer.range_max])
    assert np.diff(widths)[[0, 5]] / np.array(widths)[[0, 5]] == pytest.approx(
        [0.01, 0.005], rel=1e-3
    )


def health(values, high):
    layer = FakeQuant(initial_range=(0.0, high), name="q")
    return examine(layer, observe(layer, np.float32([values]))["q"])


def test_the_clipped_share_counts_what_lies_outside_the_range():
    assert health([0.1, 0.5, 0.9, 3], 1.0).fit.clipped_share == 0.25


def test_a_bad_range_is_named_first_with_what_is_wrong_and_what_to_do():
    values = np.linspace(0, 4, 1000)
    fine, clips, wide = (health(values, high) for high in (4.0, 3.2, 90.0))
    assert worst_of([fine, wide, clips]) == [clips, wide, fine]
    assert clips.fault.startswith("cuts off 20%") and wide.fault.startswith("is 22 times as wide")
    assert (fine.used_codes, fine.remedy) == (256, "") and wide.used_codes < 16 and wide.remedy


@pytest.mark.skipif(
    bool(tf.config.list_physical_devices("GPU")), reason="needs a machine with no GPU"
)
def test_mirrored_is_refused_on_one_cpu(cli):
    assert_one_error_line(cli("train", "train.strategy=mirrored"), "found no GPU")
