"""Loss and error rates on the dev set."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from w2l.corpus.scoring import Score, ranking_rate, score
from w2l.runs.archives import Blueprint
from w2l.runtime.decoding.greedy import greedy_text
from w2l.training.batches import Batch
from w2l.training.losses import ctc_loss, output_frames


@dataclass(frozen=True)
class DevResult:
    loss: float  # per letter
    score: Score
    transcripts: list[tuple[str, str]]  # (reference, hypothesis)

    @property
    def ranking_rate(self) -> float:
        return ranking_rate(self.score, [reference for reference, _ in self.transcripts])


def evaluate(
    infer: Callable[[Any], Any], batches: Iterable[tuple[Batch, list[str]]], blueprint: Blueprint
) -> DevResult:
    alphabet = blueprint.spelling
    references, hypotheses, loss = [], [], 0.0
    for batch, texts in batches:
        logits = np.asarray(infer(batch.features))
        rows = zip(logits, output_frames(batch.frames, blueprint.model), strict=True)
        hypotheses += [greedy_text(row[:length], alphabet) for row, length in rows]
        references += texts
        loss += float(ctc_loss(logits, batch, blueprint.model))
    pairs = list(zip(references, hypotheses, strict=True))
    return DevResult(loss / sum(map(len, references)), score(references, hypotheses), pairs)
