"""`w2l evaluate`."""

import json
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from w2l.cli.console import print_error
from w2l.cli.loading import load_recognizer
from w2l.cli.tables import print_table
from w2l.corpus import mistakes
from w2l.corpus.reading import pick_split, read_splits
from w2l.corpus.scoring import Heard, Score, score_heard, transcribe_all

WORST_CLIPS, COMMONEST = 10, 15


def run(options: Namespace) -> int:
    recognizer, splits = load_recognizer(options), read_splits(options.data)
    heard, problems = transcribe_all(recognizer, pick_split(splits, "test"))
    for problem in problems:
        print_error(problem)
    names = sorted({clip.utterance.subset or "" for clip in heard})
    subsets = {
        name: score_heard([clip for clip in heard if (clip.utterance.subset or "") == name])
        for name in (names if len(names) > 1 else [])
    }
    errors = _errors(heard) if options.errors else {}
    if options.json:
        parts = {"subsets": {name: asdict(s) for name, s in subsets.items()}} if subsets else {}
        print(json.dumps(asdict(score_heard(heard)) | {"problems": problems} | parts | errors))
        return int(bool(problems))
    if errors:
        _print_errors(errors)
    for name, score in subsets.items():
        print(f"{name}: {_sentence(score)} clips.")
    if not subsets:
        print(f"{_sentence(score_heard(heard))} {'test ' if 'test' in splits else ''}clips.")
    return int(bool(problems))


def _sentence(score: Score) -> str:
    low, high = score.wer_interval
    return (
        f"WER {score.wer:.2%} (95% interval {low:.1%} to {high:.1%}), CER {score.cer:.2%}: "
        f"{score.word_errors:,} errors in {score.words:,} words, from {score.utterances:,}"
    )


def _errors(heard: list[Heard]) -> dict[str, Any]:
    alignments = [mistakes.aligned(clip.reference, clip.hypothesis) for clip in heard]
    clips: list[dict[str, Any]] = [
        {"audio": str(clip.utterance.audio), "source": clip.utterance.source}
        | {"reference": clip.reference, "hypothesis": clip.hypothesis}
        | {"errors": mistakes.count_errors(pairs), "alignment": pairs}
        for clip, pairs in zip(heard, alignments, strict=True)
    ]
    confusions = mistakes.confusions(alignments).most_common()
    return {
        "clips": sorted(clips, key=lambda clip: -clip["errors"]),
        "confusions": [{"said": a, "heard": b, "count": count} for (a, b), count in confusions],
    }


def _print_errors(errors: dict[str, Any]) -> None:
    for clip in [clip for clip in errors["clips"][:WORST_CLIPS] if clip["errors"]]:
        print(f"{clip['audio']}: {clip['errors']} wrong, in capitals")
        for side, label in enumerate(("said: ", "heard:")):
            words = (
                (pair[side] if pair[0] == pair[1] else pair[side].upper()).ljust(
                    max(map(len, pair))
                )
                for pair in clip["alignment"]
            )
            print(f"  {label} {' '.join(words).rstrip()}")
    if commonest := errors["confusions"][:COMMONEST]:
        print(f"\nThe commonest confusions, where {mistakes.MISSING} is no word:\n")
        print_table(["said", "heard", "times"], (list(each.values()) for each in commonest))
        print()
