"""How well a range fits its tensor."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from w2l.quant.layers.fake_quant import FakeQuant
from w2l.quant.learning.control import Observation

MAX_SNR_DB = 100.0  # stands for no error at all


@dataclass(frozen=True)
class RangeFit:
    min: float  # of the widest channel, where there is a range per channel
    max: float
    observed_min: float
    observed_max: float
    clipped_share: float
    snr_db: float


def real_values(observation: Observation) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The tensor before and after rounding, without padding."""
    rows = ... if observation.valid is None else observation.valid
    return observation.before[rows], observation.after[rows]


def measure(quantizer: FakeQuant, observation: Observation) -> RangeFit:
    before, after = real_values(observation)
    error, grid = np.abs(after - before), quantizer.grid
    nearest = np.rint((before - np.asarray(quantizer.offset)) / grid.scale.numpy())
    signal, noise = (float(np.square(x).sum()) for x in (before, error))
    return RangeFit(
        min=float(np.min(quantizer.range_min.numpy())),
        max=float(np.max(quantizer.range_max.numpy())),
        observed_min=float(before.min()),
        observed_max=float(before.max()),
        clipped_share=float(np.mean(grid.clamp(nearest) != nearest)),
        snr_db=min(float(10 * np.log10(signal / noise)), MAX_SNR_DB) if noise else MAX_SNR_DB,
    )
