"""Trained models that others published, each with real inputs in the form that it was trained on.

MLPerf Tiny's are in github.com/mlcommons/tiny, and hama is in the wheel hama==1.3.13. Their own
data sets are not used: the inputs are LibriSpeech, and crops of two photographs.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import librosa
import numpy as np
import onnx
import onnxruntime
import sklearn.datasets
import tensorflow as tf

from w2l.runtime import read_audio

COUNT = 512  # examples to calibrate on, and as many others to measure on
HAMA_FEATURES = "/Slice_1_output_0"
# Before its log softmax, whose int8 kernel gives nothing below -16, which hides every other error.
HAMA_LOGITS = "/acoustic_model/Transpose_3_output_0"


@dataclass(frozen=True)
class Published:
    name: str
    path: Path
    seen: np.ndarray
    unseen: np.ndarray
    cuts: dict[str, Any] = field(default_factory=dict)


def halves(folder: Path, seconds: float, count: int = COUNT) -> list[np.ndarray]:
    """From the first half of the speakers, and from the second."""
    paths, size = sorted(folder.rglob("*.flac")), int(seconds * 16000)
    chosen = paths[:: len(paths) // (2 * count)][: 2 * count]
    return np.split(np.stack([np.resize(read_audio(p)[0][8000:], size) for p in chosen]), 2)


def _crops(size: int) -> list[np.ndarray]:
    """From the left half of each photograph, and from the right."""
    photos, rng = sklearn.datasets.load_sample_images().images, np.random.default_rng(0)

    def crop(half: int) -> np.ndarray:
        side = rng.integers(96, 320)
        top, left = rng.integers(427 - side), 320 * half + rng.integers(320 - side)
        part = photos[rng.integers(2)][top : top + side, left : left + side]
        return tf.image.resize(part, [size, size], antialias=True).numpy()

    return [np.stack([crop(half) for _ in range(COUNT)]) for half in (0, 1)]


def _filter_banks(clips: np.ndarray) -> np.ndarray:
    emphasised = clips - (1 - 2**-5) * np.pad(clips, [(0, 0), (1, 0)])[:, :-1]
    spectra = tf.signal.stft(emphasised, 1024, 512, window_fn=tf.signal.hamming_window)
    mel = tf.signal.linear_to_mel_weight_matrix(40, 513, 16000, 0, 8000).numpy()
    decibels = 10 * np.log10(np.abs(spectra) ** 2 / 1024 @ mel + 1e-30)
    return ((decibels + 52) / 64).clip(0, 1)[:, :, None]


def _five_frames(clips: np.ndarray) -> np.ndarray:
    mel = librosa.feature.melspectrogram(y=clips, sr=16000, n_fft=1024, hop_length=512)
    return 10 * np.log10(mel[:, :, 10:15] + 1e-16).transpose(0, 2, 1).reshape(len(clips), -1)


def hama_features(path: Path, clips: Any) -> list[np.ndarray]:
    model = onnx.load(path)
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info(HAMA_FEATURES))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    audio, length = (port.name for port in session.get_inputs())
    feeds = ({audio: clip[None], length: np.array([len(clip)])} for clip in clips)
    return [session.run([HAMA_FEATURES], feed)[0][0].astype(np.float32) for feed in feeds]


def models(tiny: Path, hama: Path, speech: Path) -> Iterator[Published]:
    def trained(task: str, name: str) -> Path:
        return tiny / "benchmark/training" / task / "trained_models" / name

    second = halves(speech, 1)
    path = trained("anomaly_detection", "ad01.h5")
    seen, unseen = map(_five_frames, second)
    yield Published("anomaly autoencoder", path, seen, unseen)
    path = trained("streaming_wakeword", "str_ww_ref_model.h5")
    seen, unseen = map(_filter_banks, second)
    yield Published("streaming wake word", path, seen, unseen)
    seen, unseen = _crops(32)
    path = trained("image_classification", "pretrainedResnet.h5")
    yield Published("ResNet-8", path, seen, unseen)
    seen, unseen = (x / 255 for x in _crops(96))
    yield Published("visual wake words", trained("visual_wake_words", "vww_96.h5"), seen, unseen)
    seen, unseen = (np.stack(hama_features(hama, clips)) for clips in halves(speech, 3))
    cuts = {"inputs": [HAMA_FEATURES], "outputs": [HAMA_LOGITS]}
    yield Published("hama, with gates", hama, seen, unseen, cuts=cuts)
