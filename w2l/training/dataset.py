"""Check the corpus, and keep its mel energies on disk, so that memory does not grow with it."""

import hashlib
import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np

from w2l.config import RunConfig
from w2l.corpus.checking import Check, Clip, Rules
from w2l.corpus.manifest import Splits, Utterance
from w2l.errors import InputError
from w2l.model.front_ends import normalised
from w2l.parallel import ordered_map
from w2l.runtime.alphabet import Alphabet
from w2l.runtime.audio.features import Frames, FrontEnd
from w2l.training import cache

MAX_UNSPELLABLE_SHARE = 0.25
SHOWN_PROBLEMS = 20

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Example:
    text: str
    versions: tuple[tuple[int, int], ...]  # (byte offset, frames) at each speed; the first is 1
    utterance: Utterance | None = None

    @property
    def frames(self) -> int:
        return self.versions[0][1]


class EnergyStore:
    """Reads with pread, not a memory map, whose pages would count as the process's memory."""

    def __init__(self, scratch: IO[bytes], front_end: FrontEnd) -> None:
        self._file = scratch
        self._front_end = front_end
        self._bands = front_end.bands
        self.digest = hashlib.sha256()  # of all the text and audio, to notice changed data

    def add(self, clips: Iterable[Clip], speeds: tuple[float, ...] = ()) -> list[Example]:
        front_end = self._front_end

        def at_each_speed(clip: Clip) -> tuple[Clip, list[Frames]]:
            rates = (clip.sample_rate * speed for speed in (1.0, *speeds))
            versions = (front_end.padded(front_end.resample(clip.samples, rate)) for rate in rates)
            return clip, list(map(front_end.energies, versions))

        examples = []
        for clip, found in ordered_map(at_each_speed, clips):
            self.digest.update(clip.text.encode() + clip.samples.tobytes())
            versions: list[tuple[int, int]] = []
            for energies in found:
                if len(energies) or not versions:
                    versions.append((self._file.tell(), len(energies)))
                    self._file.write(energies.tobytes())
            examples.append(Example(clip.text, tuple(versions), clip.utterance))
        self._file.flush()
        return examples

    def read(self, example: Example, version: int = 0) -> Frames:
        offset, frames = example.versions[version]
        content = os.pread(self._file.fileno(), frames * self._bands * 4, offset)
        return np.frombuffer(content, np.float32).reshape(frames, self._bands)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process opens the same file, even one that has no name."""
        return _reopen, (f"/proc/{os.getpid()}/fd/{self._file.fileno()}", self._front_end)


def _reopen(path: str, front_end: FrontEnd) -> EnergyStore:
    return EnergyStore(open(path, "rb"), front_end)  # noqa: SIM115 (read until the process ends)


@dataclass(frozen=True)
class Dataset:
    store: EnergyStore
    train: list[Example]
    dev: list[Example]
    digest: str = ""  # of all the text and audio
    mean: tuple[float, ...] = ()  # of each feature over the training set
    deviation: tuple[float, ...] = ()


def prepare(
    config: RunConfig,
    splits: Splits,
    alphabet: Alphabet,
    front_end: FrontEnd,
    scratch: IO[bytes],
    title: str = "Data",
) -> Dataset:
    """List every bad entry and leave it out. `scratch` serves where the cache cannot be written."""
    size = front_end.size
    front_end = replace(front_end, mean=(0.0,) * size, deviation=(1.0,) * size)
    rules, speeds = Rules.of(alphabet, front_end, config), config.train.augment.speeds
    used = {split: splits[split] for split in ("train", "dev")}
    files = (utterance.audio for manifest in used.values() for utterance in manifest.utterances)
    name = cache.key((rules, speeds, front_end, used), files)

    def write(file: IO[bytes]) -> cache.Index:
        return _decode(used, Check(rules), EnergyStore(file, front_end), front_end, speeds)

    try:
        file, index = cache.open_entry(name, write)
    except OSError as error:
        log.warning("cannot cache features (%s); set W2L_CACHE to a folder with room", error)
        file, index = scratch, write(scratch)
    train, dev = (
        [
            Example(text, tuple(map(tuple, versions)), used[split].utterances[number])
            for number, text, versions in index[split]
        ]
        for split in used
    )
    log.info(
        "%s: %d training and %d dev clips, %.1f minutes; %d left out%s.",
        *(title, len(train), len(dev), index["seconds"] / 60, index["left_out"]),
        f", and {index['tags']} tags such as [noise] dropped" if index["tags"] else "",
    )
    _show(index["problems"])
    statistics = (tuple(index[key]) for key in ("mean", "deviation"))
    return Dataset(EnergyStore(file, front_end), train, dev, index["digest"], *statistics)


def _show(problems: list[str]) -> None:
    for problem in problems[:SHOWN_PROBLEMS]:
        log.warning("%s", problem)
    if more := len(problems[SHOWN_PROBLEMS:]):
        log.warning("there are %d more problems; `w2l check` lists them all", more)


def _decode(
    splits: Splits, check: Check, store: EnergyStore, front_end: FrontEnd, speeds: tuple[float, ...]
) -> cache.Index:
    train = store.add(check.clips(splits["train"], "train"), speeds)
    dev = store.add(check.clips(splits["dev"], "dev"))

    listed = len(splits["train"].utterances) + len(splits["dev"].utterances)
    if check.unspellable > MAX_UNSPELLABLE_SHARE * listed:
        commonest = "".join(character for character, _ in check.unknown_characters.most_common(12))
        raise InputError(
            f"{check.unspellable} of {listed} transcripts have characters outside the alphabet "
            f"({commonest}); pass data.alphabet=auto, and write digits and symbols as words"
        )
    if splits["train"].utterances != splits["dev"].utterances:  # else memorising is the point
        check.compare_speakers()
    if not (train and dev):
        _show(check.problems)
        raise InputError(f"no usable {'dev' if train else 'training'} clip is left; fix the above")

    index: cache.Index = {}
    for split, examples in (("train", train), ("dev", dev)):
        numbers = {id(utterance): n for n, utterance in enumerate(splits[split].utterances)}
        index[split] = [
            (numbers[id(each.utterance)], each.text, each.versions) for each in examples
        ]
    measured = normalised(front_end, map(store.read, train))
    return index | {
        "digest": store.digest.hexdigest(),
        "mean": measured.mean,
        "deviation": measured.deviation,
        "seconds": check.seconds,
        "left_out": check.left_out,
        "tags": check.tags.total(),
        "problems": check.problems,
    }
