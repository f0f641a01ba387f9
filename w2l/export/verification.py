"""Check a speech file against the trained model on real clips, and score both."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from w2l.corpus.checking import Clip
from w2l.corpus.scoring import Score, score
from w2l.errors import InputError
from w2l.export import parity
from w2l.model.stock import SpeechModel, network_of
from w2l.model.weights import for_any_shape
from w2l.quant.lowering.walk import Lowered
from w2l.runtime import Recognizer
from w2l.runtime.decoding.greedy import greedy_text


@dataclass(frozen=True)
class Parity(parity.Agreement):
    equal_transcripts: int
    clips: int


def verify(
    recognizer: Recognizer,
    model: SpeechModel,
    lowered: Lowered,
    others: Mapping[str, SpeechModel],
    clips: Iterable[Clip],
) -> tuple[Parity, dict[str, Score]]:
    """Raises Mismatch unless the file is the model. `others` are only scored beside them."""
    comparison: parity.Comparison | parity.FloatComparison = parity.FloatComparison()
    if recognizer.metadata.scheme != "float":
        comparison = parity.Comparison(recognizer.file.content, network_of(model), lowered)
    models = {name: for_any_shape(each) for name, each in {**others, "simulated": model}.items()}
    network, references, texts = recognizer.network, [], defaultdict(list)
    for clip in clips:
        features = recognizer.features(clip.samples, clip.sample_rate)
        logits = {name: infer(features[None])[0] for name, infer in models.items()}
        # In two parts, so that a streaming file has to carry its state across.
        session, (early, late) = network.session(), np.array_split(network.quantize(features), 2)
        codes = np.concatenate([session.feed(early), session.feed(late, last=True)])
        comparison.add(features[None], logits["simulated"], codes)
        references.append(clip.text)
        for name, values in (logits | {"file": network.dequantize(codes)}).items():
            texts[name].append(greedy_text(values, recognizer.alphabet))
    if not references:
        raise InputError("there is no usable clip to verify on; pass clips=DATA")
    pairs = zip(texts["simulated"], texts["file"], strict=True)
    same = sum(one == other for one, other in pairs)
    result = Parity(**vars(comparison.conclude()), equal_transcripts=same, clips=len(references))
    return result, {name: score(references, hypotheses) for name, hypotheses in texts.items()}
