"""How long a run has left."""

import statistics
import time
from collections import deque
from datetime import timedelta

from w2l.config import TrainConfig
from w2l.training.learner import Learner

# Of the same thing in float: a step, and all that comes before the first one.
QUANTIZED_STEP, QUANTIZED_START = 1.8, 8.0


class Pace:
    def __init__(self, config: TrainConfig) -> None:
        self._config, self._step, self._quantized = config, 0, False
        self._seconds: deque[float] = deque(maxlen=2 * config.eval_every)  # of the latest steps
        self._start = 0.0  # seconds that the phase's first steps spent on tracing and compiling
        self._last = time.monotonic()

    def step_done(self, step: int, learner: Learner) -> None:
        seconds, self._last = time.monotonic() - self._last, time.monotonic()
        if not self._step or learner.quantized != self._quantized:
            self._seconds.clear()
            self._start = learner.tracing_seconds
        else:
            self._seconds.append(seconds)
        self._step, self._quantized = step, learner.quantized

    def left(self) -> timedelta | None:
        if not self._seconds:
            return None
        # The mean has the scoring and saving, but also steps that compiled a new shape.
        step = min(statistics.fmean(self._seconds), 1.5 * statistics.median(self._seconds))
        seconds = step * (self._config.steps - self._step)
        if not self._quantized:
            seconds += step * (QUANTIZED_STEP - 1) * self._config.quant_steps
            seconds += QUANTIZED_START * self._start
        return timedelta(seconds=round(seconds))
