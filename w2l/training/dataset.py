"""Check the corpus, and keep its mel energies on disk, so that memory does not grow with it."""

import hashlib
import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import IO

import numpy as np

from w2l.config import RunConfig
from w2l.corpus.checking import Check, Clip, Rules
from w2l.corpus.folders import Splits
from w2l.errors import InputError
from w2l.runtime.alphabet import Alphabet
from w2l.runtime.features import Frames, FrontEnd

MAX_UNSPELLABLE_SHARE = 0.25

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Example:
    text: str
    versions: tuple[tuple[int, int], ...]  # (byte offset, frames) at each speed; the first is 1

    @property
    def frames(self) -> int:
        return self.versions[0][1]


class EnergyStore:
    """Reads with pread, not a memory map, whose pages would count as the process's memory."""

    def __init__(self, scratch: IO[bytes], front_end: FrontEnd) -> None:
        self._file = scratch
        self._front_end = front_end
        self._bands = len(front_end.mel_bands)
        self.digest = hashlib.sha256()  # of all the text and audio, to notice changed data

    def add(self, clips: Iterable[Clip], speeds: tuple[float, ...] = ()) -> list[Example]:
        examples = []
        for clip in clips:
            self.digest.update(clip.text.encode() + clip.samples.tobytes())
            versions: list[tuple[int, int]] = []
            for speed in (1.0, *speeds):
                samples = self._front_end.resample(clip.samples, clip.sample_rate * speed)
                energies = self._front_end.energies(self._front_end.padded(samples))
                if len(energies) or not versions:
                    versions.append((self._file.tell(), len(energies)))
                    self._file.write(energies.tobytes())
            examples.append(Example(clip.text, tuple(versions)))
        self._file.flush()
        return examples

    def read(self, example: Example, version: int = 0) -> Frames:
        offset, frames = example.versions[version]
        content = os.pread(self._file.fileno(), frames * self._bands * 4, offset)
        return np.frombuffer(content, np.float32).reshape(frames, self._bands)


@dataclass(frozen=True)
class Dataset:
    store: EnergyStore
    train: list[Example]
    dev: list[Example]


def prepare(
    config: RunConfig, splits: Splits, alphabet: Alphabet, front_end: FrontEnd, scratch: IO[bytes]
) -> Dataset:
    """One pass lists every bad entry and leaves it out, and stores the rest."""
    check = Check(Rules.of(alphabet, front_end, config))
    store = EnergyStore(scratch, front_end)
    train = store.add(check.clips(splits["train"], "train"), config.train.augment.speeds)
    dev = store.add(check.clips(splits["dev"], "dev"))

    listed = len(splits["train"].utterances) + len(splits["dev"].utterances)
    if check.unspellable > MAX_UNSPELLABLE_SHARE * listed:
        commonest = "".join(character for character, _ in check.unknown_characters.most_common(12))
        raise InputError(
            f"{check.unspellable} of {listed} transcripts have characters outside the alphabet "
            f"({commonest}); pass data.alphabet=auto, and write digits and symbols as words"
        )
    left_out = len(check.problems)
    if splits["train"].utterances != splits["dev"].utterances:  # else memorising is the point
        check.compare_speakers()
    for problem in check.problems:
        log.warning("%s", problem)
    if not (train and dev):
        raise InputError(f"no usable {'dev' if train else 'training'} clip is left; fix the above")
    log.info(
        "Data: %d training and %d dev clips, %.1f minutes; %d left out.",
        *(len(train), len(dev), check.seconds / 60, left_out),
    )
    return Dataset(store, train, dev)
