"""How well a range fits its tensor, and what is wrong where it does not."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from w2l.quant.grids.watch import State
from w2l.quant.layers.fake_quant import FakeQuant
from w2l.quant.learning.control import Observation

MAX_SNR_DB = 100.0  # stands for no error at all
USUAL_LOSS_DB = 14.0  # against 6 dB a bit, for a well-placed range: tensors have tails
TOO_WIDE = 2.5  # times what its tensor spans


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


def _ends(quantizer: FakeQuant) -> tuple[float, float]:
    return float(np.min(quantizer.range_min.numpy())), float(np.max(quantizer.range_max.numpy()))


def _decibels(signal: float, noise: float) -> float:
    return min(float(10 * np.log10(signal / noise + 1e-10)), MAX_SNR_DB) if noise else MAX_SNR_DB


def watched(quantizer: FakeQuant) -> RangeFit | None:
    """From what the latest training step noted on its way, so it costs next to nothing."""
    low, high = (State(*end.watch.variable.numpy()) for end in quantizer.ends)
    if not np.any(low.width):
        return None
    signal, noise = (
        float(np.sum(x + y)) for x, y in ((low.signal, high.signal), (low.noise, high.noise))
    )
    extremes = -float(np.max(low.peak)), float(np.max(high.peak))
    clipped = float(np.mean(low.clipped + high.clipped))
    return RangeFit(*_ends(quantizer), *extremes, clipped, _decibels(signal, noise))


class Health(NamedTuple):
    name: str
    fit: RangeFit
    used_codes: int
    codes: int
    shortfall_db: float  # against a well-placed range of so many bits
    fault: str
    remedy: str  # empty where nothing is wrong


def examine(quantizer: FakeQuant, observation: Observation) -> Health:
    before, after = real_values(observation)
    grid, squares = quantizer.grid, np.square(after - before)
    nearest = np.rint((before - np.asarray(quantizer.offset)) / grid.scale.numpy())
    steps = grid.clamp(nearest).numpy()
    clipped, noise = steps != nearest, float(squares.sum())
    snr_db = _decibels(float(np.square(before).sum()), noise)
    extremes = float(before.min()), float(before.max())
    fit = RangeFit(*_ends(quantizer), *extremes, float(clipped.mean()), snr_db)
    used = int(np.count_nonzero(np.bincount(np.nan_to_num(steps + 256).astype(np.int16).ravel())))
    shortfall = 6.02 * quantizer.bits - USUAL_LOSS_DB * min(quantizer.bits / 8, 1) - snr_db
    verdict = _verdict(quantizer, fit, shortfall, float(squares[clipped].sum()) > noise * 0.9)
    codes = grid.last_code - grid.first_code + 1
    return Health(quantizer.name, fit, used, codes, shortfall, *verdict)


def _verdict(quantizer: FakeQuant, fit: RangeFit, shortfall: float, clips: bool) -> tuple[str, str]:
    move = "train for longer" if quantizer.rule == "learned" else "use the rule learned"
    span = max(fit.observed_max, 0) - min(fit.observed_min, 0)
    if quantizer.pinned:
        return "is fixed", ""
    if span == 0:
        return "holds only zeros", "look for a dead layer before it"
    if clips and np.isfinite([end.watch.state.matters for end in quantizer.ends]).any():
        return f"clips {100 * fit.clipped_share:.2g}%, which calibration found harmless", ""
    if clips and shortfall > 8:
        return f"cuts off {100 * fit.clipped_share:.2g}% of its values", f"{move}, or calibrate"
    if (ratio := (fit.max - fit.min) / span) > TOO_WIDE * (1 + quantizer.per_channel):
        return f"is {ratio:.0f} times as wide as its values", f"{move}, or calibrate"
    if shortfall > 13:
        wider = "use a range per channel" if quantizer.narrow else "keep its layer in float"
        return (
            "is stretched by a few large values",
            "give it more bits" if quantizer.per_channel else wider,
        )
    return "fits", ""
