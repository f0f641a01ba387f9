"""The range charts, for `model.fit`."""

from pathlib import Path
from typing import Any

import keras

from w2l.quant.charts.board import Board
from w2l.quant.learning.control import observe


class RangeLogger(keras.callbacks.Callback):
    """Every `every` steps, runs `examples` through the model and charts each range against them."""

    def __init__(self, log_dir: str | Path, examples: Any, every: int = 25) -> None:
        super().__init__()
        self._log_dir, self._examples, self._every = Path(log_dir), examples, every

    def on_train_begin(self, logs: Any = None) -> None:
        self._board = Board(self._log_dir, first_step=self._step())
        self._log()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._step() - self._logged_step >= self._every:
            self._log()

    def on_train_end(self, logs: Any = None) -> None:
        if self._step() > self._logged_step:
            self._log()
        self._board.close()

    def _step(self) -> int:
        return int(self.model.optimizer.iterations)

    def _log(self) -> None:
        self._logged_step = self._step()
        self._board.ranges(self._logged_step, self.model, observe(self.model, self._examples))
