"""One pass over a corpus that finds everything that would spoil training."""

import itertools
import logging
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from w2l.config import DERIVED_ALPHABET, RunConfig
from w2l.corpus.manifest import Manifest, Splits, Utterance
from w2l.corpus.overlap import without
from w2l.corpus.rows import ROUNDING
from w2l.errors import InputError
from w2l.parallel import ordered_map
from w2l.runtime.alphabet import Alphabet, frames_needed, normalise
from w2l.runtime.audio.features import FrontEnd
from w2l.runtime.audio.reading import AudioFile, Samples, Seconds

T = TypeVar("T")

log = logging.getLogger(__name__)

TAG = re.compile(r"\[[^][]*\]|<[^<>]*>|\+\+[^+\s]+\+\+")  # [noise], <unk>, ++LIP-SMACK++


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
        window = (len(front_end.window) - sum(front_end.paddings)) / front_end.sample_rate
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
        texts = [TAG.sub(" ", u.text) for manifest in manifests for u in manifest.utterances]
        _report_merges("".join({character for text in texts for character in text}))
        return Alphabet.from_texts(texts)
    return Alphabet.from_setting(setting)


def _report_merges(seen: str) -> None:
    """Phones may differ by case or by a raised letter. In prose, a capital is the same sound."""
    is_prose = any(mark in seen for mark in ".,?!。")
    merged = [
        f"{letter} as {plain}"
        for letter in sorted(filter(str.isalpha, seen))
        if (plain := normalise(letter)) != letter and plain and plain in seen
        if not (is_prose and plain == letter.lower())
    ]
    if merged:
        log.warning(
            "alphabet=auto takes %s; if those are different sounds, list the alphabet with both",
            ", ".join(merged[:8]),
        )


def _joined(blocks: Iterable[Samples], sample_rate: int) -> Samples:
    return np.concatenate([np.zeros(0, np.float32), *blocks])


def _other_length(utterance: Utterance, seconds: Seconds) -> str:
    return (
        f"the duration is {utterance.stated_length:g} s, but {utterance.audio.name} lasts "
        f"{seconds:.1f} s; correct it, or add an offset to mark a segment"
    )


class Unspellable(InputError):
    characters = ""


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
    tags: Counter[str] = field(default_factory=Counter)  # dropped from the text
    left_out: int = 0

    def clips(self, manifest: Manifest, split: str) -> Iterator[Clip]:
        return itertools.starmap(Clip, self.passing(manifest, split, _joined))

    def passing(
        self,
        manifest: Manifest,
        split: str,
        use: Callable[[Iterable[Samples], int], T],
        threads: int | None = None,
    ) -> Iterator[tuple[Utterance, str, T, int]]:
        """Each good utterance with its text, what `use` made of its audio, and its sample rate."""

        def attempt(utterance: Utterance) -> Any:
            try:
                text = self._text(utterance)
                return text, *self._audio(utterance, text, use)
            except InputError as error:
                return error

        self.problems += manifest.problems
        self.left_out += len(manifest.problems)
        outcomes = ordered_map(attempt, manifest.utterances, threads)
        for utterance, outcome in zip(manifest.utterances, outcomes, strict=True):
            self.tags.update(TAG.findall(utterance.text))
            if isinstance(outcome, InputError):
                self._leave_out(utterance, outcome)
                continue
            text, made, seconds, sample_rate = outcome
            if (utterance.stated_length or 0) > seconds + ROUNDING:
                self.problems.append(f"{utterance.source}: {_other_length(utterance, seconds)}")
            self.utterances[split] += 1
            self.seconds += seconds
            self.sample_rates[sample_rate] += 1
            if utterance.speaker:
                self.speakers[split].add(utterance.speaker)
            yield utterance, text, made, sample_rate

    def _leave_out(self, utterance: Utterance, error: InputError) -> None:
        self.problems.append(f"{utterance.source}: {error}")
        self.left_out += 1
        if isinstance(error, Unspellable):
            self.unknown_characters.update(error.characters)
            self.unspellable += 1

    def _text(self, utterance: Utterance) -> str:
        alphabet, name = self.rules.alphabet, utterance.audio.name
        text = alphabet.clean(TAG.sub(" ", utterance.text))
        if not text and utterance.transcribed:
            raise InputError(f"{name} has an empty transcript; add it or remove the row")
        if unknown := alphabet.unknown(text):
            digits = any(character.isnumeric() for character in unknown)
            fix = "write digits as words" if digits else "respell it or extend the alphabet"
            error = Unspellable(
                f"the text of {name} has {''.join(sorted(unknown))!r}, which the alphabet "
                f"lacks; {fix}"
            )
            error.characters = "".join(c for c in text if c in unknown)
            raise error
        return text

    def _audio(
        self, utterance: Utterance, text: str, use: Callable[[Iterable[Samples], int], T]
    ) -> tuple[T, Seconds, int]:
        rules, name, sizes = self.rules, utterance.audio.name, []
        # Reading stops just past the limit, so that an hour-long file costs no more than a clip.
        limit = min(utterance.duration or math.inf, rules.max_seconds + 1)
        with AudioFile(utterance.audio, channel=utterance.channel) as audio:

            def blocks() -> Iterator[Samples]:
                for block in audio.blocks(utterance.offset, limit if limit < math.inf else None):
                    sizes.append(len(block))
                    yield block

            made = use(blocks(), audio.sample_rate)
            seconds = sum(sizes) / audio.sample_rate
            whole = audio.seconds or seconds
        if whole > (utterance.stated_length or math.inf) + ROUNDING:  # which part has the text?
            raise InputError(_other_length(utterance, whole))
        if seconds > rules.max_seconds:
            raise InputError(
                f"{name} is longer than {rules.max_seconds:g} s; "
                "cut it into sentences, or raise data.max_seconds"
            )
        if not seconds or seconds < (utterance.duration or 0) - utterance.overrun:
            raise InputError(
                f"the segment runs past the end of {name}; correct its times, which are in seconds"
            )
        if rules.output_frames(seconds) < (
            needed := frames_needed(rules.alphabet.encode(text)) or 1
        ):
            raise InputError(
                f"{name} is too short for its text: {rules.output_frames(seconds)} output "
                f"frames, and it needs {needed}; check the text, or lower the stride"
            )
        return made, seconds, audio.sample_rate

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
            "tags": dict(self.tags.most_common()),
            "problems": self.problems,
        }


def check_corpus(splits: Splits, rules: Rules) -> Check:
    check = Check(rules)
    for split, manifest in splits.items():
        for _ in check.clips(manifest, split):
            pass
    check.compare_speakers()
    for split in sorted(splits.keys() - {"test"}) if "test" in splits else ():
        # Training leaves these out, so they cannot spoil it.
        for repeat in without(Manifest(splits[split].utterances), splits["test"]).problems:
            log.warning("%s", repeat)
    return check
