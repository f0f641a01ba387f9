"""Word and character error rates."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import jiwer
import numpy as np

from w2l.corpus.checking import Check, Rules
from w2l.corpus.manifest import Manifest, Utterance
from w2l.errors import InputError
from w2l.runtime.audio.reading import Samples
from w2l.runtime.recognizer import Recognizer, Stream

RESAMPLES = 2_000
# Thai, Lao, Tibetan, Burmese, Khmer, kana and Han.
UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")


@dataclass(frozen=True)
class Score:
    """Rates are shares: 0.1 is 10%."""

    wer: float
    cer: float
    wer_interval: tuple[float, float]  # 95%, from resampling the utterances
    word_errors: int
    words: int
    utterances: int


def score(references: Sequence[str], hypotheses: Sequence[str]) -> Score:
    pairs = zip(references, hypotheses, strict=True)
    alignments = [jiwer.process_words(reference, hypothesis) for reference, hypothesis in pairs]
    errors = np.array([a.substitutions + a.deletions + a.insertions for a in alignments])
    words = np.array([len(reference.split()) for reference in references])
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(words), size=len(words)) for _ in range(RESAMPLES))
    rates = [errors[draw].sum() / max(words[draw].sum(), 1) for draw in draws]
    low, high = np.percentile(rates, [2.5, 97.5]).tolist()
    return Score(
        wer=float(errors.sum() / max(words.sum(), 1)),
        cer=float(jiwer.cer(list(references), list(hypotheses))),
        wer_interval=(low, high),
        word_errors=int(errors.sum()),
        words=int(words.sum()),
        utterances=len(references),
    )


def ranking_rate(found: Score, references: Sequence[str]) -> float:
    """WER, or CER for a script with no spaces, where a "word" is a whole sentence."""
    text = "".join(references)
    return found.cer if len(UNSPACED.findall(text)) > len(text) / 2 else found.wer


@dataclass(frozen=True)
class Heard:
    utterance: Utterance
    reference: str
    hypothesis: str


def transcribe_all(recognizer: Recognizer, manifest: Manifest) -> tuple[list[Heard], list[str]]:
    """Every clip that passes the corpus check, at any length, and the check's problems."""

    def transcribe(blocks: Iterable[Samples], sample_rate: int) -> str:
        stream = Stream(recognizer, sample_rate)
        for block in blocks:
            stream.feed(block)
        return stream.finish().text

    check = Check(Rules(recognizer.alphabet, max_seconds=math.inf, stride=1))
    heard = [Heard(*found[:3]) for found in check.passing(manifest, "", transcribe, threads=1)]
    if not heard:
        cause = check.problems[0] if check.problems else "add some"
        raise InputError(f"no clip could be scored; {cause}")
    return heard, check.problems


def score_heard(heard: Sequence[Heard]) -> Score:
    return score([clip.reference for clip in heard], [clip.hypothesis for clip in heard])


def evaluate(recognizer: Recognizer, manifest: Manifest) -> tuple[Score, list[str]]:
    """Score every usable clip, and list the others."""
    heard, problems = transcribe_all(recognizer, manifest)
    return score_heard(heard), problems
