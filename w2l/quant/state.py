"""A state that the user wrote: an output of the model that feeds one of its inputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from w2l.errors import InputError
from w2l.quant.layers.fake_quant import FakeQuant
from w2l.quant.lowering.wiring import Stage, Wiring
from w2l.quant.quality.calibration import quantizer_of
from w2l.readers.source import Row
from w2l.schema import did_you_mean

Run = Callable[[Row], Sequence[Any]]


def places_of(names: Any, known: Sequence[str], kind: str) -> list[int]:
    for name in (name for name in names if name not in known):
        raise InputError(
            f"state names {name}, which is no {kind}; {did_you_mean(str(name), known)}"
        )
    return [known.index(name) for name in names]


@dataclass(frozen=True)
class State:
    feeds: Mapping[int, int]  # for the number of an output, that of its input

    @classmethod
    def of(cls, state: Mapping[str, str], inputs: Sequence[str], outputs: Sequence[str]) -> "State":
        pairs = places_of(state, outputs, "output"), places_of(state.values(), inputs, "input")
        return cls(dict(zip(*pairs, strict=True)))

    def answers(self, outputs: Sequence[Any]) -> list[Any]:
        """The outputs to judge. A state's own error counts by what it does to those."""
        return [y for number, y in enumerate(outputs) if number not in self.feeds] or [*outputs]

    def in_order(self, run: Run, rows: Sequence[Row]) -> tuple[list[Row], list[Any]]:
        """Each row with the state that those before it leave, from zeros on, and its outputs."""
        held = {place: np.zeros_like(rows[0][place]) for place in self.feeds.values()}
        fed, found = [], []
        for row in rows:
            fed.append(tuple(held.get(place, x) for place, x in enumerate(row)))
            found.append(outputs := run(fed[-1]))
            for output, place in self.feeds.items():
                if np.size(outputs[output]) != held[place].size:
                    raise InputError(
                        f"state feeds an output of shape {np.shape(outputs[output])} to an input "
                        f"of {held[place].shape}; pair each output with its own input"
                    )
                held[place] = np.array(outputs[output], "f").reshape(held[place].shape)
        return fed, found

    def grids(self, wiring: Wiring) -> list[tuple[FakeQuant, FakeQuant]]:
        """Of each output and its input, where those hold codes."""
        found = []
        for output, place in self.feeds.items():
            readers = [stage.layer for stage in wiring.readers[wiring.inputs[place]]]
            ours = _grid_of(wiring.outputs[output])
            theirs = next((layer for layer in readers if isinstance(layer, FakeQuant)), None)
            if (ours is None) != (theirs is None):
                raise InputError(
                    "one end of the state is float and the other is not; pass "
                    'keep_float=["input", "output"] to quantize, or neither'
                )
            found += [(ours, theirs)] if ours and theirs else []
        return found

    def tie(self, wiring: Wiring) -> None:
        """On one grid, so that a device can copy the codes back as they are."""
        for _ in self.feeds:  # one state may lie on the grid of another, as in a delay line
            for pair in self.grids(wiring):
                ends = np.array([each.ends for each in [x for x in pair if x.pinned] or pair])
                for each in pair:
                    each.set_range(ends[:, 0].min(), ends[:, 1].max())


def _grid_of(stage: Stage) -> FakeQuant | None:
    while stage.layer is None and stage.inputs:
        stage = stage.inputs[0]
    return quantizer_of(stage)
