"""Examples from a user's files: arrays, or for a speech model recordings."""

import logging
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from w2l.corpus.reading import pick_split, read_any_audio
from w2l.errors import InputError
from w2l.runtime import read_audio
from w2l.runtime.audio.features import Frames, FrontEnd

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
    if len(arrays) > 1 and not all(key.startswith("arr_") for key in arrays):
        if (
            len({x.shape[1:] for x in arrays.values()}) > 1
            and len({x.ndim for x in arrays.values()}) > 1
        ):
            raise InputError(
                f"{path} holds {list(arrays)}; save the inputs alone, or name them {names[0]}"
            )
    return list(arrays.values())


def read_energies(data: str, front_end: FrontEnd, seconds: float) -> list[Frames]:
    """Of clips from all over the recordings or the corpus, that last about so long together."""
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
            found[number] = front_end.energies(front_end.padded(np.ascontiguousarray(samples)))
            if (seconds := seconds - len(samples) / front_end.sample_rate) <= 0:
                break
    if not found:
        raise InputError(
            problems[0] if problems else f"{data} holds no sound; pass recordings of speech"
        )
    for problem in problems[:5]:
        log.warning("%s", problem)
    return [found[number] for number in sorted(found)]
