"""Choose the train, dev and test sets of a run."""

import hashlib
from collections import Counter

from w2l.config import DataConfig
from w2l.corpus.manifest import UNSPLIT, Manifest, Splits, Utterance
from w2l.corpus.overlap import without
from w2l.corpus.reading import pick_split, read_any_audio, read_splits
from w2l.errors import InputError

MOST_HELD = 2.6  # times the share, so that one speaker of four may serve as a tenth


def choose_splits(config: DataConfig) -> Splits:
    """Always train and dev, and test if there is one."""
    sources = {key: getattr(config, key) for key in ("root", "train", "dev", "test")}
    read = read_any_audio if config.transcripts == "optional" else read_splits
    corpora = {key: read(path) for key, path in sources.items() if path}
    splits = corpora.get("train", {}) | corpora.get("root", {})
    splits.pop(UNSPLIT, None)
    splits["train"] = pick_split(corpora.get("train") or corpora["root"], "train")
    splits |= {
        split: pick_split(corpora[split], split) for split in ("dev", "test") if split in corpora
    }
    # Whatever any of the corpora marks as test stays out, not only the set that export will use.
    tests = Manifest.joined(each["test"] for each in (splits, *corpora.values()) if "test" in each)
    for split in splits.keys() - {"test"}:
        splits[split] = without(splits[split], tests)
        if tests.utterances and not splits[split].utterances:
            raise InputError(
                f"there is nothing for the {split} set but test clips, which training never "
                f"reads; pass data.{split}=DATA with other clips"
            )
    if "dev" not in splits:
        splits["train"], splits["dev"] = hold_out(splits["train"], config.dev_share)
    return {split: spread(manifest, config.max_clips) for split, manifest in splits.items()}


def spread(manifest: Manifest, limit: int | None) -> Manifest:
    """At most `limit` utterances, taken evenly so that they cover the speakers."""
    count = len(manifest.utterances)
    if limit is None or count <= limit:
        return manifest
    chosen = [manifest.utterances[index * count // limit] for index in range(limit)]
    return Manifest(chosen, manifest.problems)


def hold_out(manifest: Manifest, share: float) -> tuple[Manifest, Manifest]:
    """Split off a dev set: whole speakers where some make up about that share, and else clips.

    The choice follows a hash of the names, so neither the seed nor the order of rows changes it.
    """
    speakers = {utterance.speaker for utterance in manifest.utterances} - {None}
    wanted = share * len(manifest.utterances)

    def clip(utterance: Utterance) -> str:
        return f"{utterance.audio.parent.name}/{utterance.audio.name}@{utterance.offset}"

    def speaker(utterance: Utterance) -> str:
        return utterance.speaker or clip(utterance)

    for group in (speaker, clip)[len(speakers) < 2 :]:
        sizes = Counter(map(group, manifest.utterances))
        if len(sizes) < 2:
            cause = (
                manifest.problems[0] if manifest.problems else "add clips, or pass data.dev=DATA"
            )
            raise InputError(f"there are too few clips to hold out a dev set; {cause}")
        order = sorted(sizes, key=lambda x: hashlib.sha256(x.encode(errors="replace")).digest())
        order.remove(max(order, key=sizes.__getitem__))  # the main speaker always stays in training
        held, count = set[str](), 0
        for name in order:
            if count < wanted and (group is clip or count + sizes[name] <= MOST_HELD * wanted):
                held.add(name)
                count += sizes[name]
        if count >= wanted / 2:
            break
    train = [utterance for utterance in manifest.utterances if group(utterance) not in held]
    dev = [utterance for utterance in manifest.utterances if group(utterance) in held]
    return Manifest(train, manifest.problems), Manifest(dev)
