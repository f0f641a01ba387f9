"""A run's clips as examples to calibrate on."""

from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from w2l.quant.examples import Examples
from w2l.runs.archives import Blueprint
from w2l.runtime.audio.features import Frames, with_flush

EXAMPLE_CLIPS, EXAMPLE_SECONDS = 48, 10


def examples_of(energies: Iterable[Frames], blueprint: Blueprint) -> Examples:
    front_end = blueprint.front_end
    longest = round(EXAMPLE_SECONDS / front_end.frame_seconds)
    clips = [front_end.from_energies(each[:longest]) for each in energies]
    if not blueprint.is_a_users:  # a causal network can have its clips end to end
        joined = np.concatenate([with_flush(clip, blueprint.model.look_ahead) for clip in clips])
        rows = max(len(joined) // longest, min(len(clips), 4))
        clips = np.split(joined[: len(joined) // rows * rows], rows)
    return Examples(tf.TensorSpec([None, None, front_end.size]), [(clip,) for clip in clips])
