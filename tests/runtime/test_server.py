"""`w2l serve`, driven by Wyoming's own client in the order that Home Assistant sends."""

import asyncio
import io
import json
import socket
import time
from urllib.parse import urlparse

import hassil
import numpy as np
import pytest
import soundfile
import soxr
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.client import AsyncClient
from wyoming.info import Describe, Info
from wyoming.wake import Detect

from benchmarks.common import to_pcm
from benchmarks.serving import heard, serving
from tests.support import DIGITS, SENTENCE, assert_one_error_line
from w2l.runtime import read_audio
from w2l.runtime.server import ENCODINGS, MAX_CLIENTS, YIELD_SECONDS

PCM = to_pcm(read_audio(DIGITS)[0])
HOME = {"language": "en", "intents": {"Go": {"data": [{"sentences": ["5 {0..9:n} one"]}]}}}


@pytest.fixture(scope="module")
def uri(tmp_path_factory):
    (file := tmp_path_factory.mktemp("serve") / "i.yaml").write_text(json.dumps(HOME))
    with serving("english", "--intents", file, "--wake", "lazy dog") as (_, address):
        yield address


def answer(uri, *events):
    async def ask():
        async with AsyncClient.from_uri(uri) as client:
            for event in events:
                await client.write_event(event.event())
            return await asyncio.wait_for(client.read_event(), 60)

    return asyncio.run(ask())


def connected(uri):
    return socket.create_connection((urlparse(uri).hostname, urlparse(uri).port), 60)


def test_it_describes_both_services_as_installed(uri):
    info = Info.from_event(answer(uri, Describe()))
    (speech,), (wake,) = info.asr, info.wake
    assert speech.installed and speech.models[0].installed and speech.models[0].languages == ["en"]
    assert wake.installed and wake.models[0].name == "lazy dog"


def test_several_clients_in_any_format_get_a_text_that_hassil_takes(uri):
    def in_form(rate, width, channels):
        samples, file = soxr.resample(read_audio(DIGITS)[0], 16000, rate), io.BytesIO()
        soundfile.write(file, np.c_[(samples,) * channels], rate, ENCODINGS[width], format="RAW")
        return heard(uri, file.getvalue(), (rate, width, channels), size=1001)

    async def together():
        forms = [(16000, 2, 1), (44100, 3, 2), (22050, 1, 1), (48000, 4, 6)]
        return await asyncio.gather(*(in_form(*form) for form in forms))

    assert {text for text, _ in asyncio.run(together())} == {"5 two one"}
    assert hassil.recognize("5 two one", hassil.Intents.from_dict(HOME)).entities["n"].value == 2
    assert asyncio.run(heard(uri, b""))[0] == ""


def test_the_wake_word_is_a_service_of_its_own(uri):
    start, sentence = [Detect(["lazy dog"]), AudioStart(16000, 2, 1)], read_audio(SENTENCE)[0]
    found = answer(uri, *start, AudioChunk(16000, 2, 1, to_pcm(np.pad(sentence, (0, 32000))), 9000))
    assert found.type == "detection" and found.data["name"] == "lazy dog"
    assert abs(found.data["timestamp"] - 9000 - len(sentence) / 16) < 700
    assert answer(uri, *start, AudioChunk(16000, 2, 1, PCM), AudioStop()).type == "not-detected"


@pytest.mark.parametrize(
    "chunk, cause",
    [
        (AudioChunk(16000, 5, 1, b"0"), "width"),
        (AudioChunk(0, 2, 1, b"00"), "sample rate"),
        (AudioChunk(16000, 2, 0, b"00"), "channels"),
        (AudioChunk(1000, 1, 1, bytes(121_000)), "over 120 s"),
        (AudioChunk(16000, 2, 1, bytes(2**22 + 2)), "smaller chunks"),
    ],
)
def test_what_is_beyond_a_limit_gets_an_error(uri, chunk, cause):
    found = answer(uri, chunk)
    assert found.type == "error" and cause in found.data["text"]


def test_rubbish_hanging_up_and_stalling_harm_no_other_client(uri):
    header = b'{"type": "audio-chunk", "payload_length": %s}\n'
    for rubbish in [b"GET / HTTP/1.1\r\n", b"[]\n", b"{}\n", b"[" * 9999 + b"\n", bytes(10**5)] + [
        header % size for size in (b"99", b'"x"', b"1e99")
    ]:
        with connected(uri) as client:
            client.sendall(rubbish)
    asyncio.run(heard(uri, PCM, hang_up=True))
    asyncio.run(asyncio.sleep(1))
    stalled = [connected(uri) for _ in range(MAX_CLIENTS)]
    assert "try again later" in answer(uri, Describe()).data["text"]
    asyncio.run(asyncio.sleep(YIELD_SECONDS))
    assert asyncio.run(heard(uri, PCM))[0] == "5 two one"
    for client in stalled:
        client.close()


def test_sigterm_ends_it_cleanly_with_a_client_waiting(tmp_path):
    with serving("an4", "--uri", f"unix://{tmp_path}/s") as (process, uri):
        assert asyncio.run(heard(uri, PCM))[0] == "five two one"
        assert "--wake" in answer(uri, Detect()).data["text"]
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(f"{tmp_path}/s")
            process.terminate()
            assert process.wait(30) == 0 and not (tmp_path / "s").exists()


def test_more_sigterms_while_it_ends_do_not_kill_it():
    with serving("an4") as (process, _):
        deadline = time.monotonic() + 30
        while process.poll() is None and time.monotonic() < deadline:
            process.terminate()
            time.sleep(0.001)
        assert process.returncode == 0


def test_an_address_that_cannot_be_had_gets_one_line(uri, cli):
    assert_one_error_line(cli("serve", "an4", "--uri", uri), "cannot listen")
    assert_one_error_line(cli("serve", "an4", "--uri", "10300"), "tcp://127.0.0.1:10300")
