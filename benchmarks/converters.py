"""How near to float each tool's 8-bit file stays, on trained models that others published."""

import subprocess
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from benchmarks import published
from benchmarks.common import arguments
from w2l.cli.tables import print_table
from w2l.export import export_model
from w2l.quant import Mode, quantize, use_mode
from w2l.quant.quality.fidelity import energies, snr_db
from w2l.readers.from_keras.files import load_stock_model


def run_file(content: bytes, rows: Any) -> list[np.ndarray]:
    """Each example's output, in real values."""
    interpreter, found = Interpreter(model_content=content), []
    (entry,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    for x in rows:
        interpreter.resize_tensor_input(entry["index"], [1, *x.shape])
        interpreter.allocate_tensors()
        if (grid := entry["quantization"])[0]:
            limits = np.iinfo(entry["dtype"])
            x = (np.rint(x / grid[0]) + grid[1]).clip(limits.min, limits.max)
        interpreter.set_tensor(entry["index"], x[None].astype(entry["dtype"]))
        interpreter.invoke()
        scale, zero = result["quantization"]
        found.append((interpreter.get_tensor(result["index"])[0].astype("f") - zero) * (scale or 1))
    return found


def converted(model: Callable[[Any], Any], shape: Any, examples: Any = None) -> bytes:
    """By TensorFlow's converter: float, or with examples int8 wherever it has a kernel."""
    traced = tf.function(lambda x: model(x)).get_concrete_function(tf.TensorSpec([1, *shape]))
    holder = tf.Module()
    holder.frozen = frozen = convert_variables_to_constants_v2(traced)
    holder.run = tf.function(lambda x: frozen(x)[0], input_signature=[tf.TensorSpec([1, *shape])])
    functions = [holder.run.get_concrete_function()]
    converter = tf.lite.TFLiteConverter.from_concrete_functions(functions, holder)
    if examples is not None:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([x[None].astype("f")] for x in examples)
    return bytes(converter.convert())


def by_edge_quantizer(python: Path, in_float: bytes, examples: np.ndarray) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("float.tflite", "examples.npy", "out.tflite")]
        paths[0].write_bytes(in_float)
        np.save(paths[1], examples.astype("f"))
        script = Path(__file__).with_name("edge_quantizer.py")
        subprocess.run([python, script, *paths], check=True, capture_output=True)
        return paths[2].read_bytes()


def row(model: published.Published, python: Path) -> list[str]:
    cuts: dict[str, Any] = model.cuts
    ours = {scheme: quantize(model.path, model.seen, scheme, **cuts) for scheme in ("int8", "u8")}
    files = [export_model(each, model.seen[:2]).content for each in ours.values()]
    # The peers cannot read ONNX, so they get w2l's float form of it, whose weights are evened out.
    with use_mode(ours["int8"], Mode.FLOAT):
        source = ours["int8"] if model.path.suffix == ".onnx" else load_stock_model(model.path)
        in_float = converted(source, model.seen.shape[1:])
        files.append(converted(source, model.seen.shape[1:], model.seen))
    files.append(by_edge_quantizer(python, in_float, model.seen))
    expected, cells = np.stack(run_file(in_float, model.unseen)), [model.name]
    for content in files:
        found = np.stack(run_file(content, model.unseen))
        same = f", {np.mean(found.argmax(-1) == expected.argmax(-1)):.1%}" * model.classes
        cells.append(f"{snr_db([energies(expected, found)]):.1f} dB{same}")
    print(*cells, sep=" | ", flush=True)
    return cells


def main() -> None:
    parser = arguments(__doc__, an4=False)
    parser.add_argument("tiny", type=Path, help="a clone of github.com/mlcommons/tiny")
    parser.add_argument("hama", type=Path, help="asr_waveform_fp16.onnx")
    parser.add_argument("speech", type=Path, help="a part of LibriSpeech")
    parser.add_argument("python", type=Path, help="an interpreter with ai-edge-quantizer")
    parser.add_argument("--only", default="", help="part of a model's name")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    models = published.models(options.tiny, options.hama, options.speech)
    rows = [row(model, options.python) for model in models if options.only in model.name]
    print_table(["model", "w2l int8", "w2l u8", "TensorFlow", "ai-edge-quantizer"], rows)


if __name__ == "__main__":
    main()
