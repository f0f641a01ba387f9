"""Compare each target's output with that of LiteRT on this machine."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from w2l.errors import InputError
from w2l.runtime import Recognizer
from w2l.runtime.audio.features import Frames
from w2l.runtime.decoding.greedy import greedy_text
from w2l.runtime.model.network import Codes, Invoke, Runner
from w2l.schema import did_you_mean
from w2l.targets import environments, micro
from w2l.targets.remote import Environment, RemoteInterpreter, TargetFailed, TargetMissing

MICROCONTROLLERS = ("tflite-micro", *micro.NPUS)
TARGETS = ("xnnpack", "reference", *environments.ARM_PARTS, "tflite-runtime", *MICROCONTROLLERS)


@dataclass(frozen=True)
class Agreement:
    equal_codes: int
    codes: int
    max_steps: int
    equal_transcripts: int
    clips: int


@dataclass(frozen=True)
class Outcome:
    target: str
    status: str  # ok, failed, missing, or unsuited where the file is not meant for it
    agreement: Agreement | None = None
    note: str = ""


class Comparison:
    def __init__(self, recognizer: Recognizer, clips: Sequence[Frames], install: bool) -> None:
        self._recognizer = recognizer
        self._content = recognizer.file.content
        self._inputs = [recognizer.network.quantize(features) for features in clips]
        self._install = install
        self._expected = self._outputs(recognizer.network.runner)

    def run(self, names: Sequence[str] = TARGETS) -> Iterator[Outcome]:
        for name in set(names) - set(TARGETS):
            raise InputError(f"there is no target {name}; {did_you_mean(name, TARGETS)}")
        for name in names:
            try:
                yield self._check(name)
            except TargetMissing as error:
                yield Outcome(name, "missing", note=str(error))
            except TargetFailed as error:
                yield Outcome(name, "failed", note=str(error))

    def _check(self, name: str) -> Outcome:
        metadata = self._recognizer.metadata
        if metadata.scheme == "float":
            return Outcome(name, "unsuited", note="compares the codes of quantized files")
        if name in MICROCONTROLLERS and not metadata.chunk_frames:
            return Outcome(name, "unsuited", note="takes export=micro")
        if name in micro.NPUS:
            if metadata.scheme == "w4":
                return Outcome(name, "unsuited", note="takes 8-bit weights")
            on_npu, on_cpu = micro.compile_with_vela(self._content, name)
            note = f"compiled, not run: {on_npu} ops on the NPU, {on_cpu} on the CPU"
            return Outcome(name, "failed" if on_cpu else "ok", note=note)
        if name == "xnnpack":
            # Another thread count splits the work differently, and must not change a code.
            return self._judge(
                name, self._outputs(Runner(self._content, 2)), True, "on two threads"
            )
        if name == "reference":
            return self._judge(name, self._reference, exact=False)
        if name == "tflite-micro":
            outputs, log = self._remote(micro.environment())
            if self._agreement(outputs, self._reference).max_steps:
                raise TargetFailed("its codes differ from the reference kernels'")
            note = f"equals the reference kernels; arena {micro.arena_in(log):,} bytes"
            return self._judge(name, outputs, False, note)
        if name == "tflite-runtime":
            outputs, _ = self._remote(environments.old_runtime(self._install))
            return self._judge(name, outputs, False, "version 2.14")
        outputs, _ = self._remote(environments.arm_core(name, self._install))
        return self._judge(name, outputs, metadata.scheme == "int8", "emulated")

    @functools.cached_property
    def _reference(self) -> list[Codes]:
        return self._outputs(Runner(self._content, kernels="reference"))

    def _remote(self, environment: Environment) -> tuple[list[Codes], str]:
        with RemoteInterpreter(environment, self._content) as interpreter:
            outputs = self._outputs(interpreter)
        return outputs, interpreter.log

    def _outputs(self, invoke: Invoke) -> list[Codes]:
        network = self._recognizer.network
        return [network.session(invoke).feed(codes, last=True) for codes in self._inputs]

    def _judge(self, name: str, outputs: list[Codes], exact: bool, note: str = "") -> Outcome:
        agreement = self._agreement(outputs, self._expected)
        if exact and agreement.max_steps:
            return Outcome(name, "failed", agreement, "its codes should be equal")
        return Outcome(name, "ok", agreement, note)

    def _agreement(self, outputs: list[Codes], expected: list[Codes]) -> Agreement:
        def text(codes: Codes) -> str:
            return greedy_text(
                self._recognizer.network.dequantize(codes), self._recognizer.alphabet
            )

        steps = np.abs(np.concatenate(outputs).astype(int) - np.concatenate(expected))
        same = sum(text(one) == text(other) for one, other in zip(outputs, expected, strict=True))
        return Agreement(int((steps == 0).sum()), steps.size, int(steps.max()), same, len(outputs))
