"""Run a model file's network in LiteRT, on input of any length, in chunks of any size."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from numpy.typing import NDArray

from w2l.errors import InputError
from w2l.runtime.audio.features import Frames
from w2l.runtime.model.file import Metadata, ModelFile

Codes = NDArray[np.uint8]
Invoke = Callable[[Sequence[Codes]], list[Codes]]

KERNELS = {
    "xnnpack": OpResolverType.AUTO,
    "builtin": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "reference": OpResolverType.BUILTIN_REF,
}
MAX_WINDOW_FRAMES = 3_000  # longer input runs window by window, which bounds the memory


class Runner:
    """One interpreter, which is resized whenever the shapes of its inputs change.

    Threads may share it, and take turns.
    """

    def __init__(self, content: bytes, threads: int = 1, kernels: str = "xnnpack") -> None:
        self.interpreter = Interpreter(
            model_content=content,
            num_threads=threads,
            experimental_op_resolver_type=KERNELS[kernels],
        )
        self.inputs: list[dict[str, Any]] = self.interpreter.get_input_details()
        self.outputs: list[dict[str, Any]] = self.interpreter.get_output_details()
        self._shapes: list[tuple[int, ...]] | None = None
        self._turn = threading.Lock()

    def __call__(self, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        with self._turn:
            return self._run(inputs)

    def names(self) -> list[list[str]]:
        """Of the inputs and of the outputs, as the file's signature has them."""
        if not self.interpreter.get_signature_list():
            return [[x["name"] for x in ends] for ends in (self.inputs, self.outputs)]
        signature = next(iter(self.interpreter._get_full_signature_list().values()))
        sides = ((signature["inputs"], self.inputs), (signature["outputs"], self.outputs))
        return [
            [{n: k for k, n in named.items()}[x["index"]] for x in ends] for named, ends in sides
        ]

    def noise(self, seed: int = 0) -> list[NDArray[Any]]:
        """Inputs of the shapes that the file was written with."""
        rng, found = np.random.default_rng(seed), []
        for detail in self.inputs:
            x = rng.normal(size=detail["shape"])
            if detail["quantization"][0]:
                limits = np.iinfo(detail["dtype"])
                x = (40 * x + detail["quantization"][1]).clip(limits.min, limits.max)
            found.append(x.astype(detail["dtype"]))
        return found

    def _run(self, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        interpreter = self.interpreter
        shapes = [array.shape for array in inputs]
        if shapes != self._shapes:
            for detail, shape in zip(self.inputs, shapes, strict=True):
                interpreter.resize_tensor_input(detail["index"], shape)
            interpreter.allocate_tensors()
            self._shapes = shapes
        for detail, array in zip(self.inputs, inputs, strict=True):
            interpreter.set_tensor(detail["index"], array)
        interpreter.invoke()
        return [interpreter.get_tensor(detail["index"]) for detail in self.outputs]


def tried(content: bytes, name: str, threads: int = 1) -> Runner:
    """For a file of any kind, after one run."""
    try:
        (runner := Runner(content, threads))(runner.noise())
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"{name}: LiteRT cannot run it, so it is truncated or damaged; copy it again"
        ) from error
    return runner


class Network:
    """Features to logits. Input 0 and output 0 carry those, and the other pairs carry state."""

    def __init__(self, file: ModelFile, threads: int = 1, kernels: str = "xnnpack") -> None:
        self.metadata = file.metadata
        try:
            self.runner = Runner(file.content, threads, kernels)
            self.input_scale, self.input_zero = self.runner.inputs[0]["quantization"]
            self.output_scale, self.output_zero = self.runner.outputs[0]["quantization"]
            self._in_float = self.runner.inputs[0]["dtype"] == np.float32
            self.initial_state = [
                np.full(detail["shape"], detail["quantization"][1], detail["dtype"])
                for detail in self.runner.inputs[1:]
            ]
            length = 2 * self.metadata.stride + self.metadata.trim
            frames = np.zeros(
                (length, self.metadata.front_end.size), self.runner.inputs[0]["dtype"]
            )
            shape = self.session().feed(frames, last=True).shape
        except (ValueError, RuntimeError, IndexError) as error:
            raise InputError(
                f"{file.name}: LiteRT cannot run it, so it is truncated or damaged; copy it again"
            ) from error
        scaled = self._in_float or self.input_scale > 0
        if shape != (2, self.metadata.classes) or not scaled:
            raise InputError(f"{file.name}: its metadata does not fit its network; export it again")

    def quantize(self, features: Frames) -> Codes:
        if self._in_float:
            return features  # type: ignore[return-value]
        steps = np.rint(features / np.float32(self.input_scale))
        return (steps + self.input_zero).clip(0, 255).astype(np.uint8)

    def dequantize(self, codes: Codes) -> Frames:
        if not self.output_scale:
            return codes.astype(np.float32)
        return (codes.astype(np.float32) - self.output_zero) * np.float32(self.output_scale)

    def session(self, invoke: Invoke | None = None) -> "Session":
        """Start an utterance. `invoke` stands in for LiteRT, to try another interpreter."""
        return Session(self.metadata, invoke or self.runner, self.initial_state)


class Session:
    """The memory of one utterance: a streaming file's state, or else the recent input frames."""

    def __init__(self, metadata: Metadata, invoke: Invoke, state: list[Codes]) -> None:
        self._metadata = metadata
        self._invoke = invoke
        self._state = state
        self._pending = self._context = np.zeros((0, metadata.front_end.size), np.uint8)

    def feed(self, codes: Codes, last: bool = False) -> Codes:
        """Take input frames, and return the output frames that they complete, blank last."""
        stride, fixed = self._metadata.stride, self._metadata.chunk_frames
        causal, blank = self._metadata.causal, self._metadata.blank
        frames = np.concatenate([self._pending, codes])
        ready = len(frames) if last else len(frames) - len(frames) % (fixed or stride)
        if not (causal or last) or len(frames) <= self._metadata.trim:
            ready = 0
        frames, self._pending = frames[:ready], frames[ready:]
        window = fixed or (MAX_WINDOW_FRAMES // stride * stride if causal else ready + 1)
        outputs = [self._run(frames[start : start + window]) for start in range(0, ready, window)]
        if not outputs:
            return np.zeros((0, self._metadata.classes), np.uint8)
        logits = np.concatenate(outputs)
        if blank is None:
            return logits
        return np.hstack([np.delete(logits, blank, axis=1), logits[:, blank, None]])

    def _run(self, frames: Codes) -> Codes:
        stride, fixed = self._metadata.stride, self._metadata.chunk_frames
        first = len(self._context) // stride
        end = first + -(-len(frames) // stride)
        if not self._state:
            frames = np.concatenate([self._context, frames])
            self._context = frames[-self._metadata.receptive_field // stride * stride :]
        if fixed and len(frames) < fixed:
            frames = np.pad(frames, [(0, fixed - len(frames)), (0, 0)])
        logits, *self._state = self._invoke([frames[None, None], *self._state])
        return logits[0, 0, first:end]
