"""A model with its optimizer: one update, and a score on the dev set."""

import functools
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
        self.model, self.optimizer = model, optimizer
        self._teacher, self._distill = teacher, config.quant.distill
        self._strategy = tf.distribute.get_strategy()
        # The float model's quantizers are off, and its ranges get no gradient.
        self.quantized = hasattr(optimizer, "range_optimizer")
        self._trained = {
            name: variable
            for name, variable in named_variables(model).items()
            if variable.trainable and (self.quantized or not is_range(variable))
        }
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
        self.infer = for_any_shape(model)

    @property
    def variables(self) -> dict[str, keras.Variable]:
        """Everything that a checkpoint must hold."""
        slots = {f"optimizer/{i}": variable for i, variable in enumerate(self.optimizer.variables)}
        weights = set(map(id, self.model.weights))
        seeds = [variable for variable in self.model.variables if id(variable) not in weights]
        dropout = {f"dropout/{i}": variable for i, variable in enumerate(seeds)}
        return named_variables(self.model) | slots | dropout

    def update(self, batch: Batch, spec: Batch) -> Update:
        """One step on a distributed batch. A non-finite one leaves every variable as it was."""
        if self._compute is None:
            self._compute = _graph(
                self._compute_everywhere, input_signature=[spec], jit_compile=self._compile_all
            )
        loss, finite, gradients, statistics = self._compute(batch)
        if finite:
            self._apply(gradients)
        else:
            for variable, value in zip(self.model.non_trainable_weights, statistics, strict=True):
                variable.assign(value)
        named = zip(self._trained, gradients, strict=True)
        ranges = {name: gradient for name, gradient in named if is_range(self._trained[name])}
        return Update(float(loss), bool(finite), ranges)

    def _gradients(self, batch: Batch) -> tuple[tf.Tensor, list[tf.Tensor]]:
        with fusing(self._compile_parts):
            return self._loss_and_gradients(batch)

    def _loss_and_gradients(self, batch: Batch) -> tuple[tf.Tensor, list[tf.Tensor]]:
        letters = sum_over_replicas(tf.reduce_sum(tf.cast(batch.labels >= 0, tf.float32)))
        with tf.GradientTape() as tape:
            logits = self.model(batch.features, training=True, valid=batch.valid)
            objective = loss = self._ctc(logits, batch, self.model.config) / letters
            if self._teacher:
                with tape.stop_recording():
                    teacher = self._teacher(batch.features)
                frames = output_frames(batch.frames, self.model.config)
                valid = tf.sequence_mask(frames, tf.shape(logits)[1])
                objective += self._distill * (
                    distillation_loss(logits, teacher, valid) / letters - loss
                )
            objective += tf.reduce_sum(self.model.losses or [0.0])  # the local terms
        return loss, tape.gradient(objective, list(self._trained.values()))

    def _compute_everywhere(self, batch: Batch) -> tuple[Any, ...]:
        # The forward pass moves batch-norm and "ema" statistics, so keep them for a bad step.
        statistics = [tf.identity(variable.value) for variable in self.model.non_trainable_weights]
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
