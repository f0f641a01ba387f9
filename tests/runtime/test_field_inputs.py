"""Text and audio as people really have them: each gives the clean result, or names its fault."""

import bz2
import io
import shlex
import shutil
import struct
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from tests.runtime.test_decoders import decode, ideal
from tests.support import DIGITS, DIGITS_TEXT, assert_one_error_line, encoded
from w2l.corpus.ngrams import build
from w2l.errors import InputError
from w2l.files import read_lines
from w2l.runtime import Recognizer, read_audio
from w2l.runtime.audio.pcm import open_pipe
from w2l.runtime.decoding import lexicon
from w2l.runtime.decoding.arpa import arpa_text

PLAIN = "what time is it\nyes\n"
W2L = [sys.executable, "-m", "w2l"]


def arpa(sentences, order=3):
    model = build(sentences, order, 1000, 100_000)
    return "".join(arpa_text(model.counts, model.entries(), 5))


def said(tmp_path, content, logits, encoding="utf-8", **options):
    (tmp_path / "lm").write_text(content, encoding)
    return decode(Recognizer("an4", lm=tmp_path / "lm", **options).decoder(), logits)


@pytest.mark.parametrize(
    "content",
    [
        b"<s>what time is it.</s>\n[noise] yes",
        b"<s> what time ++um++ is it </s> (clip-1)\n<s> <sil> yes </s> (clip-2)",
        b"<s>what time is it</s><s>yes</s>",
        bz2.compress(PLAIN.encode()),
    ],
)
def test_marked_up_or_packed_text_gives_the_model_of_the_plain_text(cli, tmp_path, content):
    (tmp_path / "text").write_bytes(content)
    assert cli("lm", tmp_path / "text", tmp_path / "m.arpa")[0] == 0
    assert (tmp_path / "m.arpa").read_text() == arpa(PLAIN.splitlines())


def test_an_order_of_seven_uses_its_whole_context(tmp_path):
    texts = ["a c d e f g good", "b c d e f g goad"] * 5
    for first, last in (("a", "good"), ("b", "goad")):
        one, other = (ideal(f"{first} c d e f g go-{c}d") for c in "oa")
        assert said(tmp_path, arpa(texts, 7), (one + other) / 2).split()[-1] == last


def test_a_pruned_model_that_lacks_suffixes_works(tmp_path):
    words = [a + b for a in "abcdef" for b in "ghijkl"]
    orders = [
        [(word, -1.5, -0.1) for word in ["<unk>", "<s>", "</s>", *words]],
        [(f"<s> {word}", -1, -0.1) for word in words],
        [(f"<s> {a} {b}", -1, 0) for a in words for b in words],
    ]
    content = "".join(arpa_text(list(map(len, orders)), orders, 2))
    assert said(tmp_path, content, ideal("ag bh ci")) == "ag bh ci"


def test_a_capital_unknown_word_takes_the_fast_path_and_utf_16_works(tmp_path, monkeypatch):
    content = arpa(PLAIN.splitlines())
    assert said(tmp_path, content, ideal("yes"), "utf-16") == "yes"
    monkeypatch.setattr(lexicon, "read_arpa", None)
    assert said(tmp_path, content.replace("<unk>", "<UNK>"), ideal("yes")) == "yes"


def test_a_model_of_letters_says_so(tmp_path):
    content = arpa([" ".join("the|quick|brown|fox")])
    with pytest.raises(InputError, match="its entries are letters"):
        said(tmp_path, content, ideal("fox"))
    assert said(tmp_path, content, ideal("f o x"), words=list("fox")) == "f o x"


@pytest.mark.parametrize("unknown", ["<unk>", "other"])
def test_added_words_join_the_vocabulary_quietly(tmp_path, capfd, unknown):
    content, logits = arpa(PLAIN.splitlines()).replace("<unk>", unknown), ideal("yes zorbin")
    assert "zorbin" not in said(tmp_path, content, logits)
    assert said(tmp_path, content, logits, add_words=["Zorbin"]) == "yes zorbin"
    assert "***" not in capfd.readouterr().err


def test_a_line_of_exactly_the_limit_is_taken(tmp_path):
    (tmp_path / "t").write_text("a" * 100_000 + "\nb\n" + "a" * 100_001)
    lines = read_lines(tmp_path / "t")
    assert [len(next(lines)), len(next(lines))] == [100_000, 1]
    with pytest.raises(InputError, match=":3: .*longer than 100,000"):
        next(lines)


def piped(content):
    with open_pipe(io.BufferedReader(io.BytesIO(content)), 16000) as audio:
        return np.concatenate(list(audio.blocks()))


@pytest.mark.parametrize("encoding", ["FLOAT", "DOUBLE", "ULAW", "ALAW", "PCM_24", "PCM_32"])
def test_another_encoding_needs_a_header_in_a_pipe(encoding):
    with pytest.raises(InputError, match="does not look like 16-bit PCM"):
        piped(encoded(encoding, "RAW"))
    whole = encoded(encoding, "WAV")
    assert np.array_equal(piped(whole), soundfile.read(io.BytesIO(whole), dtype="float32")[0])


def test_loud_speech_and_noise_are_still_16_bit():
    noise = np.random.default_rng(0).normal(0, 0.2, 32000)
    for samples in (read_audio(DIGITS)[0] * 4, noise):
        pcm = np.int16(samples.clip(-1, 1) * 32767)
        assert np.array_equal(piped(pcm.tobytes()), pcm / 32768)


@pytest.mark.parametrize("subtype, container", [("FLOAT", "WAV"), ("PCM_16", "FLAC")])
def test_listen_answers_while_the_pipe_is_open(subtype, container):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(["timeout", "60", *W2L, "listen", "an4", "-"], **pipes) as process:
        process.stdin.write(encoded(subtype, container, "FILE"))
        process.stdin.flush()
        line = process.stdout.readline().decode()
        assert process.poll() is None
    assert ("two one" if container == "WAV" else "until the pipe closes") in line


def test_a_wav_whose_cover_art_was_cut_off_is_read(tmp_path):
    whole = encoded("PCM_16", "WAV")
    for tail in (b"", b"id3 " + struct.pack("<I", 50_000) + bytes(100)):
        (tmp_path / "a.wav").write_bytes(b"RIFF" + struct.pack("<I", 10**6) + whole[8:] + tail)
        assert np.array_equal(read_audio(tmp_path / "a.wav")[0], piped(whole))


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
def test_the_advice_for_a_float_wav_of_16_bit_values_works(cli, tmp_path):
    soundfile.write(tmp_path / "a.wav", read_audio(DIGITS)[0] * 32767, 16000, "FLOAT")
    command = cli("transcribe", "an4", tmp_path / "a.wav")[2].split("with: ")[1]
    subprocess.run(shlex.split(command.replace("INPUT", "a.wav")), cwd=tmp_path, check=True)
    assert cli("transcribe", "an4", tmp_path / "output.wav")[1] == DIGITS_TEXT + "\n"


def test_a_portaudio_that_cannot_start_gets_one_line(cli, tmp_path, monkeypatch):
    (tmp_path / "sounddevice.py").write_text("raise Exception('Error initializing PortAudio')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "sounddevice", raising=False)
    assert_one_error_line(cli("listen", "an4"), "PortAudio cannot start")
