"""openai/whisper-tiny on one thread: a path on each line in, a line of JSON out.

It runs under any Python that has torch, transformers and soundfile.
"""

import json
import sys
import time

import soundfile
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

NAME = "openai/whisper-tiny"


def main() -> None:
    torch.set_num_threads(1)
    processor = WhisperProcessor.from_pretrained(NAME)
    model = WhisperForConditionalGeneration.from_pretrained(NAME).eval()
    size = sum(weight.numel() * weight.element_size() for weight in model.parameters())
    for line in sys.stdin:
        samples, rate = soundfile.read(line.rstrip("\n"), dtype="float32")
        start = time.process_time()
        features = processor(samples, sampling_rate=rate, return_tensors="pt").input_features
        tokens = model.generate(features, language="en", task="transcribe")
        text = processor.batch_decode(tokens, skip_special_tokens=True)[0]
        print(json.dumps([text, time.process_time() - start, size]), flush=True)


if __name__ == "__main__":
    main()
