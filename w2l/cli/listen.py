"""`w2l listen`."""

import contextlib
import functools
import json
import logging
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path

from w2l.cli.live import PARTIAL_WORDS, PartialText, on_stop, standard_input
from w2l.cli.loading import load_recognizer
from w2l.errors import InputError
from w2l.runtime.microphone import Microphone

log = logging.getLogger(__name__)


def run(options: Namespace) -> int:
    if options.source and options.device:
        raise InputError("- reads standard input, and --device a microphone; pass one of them")
    recognizer, partial = load_recognizer(options), PartialText()
    load = recognizer.set_intents if options.intents else recognizer.set_phrases
    given = options.intents or options.phrases
    names = options.intents or [given]
    command_file = _CommandFiles(names, functools.partial(load, given)) if given else None
    source = standard_input(options.rate, live=True) if options.source else _microphone(options)
    with source as audio:
        stream = recognizer.stream(audio.sample_rate)

        def print_finals() -> None:
            for segment in stream.finals(not_understood=options.json):
                partial.clear()
                print(json.dumps(asdict(segment)) if options.json else segment.text, flush=True)

        try:
            for block in audio.blocks():
                if command_file:
                    command_file.reload_if_changed()
                stream.feed(block)
                print_finals()
                if sys.stderr.isatty():
                    partial.show(stream.partial(PARTIAL_WORDS).text)
        finally:  # also when the microphone is pulled out
            stream.flush()
            print_finals()
            partial.clear()
    return 0


@contextlib.contextmanager
def _microphone(options: Namespace) -> Iterator[Microphone]:
    with Microphone(options.device) as microphone, on_stop(microphone.stop):
        if sys.stderr.isatty():
            print(f"Listening on {microphone.name}. Ctrl-C stops.", file=sys.stderr)
        yield microphone


class _CommandFiles:
    def __init__(self, names: list[str], load: Callable[[], None]) -> None:
        self._paths, self._load = [path for path in map(Path, names) if path.is_file()], load
        self._version = self._stamp()

    def _stamp(self) -> list[tuple[int, int]] | None:
        with contextlib.suppress(OSError):  # an editor may be halfway through replacing one
            stamps = [(each.st_size, each.st_mtime_ns) for each in map(Path.stat, self._paths)]
            return stamps if all(size for size, _ in stamps) else None
        return None

    def reload_if_changed(self) -> None:
        if (version := self._stamp()) not in (None, self._version):
            self._version = version
            try:
                self._load()
            except InputError as error:
                log.warning("%s. The earlier commands stay in use.", error)
