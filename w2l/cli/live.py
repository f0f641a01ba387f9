"""What `transcribe` and `listen` share: standard input, partial text and stopping."""

import contextlib
import os
import shutil
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Any

from w2l.errors import InputError
from w2l.runtime.audio.pcm import PcmReader, open_pipe
from w2l.runtime.audio.reading import AudioFile

PARTIAL_WORDS = 30


@contextlib.contextmanager
def on_stop(action: Callable[[], None]) -> Iterator[None]:
    """Ctrl-C and SIGTERM are how live audio ends, so they must still let the text out."""
    numbers = (signal.SIGINT, signal.SIGTERM)
    previous = {number: signal.signal(number, lambda *_: action()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def standard_input(sample_rate: int, live: bool = False) -> Iterator[AudioFile | PcmReader]:
    if sys.stdin.isatty():
        raise InputError("- reads audio from a pipe; try: arecord -f S16_LE -r 16000 | w2l ...")

    opened: list[Any] = []

    def end_input() -> None:
        for audio in opened:
            audio.stopped = True
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), sys.stdin.fileno())

    with on_stop(end_input), open_pipe(sys.stdin.buffer, sample_rate, live) as audio:
        opened.append(audio)
        yield audio


class PartialText:
    """It goes to standard error, so that standard output holds only results."""

    def __init__(self) -> None:
        self._shown = ""

    def show(self, text: str) -> None:
        if text == self._shown:
            return
        self._shown = text
        if sys.stderr.isatty():
            sys.stderr.write(f"\r\x1b[K{text[1 - shutil.get_terminal_size().columns :]}")
        else:
            sys.stderr.write(f"partial: {text}\n")
        sys.stderr.flush()

    def clear(self) -> None:
        if sys.stderr.isatty():
            self.show("")
