"""Train a wav2letter in Arm's form on AN4, with Keras and librosa alone.

    python examples/stock_wav2letter.py AN4 model.keras [EPOCHS] [WIDTH]

It stands for the model that a user already has. docs/your-model.md takes it from here.
"""

import random
import sys
from collections.abc import Iterator
from pathlib import Path

import keras
import librosa
import numpy as np

ALPHABET = " abcdefghijklmnopqrstuvwxyz'"  # the blank comes after these
BATCH = 12

Clip = tuple[np.ndarray, str]


def features(y: np.ndarray) -> np.ndarray:
    m = librosa.feature.mfcc(y=y, sr=16000, n_mfcc=13, n_fft=512, hop_length=160)
    parts = m, librosa.feature.delta(m), librosa.feature.delta(m, order=2)
    return np.concatenate([(part - part.mean()) / part.std() for part in parts]).T


def read_an4(root: Path) -> list[Clip]:
    names = (root / "etc/an4_train.fileids").read_text().split()
    lines = (root / "etc/an4_train.transcription").read_text().lower().splitlines()
    texts = [" ".join(word for word in line.split() if word.isalpha()) for line in lines]
    audio = [librosa.load(root / f"wav/{name}.wav", sr=16000)[0] for name in names]
    return list(zip(map(features, audio), texts, strict=True))


def wav2letter(width: int) -> keras.Model:
    x = inputs = keras.Input([None, 39])
    x = keras.layers.Reshape([1, -1, 39])(x)
    for filters, taps, stride in [
        (width, 12, 2),
        *[(width, 7, 1)] * 4,
        (2 * width, 12, 1),
        (2 * width, 1, 1),
    ]:
        x = keras.layers.Conv2D(
            filters, (1, taps), (1, stride), "same", kernel_initializer="he_normal"
        )(x)
        x = keras.layers.Dropout(0.1)(keras.layers.LeakyReLU(0.2)(x))
    return keras.Model(inputs, keras.layers.Conv2D(len(ALPHABET) + 1, 1)(x))


def ctc(labels: np.ndarray, logits: np.ndarray) -> np.ndarray:
    ops, blank = keras.ops, len(ALPHABET)
    frames = ops.full(ops.shape(logits)[:1], ops.shape(logits)[2])
    letters = ops.sum(ops.cast(labels != blank, "int32"), axis=1)
    return ops.ctc_loss(ops.cast(labels, "int32"), logits[:, 0], letters, frames, mask_index=blank)


def batches(clips: list[Clip]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Clips of about one length together, each at a random tempo, without end."""
    while True:
        ordered = sorted(clips, key=lambda clip: len(clip[0]) * random.uniform(0.9, 1.1))
        groups = [ordered[start : start + BATCH] for start in range(0, len(ordered), BATCH)]
        for group in random.sample(groups, len(groups)):
            tempo = random.uniform(0.85, 1.15)
            rows = [x[np.arange(0, len(x) - 1, tempo).astype(int)] for x, _ in group]
            labels = [[ALPHABET.index(letter) for letter in text] for _, text in group]
            pad = keras.utils.pad_sequences
            yield (
                pad(rows, dtype="float32", padding="post"),
                pad(labels, padding="post", value=len(ALPHABET)),
            )


def train(clips: list[Clip], epochs: int = 25, width: int = 64) -> keras.Model:
    keras.utils.set_random_seed(0)
    model, steps = wav2letter(width), -(-len(clips) // BATCH)
    rate = keras.optimizers.schedules.CosineDecay(
        0.0, epochs * steps, warmup_target=3e-3, warmup_steps=steps
    )
    model.compile(
        keras.optimizers.AdamW(rate, 0.05, beta_2=0.98, clipnorm=5), ctc, jit_compile=False
    )
    model.fit(batches(clips), epochs=epochs, steps_per_epoch=steps, shuffle=False, verbose=2)
    return model


if __name__ == "__main__":
    train(read_an4(Path(sys.argv[1])), *map(int, sys.argv[3:])).save(sys.argv[2])
