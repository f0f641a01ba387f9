"""Keep audio that is in the test set out of every other split."""

import math
import os
from collections import defaultdict

from w2l.corpus.manifest import UNSPLIT, Manifest, Splits, Utterance

TOUCHING = 0.25  # seconds that neighbouring segments may share


def _span(utterance: Utterance) -> tuple[float, float]:
    return utterance.offset, utterance.offset + (utterance.duration or math.inf)


def _file(utterance: Utterance) -> object:
    """The same through links and other spellings of a path."""
    try:
        status = os.stat(utterance.audio)
    except (OSError, ValueError):
        return utterance.audio
    return status.st_dev, status.st_ino


def _overlap(one: Utterance, other: Utterance) -> bool:
    if None not in (one.channel, other.channel) and one.channel != other.channel:
        return False
    (start, end), (other_start, other_end) = _span(one), _span(other)
    shortest = min(end - start, other_end - other_start)
    return min(end, other_end) - max(start, other_start) > min(TOUCHING, shortest / 2)


def without(manifest: Manifest, held: Manifest, report: bool = True) -> Manifest:
    by_file = defaultdict(list)
    for utterance in held.utterances:
        by_file[_file(utterance)].append(utterance)
    kept = Manifest([], list(manifest.problems))
    for utterance in manifest.utterances:
        if not any(_overlap(utterance, other) for other in by_file.get(_file(utterance), ())):
            kept.utterances.append(utterance)
        elif report:
            kept.problems.append(
                f"{utterance.source}: {utterance.audio.name} is in the test set too, so it is "
                "left out here; list it once"
            )
    return kept


def keep_apart(splits: Splits) -> Splits:
    """A list of all the clips, beside lists of the held-out ones, means the rest of them."""
    if UNSPLIT not in splits or len(splits) == 1:
        return splits
    held = Manifest.joined(splits[split] for split in ("dev", "test") if split in splits)
    return splits | {UNSPLIT: without(splits[UNSPLIT], held, report=False)}
