"""`w2l targets`."""

import json
from argparse import Namespace
from dataclasses import asdict

from w2l.cli.tables import print_table, share
from w2l.corpus.reading import pick_split, read_splits
from w2l.corpus.splitting import spread
from w2l.errors import InputError
from w2l.runtime import Recognizer, read_audio
from w2l.targets.comparison import TARGETS, Comparison, Outcome


def run(options: Namespace) -> int:
    recognizer = Recognizer(options.model)
    utterances = spread(pick_split(read_splits(options.data), "test"), options.clips).utterances
    if not utterances:
        raise InputError(f"{options.data} has no usable clip; see `w2l check`")
    clips = [
        recognizer.features(*read_audio(u.audio, u.offset, u.duration, u.channel))
        for u in utterances
    ]
    names = options.only.split(",") if options.only else TARGETS
    outcomes = list(Comparison(recognizer, clips, options.install).run(names))
    if options.json:
        print(json.dumps([asdict(outcome) for outcome in outcomes]))
    else:
        header = ("target", "status", "equal codes", "most codes off", "equal transcripts", "note")
        print_table(header, map(_row, outcomes))
    # A target that was asked for by name must really have been checked.
    accepted = ("ok",) if options.only else ("ok", "missing", "unsuited")
    return int(any(outcome.status not in accepted for outcome in outcomes))


def _row(outcome: Outcome) -> list[object]:
    figures: list[object] = ["", "", ""]
    if found := outcome.agreement:
        transcripts = f"{found.equal_transcripts} of {found.clips}"
        figures = [share(found.equal_codes, found.codes), found.max_steps, transcripts]
    return [outcome.target, outcome.status, *figures, outcome.note]
