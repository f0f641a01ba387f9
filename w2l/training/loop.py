"""The training loop: a float warm-up, then quantized steps, from wherever the run stands."""

import logging
import math
import shlex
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
from w2l.runs import range_history, released
from w2l.runs.archives import Blueprint, FloatModel
from w2l.runs.examples import EXAMPLE_CLIPS
from w2l.runs.folder import Checkpoint, RunFolder
from w2l.runs.models import (
    DEV_LOSS,
    chosen_bits,
    model_from,
    model_with,
    named_variables,
    restore,
    with_chosen_bits,
)
from w2l.training import budget
from w2l.training.batches import Batches
from w2l.training.evaluation import evaluate
from w2l.training.learner import Learner, Update
from w2l.training.optimizers import float_optimizer, quantized_optimizer
from w2l.training.recorder import Recorder
from w2l.training.starting import is_a_conversion, start_ranges

MAX_BAD_STEPS_IN_A_ROW = 20
DIVERGED_LOSS = 1e4  # for each letter, where guessing has about 3
LOWER = "lower the learning rate and train in a new run_dir"
HOPELESS_CER = 0.5
NARROW_CLIPS = 280  # fitting whole kernels takes more examples than fitting ranges

log = logging.getLogger(__name__)


class Stopped(KeyboardInterrupt):
    """Training was asked to stop, and has saved its state."""

    def __init__(self, step: int, run_dir: Path) -> None:
        super().__init__(step, run_dir)
        self.step, self.run_dir = step, run_dir

    def __str__(self) -> str:
        same = shlex.quote(f"run_dir={self.run_dir}")
        return f"Stopped at step {self.step}. To resume, run the same command with {same}"


class Diverged(InputError):
    def __init__(self, sign: str) -> None:
        super().__init__(f"training diverged: {sign}; {LOWER}")


