"""Train a small Citrinet, Conformer or DeepSpeech2 on AN4, with Keras and librosa alone.

    python examples/stock_gated.py AN4 citrinet|conformer|deepspeech model.keras [EPOCHS]

They stand for the gated models that a user already has. docs/your-model.md takes it from here.
"""

import random
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import librosa
import numpy as np
from keras import layers, ops

ALPHABET = " abcdefghijklmnopqrstuvwxyz'"  # the blank comes after these
BATCH, BANDS, WIDTH = 12, 40, 96

Clip = tuple[np.ndarray, str]


def features(y: np.ndarray) -> np.ndarray:
    mel = librosa.feature.melspectrogram(y=y, sr=16000, n_fft=512, hop_length=160, n_mels=BANDS)
    decibels = librosa.power_to_db(mel).T
    return (decibels - decibels.mean(axis=0)) / decibels.std(axis=0)


def read_an4(root: Path) -> list[Clip]:
    names = (root / "etc/an4_train.fileids").read_text().split()
    lines = (root / "etc/an4_train.transcription").read_text().lower().splitlines()
    texts = [" ".join(word for word in line.split() if word.isalpha()) for line in lines]
    audio = [librosa.load(root / f"wav/{name}.wav", sr=16000)[0] for name in names]
    return list(zip(map(features, audio), texts, strict=True))


def normed(x: Any) -> Any:
    return layers.BatchNormalization(momentum=0.9)(x)


def citrinet_block(x: Any, taps: int) -> Any:
    """Separable convolutions, then squeeze-and-excitation: a gate for each channel."""
    y = normed(layers.SeparableConv1D(WIDTH, taps, padding="same", use_bias=False)(x))
    y = layers.Dropout(0.1)(ops.silu(y))
    y = normed(layers.SeparableConv1D(WIDTH, taps, padding="same", use_bias=False)(y))
    squeezed = layers.Dense(WIDTH // 8, "relu")(ops.mean(y, axis=1, keepdims=True))
    y = y * layers.Dense(WIDTH, "sigmoid")(squeezed)
    return layers.Dropout(0.1)(ops.silu(y + normed(layers.Conv1D(WIDTH, 1, use_bias=False)(x))))


def conformer_block(x: Any, taps: int) -> Any:
    def feed_forward(x: Any) -> Any:
        wide = layers.Dense(2 * WIDTH, "swish")(layers.LayerNormalization()(x))
        return x + 0.5 * layers.Dropout(0.1)(layers.Dense(WIDTH)(wide))

    x = feed_forward(x)
    y = layers.LayerNormalization()(x)
    x = x + layers.Dropout(0.1)(layers.MultiHeadAttention(4, WIDTH // 4)(y, y))
    y = ops.glu(layers.Conv1D(2 * WIDTH, 1)(layers.LayerNormalization()(x)))
    y = ops.silu(normed(layers.DepthwiseConv1D(taps, padding="same")(y)))
    x = x + layers.Dropout(0.1)(layers.Conv1D(WIDTH, 1)(y))
    return layers.LayerNormalization()(feed_forward(x))


def deepspeech() -> keras.Model:
    """As in Keras's tutorial: convolutions over time and bands, and then GRUs both ways."""
    inputs = keras.Input([None, BANDS])
    x = layers.Reshape([-1, BANDS, 1])(inputs)
    for taps, strides in (((7, 5), (3, 2)), ((3, 5), (1, 2))):
        x = layers.ReLU()(normed(layers.Conv2D(16, taps, strides, "same", use_bias=False)(x)))
    x = layers.Reshape([-1, x.shape[-2] * x.shape[-1]])(x)
    for _ in range(2):
        x = layers.Dropout(0.2)(layers.Bidirectional(layers.GRU(128, return_sequences=True))(x))
    x = layers.Dropout(0.2)(layers.Dense(256, "relu")(x))
    return keras.Model(inputs, layers.Dense(len(ALPHABET) + 1)(x))


def network(kind: str) -> keras.Model:
    if kind == "deepspeech":
        return deepspeech()
    block, kernels = {
        "citrinet": (citrinet_block, [5, 7, 9, 11]),
        "conformer": (conformer_block, [15, 15, 15]),
    }[kind]
    inputs = keras.Input([None, BANDS])
    x = ops.silu(normed(layers.Conv1D(WIDTH, 7, 3, "same", use_bias=False)(inputs)))
    for taps in kernels:
        x = block(x, taps)
    return keras.Model(inputs, layers.Dense(len(ALPHABET) + 1)(x))


def ctc(labels: np.ndarray, logits: np.ndarray) -> np.ndarray:
    blank, frames = len(ALPHABET), ops.full(ops.shape(logits)[:1], ops.shape(logits)[1])
    letters = ops.sum(ops.cast(labels != blank, "int32"), axis=1)
    return ops.ctc_loss(ops.cast(labels, "int32"), logits, letters, frames, mask_index=blank)


def augmented(x: np.ndarray, tempo: float) -> np.ndarray:
    x, band = x[np.arange(0, len(x) - 1, tempo).astype(int)], random.randrange(BANDS)
    x[:, band : band + random.randrange(7)] = 0
    return x


def batches(clips: list[Clip]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Clips of about one length together, each at a random tempo, without end."""
    pad = keras.utils.pad_sequences
    while True:
        ordered = sorted(clips, key=lambda clip: len(clip[0]) * random.uniform(0.9, 1.1))
        for start in np.random.permutation(range(0, len(ordered), BATCH)):
            group, tempo = ordered[start : start + BATCH], random.uniform(0.85, 1.15)
            rows = pad([augmented(x, tempo) for x, _ in group], dtype="float32", padding="post")
            labels = [[ALPHABET.index(letter) for letter in text] for _, text in group]
            yield rows, pad(labels, padding="post", value=len(ALPHABET))


def train(clips: list[Clip], kind: str, epochs: int = 30) -> keras.Model:
    keras.utils.set_random_seed(0)
    model, steps = network(kind), -(-len(clips) // BATCH)
    schedule = keras.optimizers.schedules.CosineDecay(0.0, epochs * steps, 0.0, "rate", 4e-3, steps)
    optimizer = keras.optimizers.AdamW(schedule, 0.05, beta_2=0.98, clipnorm=5)
    model.compile(optimizer, ctc, jit_compile=False)
    model.fit(batches(clips), epochs=epochs, steps_per_epoch=steps, shuffle=False, verbose=2)
    return model


if __name__ == "__main__":
    train(read_an4(Path(sys.argv[1])), sys.argv[2], *map(int, sys.argv[4:])).save(sys.argv[3])
