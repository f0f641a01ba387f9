import shutil
import subprocess

import numpy as np
import pytest
import soundfile

from tests.support import write_noise
from w2l.errors import InputError
from w2l.runtime import read_audio
from w2l.runtime.audio import containers
from w2l.runtime.audio.reading import to_mono_float

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")


@pytest.mark.parametrize("size", [0, 0x7FFFFFFF, 0xFFFFFFFF])
def test_a_wav_written_to_a_pipe_is_read_whole(tmp_path, size):
    path = write_noise(tmp_path / "a.wav")
    expected, content = read_audio(path)[0], bytearray(path.read_bytes())
    content[4:8] = content[40:44] = size.to_bytes(4, "little")
    path.write_bytes(content)
    assert np.array_equal(read_audio(path)[0], expected)


def test_a_flac_with_no_sample_count_is_read_whole_and_in_part(tmp_path):
    path = write_noise(tmp_path / "a.flac", seconds=12)
    expected, content = read_audio(path)[0], bytearray(path.read_bytes())
    content[22:26] = bytes(4)
    path.write_bytes(content)
    assert np.array_equal(read_audio(path)[0], expected)
    assert np.array_equal(read_audio(path, 10.5, 1.0)[0], expected[168_000:184_000])


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg"])
def test_a_truncated_file_is_refused_by_name(tmp_path, suffix):
    path = write_noise(tmp_path / f"a.{suffix}", seconds=3)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=rf"a\.{suffix}: .*truncated"):
        read_audio(path)


@pytest.mark.parametrize(
    "write, cause",
    [
        (lambda path: path.write_bytes(b""), "empty"),
        (lambda path: path.write_text("#EXTM3U\nother.wav\n"), "not a known kind of audio"),
        (lambda path: None, "No such file"),
        (lambda path: soundfile.write(path, [], 16000), "no samples"),
        (lambda path: soundfile.write(path, [0, np.nan], 16000, "FLOAT"), "NaN"),
        (lambda path: soundfile.write(path, [0.1] * 9, 1), "sample rate of 1 Hz"),
        (lambda path: soundfile.write(path, [0.1] * 9, 2_000_000), "sample rate"),
        (lambda path: soundfile.write(path, np.zeros((9, 99)), 16000), "channels"),
    ],
)
def test_bad_audio_names_the_file_and_the_cause(tmp_path, write, cause):
    write(tmp_path / "a.wav")
    with pytest.raises(InputError, match=rf"a\.wav: .*{cause}"):
        read_audio(tmp_path / "a.wav")


def test_integer_arrays_are_scaled_by_their_type():
    for values in (np.int16([-32768, 16384]), np.uint8([0, 192]), np.int32([-(2**31), 2**30])):
        assert to_mono_float(values).tolist() == [-1, 0.5]
    with pytest.raises(InputError, match="int64"):
        to_mono_float([1, 2])


@needs_ffmpeg
def test_m4a_goes_through_ffmpeg_or_says_how_to_convert(tmp_path, monkeypatch):
    tone = np.sin(np.arange(16000) * 0.2) / 2
    soundfile.write(tmp_path / "a.wav", tone, 16000)
    subprocess.run(["ffmpeg", "-v", "error", "-i", "a.wav", "a.m4a"], cwd=tmp_path, check=True)
    samples, rate = read_audio(tmp_path / "a.m4a")
    assert rate == 16000 and np.corrcoef(samples[:16000], tone)[0, 1] > 0.99
    monkeypatch.setattr(containers.shutil, "which", lambda name: None)
    with pytest.raises(InputError, match="ffmpeg -i INPUT output.wav"):
        read_audio(tmp_path / "a.m4a")


@needs_ffmpeg
def test_real_files_in_unusual_encodings_match_ffmpeg_or_are_refused(corpora):
    refused = set()
    files = [path for path in corpora.glob("audio-formats/*/*") if path.suffix]
    for path in files:
        try:
            samples, _ = read_audio(path)
        except InputError:
            refused.add(path.stem.rsplit("-", 1)[-1])
            continue
        command = ["ffmpeg", "-v", "error", "-i", path, "-f", "f32le", "-"]
        peer = np.frombuffer(subprocess.run(command, capture_output=True).stdout, np.float32)
        # ffmpeg gives Opus at 48 kHz, and reads big-endian WAV as little-endian.
        if path.suffix != ".opus" and "-be" not in path.name and len(peer):
            mono = peer.reshape(len(samples), -1).mean(axis=1)
            np.testing.assert_allclose(samples, mono, atol=1e-3, err_msg=path.name)
    assert len(files) > 30 and refused <= {"36bit", "45bit", "53bit", "64bit", "eof"}