@dataclass
class Loop:
    config: RunConfig
    blueprint: Blueprint
    batches: Batches
    folder: RunFolder
    strategy: tf.distribute.Strategy
    recorder: Recorder | None  # None on workers other than the chief, which write nothing
    stop: threading.Event
    earlier: Batches | None = None  # of the start's kind of speech
    step: int = 0  # updates done so far
    skipped_steps: int = 0
    dev_wer: float | None = None
    best: tuple[float, float, int] = (math.inf, math.inf, 0)  # the dev WER, loss and step
    _earlier_wer: float | None = None  # of the start

    def run(self, start: FloatModel | None, checkpoint: Checkpoint | None) -> None:
        """Train to the end, from `checkpoint`, or else from `start`, or else from scratch."""
        keras.utils.set_random_seed(self.config.seed)
        quant = self.config.quant
        if checkpoint:
            self.step, self.skipped_steps = checkpoint.step, checkpoint.skipped_steps
            self.dev_wer = checkpoint.dev_wer
        elif start and self.recorder and self.batches.has_transcripts:
            self._score_start(start, self.recorder)
        if start and self.earlier and self.recorder:
            infer = for_any_shape(model_with(start, quant, Mode.FLOAT))
            self._earlier_wer = evaluate(infer, self.earlier.dev(), self.blueprint).score.wer
        if checkpoint and checkpoint.quantized:
            has_float = self.folder.float_weights.exists()
            start = FloatModel.read(self.folder.float_weights) if has_float else None
            learner = self._quantized(start, with_chosen_bits(quant, checkpoint.variables))
            done = self.step - self.config.train.float_steps
            restore(
                learner.variables, released.state_for(learner.variables, checkpoint.variables, done)
            )
            if self.folder.best.exists():
                best = self.folder.read_checkpoint(self.folder.best)
                self.best = (
                    best.dev_wer or 0.0,
                    float(best.variables.get(DEV_LOSS, math.inf)),
                    best.step,
                )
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
                log.info("Calibrating.")
                charts = self.folder.tensorboard / "sweep" if self.recorder else None
                improve(
                    learner.model, examples, steps=quant.sweep_steps, log_dir=charts, logits=True
                )
            else:
                start_ranges(learner.model, quant, self.batches.at(self.step))
            if self.recorder:
                if start:
                    start.write(self.folder.float_weights)
                # A warm-up checkpoint shares this step, and resuming from it logs these rows again.
                range_history.rewind(self.folder.ranges_csv, self.step - 1)
                self.recorder.examine(self.step, learner, self.batches.at(self.step), is_row=True)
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
            teacher = (
                model_with(start, self.config.quant, Mode.FLOAT)
                if start and self._rehearses
                else None
            )
            learner = Learner(model, float_optimizer(self.config), self.config, teacher)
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

    @property
    def _rehearses(self) -> bool:
        return bool(self.earlier and self.config.train.rehearse)

    def _quantized(self, start: FloatModel | None, quant: QuantConfig) -> Learner:
        with self.strategy.scope():
            model = model_from(self.blueprint, quant)
            learns = quant.distill and self.config.train.quant_steps
            teacher = model_with(start, quant, Mode.FLOAT) if start and learns else None
            learner = Learner(model, quantized_optimizer(self.config), self.config, teacher)
        if start:
            assign_weights(model, start.weights)
        return learner

    def _train(self, learner: Learner, end: int) -> None:
        train, recorder = self.config.train, self.recorder

        def stream(context: tf.distribute.InputContext) -> tf.data.Dataset:
            new = self.batches.stream(self.step, end, context)
            if learner.quantized or not (self.earlier and self._rehearses):
                return new
            return tf.data.Dataset.zip(new, self.earlier.stream(self.step, end, context))

        dataset = self.strategy.distribute_datasets_from_function(stream)
        bad_in_a_row = 0
        for batch in dataset:
            update = learner.update(batch, dataset.element_spec)
            self.step += 1
            self.skipped_steps += not update.applied
            bad_in_a_row = 0 if update.applied else bad_in_a_row + 1
            if bad_in_a_row == MAX_BAD_STEPS_IN_A_ROW:
                raise Diverged(
                    f"the loss or a gradient was not finite for {bad_in_a_row} steps in a row, up "
                    f"to step {self.step}"
                )
            stopping, last = self.stop.is_set(), self.step == end
            if recorder:
                recorder.advance(self.step, learner, update)
                self._record(learner, update, recorder, last)
                if stopping or last or (self.step % train.checkpoint_every == 0 and update.applied):
                    self._save(learner)
            if stopping and self.step < train.steps:
                raise Stopped(self.step, self.folder.path)

    def _record(self, learner: Learner, update: Update, recorder: Recorder, last: bool) -> None:
        train = self.config.train
        logs, scores = (last or not self.step % n for n in (train.log_every, train.eval_every))
        if logs:
            recorder.training(self.step, learner, update, self.skipped_steps)
        if learner.quantized and not last:
            recorder.chart(self.step, learner, logs)
        if learner.quantized and scores:
            recorder.examine(self.step, learner, self.batches.at(self.step - 1), last)
        if scores:
            self._score(learner, recorder)

    def _score(self, learner: Learner, recorder: Recorder) -> None:
        result = evaluate(learner.infer, self.batches.dev(), self.blueprint)
        if not result.loss < DIVERGED_LOSS:
            raise Diverged(f"the dev loss is {result.loss:.3g} at step {self.step}")
        recorder.dev(self.step, learner, result)
        recorder.worst_clips(self.step, result, self.batches.dev_examples)
        if self.earlier and self._earlier_wer is not None:
            wer = evaluate(learner.infer, self.earlier.dev(), self.blueprint).score.wer
            recorder.earlier_speech(self.step, wer, self._earlier_wer)
        self.dev_wer = result.ranking_rate
        score = self.dev_wer, result.loss
        if learner.quantized and self.config.train.quant_steps and score < self.best[:2]:
            self.best = (*score, self.step)
            self._save(learner, self.folder.best)

    def _save(self, learner: Learner, path: Path | None = None) -> None:
        held = named_variables(learner.model) if path == self.folder.best else learner.variables
        variables = {name: variable.numpy() for name, variable in held.items()}
        if path == self.folder.best:
            variables[DEV_LOSS] = self.best[1]
        if learner.quantized:
            variables |= chosen_bits(learner.model, self.config.quant)
        checkpoint = Checkpoint(
            self.step, learner.quantized, variables, self.skipped_steps, self.dev_wer
        )
        self.folder.save_checkpoint(checkpoint, path)
