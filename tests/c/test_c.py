"""The C library and w2l-c, against Python."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from benchmarks.c_micro import fuzz, on_cortex_m4, with_tflite_micro, write_c_source
from tests.support import DIGITS, DIGITS_TEXT, ROOT, SENTENCE, assert_one_error_line, encoded
from w2l.assets import asset
from w2l.corpus.reading import read_splits
from w2l.export.flatbuffer import attach_metadata, pack
from w2l.runtime import Recognizer, read_audio
from w2l.runtime.alphabet import Alphabet
from w2l.runtime.commands.phrases import read_phrases
from w2l.runtime.model.file import SHIPPED_MODELS, ModelFile, unpack


def needs(*programs):
    missing = not all(map(shutil.which, programs)) and not os.environ.get("W2L_TARGETS")
    return pytest.mark.skipif(missing, reason=f"needs {' and '.join(programs)}")


pytestmark = needs("cc")
TEST = asset("data/test")


def make(build, *targets):
    subprocess.run(
        ["make", "-s", "-C", ROOT / "c", f"BUILD={build}", f"PYTHON={sys.executable}", *targets],
        check=True,
    )
    return build


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    return make(tmp_path_factory.mktemp("build"), "all", "checked")


@pytest.fixture
def w2l_c(build):
    """Runs under AddressSanitizer and UBSan, whose reports would make the status non-zero."""

    def run(*arguments, **options):
        result = subprocess.run(
            [build / "w2l-c-checked", *arguments], capture_output=True, **options
        )
        return result.returncode, result.stdout.decode(), result.stderr.decode()

    return run


@pytest.fixture(scope="module")
def wav(tmp_path_factory):
    path = tmp_path_factory.mktemp("wav") / 'a "b".wav'
    parts = [read_audio(DIGITS)[0], np.zeros(30000), read_audio(DIGITS)[0]]
    soundfile.write(path, np.concatenate(parts), 16000)
    return path


def model(name):
    return asset(f"models/{name}.tflite")


@pytest.mark.parametrize("name", SHIPPED_MODELS)
def test_it_gives_pythons_segments_and_times_from_a_file_and_live(w2l_c, wav, name):
    expected = Recognizer(name).transcribe_file(wav).segments
    status, out, err = w2l_c("--json", model(name), wav)
    found = [json.loads(line) for line in out.splitlines()]
    assert (status, err, found[0]["audio"]) == (0, "", str(wav))
    assert [each["text"] for each in found] == [each.text for each in expected] and len(found) > 1
    times = [(word["start"], word["end"]) for each in found for word in each["words"]]
    np.testing.assert_allclose(
        times, [(w.start, w.end) for s in expected for w in s.words], atol=0.002
    )
    for live in (wav.read_bytes(), wav.read_bytes()[44:]):
        assert w2l_c(model(name), "-", input=live)[1].splitlines() == [
            each.text for each in expected
        ]


def test_it_gives_pythons_words_on_an4(w2l_c, corpora):
    clips, recognizer = (
        [u.audio for u in read_splits(corpora / "an4")["test"].utterances],
        Recognizer("an4_stream"),
    )
    expected = [s.text for clip in clips for s in recognizer.transcribe_file(clip).segments]
    found = w2l_c(model("an4_stream"), *clips)[1].splitlines()
    assert len(found) == len(expected) and sum(map(str.__ne__, found, expected)) <= 1


@pytest.mark.parametrize("given", [["intents"], ["wake"], ["intents", "wake"]], ids="+".join)
def test_it_gives_pythons_intents_slots_and_wake_words(w2l_c, cli, tmp_path, given):
    slots = {"sentences": ["{0..9:a} {0..9:b} [{0..9:c}]"], "slots": {'say "é"': "\\n%s\n"}}
    switch = {"sentences": ["lights {state}"], "lists": {"state": {"values": ["on", "off"]}}}
    intents = {"intents": {"Digits": {"data": [slots]}, "Switch": {"data": [switch]}}}
    (tmp_path / "i.yaml").write_text(json.dumps(intents))
    sources = {key: {"intents": tmp_path / "i.yaml", "wake": "lazy dog"}[key] for key in given}
    flags = []
    for key, source in sources.items():
        assert cli("grammar", "english", tmp_path / key, f"--{key}", source)[0] == 0
        flags += ["--wake" if key == "wake" else "--grammar", tmp_path / key]
    clips = [read_audio(path)[0] for path in [SENTENCE, DIGITS] * 2 + sorted(TEST.iterdir())[::3]]
    soundfile.write(tmp_path / "a.wav", np.hstack([np.pad(x, (0, 32000)) for x in clips]), 16000)

    stream = Recognizer("english", **sources).stream(16000)
    stream.flush(read_audio(tmp_path / "a.wav")[0])
    expected = [(s.text, s.intent, dict(s.slots)) for s in stream.finals(not_understood=True)]
    status, out, err = w2l_c("--json", *flags, model("english"), tmp_path / "a.wav")
    found = [json.loads(line) for line in out.splitlines()]
    assert [(x["text"], x.get("intent"), x.get("slots", {})) for x in found] == expected
    assert (status, err) == (0, "") and sum(bool(text) for text, *_ in expected) >= 2


def test_a_grammar_as_c_source_holds_the_same_bytes(cli, tmp_path):
    for name in ("9 lives.c", "g"):
        cli("grammar", "an4", tmp_path / name, "--wake", "hey computer")
    main = "int main(void) { return !fwrite(_9_lives_grammar, _9_lives_grammar_bytes, 1, stdout); }"
    (tmp_path / "main.c").write_text(f'#include <stdio.h>\n#include "9 lives.c"\n{main}')
    subprocess.run(["cc", "-Werror", f"-I{ROOT}/c/include", "main.c"], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a.out"]) == (tmp_path / "g").read_bytes()
    assert_one_error_line(cli("grammar", "an4", tmp_path / "main.c", "--wake", "hey you"), "exists")


def test_a_bad_grammar_or_flag_gets_one_line(w2l_c, wav, tmp_path):
    good = Recognizer("an4", phrases=["stop"]).phrases.to_bytes()
    other = read_phrases(["ab"], Alphabet(" ab")).to_bytes()
    flipped = good[:40] + b"\7" + good[41:]
    for content, cause in [
        (good[:-4], "damaged"),
        (flipped, "damaged"),
        (other, "another alphabet"),
        (b"stop\n" * 20, "not a grammar"),
    ]:
        (tmp_path / "g").write_bytes(content)
        assert_one_error_line(w2l_c("--grammar", tmp_path / "g", model("an4"), wav), cause)
    for flags in (["--phrases", "p.txt"], ["-x"], ["--strictness", "high"]):
        assert_one_error_line(w2l_c(*flags, model("an4"), wav), "usage")


@pytest.mark.parametrize("encoding", ["FLOAT", "ULAW", "PCM_32"])
def test_raw_input_that_is_not_16_bit_gets_one_line(w2l_c, encoding):
    result = w2l_c(model("an4"), "-", input=encoded(encoding, "RAW"))
    assert_one_error_line(result, "does not look like 16-bit PCM")


def test_sigterm_ends_live_audio_cleanly(build, wav):
    command = [build / "w2l-c", model("an4_stream"), "-"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as process:
        process.stdin.write(wav.read_bytes()[:120_000])
        assert process.stdout.readline().decode() == DIGITS_TEXT + "\n"
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0


def test_each_fault_gets_one_line(w2l_c, wav, tmp_path):
    def changed(content):
        (tmp_path / "changed").write_bytes(content)
        return tmp_path / "changed"

    old, new = model("an4").read_bytes(), model("an4_micro").read_bytes()
    for content, cause in [
        (new[:5000] + bytes([new[5000] ^ 1]) + new[5001:], "checksum"),
        (old[:400_000], "truncated"),
        (old.replace(b'version":1', b'version":2'), "lacks"),
        (old.replace(b'"hop":160', b'"hop":999'), "damaged"),
        (wav.read_bytes(), "not a TFLite model"),
    ]:
        assert_one_error_line(w2l_c(changed(content), wav), cause)
    soundfile.write(tmp_path / "fast.wav", np.zeros(99), 44100)
    for audio, cause in [
        (changed(wav.read_bytes()[:3000]), "truncated"),
        (DIGITS, "not a WAV"),
        (tmp_path / "fast.wav", "44100 Hz"),
    ]:
        assert_one_error_line(w2l_c(model("an4"), audio), cause)


def test_another_litert_gets_one_line(build, wav, tmp_path):
    folder = re.search(r"-L(.*)'", (build / "litert.flags").read_text())[1]
    with open(shutil.copy(f"{folder}/libLiteRt.so", tmp_path), "ab") as other:
        other.write(b"another build")
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    result = subprocess.run(
        [build / "w2l-c", model("an4"), wav], capture_output=True, text=True, env=environment
    )
    assert_one_error_line((result.returncode, "", result.stderr), "ai-edge-litert 2.")


def test_the_library_allocates_nothing_and_has_no_global_state(build):
    symbols = subprocess.check_output(["nm", build / "libw2l.a"], text=True)
    assert " T w2l_feed" in symbols and not re.search(r" [BbDdCc] |alloc|free", symbols)


@needs("arm-none-eabi-gcc", "qemu-system-arm")
def test_an_emulated_cortex_m4_matches_the_golden_vectors(tmp_path):
    found = on_cortex_m4(tmp_path)
    assert found["text"] == DIGITS_TEXT and found["max_steps"] <= 1
    assert found["equal_codes"] > 0.999 * found["codes"] > 5000


def test_generated_source_joins_tflite_micro_on_the_host(tmp_path):
    pytest.importorskip("tflite_micro")
    assert with_tflite_micro(tmp_path) == [DIGITS_TEXT]
    assert "(resolver).AddConv2D()" in (tmp_path / "micro.h").read_text()


def test_letters_stay_text_in_generated_source(tmp_path, w2l_c, wav):
    shipped = ModelFile.read("an4_micro")
    alphabet = shipped.metadata.alphabet.translate(str.maketrans("fivet", '"\\%é😀'))
    flatbuffer = unpack(shipped.content)
    for entry in flatbuffer.metadata:
        flatbuffer.buffers[entry.buffer].data = None
    attach_metadata(flatbuffer, replace(shipped.metadata, alphabet=alphabet))
    (tmp_path / "odd.tflite").write_bytes(pack(flatbuffer))
    assert (
        json.loads(w2l_c("--json", tmp_path / "odd.tflite", wav)[1].splitlines()[0])["text"]
        == '"\\%é 😀wo oné'
    )
    write_c_source(tmp_path, ModelFile.read(tmp_path / "odd.tflite"))
    subprocess.run(
        ["cc", "-fsyntax-only", "-Wall", "-Werror", f"-I{ROOT}/c/include", tmp_path / "micro.c"],
        check=True,
    )


@needs("ffmpeg", "cmake")
def test_the_quick_start_and_cmake_work(tmp_path):
    for name in ("models", "data"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / ".venv").symlink_to(sys.prefix)
    shutil.copytree(ROOT / "c", tmp_path / "c", ignore=shutil.ignore_patterns("build"))
    script = re.search(r"```sh\n(.*?)```", (ROOT / "docs/porting.md").read_text(), re.DOTALL)[1]
    script += "cmake -S c -B b && cmake --build b && b/w2l-c models/an4.tflite clip.wav"
    out = subprocess.check_output(["bash", "-ec", script], cwd=tmp_path, text=True)
    assert out.splitlines().count(DIGITS_TEXT) == 3


@pytest.mark.slow
@needs("clang")
def test_the_parsers_survive_the_fuzzer(tmp_path):
    assert fuzz(tmp_path, runs=30_000) == 0
