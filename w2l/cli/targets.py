"""`w2l targets`."""

import json
from argparse import Namespace
from dataclasses import asdict

from w2l.cli.tables import print_table, share
from w2l.corpus.reading import pick_split, read_splits
from w2l.corpus.splitting import spread
from w2l.errors import InputError
from w2l.runtime import Recognizer, read_audio
from w2l.runtime.model.file import plain_content
from w2l.runtime.model.network import tried
from w2l.targets.comparison import TARGETS, Comparison, Outcome, Subject


def run(options: Namespace) -> int:
    if content := plain_content(options.model):
        subject = Subject.of_any(content, tried(content, options.model), options.clips)
    else:
        subject = _speech(options)
    names = options.only.split(",") if options.only else TARGETS
    outcomes = list(Comparison(subject, options.install).run(names))
    if options.json:
        print(json.dumps([asdict(outcome) for outcome in outcomes]))
    else:
        answers = "equal top outputs" if content else "equal transcripts"
        header = ("target", "status", "equal codes", "most codes off", answers, "note")
        print_table(header, map(_row, outcomes))
    # A target that was asked for by name must really have been checked.
    accepted = ("ok",) if options.only else ("ok", "missing", "unsuited")
    return int(any(outcome.status not in accepted for outcome in outcomes))


def _speech(options: Namespace) -> Subject:
    recognizer = Recognizer(options.model)
    utterances = spread(pick_split(read_splits(options.data), "test"), options.clips).utterances
    if not utterances:
        raise InputError(f"{options.data} has no usable clip; see `w2l check`")
    audio = (read_audio(u.audio, u.offset, u.duration, u.channel) for u in utterances)
    return Subject.of_speech(recognizer, [recognizer.features(*each) for each in audio])


def _row(outcome: Outcome) -> list[object]:
    figures: list[object] = ["", "", ""]
    if found := outcome.agreement:
        transcripts = f"{found.equal_transcripts} of {found.clips}"
        figures = [share(found.equal_codes, found.codes), found.max_steps, transcripts]
    return [outcome.target, outcome.status, *figures, outcome.note]
