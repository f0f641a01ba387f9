"""Give plain audio the float model's own text, so that scores count what quantizing changed."""

import dataclasses
import logging

from w2l.config import RunConfig
from w2l.errors import InputError
from w2l.model.weights import for_any_shape
from w2l.quant import Mode
from w2l.runs.archives import FloatModel
from w2l.runs.models import model_with
from w2l.runtime.audio.features import with_flush
from w2l.runtime.decoding.greedy import greedy_text
from w2l.training.dataset import Dataset, Example

log = logging.getLogger(__name__)


def model_labelled(dataset: Dataset, start: FloatModel | None, config: RunConfig) -> Dataset:
    if all(example.text for example in (*dataset.train, *dataset.dev)):
        return dataset
    if start is None:
        raise InputError("the audio has no transcripts; add them, or pass init_from=MODEL")
    log.info("With no transcripts, WER counts the words that differ from the float model's.")
    infer, blueprint = for_any_shape(model_with(start, config.quant, Mode.FLOAT)), start.blueprint

    def labelled(example: Example) -> Example:
        if example.text:
            return example
        features = blueprint.front_end.from_energies(dataset.store.read(example))
        logits = infer(with_flush(features, blueprint.model.look_ahead)[None])[0]
        return dataclasses.replace(example, text=greedy_text(logits, blueprint.spelling))

    def with_words(examples: list[Example]) -> list[Example]:
        if not (found := [example for example in map(labelled, examples) if example.text]):
            raise InputError("the float model hears no word in that audio; pass speech")
        return found

    train = with_words(dataset.train) if config.train.steps else dataset.train
    return dataclasses.replace(dataset, train=train, dev=with_words(dataset.dev))
