"""Choose who decodes a file: libsndfile where it reads to the true end, and otherwise ffmpeg."""

import os
import re
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from typing import IO, Any

import soundfile

from w2l.errors import InputError

TRUNCATED = "the file is truncated; copy it again"
UNKNOWN_SIZE = 0x7FFF0000  # programs that cannot seek back write a size above this, or 0
# What stands once in a file, near its start. A second one means that files were joined.
MARKS = (
    *(rb"WAVE(?:fmt |JUNK|bext|LIST|ds64)", rb"riff\x2e\x91\xcf\x11", rb"AIF[FC](?:COMM|FVER)"),
    *(rb"\.snd\0\0\0", rb"NIST_1A\n", rb"fLaC[\0\x80]\0\0\x22", rb"caff\0\x01\0\0", rb"#!AMR"),
    *(rb"OggS\0\x02\0\0", rb"\x1aE\xdf\xa3.{1,8}B\x86", rb"ftyp[ -~]{3}.\0", rb"0&\xb2u\x8ef"),
)
# None of these can point to another file or host, as a playlist can.
FFMPEG_FORMATS = "wav,w64,aiff,caf,flac,ogg,mp3,aac,mov,matroska,amr,asf,nistsphere,wv"


class Decoder(soundfile.SoundFile):
    length_is_exact = True

    def seekable(self) -> bool:
        # soundfile seeks after every read, which fails on a FLAC file with no sample count.
        return bool(self.frames < 2**62 and super().seekable())


def open_decoder(file: IO[bytes], stack: ExitStack) -> Decoder:
    """Whatever it opens is closed with `stack`."""
    if not file.seekable():
        file = stack.enter_context(spooled(file))
    if not (head := _read(file, 0, 4096)):
        raise InputError("the file is empty; record or copy it again")
    if is_ogg := head.startswith(b"OggS"):
        _check_ogg_ends(file)
    if _is_joined(file, head):
        if not is_ogg:  # which allows one stream after another
            raise InputError("several files were joined end to end; join them with ffmpeg or sox")
        return _through_ffmpeg(file, head, stack)
    try:
        # By descriptor, since soundfile would go by a name's suffix. libsndfile closes its copy.
        os.lseek(file.fileno(), 0, os.SEEK_SET)
        decoder = stack.enter_context(Decoder(os.dup(file.fileno())))
    except soundfile.LibsndfileError:
        return _through_ffmpeg(file, head, stack)
    start = _place(file)
    if _header_promises_more(decoder, head):
        raise InputError(TRUNCATED)
    if decoder.format == "MP3":  # without a Xing header, libsndfile guesses the length
        decoder.length_is_exact = bool(
            re.search(rb"Xing|Info", _read(file, max(start - 3000, 0), min(start, 3000)))
        )
        if len(_unread(decoder, file)) > 1000:
            return _through_ffmpeg(file, head, stack, damage_is_fatal=False)
    elif decoder.format in ("WAV", "WAVEX", "RF64", "AU") and _unread(decoder, file):
        # A recorder that was stopped, or wrote to a pipe, left more samples than its header says.
        if not decoder.subtype.startswith(("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW")):
            raise InputError("it holds more than its header says; save it again as 16-bit WAV")
        endian = "BIG" if head[:4] in (b"RIFX", b".snd") else "LITTLE"
        layout = decoder.samplerate, decoder.channels, decoder.subtype, endian, "RAW"
        file = stack.enter_context(open(file.fileno(), "rb", 0, closefd=False))  # noqa: SIM115
        file.seek(start)
        return stack.enter_context(Decoder(stack.enter_context(spooled(file)), "r", *layout))
    return decoder


def spooled(source: IO[bytes], head: bytes = b"") -> IO[bytes]:
    """`head` and the rest of `source` in a temporary file, since both libraries need to seek."""
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    copy.write(head)
    shutil.copyfileobj(source, copy)
    copy.seek(0)
    return copy


def find_mark(head: bytes) -> re.Match[bytes] | None:
    return next(filter(None, (re.search(mark, head[:24], re.DOTALL) for mark in MARKS)), None)


def _read(file: IO[bytes], start: int, size: int) -> bytes:
    return os.pread(file.fileno(), size, start)


