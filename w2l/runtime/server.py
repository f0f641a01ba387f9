"""Speech to text and a wake word over the Wyoming protocol, which Home Assistant speaks."""

import asyncio
import contextlib
import copy
import io
import logging
import signal
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import soundfile
from wyoming import info
from wyoming.asr import Transcript
from wyoming.audio import AudioChunk
from wyoming.error import Error
from wyoming.event import Event, async_read_event, async_write_event
from wyoming.ping import Ping, Pong
from wyoming.wake import Detection, NotDetected

from w2l.errors import InputError
from w2l.runtime.audio.reading import MAX_CHANNELS
from w2l.runtime.recognizer import Recognizer

log = logging.getLogger(__name__)

MAX_CLIENTS = 32
MAX_MESSAGE = 2**22  # bytes
MAX_SECONDS = 120  # of one utterance. Audio for the wake word has no end.
IDLE_SECONDS = 60  # after which a silent client is dropped
YIELD_SECONDS = 2  # after which it gives its place to a new one, if there is no other
ENCODINGS = {1: "PCM_U8", 2: "PCM_16", 3: "PCM_24", 4: "PCM_32"}  # by width, as in WAV


class Utterance:
    """One run of audio, decoded as it arrives."""

    def __init__(self, recognizer: Recognizer, chunk: AudioChunk) -> None:
        self.form = rate, width, channels = chunk.rate, chunk.width, chunk.channels
        if {*map(type, self.form)} != {int} or width not in ENCODINGS:
            raise InputError("audio needs a whole rate, a width of 1 to 4 bytes, and channels")
        if not 0 < channels <= MAX_CHANNELS:
            raise InputError(f"audio must have 1 to {MAX_CHANNELS} channels")
        self.began = chunk.timestamp or 0  # in milliseconds, by the client's clock
        self.stream, self.seconds, self._rest = recognizer.stream(rate), 0.0, b""

    def feed(self, chunk: AudioChunk, most_seconds: float) -> None:
        rate, width, channels = self.form
        if (chunk.rate, chunk.width, chunk.channels) != self.form:
            raise InputError("the audio's format changed; send audio-stop before that")
        data = self._rest + (chunk.audio or b"")
        frames, spare = divmod(len(data), width * channels)
        self._rest, self.seconds = data[len(data) - spare :], self.seconds + frames / rate
        if self.seconds > most_seconds:
            raise InputError(f"the utterance lasts over {most_seconds} s; send shorter ones")
        form = {"format": "RAW", "subtype": ENCODINGS[width], "endian": "LITTLE"}
        if frames:
            file = io.BytesIO(data[: len(data) - spare])
            samples, _ = soundfile.read(file, dtype="f", samplerate=rate, channels=channels, **form)
            self.stream.feed(samples)


class Service:
    """What the server offers. With a wake word, that is a service of its own."""

    def __init__(self, recognizer: Recognizer, name: str, language: str, wake: str | None) -> None:
        self.speech, self.waker, self.wake = copy.copy(recognizer), copy.copy(recognizer), wake
        self.speech.wake = self.waker.phrases = self.waker.lexicon = None
        self.waker.has_intents = False
        common: Any = {"installed": True, "version": None}
        common["attribution"] = info.Attribution(name="w2l", url="")
        model = info.AsrModel(name, description=name, languages=[language], **common)
        self.info = info.Info([info.AsrProgram("w2l", description="w2l", models=[model], **common)])
        if wake:
            word = info.WakeModel(
                wake, description=wake, languages=[language], phrase=wake, **common
            )
            self.info.wake = [info.WakeProgram("w2l", description="w2l", models=[word], **common)]


class Conversation:
    """One client's events, and the answers to them."""

    def __init__(self, service: Service) -> None:
        self._service, self._wakes, self._woke = service, False, False
        self._audio: Utterance | None = None

    def answers(self, event: Event) -> list[Event]:
        match event.type:
            case "describe":
                return [self._service.info.event()]
            case "ping":
                return [Pong(Ping.from_event(event).text).event()]
            case "transcribe" | "detect":
                self._wakes, self._audio = event.type == "detect", None
                if self._wakes and not self._service.wake:
                    raise InputError("this server has no wake word; start it with --wake")
            case "audio-start":
                self._audio, self._woke = None, False
            case "audio-chunk":
                chunk, service = AudioChunk.from_event(event), self._service
                recognizer = service.waker if self._wakes else service.speech
                self._audio = self._audio or Utterance(recognizer, chunk)
                self._audio.feed(chunk, float("inf") if self._wakes else MAX_SECONDS)
                return self._detections() if self._wakes else []
            case "audio-stop":
                if self._audio:
                    self._audio.stream.flush()
                found = self._detections() if self._wakes else [Transcript(self._text()).event()]
                self._audio = None
                return found + [NotDetected().event()] * (self._wakes and not self._woke)
        return []  # the protocol asks to ignore the rest

    def _detections(self) -> list[Event]:
        audio = self._audio
        ends = [audio.began + round(1000 * x.end) for x in audio.stream.finals()] if audio else []
        self._woke |= bool(ends)
        return [Detection(self._service.wake, end).event() for end in ends]

    def _text(self) -> str:
        """Home Assistant matches one sentence, so of several commands the first counts."""
        texts = [each.text for each in self._audio.stream.finals()] if self._audio else []
        grammar = self._service.speech.phrases
        return grammar.as_written(texts[0]) if grammar and texts else " ".join(texts)


