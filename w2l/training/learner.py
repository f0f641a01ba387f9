"""A model with its optimizer: one update, and a score on the dev set."""

import functools
import time
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from w2l.config import RunConfig
from w2l.model.stock import SpeechModel
from w2l.model.weights import for_any_shape
from w2l.quant.grids.fusing import fusing
from w2l.quant.grids.ranges import sum_over_replicas
from w2l.quant.layers.weighted import WeightedLayer
from w2l.quant.learning.control import find_layers
from w2l.quant.learning.optimizer import is_range
from w2l.runs.models import named_variables
from w2l.training.batches import Batch
from w2l.training.losses import compilable_ctc_loss, ctc_loss, distillation_loss, output_frames

_graph = functools.partial(tf.function, autograph=False)  # no Python here branches on a tensor


@dataclass(frozen=True)
class Update:
    loss: float  # per letter
    applied: bool  # False if the loss or a gradient was not finite
    range_gradients: dict[str, tf.Tensor]  # by "quantizer/range_min" and "quantizer/range_max"


class Learner:
    """Create it inside the strategy's scope, as the model was."""

    def __init__(
        self,
        model: SpeechModel,
        optimizer: keras.optimizers.Optimizer,
        config: RunConfig,
        teacher: SpeechModel | None = None,
    ) -> None:
        """In the float steps, `teacher` is the start, and is only for rehearsal."""
        self.model, self.optimizer = model, optimizer
        self._teacher, self._rehearse = teacher, config.train.rehearse
        self._strategy = tf.distribute.get_strategy()
        # The float model's quantizers are off, and its ranges get no gradient.
        self.quantized = hasattr(optimizer, "range_optimizer")
        self._distill = config.quant.distill * (self.quantized and teacher is not None)
        self._trained = {
            name: variable
            for name, variable in named_variables(model).items()
            if variable.trainable and (self.quantized or not is_range(variable))
        }
        ends = named_variables(model).items() if self.quantized else ()
        self._watches = {f"watch/{name}": x.watch.variable for name, x in ends if is_range(x)}
        if config.train.steps:  # its slots are twice the size of the model
            optimizer.build(list(self._trained.values()))

        # XLA has no collectives on a CPU, and its depthwise convolution is ten times slower there.
        on_gpu, alone = (
            tf.config.list_physical_devices("GPU"),
            self._strategy.num_replicas_in_sync == 1,
        )
        depthwise = any(getattr(x, "depthwise", False) for x in find_layers(model, WeightedLayer))
        self._compile_all = config.train.xla and alone and bool(on_gpu or not depthwise)
        self._compile_parts = config.train.xla and not self._compile_all
        in_xla = self._compile_all or (self._compile_parts and on_gpu)
        self._ctc = compilable_ctc_loss if in_xla else ctc_loss
        self._apply = _graph(self._apply_everywhere, jit_compile=config.train.xla and alone)
        self._compute: Any = None
        self.tracing_seconds = 0.0
        self.infer = for_any_shape(model)

    @property
    def variables(self) -> dict[str, keras.Variable]:
        """Everything that a checkpoint must hold."""
        slots = {f"optimizer/{i}": variable for i, variable in enumerate(self.optimizer.variables)}
        weights = set(map(id, self.model.weights))
        seeds = [variable for variable in self.model.variables if id(variable) not in weights]
        dropout = {f"dropout/{i}": variable for i, variable in enumerate(seeds)}
        return named_variables(self.model) | slots | dropout | self._watches

    def update(self, batch: Any, spec: Any) -> Update:
        """One step on a distributed batch, or on a pair whose second is to rehearse. A non-finite
        step leaves every variable as it was."""
        began, is_first = time.monotonic(), self._compute is None
        if is_first:
            self._compute = _graph(
                self._compute_everywhere, input_signature=[spec], jit_compile=self._compile_all
            )
        loss, finite, gradients, statistics = self._compute(batch)
        if finite:
            self._apply(gradients)
        else:
            for variable, value in zip(self._statistics, statistics, strict=True):
                variable.assign(value)
        self.tracing_seconds += (time.monotonic() - began) * is_first
        named = zip(self._trained, gradients, strict=True)
        ranges = {name: gradient for name, gradient in named if is_range(self._trained[name])}
        return Update(float(loss), bool(finite), ranges)

    def _gradients(self, batch: Any) -> tuple[tf.Tensor, list[tf.Tensor]]:
        new, *old = [batch] if isinstance(batch, Batch) else batch
        with fusing(self._compile_parts):
            with tf.GradientTape() as tape:
                loss, objective = self._losses(new, self._distill)
                objective += sum(self._rehearse * self._losses(each, 1.0)[1] for each in old)
                objective += tf.reduce_sum(self.model.losses or [0.0])  # a user's regularizers
            return loss, tape.gradient(objective, list(self._trained.values()))

    def _losses(self, batch: Batch, distill: float) -> tuple[tf.Tensor, tf.Tensor]:
        """CTC, and its mix with the divergence from the teacher, for each letter."""
        letters = sum_over_replicas(tf.reduce_sum(tf.cast(batch.labels >= 0, tf.float32)))
        logits = self.model(batch.features, training=True, valid=batch.valid)
        loss = self._ctc(logits, batch, self.model.config) / letters
        if not (distill and self._teacher):
            return loss, loss
        wanted = tf.stop_gradient(self._teacher(batch.features))
        frames = output_frames(batch.frames, self.model.config)
        valid = tf.sequence_mask(frames, tf.shape(logits)[1])
        divergence = distillation_loss(logits, wanted, valid) / letters
        return loss, divergence if distill == 1 else loss + distill * (divergence - loss)

    @property
    def _statistics(self) -> list[keras.Variable]:
        """What the forward pass moves, and a bad step must not."""
        return [*self.model.non_trainable_weights, *self._watches.values()]

    def _compute_everywhere(self, batch: Batch) -> tuple[Any, ...]:
        statistics = [tf.identity(variable.value) for variable in self._statistics]
        per_replica = self._strategy.run(self._gradients, (batch,))
        loss, gradients = tf.nest.map_structure(
            lambda value: self._strategy.reduce("SUM", value, axis=None), per_replica
        )
        total = tf.add_n([loss, *map(tf.nn.l2_loss, gradients)])
        return loss, tf.math.is_finite(total), gradients, statistics

    def _apply_everywhere(self, gradients: list[tf.Tensor]) -> None:
        def apply() -> None:
            # They are summed already, and Keras will sum them over the replicas again.
            shares = [gradient / self._strategy.num_replicas_in_sync for gradient in gradients]
            self.optimizer.apply(shares, list(self._trained.values()))

        self._strategy.run(apply)
