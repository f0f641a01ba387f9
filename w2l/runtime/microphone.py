"""Live audio from a sound card, through sounddevice and PortAudio."""

import logging
import queue
import time
from collections.abc import Iterator
from typing import Any

from w2l.errors import InputError
from w2l.runtime.audio.reading import Mixer, Samples, to_mono_float

BLOCK_SECONDS = 0.06
BACKLOG_SECONDS = 30  # how far a slow reader may fall behind before audio is dropped
DEAD_SECONDS = 5
MOST_CHANNELS = 2  # a sound server offers dozens, of which these carry the microphone

log = logging.getLogger(__name__)


class Microphone:
    """`device` is a number or part of a name, and otherwise the default. Use it in `with`."""

    def __init__(self, device: int | str | None = None) -> None:
        try:
            import sounddevice
        except ImportError:
            raise InputError("the microphone needs sounddevice; pip install sounddevice") from None
        except OSError:
            raise InputError("the microphone needs PortAudio; apt install libportaudio2") from None
        except Exception as error:  # its PortAudioError, which has no name until it is imported
            cause = str(error).splitlines()[0]
            raise InputError(
                f"PortAudio cannot start ({cause}); check the sound system, or pipe audio to -"
            ) from None
        device = int(device) if str(device).isdecimal() else device  # type: ignore[arg-type]
        self._blocks: queue.Queue[Samples] = queue.Queue(round(BACKLOG_SECONDS / BLOCK_SECONDS))
        self._stopped = self._lost = False
        try:
            found = sounddevice.query_devices(device, "input")
            self.name, self.sample_rate = found["name"], round(found["default_samplerate"])
            size = round(BLOCK_SECONDS * self.sample_rate)
            channels = min(found["max_input_channels"], MOST_CHANNELS)
            self._input = sounddevice.InputStream(
                self.sample_rate, size, device, channels, dtype="float32", callback=self._take
            )
            self._input.start()
        except (ValueError, sounddevice.PortAudioError) as error:
            inputs = [each for each in sounddevice.query_devices() if each["max_input_channels"]]
            if not inputs:
                raise InputError(
                    "no microphone was found; plug one in, or pipe audio to -"
                ) from None
            names = ", ".join(f"{each['index']} ({each['name']})" for each in inputs)
            cause = str(error).splitlines()[0].rstrip(":")
            raise InputError(
                f"cannot open the microphone ({cause}); use --device with {names}"
            ) from None

    def _take(self, samples: Any, frames: int, clock: Any, status: Any) -> None:
        try:
            self._blocks.put_nowait(samples.copy())
            self._lost |= status.input_overflow
        except queue.Full:
            self._lost = True

    def blocks(self) -> Iterator[Samples]:
        """Until `stop` is called, and what was recorded by then is used up."""
        quiet_until, mixer, zeros = 0.0, Mixer(), 0
        while not (self._stopped and self._blocks.empty()):
            if self._stopped:
                self._input.stop()
            try:
                block = self._blocks.get(timeout=DEAD_SECONDS)
            except queue.Empty:
                raise InputError(
                    f"{self.name} has stopped sending audio; plug it in again"
                ) from None
            yield to_mono_float(block, mixer)
            zeros = -1 if zeros < 0 or block.any() else zeros + 1  # blocks, until the first sound
            if zeros == round(DEAD_SECONDS / BLOCK_SECONDS):
                log.warning("%s gives only zeros; unmute it, or allow its use", self.name)
            if self._lost and time.monotonic() > quiet_until:
                self._lost, quiet_until = False, time.monotonic() + 60
                log.warning("some audio was lost, since this program fell behind the microphone")

    def stop(self) -> None:
        self._stopped = True

    def __enter__(self) -> "Microphone":
        return self

    def __exit__(self, *_: object) -> None:
        self._input.stop()
        self._input.close()
