"""The activations between two blocks, which a sweep keeps on disk."""

import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from w2l.quant.sweep.batches import Batches
from w2l.quant.sweep.blocks import Values


@dataclass(frozen=True)
class Activations:
    """Of the "float" and the "rounded" model, between two blocks."""

    folder: Path
    batches: Batches

    def read(self, model: str, number: int) -> dict[str, np.ndarray]:
        values = dict(self.batches.inputs[number])
        if self.folder.is_dir():  # before the first block there are only the inputs
            with np.load(self.folder / f"{model}{number}.npz") as arrays:
                values |= {
                    name: arrays[f"arr_{n}"] for n, name in enumerate(arrays["names"].tolist())
                }
        return values

    def write(self, model: str, number: int, values: Values) -> None:
        self.folder.mkdir(exist_ok=True)
        names = [name for name in values if name not in self.batches.inputs[number]]
        np.savez(self.folder / f"{model}{number}.npz", *map(values.__getitem__, names), names=names)

    def paired(
        self, later: "Activations", numbers: Iterable[int]
    ) -> Iterator[tuple[Values, Values]]:
        """What a block is given, and what it should give."""
        return ((self.read("rounded", number), later.read("float", number)) for number in numbers)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
