"""Synthesise the demo corpus: spoken commands and digit strings in many voices.

Needs espeak-ng and opusenc on PATH, and `pip install '.[voices]'`.
Piper samples its own noise, so a second run gives the same sentences but not the same bytes.
"""

import io
import json
import random
import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from piper import PiperVoice, SynthesisConfig

Samples = NDArray[np.float32]
Voice = Callable[[str], Samples]

HERE = Path(__file__).parent
RATE = 16000
SENTENCE = "the quick brown fox jumps over the lazy dog"
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
COMMANDS = [
    "yes", "no", "stop", "go left", "go right", "go back", "lights on", "lights off",
    "volume up", "volume down", "open the door", "close the door", "play music", "next song",
]  # fmt: skip
ACCENTS = ["en-us", "en-gb", "en-us", "en-gb-x-rp", "en-gb-scotland", "en-us", "en-029"]
ESPEAK_VARIANTS = [
    "Alex",
    "Alicia",
    "Andrea",
    "Andy",
    "Annie",
    "Denis",
    "Diogo",
    "Gene",
    "Henrique",
    "Hugo",
    "Jacky",
    "Lee",
    "Marco",
    "Mario",
    "Michael",
    "Mike",
    "Nguyen",
    "adam",
    "anika",
    "antonio",
    "aunty",
    "belinda",
    "benjamin",
    "boris",
    "caleb",
    "david",
    "ed",
    "edward",
    "f1",
    "f2",
    "f3",
    "f4",
    "f5",
    "grandma",
    "grandpa",
    "gustave",
    "iven",
    "john",
    "klatt",
    "linda",
    "m1",
    "m2",
    "m3",
    "m4",
    "m5",
    "m6",
    "m7",
    "m8",
    "marcelo",
    "max",
    "michel",
    "miguel",
    "norbert",
    "pablo",
    "paul",
    "pedro",
    "quincy",
    "rob",
    "robert",
    "sandro",
    "shelby",
    "steph",
    "travis",
    "victor",
    "zac",
]
PIPER_MODELS = {
    "ljspeech": "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "cori": "en/en_GB/cori/high/en_GB-cori-high.onnx",
}
rng = random.Random(0)


def espeak_voice(name: str) -> Voice:
    def speak(text: str) -> Samples:
        prosody = ["-s", str(rng.randint(140, 185)), "-p", str(rng.randint(35, 65))]
        wav = subprocess.check_output(["espeak-ng", "-v", name, *prosody, "--stdout", text])
        samples, rate = soundfile.read(io.BytesIO(wav), dtype="float32")
        return soxr.resample(samples, rate, RATE)

    return speak


def piper_voice(model: str) -> Voice:
    hf_hub_download("rhasspy/piper-voices", model + ".json")
    voice = PiperVoice.load(hf_hub_download("rhasspy/piper-voices", model))

    def speak(text: str) -> Samples:
        prosody = SynthesisConfig(length_scale=rng.uniform(1.0, 1.25))
        chunks = [chunk.audio_float_array for chunk in voice.synthesize(text + ".", prosody)]
        return soxr.resample(0.5 * np.concatenate(chunks), voice.config.sample_rate, RATE)

    return speak


def random_text() -> str:
    if rng.random() < 0.5:
        return rng.choice(COMMANDS)
    return " ".join(rng.choices(DIGITS, k=rng.randint(1, 5)))


def with_margins(samples: Samples) -> Samples:
    loud = np.flatnonzero(np.abs(samples) > 0.003)
    return np.pad(samples[loud[0] : loud[-1]], RATE // 12)


def write_opus(path: Path, samples: Samples) -> None:
    path.parent.mkdir(exist_ok=True)
    encode = ["opusenc", "--quiet", "--bitrate", "14", "--padding", "0", "--raw"]
    layout = ["--raw-rate", str(RATE), "--raw-chan", "1", "-", str(path)]
    pcm = (np.clip(samples, -1, 1) * 32767).astype("<i2").tobytes()
    subprocess.run(encode + layout, input=pcm, check=True)


def record(split: str, speaker: str, voice: Voice, count: int) -> list[dict[str, object]]:
    """Test clips get a file each, to be tried one by one. The rest share a file per voice."""
    texts = [random_text() for _ in range(count)]
    clips = [with_margins(voice(text)) for text in texts]
    rows: list[dict[str, object]] = []
    offset = 0
    for index, (text, clip) in enumerate(zip(texts, clips, strict=True)):
        if split == "test":
            place: dict[str, object] = {"audio_filepath": f"test/{speaker}-{index:02}.opus"}
            write_opus(HERE / str(place["audio_filepath"]), clip)
        else:
            place = {"audio_filepath": f"{split}/{speaker}.opus", "offset": offset / RATE}
            offset += len(clip)
        rows.append({**place, "duration": len(clip) / RATE, "text": text, "speaker": speaker})
    if split != "test":
        write_opus(HERE / split / f"{speaker}.opus", np.concatenate(clips))
    return rows


def main() -> None:
    manifests: dict[str, list[dict[str, object]]] = {"train": [], "dev": [], "test": []}
    for index, variant in enumerate(rng.sample(ESPEAK_VARIANTS, len(ESPEAK_VARIANTS))):
        split = "test" if index < 8 else "dev" if index < 14 else "train"
        voice = espeak_voice(f"{ACCENTS[index % len(ACCENTS)]}+{variant}")
        count = 18 if split == "train" else 14
        manifests[split] += record(split, f"espeak-{variant.lower()}", voice, count)
    piper = {name: piper_voice(model) for name, model in PIPER_MODELS.items()}
    for name, voice in piper.items():
        manifests["train"] += record("train", f"piper-{name}", voice, 70)
    write_opus(HERE / "sentence.opus", with_margins(piper["ljspeech"](SENTENCE)))
    manifests["sentence"] = [
        {"audio_filepath": "sentence.opus", "text": SENTENCE, "speaker": "piper-ljspeech"}
    ]
    for name, rows in manifests.items():
        (HERE / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main()
