"""Quantize the float model with one of w2l's range rules."""

from dataclasses import replace
from typing import Any

import tensorflow as tf

from benchmarks.study.material import Material, Result
from w2l.config import QuantConfig
from w2l.export.speech_file import WHOLE, make_file
from w2l.quant import Mode
from w2l.runs.models import model_with, restore
from w2l.training.batches import batch_spec
from w2l.training.learner import Learner
from w2l.training.optimizers import quantized_optimizer
from w2l.training.starting import start_ranges


class Tuner:
    """Serves every rate and seed of one rule and width, so that XLA compiles once for them all."""

    def __init__(self, material: Material, quant: QuantConfig, with_file: bool = True) -> None:
        self._material, self._quant, self._with_file = material, quant, with_file
        self._rate = tf.Variable(0.0)  # a float would be compiled in
        train = replace(material.config.train, quant_learning_rate=self._rate)
        config = replace(material.config, quant=quant, train=train)
        model = model_with(material.start, quant, Mode.QUANTIZE)
        teacher = material.float_model if quant.distill else None
        self.learner = Learner(model, quantized_optimizer(config), config, teacher)
        self._fresh = {name: variable.numpy() for name, variable in self.learner.variables.items()}

    def __call__(self, rate: float, seed: int, **start: Any) -> Result:
        """`rate` is the weights'. `start` may set `init` or `init_scale`."""
        material, learner = self._material, self.learner
        model, batches = learner.model, material.batches(seed)
        restore(learner.variables, self._fresh)
        self._rate.assign(rate)
        start_ranges(model, replace(self._quant, **start), batches[0])
        for batch in batches if self._quant.rule != "frozen" else []:
            learner.update(batch, batch_spec(model.feature_count))

        file = None
        if self._with_file and self._quant.rule == "learned" and self._quant.weight_bits == 8:
            blueprint = material.blueprint
            file = make_file(model, blueprint.spelling, blueprint.front_end, WHOLE)[0].content
        return material.result([learner.infer(clip[None])[0] for clip in material.clips], file)
