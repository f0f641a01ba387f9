"""Check a speech file against the trained model on real clips, and score both."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from w2l.corpus.checking import Clip
from w2l.corpus.scoring import Score, score
from w2l.errors import InputError
from w2l.export import parity
from w2l.model.stock import SpeechModel, network_of
from w2l.model.weights import for_any_shape
from w2l.quant.lowering.walk import Lowered
from w2l.quant.quality import fidelity
from w2l.runtime import Recognizer
from w2l.runtime.audio.features import Frames
from w2l.runtime.decoding.greedy import greedy_text
from w2l.runtime.model.network import Codes, Network


@dataclass(frozen=True, kw_only=True)
class Parity(parity.Agreement):
    equal_transcripts: int
    clips: int
    snr_db: float  # of the file's logits, against the float model's


def codes_in_two_parts(network: Network, features: Frames) -> Codes:
    """So that a streaming file has to carry its state across. It must give what it gives whole."""
    session, inputs = network.session(), network.quantize(features)
    early, late = np.array_split(inputs, 2)
    codes = np.concatenate([session.feed(early), session.feed(late, last=True)])
    if network.metadata.causal:
        whole = network.session().feed(inputs, last=True).astype(np.float32)
        # Float stretches may sum in another order for another length.
        in_float = any(
            x["dtype"] == np.float32 for x in network.runner.interpreter.get_tensor_details()
        )
        if np.abs(whole - codes).mean() > in_float * np.ptp(whole) / 500:
            raise parity.Mismatch(
                "the file gives another output in chunks than whole, so none was written; pad "
                "each causal layer with zeros in front, and in no other way"
            )
    return codes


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
    losses = []
    for clip in clips:
        features = recognizer.features(clip.samples, clip.sample_rate)
        logits = {name: infer(features[None])[0] for name, infer in models.items()}
        codes = codes_in_two_parts(network, features)
        comparison.add(features[None], logits["simulated"], codes)
        logits["file"] = network.dequantize(codes)
        losses.append(fidelity.energies(logits["float"][None], logits["file"][None]))
        for name, values in logits.items():
            texts[name].append(greedy_text(values, recognizer.alphabet))
        references.append(clip.text or texts["float"][-1])
    if not references:
        raise InputError("there is no usable clip to verify on; pass clips=DATA")
    pairs = zip(texts["simulated"], texts["file"], strict=True)
    same = sum(one == other for one, other in pairs)
    counts: dict[str, Any] = {"equal_transcripts": same, "clips": len(references)}
    result = Parity(**vars(comparison.conclude()), **counts, snr_db=fidelity.snr_db(losses))
    return result, {name: score(references, hypotheses) for name, hypotheses in texts.items()}
