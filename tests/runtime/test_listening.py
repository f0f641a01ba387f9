"""Segments, subtitles and `w2l listen`."""

import fcntl
import gc
import io
import itertools
import json
import os
import signal
import subprocess
import sys
import termios
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
import soxr
import srt
import webvtt

from tests.runtime.test_decoders import decode, ideal
from tests.support import DIGITS, DIGITS_TEXT, ROOT, SENTENCE, assert_one_error_line
from w2l.corpus.reading import read_splits
from w2l.runtime import Pauses, Recognizer, Segment, Word, read_audio
from w2l.runtime.subtitles import to_srt, to_vtt

CLIP = np.pad(read_audio(DIGITS)[0], (0, 24000))
PCM = np.rint(CLIP * 32767).astype("<i2").tobytes()
DECODERS = [{}, {"words": DIGITS_TEXT.split()}, {"phrases": [DIGITS_TEXT, "stop"]}]
LISTEN = [sys.executable, "-m", "w2l", "listen", "an4_stream"]


def segments(recognizer, path):
    decoder = recognizer.decoder()
    decoder.feed(ideal(path))
    decoder.end_segment()
    return [" ".join(word.word for word in words) for words in decoder.ended if words.understood]


@pytest.mark.parametrize("words", [None, ["yes", "no", "yesno"]])
def test_a_pause_ends_a_word_and_a_longer_one_a_segment(words):
    recognizer = Recognizer("an4", words, pauses=Pauses(word=0.3, segment=0.6, longest=3))
    found = [segments(recognizer, "yes" + "-" * gap + "no") for gap in (9, 10, 19, 20)]
    assert found == [["yesno"], ["yes no"], ["yes no"], ["yes", "no"]]
    assert [len(each.split()) for each in segments(recognizer, "yes " * 60)] == [26, 26, 8]


@pytest.mark.parametrize("options", DECODERS)
@pytest.mark.parametrize("size", [97, 30_000])
def test_finals_come_once_and_equal_the_offline_segments(options, size):
    recognizer, samples = Recognizer("an4_stream", **options), np.tile(CLIP, 3)
    stream, finals = recognizer.stream(16000), []
    for start in range(0, len(samples), size):
        stream.feed(samples[start : start + size])
        stream.partial()
        finals += stream.finals()
    assert [segment.text for segment in finals] == [DIGITS_TEXT] * 3
    assert tuple(finals) == recognizer.transcribe(samples, 16000).segments
    assert stream.finish().text == "" and not stream.finals()


def test_silence_reaches_no_decoder_and_taken_finals_leave_nothing_behind(monkeypatch):
    recognizer = Recognizer("an4_stream", words=DIGITS_TEXT.split())
    stream, sizes = recognizer.stream(16000), []
    tracemalloc.start()
    for _ in range(60):
        stream.feed(CLIP)
        assert len(stream.finals()) == 1
        gc.collect() if len(sizes) in (9, 59) else None
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[59] - sizes[9] < 10_000
    monkeypatch.setattr(recognizer, "_segment_decoder", None)
    assert decode(recognizer.decoder(), ideal("-- " * 500)) == ""


def test_threads_can_share_a_recogniser():
    recognizer = Recognizer("an4", words=DIGITS_TEXT.split())
    clips = [np.pad(CLIP, (0, 480 * n)) for n in range(40)]
    with ThreadPoolExecutor(8) as pool:
        assert {t.text for t in pool.map(lambda x: recognizer.transcribe(x, 16000), clips)} == {
            DIGITS_TEXT
        }


