"""Golden vectors: each stage's output for one short clip, to check a port against."""

import json

import numpy as np

from w2l.assets import asset
from w2l.runtime import Recognizer, read_audio
from w2l.runtime.decoding.greedy import greedy_text

CLIP = "data/sentence.opus"  # bundled, so that no user's recording leaves with the model


def golden_vectors(recognizer: Recognizer, clip: str = CLIP) -> str:
    front_end, network = recognizer.metadata.front_end, recognizer.network
    samples = front_end.resample(*read_audio(asset(clip)))
    pcm = np.clip(np.rint(samples * 32768), -32768, 32767).astype(np.int16)
    features = recognizer.features(pcm, front_end.sample_rate)
    inputs = network.quantize(features)
    outputs = network.session().feed(inputs, last=True)
    vectors = {
        "pcm": pcm.tolist(),
        "features": features.astype(float).round(6).tolist(),
        "input_codes": inputs.tolist(),
        "output_codes": outputs.tolist(),
        "text": greedy_text(network.dequantize(outputs), recognizer.alphabet),
    }
    return json.dumps(vectors, separators=(",", ":"))
