"""The training loop: a float warm-up, then quantized steps, from wherever the run stands."""

import functools
import logging
import threading
from dataclasses import dataclass
from pathlib import Path

import keras
import tensorflow as tf

from w2l.config import QuantConfig, RunConfig
from w2l.errors import InputError
from w2l.model.weights import assign_weights, folded_weights, for_any_shape
from w2l.quant import Mode
from w2l.quant.quality.improving import improve
from w2l.runs import range_history
from w2l.runs.archives import Blueprint, FloatModel
from w2l.runs.folder import Checkpoint, RunFolder
from w2l.runs.models import (
    chosen_bits,
    model_from,
    model_with,
    named_variables,
    restore,
    with_chosen_bits,
)
from w2l.training import budget
from w2l.training.batches import EXAMPLE_CLIPS, Batches
from w2l.training.evaluation import evaluate
from w2l.training.learner import Learner
from w2l.training.optimizers import float_optimizer, quantized_optimizer
from w2l.training.recorder import Recorder
from w2l.training.starting import is_a_conversion, start_ranges

MAX_BAD_STEPS_IN_A_ROW = 20
HOPELESS_CER = 0.5
NARROW_CLIPS = 280  # fitting whole kernels takes more examples than fitting ranges

log = logging.getLogger(__name__)


class Stopped(KeyboardInterrupt):
    """Training was asked to stop, and has saved its state."""


