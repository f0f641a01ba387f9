"""The recogniser that a command's flags ask for."""

import logging
from argparse import Namespace
from dataclasses import replace
from typing import Any

from w2l.errors import InputError
from w2l.runtime import Pauses, Recognizer
from w2l.runtime.model.file import ModelFile

log = logging.getLogger(__name__)


def load_recognizer(options: Namespace) -> Recognizer:
    def given(**flags: Any) -> dict[str, Any]:
        return {name: value for name, value in flags.items() if value is not None}

    beam = given(width=options.beam, lm_weight=options.lm_weight, word_bonus=options.word_bonus)
    if beam and not (options.words or options.lm):
        raise InputError("only the beam search has those settings; add --words FILE or --lm FILE")
    if options.strictness is not None and not (options.phrases or options.intents or options.wake):
        raise InputError("--strictness is for commands; add --phrases, --intents or --wake")
    file = ModelFile.read(options.model)
    recognizer = Recognizer(
        file,
        options.words,
        options.lm,
        replace(file.beam, **beam),
        options.threads,
        pauses=Pauses(**given(word=options.word_pause, segment=options.segment_pause)),
        intents=options.intents,
        wake=options.wake,
        add_words=options.add_words,
        **given(phrases=options.phrases, strictness=options.strictness),
    )
    if recognizer.lexicon and (skipped := recognizer.lexicon.skipped):
        log.warning(
            "the model's alphabet cannot spell %d of the language model's words, such as %r",
            *(len(skipped), skipped[0]),
        )
    return recognizer
