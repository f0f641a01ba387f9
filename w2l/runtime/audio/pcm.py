"""Audio from a pipe. 16-bit PCM, raw or after a WAV header, is read as it arrives."""

import io
import itertools
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import numpy as np
import soundfile

from w2l.errors import InputError
from w2l.runtime.audio import containers
from w2l.runtime.audio.reading import MAX_CHANNELS, AudioFile, Samples, to_mono_float

READ_BYTES = 1 << 16
HEAD_BYTES = 4096  # an eighth of a second at 16 kHz
OTHER_STARTS = rb"RIF[FX]|RF64|FORM|OggS|ID3[\x02-\x04]|wvpk|FLV\x01|#EXTM3U"
TAGS = re.compile(rb"LIST|id3 |ID3|cue ")  # what may follow the samples of a WAV file
FIX = "send 16-bit PCM, as `arecord -f S16_LE -r 16000` does"


def open_pipe(pipe: Any, sample_rate: int) -> "AbstractContextManager[AudioFile | PcmReader]":
    """`sample_rate` applies to raw input. Any other format is read to its end, as a file is."""
    head = pipe.read(HEAD_BYTES)
    marked = re.match(OTHER_STARTS, head) or containers.find_mark(head)
    # MP3 and AAC have no mark but eleven set bits, with which samples can start too.
    framed = re.match(rb"\xff[\xe0-\xff]", head) and _looks_compressed(head)
    if (marked or framed) and not _live_wav(head):
        return AudioFile("standard input", containers.spooled(pipe, head))
    return nullcontext(PcmReader(pipe, sample_rate, head))


def _live_wav(head: bytes) -> tuple[int, int, int, int] | None:
    """The sample rate, the channels, where the samples start, and how many bytes are promised."""
    probe = io.BytesIO(head)
    with suppress(soundfile.LibsndfileError):
        found = soundfile.SoundFile(probe) if head.startswith(b"RIFF") else None
        if found is not None and found.subtype == "PCM_16" and found.channels <= MAX_CHANNELS:
            start = probe.tell()
            size = int.from_bytes(head[start - 4 : start], "little")
            return found.samplerate, found.channels, start, size * (size < containers.UNKNOWN_SIZE)
    return None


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
        layout = _live_wav(head) or (sample_rate, 1, 0, 0)
        self.sample_rate, self._channels, start, self._promised = layout
        self._head = head[start:]

    def blocks(self) -> Iterator[Samples]:
        """Whatever has arrived, without waiting for a buffer to fill."""
        pending, left = b"", self._promised
        for received in itertools.chain(
            [self._head], iter(lambda: self._pipe.read1(READ_BYTES), b"")
        ):
            if 0 < left < len(received) and TAGS.match(received, left):
                received, self._pipe = received[:left], io.BytesIO()
            content, left = pending + received, left - len(received)
            whole = len(content) - len(content) % (2 * self._channels)
            pending = content[whole:]
            yield to_mono_float(np.frombuffer(content[:whole], "<i2").reshape(-1, self._channels))
        if left > 1 and not self.stopped:
            raise InputError(f"standard input: {containers.TRUNCATED}")