class TooLarge(Exception):
    """No InputError, since the library would swallow that."""


class _Limited:
    """A reader for the library, which would take a message of any size that it is told."""

    def __init__(self, reader: asyncio.StreamReader) -> None:
        self._reader, self.readline = reader, reader.readline

    async def readexactly(self, size: int) -> bytes:
        if size > MAX_MESSAGE:
            raise TooLarge(f"a message has over {MAX_MESSAGE:,} bytes; send smaller chunks")
        return await self._reader.readexactly(size)


class Server:
    def __init__(self, service: Service) -> None:
        self._service, self._stop = service, asyncio.Event()
        self._waiting: dict[asyncio.StreamWriter, float] = {}  # since when, for each client

    async def run(self, uri: str, on_ready: Callable[[str], None]) -> None:
        """Until SIGTERM or Ctrl-C."""
        loop = asyncio.get_running_loop()

        def stop(number: int, _: object) -> None:
            signal.signal(number, signal.SIG_IGN)  # `timeout` sends it twice
            loop.call_soon_threadsafe(self._stop.set)

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, stop)
        server = await self._listening(uri)
        address = server.sockets[0].getsockname()
        is_unix = isinstance(address, str)
        try:
            on_ready(f"unix://{address}" if is_unix else f"tcp://{address[0]}:{address[1]}")
            await self._stop.wait()
        finally:
            server.close()
            for writer in self._waiting:
                writer.transport.abort()
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
            if is_unix:
                Path(address).unlink(missing_ok=True)

    async def _listening(self, uri: str) -> Any:
        try:
            parts = urlparse(uri)
            if parts.scheme == "unix" and (path := parts.netloc + parts.path):
                with socket.socket(socket.AF_UNIX) as probe:  # asyncio would take its place
                    if not probe.connect_ex(path):
                        raise OSError("another server listens there")
                return await asyncio.start_unix_server(self._client, path)
            if parts.scheme == "tcp" and parts.port is not None:
                host = parts.hostname or "127.0.0.1"
                return await asyncio.start_server(self._client, host, parts.port)
        except OSError as error:
            cause = error.strerror or error
            raise InputError(f"cannot listen on {uri} ({cause}); pass another --uri") from error
        except ValueError:
            pass
        raise InputError(f"{uri} is no address; pass tcp://127.0.0.1:10300 or unix://PATH")

    async def _client(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            self._admit(writer)
            await self._talk(_Limited(reader), writer)
        except (OSError, EOFError):  # it hung up, or stalled
            writer.transport.abort()
        except (
            TooLarge,
            KeyError,
            TypeError,
            ValueError,
            AttributeError,
            RecursionError,
        ) as error:
            cause = str(error) if isinstance(error, InputError | TooLarge) else "no Wyoming event"
            log.warning("a client was refused: %s", cause)
            with contextlib.suppress(OSError):
                async with asyncio.timeout(YIELD_SECONDS):
                    await async_write_event(Error(cause, "refused").event(), writer)
                    writer.write_eof()
                    while await reader.read(2**16):  # to close on unread data would lose the answer
                        pass
        finally:
            self._waiting.pop(writer, None)
            writer.close()

    def _admit(self, writer: asyncio.StreamWriter) -> None:
        now = asyncio.get_running_loop().time()
        if len(self._waiting) >= MAX_CLIENTS:
            idlest = min(self._waiting, key=self._waiting.__getitem__)
            if now - self._waiting[idlest] < YIELD_SECONDS:
                raise InputError(f"the server has its {MAX_CLIENTS} clients; try again later")
            del self._waiting[idlest]
            idlest.transport.abort()
        self._waiting[writer] = now

    async def _talk(self, reader: Any, writer: asyncio.StreamWriter) -> None:
        conversation, answers = Conversation(self._service), list[Event]()
        while not (writer.is_closing() or self._stop.is_set()):
            self._waiting[writer] = asyncio.get_running_loop().time()
            async with asyncio.timeout(IDLE_SECONDS):
                for answer in answers:
                    await async_write_event(answer, writer)
                event = await async_read_event(reader)
            if event is None or writer.is_closing():
                return
            self._waiting[writer] = float("inf")
            answers = await asyncio.to_thread(conversation.answers, event)
