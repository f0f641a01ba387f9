"""What every cell of the study starts from, and how each is scored."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import IO

import numpy as np

from benchmarks.common import load_clips
from w2l.config import RunConfig
from w2l.corpus.scoring import score
from w2l.corpus.splitting import choose_splits, spread
from w2l.model.weights import for_any_shape
from w2l.quant import Mode
from w2l.runs.folder import read_float_model
from w2l.runs.models import model_with
from w2l.runtime.alphabet import Alphabet
from w2l.runtime.audio.features import FeatureStream, Frames, with_flush
from w2l.runtime.decoding.greedy import greedy_text
from w2l.runtime.model.network import Runner
from w2l.training.batches import Batch, Batches
from w2l.training.run import prepare_data

SETTINGS = ["init_from=an4", "train.quant_steps=200", "train.buckets=1", "train.batch_seconds=32"]


@dataclass(frozen=True)
class Result:
    dev_wer: float
    test_wer: float
    file_wer: float | None = None  # on the test set, where there is a file
    equal_codes: float | None = None  # the share of the file's output codes that equal the model's


class Material:
    def __init__(
        self, config: RunConfig, scratch: IO[bytes], most: dict[str, int] | None = None
    ) -> None:
        """`most` limits the clips that are scored, by split."""
        self.config = config
        self.start = read_float_model(config.init_from or "an4")
        self.blueprint = blueprint = self.start.blueprint
        splits = choose_splits(config.data)
        self._dataset = prepare_data(config, splits, self.start, scratch)[0]
        splits |= {name: spread(splits[name], count) for name, count in (most or {}).items()}
        dev, self._dev_texts = load_clips(splits["dev"])
        test, self._test_texts = load_clips(splits["test"])
        self.clips = [  # the dev set's features, then the test set's
            with_flush(
                FeatureStream(blueprint.front_end, rate).feed(samples, last=True),
                blueprint.model.look_ahead,
            )
            for samples, rate in dev + test
        ]
        self.batches = functools.cache(self._batches)
        self.float_model = model_with(self.start, config.quant, Mode.FLOAT)
        infer = for_any_shape(self.float_model)
        self.float_logits = [infer(clip[None])[0] for clip in self.clips]

    def _batches(self, seed: int) -> list[Batch]:
        source = Batches(self._dataset, self.blueprint, replace(self.config, seed=seed))
        return [source.at(step) for step in range(self.config.train.quant_steps)]

    def result(self, logits: Sequence[Frames], file: bytes | None = None) -> Result:
        """Score a model's logits for `clips`, and compare its TFLite file with them."""
        split = len(self._dev_texts)
        dev, test = logits[:split], logits[split:]
        result = Result(self._wer(self._dev_texts, dev), self._wer(self._test_texts, test))
        if file is None:
            return result
        runner = Runner(file)
        (in_scale, in_zero), (scale, zero) = (
            details[0]["quantization"] for details in (runner.inputs, runner.outputs)
        )
        shipped = [
            runner([_codes(clip, in_scale, in_zero)[None, None]])[0][0, 0]
            for clip in self.clips[split:]
        ]
        equal = np.concatenate(shipped) == _codes(np.concatenate(test), scale, zero)
        file_wer = self._wer(self._test_texts, [codes.astype(np.float32) for codes in shipped])
        return replace(result, file_wer=file_wer, equal_codes=float(equal.mean()))

    def _wer(self, texts: list[str], logits: Sequence[Frames]) -> float:
        alphabet = Alphabet(self.blueprint.alphabet)
        return score(texts, [greedy_text(rows, alphabet) for rows in logits]).wer


def _codes(values: Frames, scale: float, zero_point: int) -> np.ndarray:
    return (np.rint(values / np.float32(scale)) + zero_point).clip(0, 255).astype(np.uint8)
