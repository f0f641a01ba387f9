"""`w2l check`."""

import json
from argparse import Namespace

from w2l.corpus.checking import Rules, check_corpus, choose_alphabet
from w2l.corpus.reading import read_splits
from w2l.errors import InputError
from w2l.runtime.alphabet import ENGLISH


def run(options: Namespace) -> int:
    splits = read_splits(options.data)
    trained_on = [manifest for split, manifest in splits.items() if split != "test"]
    alphabet = choose_alphabet(options.alphabet or ENGLISH, *(trained_on or splits.values()))
    check = check_corpus(splits, Rules(alphabet, options.max_seconds, stride=options.stride))
    if not (check.utterances or check.problems):
        raise InputError(f"{options.data} lists no clip; add one on each line")
    summary = check.summary()
    if options.json:
        print(json.dumps(summary))
        return int(bool(check.problems))
    for problem in check.problems:
        print(problem)
    lines = {
        "Usable clips": _counts(summary["splits"]) or "0",
        "Audio": f"{check.seconds / 3600:.2f} hours ({check.seconds:,.0f} s)",
        "Speakers": summary["speakers"] or "not given",
        "Sample rates": _counts({f"{rate} Hz": n for rate, n in summary["sample_rates"].items()}),
        "Alphabet": repr(alphabet.characters),
        "Unknown characters": _counts(summary["unknown_characters"]) or "none",
        "Tags dropped": _counts(summary["tags"]) or "none",
        "Problems": len(check.problems),
    }
    for label, value in lines.items():
        print(f"{label + ':':20}{value}")
    if any(character.isalpha() for character in check.unknown_characters):
        print(
            "To keep those letters, pass --alphabet auto here and data.alphabet=auto to training."
        )
    return int(bool(check.problems))


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())
