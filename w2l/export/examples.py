"""Examples from a user's files: arrays, or for a speech model recordings."""

import logging
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.signal

from w2l.corpus.reading import pick_split, read_any_audio
from w2l.errors import InputError
from w2l.runtime import read_audio
from w2l.runtime.audio.features import FrontEnd

ARRAYS = (".npy", ".npz")
LONGEST_SECONDS = 15  # of one example; attention's memory grows with the square of it
SHORTEST_SECONDS = 0.3

log = logging.getLogger(__name__)


def read_arrays(path: Path, names: Sequence[str]) -> Any:
    """An `.npz` file has an array for each input by its name, or else each is an example."""
    try:
        found = np.load(path, allow_pickle=False)
        arrays = dict(found) if isinstance(found, np.lib.npyio.NpzFile) else None
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path}: damaged, or it holds pickled objects; save examples that differ in length "
            "with np.savez(FILE, *examples)"
        ) from error
    if arrays is None:
        if len(names) > 1:
            raise InputError(
                f"the model has {len(names)} inputs; pass an .npz file with {list(names)}"
            )
        return found
    if len(names) > 1 or names[0] in arrays:
        return arrays
    if len({x.ndim for x in arrays.values()}) > 1:  # such as inputs and labels
        raise InputError(
            f"{path} holds {list(arrays)}; save the inputs alone, or name them {names[0]}"
        )
    return list(arrays.values())


def read_clips(data: str, front_end: FrontEnd, seconds: float) -> list[np.ndarray]:
    """From all over the recordings or the corpus. Together they last about so long."""
    manifest = pick_split(read_any_audio(data), "train")
    clips, problems, found = manifest.utterances, list(manifest.problems), {}
    for number in np.random.default_rng(0).permutation(len(clips)):
        try:
            audio = read_audio(clips[number].audio, clips[number].offset, clips[number].duration)
        except InputError as error:
            problems.append(str(error))
            continue
        samples = front_end.resample(*audio)[: LONGEST_SECONDS * front_end.sample_rate]
        if len(samples) >= SHORTEST_SECONDS * front_end.sample_rate and samples.any():
            found[number] = samples.copy()
            if (seconds := seconds - len(samples) / front_end.sample_rate) <= 0:
                break
    if not found:
        raise InputError(
            problems[0] if problems else f"{data} holds no sound; pass recordings of speech"
        )
    for problem in problems[:5]:
        log.warning("%s", problem)
    return [found[number] for number in sorted(found)]


def varied(clips: Sequence[np.ndarray], rate: int) -> list[np.ndarray]:
    """Every other clip as another voice, room and microphone might give it. A model that learns its
    rounding on clean speech alone loses far more on any other."""
    rng, found = np.random.default_rng(0), list(clips)

    def coloured(x: np.ndarray, decibels: float) -> np.ndarray:
        gains = 10 ** (rng.normal(0, decibels, 7) / 20)
        taps = scipy.signal.firwin2(129, [0, 0.02, 0.05, 0.12, 0.25, 0.5, 1], gains)
        return scipy.signal.fftconvolve(x, taps, "same")

    for number in range(1, len(clips), 2):
        x = scipy.signal.resample_poly(clips[number], rng.integers(18, 23), 20)
        count = int(rng.uniform(0.15, 0.7) * rate)  # until the echo has fallen by 60 dB
        echo = rng.standard_normal(count) * np.logspace(0, -3, count)
        echo *= 10 ** rng.uniform(-1.2, -0.2) / np.linalg.norm(echo)
        x = coloured(x + scipy.signal.fftconvolve(x, echo)[: len(x)], 4)
        noise = coloured(rng.standard_normal(len(x)), 10)
        x += noise * (x.std() / noise.std() * 10 ** -rng.uniform(0.4, 1.5))
        found[number] = (x * (np.abs(clips[number]).max() / np.abs(x).max())).astype(np.float32)
    return found
