"""Audio from a pipe. Raw 16-bit PCM, and samples after a WAV header, are read as they come."""

import io
import itertools
import logging
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, NamedTuple

import numpy as np
import soundfile

from w2l.errors import InputError
from w2l.runtime.audio import containers
from w2l.runtime.audio.reading import MAX_CHANNELS, AudioFile, Samples, from_file

READ_BYTES = 1 << 16
HEAD_BYTES = 4096  # an eighth of a second at 16 kHz
OTHER_STARTS = rb"RIF[FX]|RF64|FORM|OggS|ID3[\x02-\x04]|wvpk|FLV\x01|#EXTM3U"
TAGS = re.compile(rb"LIST|id3 |ID3|cue ")  # what may follow the samples of a WAV file
SAMPLE_BYTES = {"PCM_U8": 1, "ULAW": 1, "ALAW": 1, "PCM_16": 2, "PCM_24": 3, "PCM_32": 4}
SAMPLE_BYTES |= {"FLOAT": 4, "DOUBLE": 8}
CHECKED_BYTES = 24_000
FIX = "send 16-bit PCM, as `arecord -f S16_LE -r 16000` does"

log = logging.getLogger(__name__)


def open_pipe(
    pipe: Any, sample_rate: int, live: bool = False
) -> "AbstractContextManager[AudioFile | PcmReader]":
    """`sample_rate` applies to raw input. Any other format is read to its end, as a file is."""
    head = pipe.read(HEAD_BYTES)
    marked = re.match(OTHER_STARTS, head) or containers.find_mark(head)
    # MP3 and AAC have no mark but eleven set bits, with which samples can start too.
    framed = re.match(rb"\xff[\xe0-\xff]", head) and _looks_compressed(head)
    if (marked or framed) and not _live_wav(head):
        if live:
            log.warning("this format gives no text until the pipe closes; for live audio, %s", FIX)
        return AudioFile("standard input", containers.spooled(pipe, head))
    return nullcontext(PcmReader(pipe, sample_rate, head))


class Layout(NamedTuple):
    sample_rate: int
    channels: int = 1
    encoding: str = "PCM_16"
    start: int = 0  # where the samples begin
    promised: int = 0  # how many bytes of them there are, if that is known


def _live_wav(head: bytes) -> Layout | None:
    probe = io.BytesIO(head)
    with suppress(soundfile.LibsndfileError):
        found = soundfile.SoundFile(probe) if head.startswith(b"RIFF") else None
        if found is not None and found.subtype in SAMPLE_BYTES and found.channels <= MAX_CHANNELS:
            start = probe.tell()
            size = int.from_bytes(head[start - 4 : start], "little")
            promised = size * (size < containers.UNKNOWN_SIZE)
            return Layout(found.samplerate, found.channels, found.subtype, start, promised)
    return None


def check_16_bit(content: bytes) -> None:
    """Bytes of another encoding, read as 16-bit samples, leap about as no sound does. Or every
    other one is zero, if they are wider. c/linux/wav.c has the same test."""
    samples = np.frombuffer(content[: len(content) // 4 * 4], "<i2").astype(int)
    steps = np.abs(np.diff(samples))
    if (moves := np.count_nonzero(steps)) > 500 and (
        np.sum(steps > 28_000) > 0.03 * moves
        or np.sum(steps > 11_000) > 0.5 * moves
        or not samples[::2].any()
    ):
        raise InputError(
            "standard input does not look like 16-bit PCM; send that, as `ffmpeg -f s16le` and "
            "`arecord -f S16_LE` do, or send it with a WAV header"
        )


def _looks_compressed(head: bytes) -> bool:
    """Read as samples, compressed bytes leap across half the scale again and again."""
    samples = np.frombuffer(head[: len(head) // 2 * 2], "<i2").astype(int)
    return bool(np.sum(np.abs(np.diff(samples)) > 2**15) > len(samples) / 50) or b"LAME" in head


class PcmReader:
    """`sample_rate` applies to raw input. A WAV header, which arecord sends, overrides it."""

    stopped = False  # set it when the user ends the input, which then is not truncated

    def __init__(self, pipe: Any, sample_rate: int, head: bytes = b"") -> None:
        self._pipe, head = pipe, head or pipe.read(HEAD_BYTES)
        if not head:
            raise InputError(f"standard input is empty; {FIX}")
        self._layout = _live_wav(head) or Layout(sample_rate)
        self.sample_rate, self._head = self._layout.sample_rate, head[self._layout.start :]
        self._unchecked = None if self._layout.start else b""  # the first sound of raw input

    def blocks(self) -> Iterator[Samples]:
        """Whatever has arrived, without waiting for a buffer to fill."""
        rate, channels, encoding, _, left = self._layout
        pending, rest = b"", iter(lambda: self._pipe.read1(READ_BYTES), b"")
        for received in itertools.chain([self._head], rest):
            if 0 < left < len(received) and TAGS.match(received, left):
                received, self._pipe = received[:left], io.BytesIO()
            content, left = pending + received, left - len(received)
            whole = len(content) - len(content) % (SAMPLE_BYTES[encoding] * channels)
            pending, raw = content[whole:], io.BytesIO(content[:whole])
            self._check(content[:whole])
            with soundfile.SoundFile(raw, "r", rate, channels, encoding, "LITTLE", "RAW") as block:
                yield from_file(block.read(dtype="float32", always_2d=True))
        if self._unchecked:
            check_16_bit(self._unchecked)
        if left > 1 and not self.stopped:
            raise InputError(f"standard input: {containers.TRUNCATED}")

    def _check(self, content: bytes) -> None:
        """Only the first stretch that is not digital silence, so that no later bang stops it."""
        if self._unchecked is None:
            return
        content = self._unchecked + content
        while len(content) >= CHECKED_BYTES:
            first, content = content[:CHECKED_BYTES], content[CHECKED_BYTES:]
            if np.count_nonzero(np.diff(np.frombuffer(first, "<i2"))) > 500:
                self._unchecked = None
                check_16_bit(first)
                return
        self._unchecked = content
