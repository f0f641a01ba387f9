"""Real voices for commands: Picovoice's two public benchmarks, alone and in noise.

github.com/Picovoice/speech-to-intent-benchmark and github.com/Picovoice/wake-word-benchmark,
both under Apache 2.0.
"""

import argparse
import functools
import json
import subprocess
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from benchmarks.common import arguments
from w2l.files import replacing
from w2l.runtime import Recognizer, read_audio
from w2l.runtime.audio.features import Frames
from w2l.runtime.audio.reading import Samples
from w2l.runtime.commands.loudness import Levels, Loudness

RATE = 16000
CLIPS = "data/speech/clean"
DEV_WAKE_WORDS = ("alexa", "computer", "smart mirror")
TEST_WAKE_WORDS = ("jarvis", "snowboy", "view glass")
ORDER = (
    "(brew|can I get|can I have|I want|get me|give me|I'd like|make me|may I have) (a|an) "
    "([{size}];[{roast}];[{numberOfShots}]) {coffeeDrink} "
    "[with ({milkAmount} [and {sugarAmount}]|{sugarAmount} [and {milkAmount}])]"
)


class Clip(NamedTuple):
    logits: Frames
    levels: Levels | None


def voice_arguments(description: str | None) -> argparse.ArgumentParser:
    parser = arguments(description, an4=False)
    parser.add_argument("orders", type=Path, help="a clone of speech-to-intent-benchmark")
    parser.add_argument("wake_words", type=Path, help="a clone of wake-word-benchmark")
    parser.add_argument("speech", type=Path, help="LibriSpeech's test-clean; with --dev, dev-clean")
    parser.add_argument("--dev", action="store_true", help="the clips to choose settings on")
    parser.add_argument("--plot", type=Path, help="where to draw the orders against noise")
    return parser


def mixed(speech: Samples, noise: Samples, decibels: float) -> Samples:
    """As the benchmark mixes: by each one's loudest 2,048 samples, then to half of full scale."""

    def loudest(samples: Samples) -> float:
        return (samples[: len(samples) // 2048 * 2048].reshape(-1, 2048) ** 2).sum(axis=1).max()

    total = speech + noise * np.sqrt(loudest(speech) / loudest(noise) / 10 ** (decibels / 10))
    return total / (2 * np.abs(total).max())


def trimmed(samples: Samples) -> Samples:
    """From the first to the last 20 ms that are within 25 dB of the loudest."""
    power = (samples[: len(samples) // 320 * 320].reshape(-1, 320) ** 2).sum(axis=1)
    loud = np.flatnonzero(power > power.max() / 10**2.5)
    return samples[max(loud[0] - 2, 0) * 320 : (loud[-1] + 3) * 320]


@dataclass(frozen=True)
class Voices:
    """Each method gives what `english` makes of some clips. `work` keeps that for the next run."""

    orders: Path
    wake_words: Path
    speech: Path
    work: Path
    dev: bool

    @functools.cached_property
    def labels(self) -> dict[str, dict[str, str]]:
        """The slots of each order. Dev has the clips whose names begin with 0 to 4."""
        labels = json.loads((self.orders / "data/label/label.json").read_text())
        return {
            name: {slot: value.strip() for slot, value in label["slots"].items()}
            for name, label in sorted(labels.items())
            if (name[0] in "01234") == self.dev and (self.orders / CLIPS / name).exists()
        }

    @property
    def order_files(self) -> list[Path]:
        return [self.orders / CLIPS / name for name in self.labels]

    @functools.cached_property
    def slot_values(self) -> dict[str, list[str]]:
        rhino = yaml.safe_load((self.orders / "data/rhino/coffee_maker.yaml").read_text())
        return rhino["context"]["slots"]

    @property
    def intents(self) -> dict[str, object]:
        lists = {name: {"values": values} for name, values in self.slot_values.items()}
        return {"intents": {"orderDrink": {"data": [{"sentences": [ORDER]}]}}, "lists": lists}

    def coffee(self, noise: str = "", decibels: float = 0) -> list[Clip]:
        """`noise` is kitchen, babble or nothing."""

        def clips() -> Iterable[Samples]:
            for number, path in enumerate(self.order_files):
                samples = read_audio(path)[0]
                yield self._in_noise(samples, noise, decibels, number) if noise else samples

        return self._logits(f"coffee {noise} {decibels}", clips)

    def wake(self, word: str, inside_speech: bool) -> list[Clip]:
        """In kitchen noise at 10 dB, or with someone else's speech right before and after it."""

        def clips() -> Iterable[Samples]:
            for number, path in enumerate(sorted((self.wake_words / "audio" / word).iterdir())):
                command = ["ffmpeg", "-v", "quiet", "-i", str(path), "-ar", "16000", "-ac", "1"]
                samples = np.frombuffer(
                    subprocess.check_output([*command, "-f", "f32le", "-"]), "f"
                )
                if not inside_speech:
                    yield self._in_noise(np.pad(samples, RATE // 2), "kitchen", 10, number)
                    continue
                before, after = (
                    trimmed(read_audio(self._speech_files[(number * 2 + n) * 3])[0]) for n in (0, 1)
                )
                parts = (before[-2 * RATE :], trimmed(samples), after[: 2 * RATE])
                yield np.concatenate([part * 0.03 / part.std() for part in parts]).clip(-1, 1)

        return self._logits(f"wake {word} {inside_speech}", clips)

    def other_speech(self) -> list[Clip]:
        return self._logits("speech", lambda: (read_audio(f)[0] for f in self._speech_files))

    def other_noise(self) -> list[Clip]:
        """The kitchen, and half an hour of babble."""

        def clips() -> Iterable[Samples]:
            yield self._kitchen
            yield from (0.03 * self._babble(30 * RATE, seed) for seed in range(60))

        return self._logits("noise", clips)

    @functools.cached_property
    def _speech_files(self) -> list[Path]:
        return sorted(self.speech.rglob("*.flac"))

    @functools.cached_property
    def _kitchen(self) -> Samples:
        return read_audio(self.orders / "data/noise/kitchen.wav")[0]

    def _babble(self, length: int, seed: int) -> Samples:
        """From two to eight people, who read at once and equally loud."""
        random, total = np.random.default_rng(seed), np.zeros(length, np.float32)
        for _ in range(2 + 2 * (seed % 4)):
            voice = read_audio(self._speech_files[random.integers(len(self._speech_files))])[0]
            total += np.resize(np.roll(voice, random.integers(len(voice))), length) / voice.std()
        return total / total.std()

    def _in_noise(self, samples: Samples, noise: str, decibels: float, seed: int) -> Samples:
        if noise == "babble":
            return mixed(samples, self._babble(len(samples), seed), decibels)
        random = np.random.default_rng([seed, int(decibels)])
        start = random.integers(len(self._kitchen) - len(samples))
        return mixed(samples, self._kitchen[start : start + len(samples)], decibels)

    def _logits(self, name: str, clips: Callable[[], Iterable[Samples]]) -> list[Clip]:
        recognizer = Recognizer("english")
        key = zlib.crc32(recognizer.file.content + f"{name} {self.dev}".encode())
        if not (saved := self.work / f"clips-{key:08x}.npz").exists():
            found: list[Any] = []
            for clip in clips():
                logits = recognizer.logits(recognizer.features(clip, RATE))
                found += [logits, Loudness(recognizer.metadata, RATE).feed(clip, len(logits))]
            with replacing(saved) as file:
                np.savez(file, *found)
        arrays = list(np.load(saved).values())
        return list(map(Clip, arrays[::2], arrays[1::2]))
