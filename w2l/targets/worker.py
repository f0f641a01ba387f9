"""Serves one model over standard input and output, under another Python or another CPU.

Run by path, with only NumPy and an interpreter installed: `python -P worker.py RUNTIME MODEL N`,
for a model of N outputs.
"""

import importlib
import json
import sys
from collections.abc import Callable, Sequence
from typing import IO, Any

import numpy as np

Arrays = Sequence[Any]

MICRO_ARENA_BYTES = 64 * 2**20


def send(pipe: IO[bytes], arrays: Arrays) -> None:
    pipe.write(json.dumps([[x.shape, x.dtype.name] for x in arrays]).encode() + b"\n")
    pipe.write(b"".join(array.tobytes() for array in arrays))
    pipe.flush()


def receive(pipe: IO[bytes]) -> list[Any]:
    """Arrays, or none once the other side has gone."""
    arrays = [np.empty(*kind) for kind in json.loads(pipe.readline() or "[]")]
    return [np.frombuffer(pipe.read(x.nbytes), x.dtype).reshape(x.shape) for x in arrays]


def load_micro(path: str, outputs: int) -> Callable[[Arrays], Arrays]:
    runtime = importlib.import_module("tflite_micro").runtime
    interpreter = runtime.Interpreter.from_file(path, arena_size=MICRO_ARENA_BYTES)
    interpreter.print_allocations()

    def run(inputs: Arrays) -> Arrays:
        for index, array in enumerate(inputs):
            interpreter.set_input(array, index)
        interpreter.invoke()
        return [interpreter.get_output(index) for index in range(outputs)]

    return run


def load_lite(package: str, path: str) -> Callable[[Arrays], Arrays]:
    interpreter = importlib.import_module(f"{package}.interpreter").Interpreter(path)

    def run(inputs: Arrays) -> Arrays:
        slots = [detail["index"] for detail in interpreter.get_input_details()]
        for slot, array in zip(slots, inputs, strict=True):
            interpreter.resize_tensor_input(slot, array.shape)
        interpreter.allocate_tensors()
        for slot, array in zip(slots, inputs, strict=True):
            interpreter.set_tensor(slot, array)
        interpreter.invoke()
        return [interpreter.get_tensor(d["index"]) for d in interpreter.get_output_details()]

    return run


def serve(package: str, path: str, outputs: str) -> None:
    run = load_micro(path, int(outputs)) if package == "tflite_micro" else load_lite(package, path)
    while inputs := receive(sys.stdin.buffer):
        send(sys.stdout.buffer, run(inputs))


if __name__ == "__main__":
    serve(*sys.argv[1:])
