"""Synthesise the sentences in read/, which fine-tuning `english` rehearses and is scored on.

Needs what make_corpus.py needs. Run it as `python data/make_read_speech.py`.
"""

import json

import numpy as np
from make_corpus import HERE, PIPER_MODELS, RATE, piper_voice, with_margins, write_opus

VOICES = {
    "ljspeech": PIPER_MODELS["ljspeech"],
    "john": "en/en_US/john/medium/en_US-john-medium.onnx",
}
DEV_SENTENCES = 20  # the last ones, in a voice that is not rehearsed


def recorded(name: str, model: str, texts: list[str]) -> str:
    voice, rows, offset = piper_voice(model), "", 0
    clips = [with_margins(voice(text)) for text in texts]
    for text, clip in zip(texts, clips, strict=True):
        place = {"audio_filepath": f"{name}.opus", "offset": offset / RATE}
        row = {**place, "duration": len(clip) / RATE, "text": text, "speaker": f"piper-{name}"}
        rows, offset = rows + json.dumps(row) + "\n", offset + len(clip)
    write_opus(HERE / "read" / f"{name}.opus", np.concatenate(clips))
    return rows


def main() -> None:
    texts = (HERE / "read/sentences.txt").read_text().splitlines()
    train, dev = texts[:-DEV_SENTENCES], texts[-DEV_SENTENCES:]
    parts = (recorded(*voice, train[n :: len(VOICES)]) for n, voice in enumerate(VOICES.items()))
    (HERE / "read/train.jsonl").write_text("".join(parts))
    (HERE / "read/dev.jsonl").write_text(recorded("cori", PIPER_MODELS["cori"], dev))


if __name__ == "__main__":
    main()