def test_subtitles_parse_keep_every_word_and_fit_the_screen(cli, tmp_path):
    names = ["<i>a&b", "-->", *["something"] * 40]
    words = tuple(Word(name, 3599 + n / 3, 3599.3 + n / 3, 1) for n, name in enumerate(names))
    cues = list(srt.parse(to_srt([Segment.of(words)])))
    captions = webvtt.from_buffer(io.StringIO(to_vtt([Segment.of(words)])))
    assert " ".join(cue.content for cue in cues).replace("\u2060", "").split() == names
    assert (
        captions[0].text.startswith("&lt;i&gt;a&amp;b --&gt;") and captions[1].start[:5] == "01:00"
    )
    assert all(len(c.content.splitlines()) <= 2 for c in cues) and len(captions) == len(cues) > 4
    assert max(len(line) for cue in cues[1:] for line in cue.content.splitlines()) <= 42
    assert all(a.start < a.end <= b.start for a, b in itertools.pairwise(cues))
    soundfile.write(tmp_path / "a.wav", np.tile(CLIP, 2), 16000)
    assert [
        c.content for c in srt.parse(cli("transcribe", "an4", tmp_path / "a.wav", "--srt")[1])
    ] == [DIGITS_TEXT] * 2


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_listen_flushes_each_final_follows_its_phrase_file_and_prints_what_is_pending(
    tmp_path, stop
):
    (tmp_path / "p").write_text(DIGITS_TEXT)
    command = [*LISTEN, "--json", "--phrases", tmp_path / "p", "-"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as process:
        process.stdin.write(PCM)
        assert list(json.loads(process.stdout.readline())) == ["text", "start", "end", "words"]
        (tmp_path / "p").write_text("fivetwo one")
        process.stdin.write(PCM + PCM[:-48000])
        assert json.loads(process.stdout.readline())["text"] == "fivetwo one"
        process.stdin.write(bytes(2))
        wait_until_drained(process.stdin)
        process.send_signal(stop)
        assert json.loads(process.stdout.readline())["start"] > 2 * len(CLIP) / 16000
        assert process.wait(30) == 0


def wait_until_drained(pipe):
    while fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)) != bytes(4):
        time.sleep(0.01)


@pytest.fixture
def alsa(tmp_path):
    """A real ALSA capture device, whose `file` plugin plays into its second channel."""
    try:
        import sounddevice  # noqa: F401
    except OSError:
        pytest.skip("needs PortAudio")

    def environment(samples):
        (tmp_path / "in.raw").write_bytes(
            np.int16(np.outer(soxr.resample(samples, 16000, 44100), [0, 32000])).tobytes()
        )
        (tmp_path / "asound.conf").write_text(f"""
            pcm.played {{ type file; slave.pcm {{ type null }}; file /dev/null
                infile {tmp_path}/in.raw }}
            pcm.!default {{ type plug
                slave {{ pcm played; format S16_LE; rate 44100; channels 2 }} }}
        """)
        return os.environ | {
            "ALSA_CONFIG_PATH": str(tmp_path / "asound.conf"),
            "PYTHONUNBUFFERED": "1",
        }

    return environment


def test_listen_hears_an_alsa_device(alsa):
    environment = alsa(np.pad(read_audio(SENTENCE)[0], (8000, 48000)))
    command = [*LISTEN[:-1], "english", "--lm", "english"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            assert "fox jumps over the lazy dog" in process.stdout.readline()
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()


def test_a_missing_microphone_gets_one_line(alsa, tmp_path):
    def listen(*options, **environment):
        result = subprocess.run(
            [*LISTEN, *options], capture_output=True, text=True, env=alsa(CLIP) | environment
        )
        return result.returncode, result.stdout, result.stderr

    assert_one_error_line(listen("--device", "nothing such"), "use --device with", "default")
    if not os.path.exists("/dev/snd"):
        none = listen(ALSA_CONFIG_PATH="/usr/share/alsa/alsa.conf")
        assert_one_error_line(none, "plug one in")


def test_the_example_runs_a_function_for_a_command(alsa):
    clip = next(
        u
        for u in read_splits("demo")["train"].utterances
        if u.text == "lights on" and "piper" in u.speaker
    )
    environment = alsa(np.pad(read_audio(clip.audio, clip.offset, clip.duration)[0], (8000, 48000)))
    command = ["timeout", "120", sys.executable, ROOT / "examples/commands.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        line = process.stdout.readline()
        process.terminate()
    assert line == "bright\n"


@pytest.mark.parametrize("size", [100, 512, 1600])
def test_channels_that_cancel_are_heard_in_chunks_of_any_size(size):
    samples, recognizer = read_audio(SENTENCE)[0], Recognizer("english")
    stereo, stream = np.c_[samples, -samples], recognizer.stream(16000)
    for at in range(0, len(stereo), size):
        stream.feed(stereo[at : at + size])
    assert stream.finish().text == recognizer.transcribe(samples, 16000).text
