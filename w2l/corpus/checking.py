"""One pass over a corpus that finds everything that would spoil training."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from w2l.config import DERIVED_ALPHABET, RunConfig
from w2l.corpus.folders import Splits
from w2l.corpus.manifest import Manifest, Utterance
from w2l.errors import InputError
from w2l.runtime.alphabet import Alphabet, frames_needed
from w2l.runtime.audio import Samples, Seconds, read_audio
from w2l.runtime.features import FrontEnd

OVERRUN = 0.05  # seconds by which a segment's rounded end may pass the end of its file


@dataclass(frozen=True)
class Rules:
    """What a clip must meet. The defaults are those of the default training config."""

    alphabet: Alphabet
    max_seconds: Seconds = 40.0
    window_seconds: Seconds = 0.025
    hop_seconds: Seconds = 0.01
    stride: int = 3
    trim: int = 0  # frames that the model's unpadded layers use up

    @classmethod
    def of(cls, alphabet: Alphabet, front_end: FrontEnd, config: RunConfig) -> "Rules":
        window = (len(front_end.window) - 2 * front_end.padding) / front_end.sample_rate
        model, hop = config.model, front_end.frame_seconds
        return cls(alphabet, config.data.max_seconds, window, hop, model.stride, model.trim)

    def output_frames(self, seconds: Seconds) -> int:
        frames = int((seconds - self.window_seconds) / self.hop_seconds + 1 + 1e-6)
        return max(-((self.trim - frames) // self.stride), 0)


@dataclass(frozen=True)
class Clip:
    """An utterance that passed, with its audio and its text as the network will see it."""

    utterance: Utterance
    text: str
    samples: Samples
    sample_rate: int


def choose_alphabet(setting: str, *manifests: Manifest) -> Alphabet:
    if setting == DERIVED_ALPHABET:
        return Alphabet.from_texts(u.text for manifest in manifests for u in manifest.utterances)
    return Alphabet(setting)


@dataclass
class Check:
    """Counts and problems, which grow as `clips` is consumed."""

    rules: Rules
    problems: list[str] = field(default_factory=list)
    utterances: Counter[str] = field(default_factory=Counter)  # usable ones, by split
    seconds: Seconds = 0.0
    sample_rates: Counter[int] = field(default_factory=Counter)
    unknown_characters: Counter[str] = field(default_factory=Counter)
    unspellable: int = 0  # utterances left out for their characters
    speakers: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def clips(self, manifest: Manifest, split: str) -> Iterator[Clip]:
        self.problems += manifest.problems
        for utterance in manifest.utterances:
            try:
                clip = self._load(utterance)
            except InputError as error:
                self.problems.append(f"{utterance.source}: {error}")
                continue
            self.utterances[split] += 1
            self.seconds += len(clip.samples) / clip.sample_rate
            self.sample_rates[clip.sample_rate] += 1
            if utterance.speaker:
                self.speakers[split].add(utterance.speaker)
            yield clip

    def _load(self, utterance: Utterance) -> Clip:
        rules, audio = self.rules, utterance.audio
        text = rules.alphabet.clean(utterance.text)
        if not text:
            raise InputError(f"{audio.name} has an empty transcript; add it or remove the row")
        if unknown := rules.alphabet.unknown(text):
            self.unknown_characters.update(c for c in text if c in unknown)
            self.unspellable += 1
            digits = any(character.isnumeric() for character in unknown)
            fix = "write digits as words" if digits else "respell it or extend the alphabet"
            raise InputError(
                f"the text of {audio.name} has {''.join(sorted(unknown))!r}, which the alphabet "
                f"lacks; {fix}"
            )
        # Reading stops just past the limit, so that an hour-long file costs no more than a clip.
        limit = min(utterance.duration or np.inf, rules.max_seconds + 1)
        samples, sample_rate = read_audio(audio, utterance.offset, limit)
        seconds = len(samples) / sample_rate
        if seconds > rules.max_seconds:
            raise InputError(
                f"{audio.name} is longer than {rules.max_seconds:g} s; "
                "cut it into sentences, or raise data.max_seconds"
            )
        if seconds < (utterance.duration or 0) - OVERRUN:
            raise InputError(f"the segment runs past the end of {audio.name}; correct its times")
        if rules.output_frames(seconds) < frames_needed(text):
            raise InputError(
                f"{audio.name} is too short for its text: {rules.output_frames(seconds)} output "
                f"frames, and it needs {frames_needed(text)}; check the text, or lower the stride"
            )
        return Clip(utterance, text, samples, sample_rate)

    def compare_speakers(self) -> None:
        for (one, these), (other, those) in itertools.combinations(self.speakers.items(), 2):
            if shared := sorted(these & those):
                self.problems.append(
                    f"{len(shared)} speaker(s) are in both {one} and {other} "
                    f"({', '.join(shared[:5])}); keep them apart, or the scores will flatter"
                )

    def summary(self) -> dict[str, Any]:
        return {
            "utterances": self.utterances.total(),
            "seconds": round(self.seconds, 3),
            "hours": round(self.seconds / 3600, 3),
            "splits": dict(self.utterances),
            "speakers": len(set().union(*self.speakers.values())),
            "sample_rates": dict(sorted(self.sample_rates.items())),
            "alphabet": self.rules.alphabet.characters,
            "unknown_characters": dict(self.unknown_characters.most_common()),
            "problems": self.problems,
        }


def check_corpus(splits: Splits, rules: Rules) -> Check:
    check = Check(rules)
    for split, manifest in splits.items():
        for _ in check.clips(manifest, split):
            pass
    check.compare_speakers()
    return check
