"""Whatever ffmpeg writes is read at its full length, or refused in one line."""

import io
import os
import random
import shutil
import subprocess
import threading

import numpy as np
import pytest
import soundfile

from tests.support import DIGITS, DIGITS_TEXT, assert_one_error_line
from w2l.errors import InputError
from w2l.runtime import Recognizer, read_audio
from w2l.runtime.audio import containers
from w2l.runtime.audio.pcm import open_pipe

pytestmark = [
    pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg"),
    pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning"),  # a traceback
]

SECONDS = 3
ENCODINGS = [
    "wav:pcm_s16le",
    "wav:pcm_s24le",
    "wav:pcm_u8",
    "wav:pcm_f32le",
    "wav:pcm_mulaw",
    "wav:adpcm_ima_wav",
    "wav:pcm_s16le:-rf64:always",
    "w64:pcm_s16le",
    "aiff:pcm_s16be",
    "au:pcm_s16be",
    "caf:pcm_s16le",
    "flac:flac",
    "ogg:libvorbis",
    "ogg:libopus",
    "ogg:flac",
    "mp3:libmp3lame",
    "mp3:libmp3lame:-q:a:4",
    "adts:aac",
    "ipod:aac",
    "ipod:alac",
    "mp3:libmp3lame:-q:a:4:-id3v2_version:0",
    "webm:libopus",
    "matroska:flac",
    "asf:wmav2",
    "wv:wavpack",
]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Loud at first and then quiet, so that a length guessed from the first bit rate is wrong."""
    path = tmp_path_factory.mktemp("source") / "source.wav"
    noise = np.random.default_rng(0).normal(0, 0.2, 8000)
    soundfile.write(path, np.append(noise, 0.1 * np.sin(np.arange(40000) / 9)), 16000)
    return path


def encode(source, target, encoding, rate=16000, channels=1, piped=False):
    container, codec, *options = encoding.split(":")
    options = " ".join(options).replace("-q a", "-q:a").split()
    command = ["ffmpeg", "-v", "error", "-y", "-i", source, "-ar", str(rate), "-ac", str(channels)]
    command += ["-c:a", codec, *options, "-f", container, "-" if piped else target]
    result = subprocess.run(command, capture_output=True, check=True)
    return result.stdout if piped else target.read_bytes()


def seconds_read(content, path, piped):
    path.write_bytes(content)
    try:
        with open_pipe(io.BytesIO(content), 16000) if piped else open(os.devnull) as audio:
            samples, rate = (
                (np.concatenate(list(audio.blocks())), audio.sample_rate)
                if piped
                else read_audio(path)
            )
    except InputError as error:
        assert "\n" not in str(error) and ";" in str(error)
        return None
    return len(samples) / rate


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_is_read_whole_or_refused(tmp_path, source, encoding):
    rng, path = random.Random(encoding), tmp_path / "audio"
    for written_to_a_pipe in [False] + [True] * (not encoding.startswith("ipod")):
        rate = rng.choice([16000, 48000] if "opus" in encoding else [16000, 22050, 44100])
        content = encode(source, path, encoding, rate, rng.choice([1, 2]), written_to_a_pipe)
        for piped in (False, True):
            whole = seconds_read(content, path, piped)
            assert whole == pytest.approx(SECONDS, abs=0.15) or (written_to_a_pipe and not whole)
            joined = seconds_read(content * 2, path, piped)
            assert joined is None or joined == pytest.approx(2 * SECONDS, abs=0.3)
            # Nothing in a stream with no length and no end mark can show that it was cut.
            if not (written_to_a_pipe or encoding.startswith("adts")):
                cut = content[: int(len(content) * rng.uniform(0.4, 0.9))]
                assert seconds_read(cut, path, piped) is None


@pytest.mark.parametrize("encoding", ["mp3:libmp3lame:-q:a:4", "ogg:libopus"])
def test_what_libsndfile_would_cut_short_needs_ffmpeg(tmp_path, source, monkeypatch, encoding):
    path = tmp_path / "audio"
    content = b"".join(encode(source, path, encoding, piped=True) for _ in range(2))
    assert seconds_read(content, path, False) == pytest.approx(2 * SECONDS, abs=0.3)
    monkeypatch.setattr(containers.shutil, "which", lambda name: None)
    with pytest.raises(InputError, match="needs ffmpeg"):
        read_audio(path)
    assert seconds_read(encode(source, path, encoding), path, False)


def test_a_wav_is_read_past_a_small_size_but_not_into_its_tags(tmp_path, source):
    path, plain = tmp_path / "a.wav", source.read_bytes()
    tagged = encode(source, path, "wav:pcm_s16le:-metadata:comment=data")
    small = plain[:4] + (1036).to_bytes(4, "little") + plain[8:40] + (1000).to_bytes(4, "little")
    for content in (tagged, small + plain[44:], plain + b"LIST\x10\0\0\0" + b"x" * 16):
        assert seconds_read(content, path, False) == seconds_read(content, path, True) == SECONDS


def test_a_cut_sphere_file_is_truncated(tmp_path):
    soundfile.write(tmp_path / "a.nist", np.zeros(9000), 16000)
    (tmp_path / "a.nist").write_bytes((tmp_path / "a.nist").read_bytes()[:9000])
    with pytest.raises(InputError, match="truncated"):
        read_audio(tmp_path / "a.nist")


def test_a_fifo_a_name_that_is_not_utf8_and_opposite_channels_give_the_text(cli, tmp_path):
    samples, rate = read_audio(DIGITS)
    soundfile.write(tmp_path / "anti.wav", np.stack([samples, -samples], 1), rate)
    odd = shutil.copy(DIGITS, os.fsdecode(bytes(tmp_path) + b"/caf\xe9.raw"))
    os.mkfifo(tmp_path / "fifo")
    threading.Thread(target=(tmp_path / "fifo").write_bytes, args=[DIGITS.read_bytes()]).start()
    for path in (tmp_path / "fifo", odd, tmp_path / "anti.wav"):
        assert cli("transcribe", "an4", path) == (0, DIGITS_TEXT + "\n", "")
    assert_one_error_line(cli("transcribe", "an4", tmp_path), "directory")


def test_samples_of_the_wrong_scale_or_type_are_named():
    recognizer, pcm = Recognizer("an4"), (read_audio(DIGITS)[0] * 32767).astype(np.int16)
    with pytest.raises(InputError, match="divide 16-bit values by 32768"):
        recognizer.transcribe(pcm.astype("float32"), 16000)
    with pytest.raises(InputError, match="frombuffer"):
        recognizer.stream(16000).feed(bytearray(pcm.tobytes()))


def test_raw_samples_that_start_like_an_mp3_frame_stay_raw():
    samples = np.append(-1025, 3000 * np.sin(np.arange(9000) / 5)).astype("<i2")
    with open_pipe(io.BytesIO(samples.tobytes()), 16000) as audio:
        assert np.array_equal(np.concatenate(list(audio.blocks())) * 32768, samples)
