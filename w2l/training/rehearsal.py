"""The start's kind of speech, which fine-tuning rehearses and is scored on."""

import dataclasses
from typing import IO

from w2l.config import RunConfig
from w2l.corpus.splitting import choose_splits
from w2l.runs.archives import Blueprint, FloatModel
from w2l.training.batches import Batches
from w2l.training.dataset import prepare

READ_SPEECH = "demo/read"
SHARE = 0.3  # of a batch's seconds
MOST_CLIPS = 600


def earlier_speech(config: RunConfig, start: FloatModel | None) -> str | None:
    """What `data.earlier` names, or for a model that stems from english, the bundled sentences."""
    if start is None or config.data.earlier:
        return config.data.earlier if start else None
    trains = config.train.float_steps or (config.train.quant_steps and config.quant.distill < 1)
    known = start.blueprint.stems_from == "english" and trains
    return READ_SPEECH if known and config.data.alphabet == start.blueprint.alphabet else None


def batches_of(
    corpus: str, config: RunConfig, blueprint: Blueprint, replicas: int, scratch: IO[bytes]
) -> Batches:
    places = {"root": None, "train": corpus, "dev": None, "test": None}
    data = dataclasses.replace(config.data, max_clips=MOST_CLIPS, max_seconds=20, **places)  # type: ignore[arg-type]
    seconds = SHARE * config.train.batch_seconds
    train = dataclasses.replace(config.train, batch_seconds=seconds, buckets=1)
    config = dataclasses.replace(config, data=data, train=train)
    parts = choose_splits(data), blueprint.spelling, blueprint.front_end, scratch
    return Batches(prepare(config, *parts, title="Earlier speech"), blueprint, config, replicas)
