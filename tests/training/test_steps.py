import tempfile

import numpy as np
import pytest
import tensorflow as tf

from tests.support import PLAIN, run_config, train
from w2l.corpus.splitting import choose_splits
from w2l.errors import InputError
from w2l.quant import Mode
from w2l.runs.models import model_from, restore
from w2l.runtime.alphabet import ENGLISH, Alphabet, frames_needed
from w2l.training.batches import Batch, Batches, batch_spec
from w2l.training.learner import Learner
from w2l.training.losses import ctc_loss
from w2l.training.optimizers import float_optimizer, quantized_optimizer
from w2l.training.run import prepare_data


@pytest.fixture(scope="module")
def prepared():
    config = run_config(*PLAIN, "data.max_clips=40", "train.augment.tempo=0.5")
    with tempfile.TemporaryFile() as scratch:
        dataset, info = prepare_data(config, choose_splits(config.data), None, scratch)
        yield config, dataset, info.blueprint


def texts(batch):
    return ["".join(ENGLISH[label] for label in row if label >= 0) for row in batch.labels]


def test_ideal_logits_have_no_loss_and_an_impossible_text_an_infinite_one():
    model, alphabet = run_config(*PLAIN).model, Alphabet(ENGLISH)
    path = [alphabet.blank if c == "-" else ENGLISH.index(c) for c in "--al-l go-od"]
    logits, labels = (
        30 * np.eye(29, dtype=np.float32)[path][None],
        np.int32([alphabet.encode("all good")]),
    )
    assert float(ctc_loss(logits, Batch(None, tf.constant([36]), labels), model)) < 1e-4
    assert np.isinf(ctc_loss(logits, Batch(None, tf.constant([33]), labels), model))


def test_batches_depend_only_on_the_step_and_come_in_few_shapes(prepared):
    config, dataset, blueprint = prepared
    forwards, backwards = (Batches(dataset, blueprint, config) for _ in range(2))
    seen = [forwards.at(step) for step in range(30)]
    for step in reversed(range(30)):
        assert np.array_equal(backwards.at(step).features, seen[step].features)
    assert len({batch.features.shape for batch in seen}) == config.train.buckets
    assert len({batch.features.tobytes() for batch in seen}) == 30


def test_an_epoch_holds_every_clip(prepared):
    _, dataset, blueprint = prepared
    batches = Batches(dataset, blueprint, run_config(*PLAIN, "train=no_augment"))
    seen = {text for step in range(batches.per_epoch) for text in texts(batches.at(step))}
    assert seen == {example.text for example in dataset.train}


def test_augmented_rows_always_have_frames_for_their_text(prepared):
    config, dataset, blueprint = prepared
    batches = Batches(dataset, blueprint, config)
    for batch in map(batches.at, range(100)):
        assert np.isfinite(batch.features).all()
        for row, frames, text in zip(batch.features, batch.frames - 6, texts(batch), strict=True):
            assert -(-frames // 3) >= frames_needed(text) and not row[frames:].any()


@pytest.mark.parametrize("phase", ["float", "ema", "learned"])
def test_a_non_finite_step_changes_no_state(prepared, phase):
    config, dataset, blueprint = prepared
    if phase == "float":
        model, optimizer = (
            model_from(blueprint, config.quant, Mode.FLOAT, True),
            float_optimizer(config),
        )
    else:
        config = run_config(*PLAIN, f"quant.rule={phase}")
        model, optimizer = model_from(blueprint, config.quant), quantized_optimizer(config)
    learner, batch = Learner(model, optimizer, config), Batches(dataset, blueprint, config).at(0)

    def state():
        return np.concatenate([np.ravel(variable) for variable in learner.variables.values()])

    before = state()
    assert not learner.update(
        batch._replace(features=batch.features * np.nan), batch_spec(40)
    ).applied
    assert np.array_equal(state(), before)
    assert learner.update(batch, batch_spec(40)).applied
    assert not np.array_equal(state(), before)


def test_a_run_of_non_finite_steps_stops_training(tmp_path, monkeypatch):
    healthy = Batches.at

    def poisoned(self, step, *share):
        batch = healthy(self, step, *share)
        return batch._replace(features=batch.features * np.nan) if step >= 3 else batch

    monkeypatch.setattr(Batches, "at", poisoned)
    with pytest.raises(InputError, match="not finite for 20 steps in a row, up to step 23"):
        train(tmp_path / "run", "train.float_steps=50", base=PLAIN)


def test_pure_distillation_ignores_the_text(prepared):
    _, dataset, blueprint = prepared
    config = run_config(*PLAIN, "quant.distill=1")
    model, teacher = (model_from(blueprint, config.quant, m) for m in (Mode.QUANTIZE, Mode.FLOAT))
    learner = Learner(model, quantized_optimizer(config), config, teacher)
    start = {name: variable.numpy() for name, variable in learner.variables.items()}
    batch, found = Batches(dataset, blueprint, config).at(0), []
    for labels in (batch.labels, np.where(batch.labels < 0, -1, (batch.labels + 1) % 28)):
        restore(learner.variables, start)
        update = learner.update(batch._replace(labels=labels), batch_spec(40))
        found.append((update.loss, list(update.range_gradients.values())))
    assert found[0][0] != found[1][0]
    np.testing.assert_allclose(found[0][1], found[1][1], rtol=1e-4, atol=1e-6)
