"""How near to float each tool's 8-bit file stays, on trained models that others published."""

import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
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
from w2l.quant import Mode, use_mode
from w2l.quant.conversion.building import build
from w2l.quant.conversion.job import Job
from w2l.quant.conversion.opening import open_source, opened_source
from w2l.quant.conversion.planning import plan
from w2l.quant.conversion.recipe import Recipe
from w2l.quant.quality.fidelity import Figure
from w2l.readers.from_keras.files import load_stock_model

COUNTS, FRESH, TIMED = (8, 64, 512), 256, 128  # examples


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
    """By TensorFlow's converter: float, or with examples int8 wherever it has a kernel. An
    empty list gives its dynamic form."""
    traced = tf.function(lambda x: model(x)).get_concrete_function(tf.TensorSpec([1, *shape]))
    holder = tf.Module()
    holder.frozen = frozen = convert_variables_to_constants_v2(traced)
    holder.run = tf.function(lambda x: frozen(x)[0], input_signature=[tf.TensorSpec([1, *shape])])
    functions = [holder.run.get_concrete_function()]
    converter = tf.lite.TFLiteConverter.from_concrete_functions(functions, holder)
    if examples is not None:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if examples is not None and len(examples):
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


def rows_for(model: published.Published, python: Path) -> Iterator[list[str]]:
    def job_on(examples: np.ndarray) -> Job:
        translation, given = opened_source(open_source(model.path, **model.cuts), examples)
        return Job(translation.graph, given, "model")

    # The peers cannot read ONNX, so they get w2l's layers, before any weight has moved.
    graph, shape = job_on(model.seen[:8]).graph, model.seen.shape[1:]
    layers = build(plan(graph), Recipe.of("int8"), "model", True)
    source = layers if model.path.suffix == ".onnx" else load_stock_model(model.path)
    with use_mode(layers, Mode.FLOAT):
        in_float = converted(source, shape)
    for way, (seen, unseen) in enumerate([(model.seen, model.unseen), (model.unseen, model.seen)]):
        unseen = unseen[:: len(unseen) // FRESH]
        expected = [[y] for y in run_file(in_float, unseen)]

        def kept(content: bytes, rows: Any = unseen, expected: Any = expected) -> str:
            found = [[y] for y in run_file(content, rows)]
            return f"{Figure.of(expected, found, ['output']).snr_db:.1f}"

        for count in COUNTS:
            examples, cells = seen[:: len(seen) // count], [model.name, "AB"[way], str(count)]
            job = job_on(examples)
            for result in (job.run(Recipe.of(scheme)) for scheme in ("int8", "u8")):
                assert result.figure is not None
                content = export_model(result.model, examples[:1], wiring=result.wiring).content
                cells += [f"{result.figure.safe_db:.1f}", kept(content)]
            with use_mode(layers, Mode.FLOAT):
                cells.append(kept(converted(source, shape, examples)))
            cells.append(kept(by_edge_quantizer(python, in_float, examples)))
            print(*cells, sep=" | ", flush=True)
            yield cells


def cpu_seconds(*command: Any) -> float:
    before = sum(os.times()[2:4])
    subprocess.run([sys.executable, *command], check=True, capture_output=True)
    return sum(os.times()[2:4]) - before


def times_for(model: published.Published) -> list[str]:
    """The least of three turns each, from the start of a process to its end."""
    with tempfile.TemporaryDirectory() as folder:
        examples, out = Path(folder, "examples.npy"), Path(folder, "out.tflite")
        np.save(examples, model.seen[:: len(model.seen) // TIMED].astype("f"))
        commands = (
            ["-m", "w2l", "quantize", model.path, examples, "--scheme", "u8", "-o", out],
            ["-m", "benchmarks.tensorflow_converter", model.path, examples, out],
        )
        ours, theirs = np.min([[cpu_seconds(*each) for each in commands] for _ in range(3)], axis=0)
    return [model.name, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"]


def main() -> None:
    parser = arguments(__doc__, an4=False)
    parser.add_argument("tiny", type=Path, help="a clone of github.com/mlcommons/tiny")
    parser.add_argument("hama", type=Path, help="asr_waveform_fp16.onnx")
    parser.add_argument("speech", type=Path, help="a part of LibriSpeech")
    parser.add_argument("python", type=Path, help="an interpreter with ai-edge-quantizer")
    parser.add_argument("--only", default="", help="part of a model's name")
    parser.add_argument("--time", action="store_true", help="CPU time, in place of decibels")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    models = published.models(options.tiny, options.hama, options.speech)
    chosen = (model for model in models if options.only in model.name)
    if options.time:
        rows = [times_for(model) for model in chosen if not model.cuts]
        print_table(["model", "w2l, CPU seconds", "TensorFlow", "ratio"], rows)
    else:
        rows = [row for model in chosen for row in rows_for(model, options.python)]
        ours = [f"{scheme} {what}" for scheme in ("int8", "u8") for what in ("says", "keeps")]
        print_table(["model", "set", "examples", *ours, "TensorFlow", "ai-edge-quantizer"], rows)


if __name__ == "__main__":
    main()
