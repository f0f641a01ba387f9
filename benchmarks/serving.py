"""Coffee orders through `w2l serve`: their text, the wait for it, and the server's memory."""

import asyncio
import contextlib
import dataclasses
import json
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from wyoming.asr import Transcribe, Transcript
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.client import AsyncClient
from wyoming.ping import Ping

from benchmarks.common import W2L, to_pcm
from benchmarks.voices import Voices, voice_arguments
from w2l.runtime import Recognizer, read_audio


@contextlib.contextmanager
def serving(*arguments: Any) -> Iterator[tuple[subprocess.Popen[bytes], str]]:
    command = [*W2L, "serve", "--uri", "tcp://127.0.0.1:0", "--json", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            yield process, json.loads(process.stdout.readline())["uri"]
        finally:
            process.terminate()


async def heard(
    uri: str, pcm: bytes, form: Any = (16000, 2, 1), size: int = 2048, hang_up: bool = False
) -> tuple[str, float]:
    """As Home Assistant asks. Gives the text, and the seconds from audio-stop to it."""
    rate, width, channels = form
    async with AsyncClient.from_uri(uri) as client:
        await client.write_event(Transcribe(language="en").event())
        await client.write_event(AudioStart(*form).event())
        for at in range(0, len(pcm), size):
            await client.write_event(AudioChunk(rate, width, channels, pcm[at : at + size]).event())
        if hang_up:
            return "", 0
        await client.write_event(Ping().event())  # a speaker would have given it this time
        await client.read_event()
        start = time.perf_counter()
        await client.write_event(AudioStop().event())
        answer = await client.read_event()
        assert answer and Transcript.is_type(answer.type), answer
        return Transcript.from_event(answer).text, time.perf_counter() - start


def megabytes(process: subprocess.Popen[bytes]) -> float:
    return int(Path(f"/proc/{process.pid}/status").read_text().split("VmRSS:")[1].split()[0]) / 1e3


def main() -> None:
    options = voice_arguments(__doc__).parse_args()
    voices = Voices(*(getattr(options, field.name) for field in dataclasses.fields(Voices)))
    (file := options.work / "coffee.yaml").write_text(json.dumps(voices.intents))
    recognizer, equal, shares = Recognizer("english", intents=file), 0, []
    clips = [to_pcm(read_audio(path)[0]) for path in voices.order_files]
    with serving("english", "--intents", file) as (process, uri):
        for pcm in clips:
            start = time.perf_counter()
            wanted = recognizer.transcribe(np.frombuffer(pcm, "<i2"), 16000).text
            whole, (text, wait) = time.perf_counter() - start, asyncio.run(heard(uri, pcm))
            equal += recognizer.alphabet.clean(text) == wanted
            shares.append(wait / whole)
        print(f"{equal} of {len(clips)} texts equal those of transcribe.")
        print(
            f"The wait after audio-stop is {np.median(shares):.2f} of the time for the whole clip."
        )
        before = megabytes(process)
        for number in range(1000):
            pcm = clips[number % len(clips)][:48000]
            asyncio.run(heard(uri, pcm, hang_up=not number % 3))
        print(f"After 1,000 more connections: {megabytes(process):.0f} MB, from {before:.0f}.")


if __name__ == "__main__":
    main()
