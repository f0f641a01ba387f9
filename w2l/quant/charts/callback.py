"""The range charts, for `model.fit`."""

from pathlib import Path
from typing import Any

import keras

from w2l.quant.charts.board import LEAST_POINTS, Board, chart_steps
from w2l.quant.conversion.opening import examples_for, open_source
from w2l.quant.learning.control import observe


class RangeLogger(keras.callbacks.Callback):
    """Charts each range every `every` steps, and more often in a short run.

    `examples`, in any form that `quantize` takes, give the histograms and the overview.
    """

    def __init__(self, log_dir: str | Path, examples: Any, every: int = 25) -> None:
        super().__init__()
        self._log_dir, self._examples, self._every = Path(log_dir).expanduser(), examples, every

    def on_train_begin(self, logs: Any = None) -> None:
        self._batch = next(iter(examples_for(open_source(self.model), self._examples)))
        self._first = self._step()
        count = (self.params.get("steps") or 0) * (self.params.get("epochs") or 0)
        self._points = chart_steps(count or LEAST_POINTS)  # a dataset may not know its length
        self._board = Board(self._log_dir, first_step=self._first)
        self._examine()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        done = self._step() - self._first
        if done in self._points or not done % self._every:
            self._board.watched(self._step(), self.model)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._board.overview(self._step(), {key: float(x) for key, x in (logs or {}).items()})
        if self._board.has_time:
            self._examine()

    def on_train_end(self, logs: Any = None) -> None:
        self._examine()
        self._board.close()

    def _step(self) -> int:
        return int(self.model.optimizer.iterations)

    def _examine(self) -> None:
        with self._board.timed():
            self._board.ranges(self._step(), self.model, observe(self.model, self._batch))
