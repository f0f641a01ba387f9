"""A DS-CNN on spoken digits, quantized and then trained by `model.fit` as the docs show it."""

import warnings
from pathlib import Path
from typing import Any

import keras
import librosa
import numpy as np
from keras import layers

from benchmarks.common import arguments
from benchmarks.converters import run_file
from w2l.cli.tables import print_table
from w2l.export import export_model
from w2l.quant import RangeOptimizer, observe, quantize
from w2l.quant.learning.control import quantizers
from w2l.runtime import read_audio

LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def digits(folder: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    """The training takes of every speaker, and the first ten takes for dev."""
    files = sorted(folder.glob("*/?_*.wav"))
    audio = np.stack([librosa.util.fix_length(read_audio(x)[0], size=8000) for x in files])
    x = librosa.feature.mfcc(y=audio, sr=8000, n_mfcc=10, n_fft=256, hop_length=160, n_mels=30)
    x = ((x - x.mean((0, 2), keepdims=True)) / x.std((0, 2), keepdims=True)).swapaxes(1, 2)
    y = np.array([int(file.name[0]) for file in files])
    is_dev = np.array([int(file.stem.rsplit("_", 1)[1]) < 10 for file in files])
    return [(x[rows, ..., None], y[rows]) for rows in (~is_dev, is_dev)]


def trained(x: np.ndarray, y: np.ndarray, path: Path) -> keras.Model:
    def normed(layer: Any) -> list[Any]:
        return [layer, layers.BatchNormalization(momentum=0.9), layers.ReLU()]

    if not path.exists():
        keras.utils.set_random_seed(0)
        stack = [keras.Input(x.shape[1:]), *normed(layers.Conv2D(32, (10, 4), 2, "same"))]
        for _ in range(4):
            stack += normed(layers.DepthwiseConv2D(3, padding="same")) + normed(
                layers.Conv2D(32, 1)
            )
        model = keras.Sequential([*stack, layers.GlobalAveragePooling2D(), layers.Dense(10)])
        model.compile(
            keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(5e-3, 900)), LOSS
        )
        model.fit(x, y, epochs=12, verbose=0)
        model.save(path)
    return keras.saving.load_model(path)


def widest(model: keras.Model, x: np.ndarray) -> float:
    """Of the activations' ranges, as a multiple of all that it sees or that calibration saw."""
    seen, ratios = observe(model, x), []
    for each in quantizers(model):
        if each.name in seen and each.trainable_variables and not each.narrow:
            below, above = (float(end.watch.state.vouched) for end in each.ends)
            values = seen[each.name].before
            ratios.append(np.ptp(each.ends) / np.ptp([-below, above, values.min(), values.max()]))
    return float(max(ratios))


def main() -> None:
    parser = arguments(__doc__, an4=False)
    parser.add_argument("digits", type=Path, help="a clone of Jakobovski/free-spoken-digit-dataset")
    parser.add_argument("--schemes", nargs="+", default=["u8", "w2"])
    parser.add_argument("--seeds", type=int, default=3)
    options, rows = parser.parse_args(), []
    warnings.simplefilter("ignore")
    (x, y), (x_dev, y_dev) = digits(options.digits)
    options.work.mkdir(parents=True, exist_ok=True)
    model = trained(x, y, options.work / "ds-cnn.keras")

    def right(quantized: Any) -> str:
        found = run_file(export_model(quantized, x[:2]).content, x_dev)
        return f"{np.mean(np.argmax(found, 1) == y_dev):.1%}"

    print(f"Float: {np.mean(np.argmax(model(x_dev), 1) == y_dev):.1%} of {len(y_dev)} right")
    for scheme, seed in ((scheme, n) for scheme in options.schemes for n in range(options.seeds)):
        keras.utils.set_random_seed(seed)
        quantized = quantize(model, x[seed::9], scheme)
        before = right(quantized)
        quantized.compile(RangeOptimizer(keras.optimizers.Adam(1e-4)), LOSS)
        quantized.fit(x, y, epochs=3, verbose=0)
        rows.append([scheme, seed, before, right(quantized), f"{widest(quantized, x):.2f}"])
        print(*rows[-1], flush=True)
    print_table(["scheme", "seed", "right before", "after three epochs", "widest range"], rows)


if __name__ == "__main__":
    main()