def _place(file: IO[bytes]) -> int:
    """Where libsndfile has read to."""
    return os.lseek(file.fileno(), 0, os.SEEK_CUR)


_joined: dict[tuple[Any, ...], bool] = {}  # a long recording is opened once for each of its clips


def _is_joined(file: IO[bytes], head: bytes) -> bool:
    found, status, step = find_mark(head), os.fstat(file.fileno()), 2**20
    key = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, hash(head))
    if found and key not in _joined:
        parts = (_read(file, at, step + 32) for at in range(found.end(), status.st_size, step))
        joined = any(map(found.re.search, parts))
        if status.st_size < step:
            return joined
        _joined[key] = joined
    return bool(found) and _joined[key]


def _check_ogg_ends(file: IO[bytes]) -> None:
    """Both libraries read a cut Ogg file up to the cut. Its last page must be whole, and say so."""
    tail = _read(file, max(os.fstat(file.fileno()).st_size - 70_000, 0), 70_000)
    page = tail[tail.rfind(b"OggS\0") :]
    if (
        len(page) < 27
        or not page[5] & 4
        or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])
    ):
        raise InputError(TRUNCATED)


def _header_promises_more(decoder: Decoder, head: bytes) -> bool:
    """libsndfile reads what there is, and only notes the difference in its log."""
    if count := re.match(rb"NIST_1A.*?sample_count -i (\d+)", head, re.DOTALL):
        return bool(int(count[1]) > decoder.frames)
    notes = re.findall(r"(\w[\w ]*?) *: (\d+) \(should be (\d+)\)", decoder.extra_info)
    slack = {"data": 1, "SSND": 1, "Data Size": 1, "riff": 8, "Riff size": 8}
    short = (
        int(found) + slack[k] < int(said) < UNKNOWN_SIZE for k, said, found in notes if k in slack
    )
    return any(short) or (decoder.format != "WAV" and "truncated" in decoder.extra_info)


def _unread(decoder: Decoder, file: IO[bytes]) -> bytes:
    """The start of what follows the last frame that libsndfile gives, unless that is a tag."""
    if not decoder.seekable():
        return b""
    with suppress(soundfile.LibsndfileError):  # a guessed length may lie past the end
        decoder.seek(max(decoder.frames - 1, 0))
        decoder.read(1)
    end, size = _place(file), os.fstat(file.fileno()).st_size
    decoder.seek(0)
    rest = _read(file, end, 4096)
    chunk = re.match(rb"\0?[ -~]{4}(....)", rest, re.DOTALL)
    is_chunk = (
        chunk and min(int.from_bytes(chunk[1], order) for order in ("little", "big")) <= size - end
    )
    is_tag = re.match(
        rb"TAG|APETAGEX" if decoder.format == "MP3" else rb"\0?(TAG|APETAGEX|ID3|id3 |LIST)", rest
    )
    return b"" if len(rest) < 8 or is_chunk or is_tag else rest


def _through_ffmpeg(
    file: IO[bytes], head: bytes, stack: ExitStack, damage_is_fatal: bool = True
) -> Decoder:
    if not shutil.which("ffmpeg"):
        raise InputError(
            "not a known kind of audio, or reading all of it needs ffmpeg; install that, or "
            "convert the file elsewhere with: ffmpeg -i INPUT output.wav"
        )
    converted = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    command = ["ffmpeg", "-v", "error", "-nostdin", "-format_whitelist", FFMPEG_FORMATS]
    command += ["-xerror"] * damage_is_fatal + ["-i", f"file:/dev/fd/{file.fileno()}", "-vn"]
    command += ["-af", "asetpts=N/SR/TB", "-c:a", "pcm_f32be", "-f", "au", "-"]
    result = subprocess.run(
        command, stdout=converted, stderr=subprocess.PIPE, pass_fds=[file.fileno()]
    )
    if result.returncode or (result.stderr and damage_is_fatal):
        if not converted.seek(0, os.SEEK_END) and not find_mark(head):
            raise InputError("not a known kind of audio file; convert it to WAV or FLAC")
        raise InputError("damaged, truncated or in an unsupported encoding; copy it again")
    converted.seek(0)
    return stack.enter_context(Decoder(converted))
