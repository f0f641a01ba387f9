"""`w2l transcribe`."""

import json
from argparse import Namespace

import numpy as np

from w2l.cli.console import print_error
from w2l.cli.live import PARTIAL_WORDS, PartialText, standard_input
from w2l.cli.loading import load_recognizer
from w2l.errors import InputError
from w2l.runtime import Recognizer, Stream, Transcript
from w2l.runtime.audio.reading import AudioFile
from w2l.runtime.subtitles import to_srt, to_vtt

PARTIAL_EVERY_SECONDS = 0.32


def run(options: Namespace) -> int:
    if options.json + options.srt + options.vtt > 1:
        raise InputError("--json, --srt and --vtt each take all of standard output; pass one")
    subtitles = to_srt if options.srt else to_vtt if options.vtt else None
    if subtitles and len(options.audio) > 1:
        raise InputError("subtitles are for one recording; pass one file")
    recognizer, status = load_recognizer(options), 0
    for name in options.audio:
        try:
            transcript = _transcribe(recognizer, name, options)
        except InputError as error:
            print_error(error)
            status = 1
            continue
        if subtitles:
            print(subtitles(transcript.segments), end="")
        elif options.json:
            print(json.dumps({"audio": name} | transcript.to_fields()), flush=True)
        else:
            print(*[name] * (len(options.audio) > 1), transcript.text, sep="\t", flush=True)
    return status


def _transcribe(recognizer: Recognizer, name: str, options: Namespace) -> Transcript:
    with standard_input(options.rate) if name == "-" else AudioFile(name) as audio:
        rate, partial = audio.sample_rate, PartialText()
        stream = recognizer.stream(rate) if options.stream else Stream(recognizer, rate)
        for block in audio.blocks():
            pieces = len(block) / (PARTIAL_EVERY_SECONDS * rate) if options.stream else 1
            for piece in np.array_split(block, max(round(pieces), 1)):
                stream.feed(piece)
                if options.stream:
                    partial.show(stream.partial(PARTIAL_WORDS).text)
        partial.clear()
        return stream.finish()