@dataclass
class Loop:
    config: RunConfig
    blueprint: Blueprint
    batches: Batches
    folder: RunFolder
    strategy: tf.distribute.Strategy
    recorder: Recorder | None  # None on workers other than the chief, which write nothing
    stop: threading.Event
    step: int = 0  # updates done so far
    skipped_steps: int = 0
    dev_wer: float | None = None
    _best: float | None = None  # the lowest of those in the quantized steps

    def run(self, start: FloatModel | None, checkpoint: Checkpoint | None) -> None:
        """Train to the end, from `checkpoint`, or else from `start`, or else from scratch."""
        keras.utils.set_random_seed(self.config.seed)
        quant = self.config.quant
        if checkpoint:
            self.step, self.skipped_steps = checkpoint.step, checkpoint.skipped_steps
            self.dev_wer = checkpoint.dev_wer
        elif start and self.recorder and self.batches.has_transcripts:
            self._score_start(start, self.recorder)
        if checkpoint and checkpoint.quantized:
            has_float = self.folder.float_weights.exists()
            start = FloatModel.read(self.folder.float_weights) if has_float else None
            learner = self._quantized(start, with_chosen_bits(quant, checkpoint.variables))
            fresh = {name: v for name, v in learner.variables.items() if "optimizer/" in name}
            untrained = self.step == self.config.train.float_steps
            restore(learner.variables, (fresh if untrained else {}) | checkpoint.variables)
            if self.folder.best.exists():
                self._best = self.folder.read_checkpoint(self.folder.best).dev_wer
        else:
            if self.config.train.float_steps:
                start = self._warm_up(start, checkpoint)
            if quant.budget_bytes:
                quant = budget.fit(start, quant, self.batches)
            learner = self._quantized(start, quant)
            if start and is_a_conversion(self.config):
                count = NARROW_CLIPS if quant.has_narrow_kernels else EXAMPLE_CLIPS
                examples = (
                    self.batches.examples(count).without_wild_values().sized_for(learner.model)
                )
                log.info("Calibrating. Each trial's figure is how near the logits stay to float.")
                improve(learner.model, examples)
            else:
                start_ranges(learner.model, quant, self.batches.at(self.step))
            if self.recorder:
                if start:
                    start.write(self.folder.float_weights)
                # A warm-up checkpoint shares this step, and resuming from it logs these rows again.
                range_history.rewind(self.folder.ranges_csv, self.step - 1)
                self.recorder.ranges(self.step, learner, self.batches.at(self.step))
                if not self.config.train.quant_steps:
                    self._score(learner, self.recorder)
                self._save(learner)
        self._train(learner, self.config.train.steps)

    def _score_start(self, start: FloatModel, recorder: Recorder) -> None:
        infer = for_any_shape(model_with(start, self.config.quant, Mode.FLOAT))
        result = evaluate(infer, self.batches.dev(), self.blueprint)
        recorder.start(result)
        if result.score.cer > HOPELESS_CER:
            log.warning(
                "the starting model gets %.0f%% of the dev letters wrong, and hears %r as %r. "
                "Unless this speech is new to it, check features=, the order of data.alphabet, "
                "and data.blank.",
                *(100 * result.score.cer, *(text[:40] for text in result.transcripts[-1])),
            )

    def _warm_up(self, start: FloatModel | None, checkpoint: Checkpoint | None) -> FloatModel:
        with self.strategy.scope():
            # Trained weights come with their batch norm folded in, and go on without it.
            model = model_from(self.blueprint, self.config.quant, Mode.FLOAT, start is None)
            learner = Learner(model, float_optimizer(self.config), self.config)
        if start:
            assign_weights(model, start.weights)
        if checkpoint:
            restore(learner.variables, checkpoint.variables)
        self._train(learner, self.config.train.float_steps)
        if self.recorder:
            self._save(learner, self.folder.warm_up)
        weights, kept = folded_weights(model), self.config.train.keep_start
        if start and kept:
            weights = {name: w + kept * (start.weights[name] - w) for name, w in weights.items()}
        return FloatModel(self.blueprint, weights)

    def _quantized(self, start: FloatModel | None, quant: QuantConfig) -> Learner:
        with self.strategy.scope():
            model = model_from(self.blueprint, quant)
            if quant.has_narrow_kernels and start:
                budget.hold_narrow_ranges(model)
            learns = quant.distill and self.config.train.quant_steps
            teacher = model_with(start, quant, Mode.FLOAT) if start and learns else None
            learner = Learner(model, quantized_optimizer(self.config), self.config, teacher)
        if start:
            assign_weights(model, start.weights)
        return learner

    def _train(self, learner: Learner, end: int) -> None:
        train, recorder = self.config.train, self.recorder
        stream = functools.partial(self.batches.stream, self.step, end)
        dataset = self.strategy.distribute_datasets_from_function(stream)
        bad_in_a_row = 0
        for batch in dataset:
            update = learner.update(batch, dataset.element_spec)
            self.step += 1
            self.skipped_steps += not update.applied
            bad_in_a_row = 0 if update.applied else bad_in_a_row + 1
            if bad_in_a_row == MAX_BAD_STEPS_IN_A_ROW:
                raise InputError(
                    f"the loss or a gradient was not finite for {bad_in_a_row} steps in a row, up "
                    f"to step {self.step}; lower the learning rate and train in a new run_dir"
                )
            stopping, last = self.stop.is_set(), self.step == end
            if recorder:
                recorder.advance(self.step, learner, update)
                if last or self.step % train.log_every == 0:
                    recorder.training(self.step, learner, update, self.skipped_steps)
                    if learner.quantized:
                        recorder.ranges(self.step, learner, self.batches.at(self.step - 1))
                if last or self.step % train.eval_every == 0:
                    self._score(learner, recorder)
                if stopping or last or (self.step % train.checkpoint_every == 0 and update.applied):
                    self._save(learner)
            if stopping and self.step < train.steps:
                raise Stopped(
                    f"Stopped at step {self.step}. To resume, run the same command "
                    f"with run_dir={self.folder.path}"
                )

    def _score(self, learner: Learner, recorder: Recorder) -> None:
        result = evaluate(learner.infer, self.batches.dev(), self.blueprint)
        recorder.dev(self.step, learner, result)
        recorder.worst_clips(self.step, result, self.batches.dev_examples)
        self.dev_wer = result.ranking_rate
        better = self._best is None or self.dev_wer <= self._best
        if learner.quantized and better and self.config.train.quant_steps:
            self._best = self.dev_wer
            self._save(learner, self.folder.best)

    def _save(self, learner: Learner, path: Path | None = None) -> None:
        held = named_variables(learner.model) if path == self.folder.best else learner.variables
        variables = {name: variable.numpy() for name, variable in held.items()}
        if learner.quantized:
            variables |= chosen_bits(learner.model, self.config.quant)
        checkpoint = Checkpoint(
            self.step, learner.quantized, variables, self.skipped_steps, self.dev_wer
        )
        self.folder.save_checkpoint(checkpoint, path)
