"""Compare each target's output with that of LiteRT on this machine."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from w2l.errors import InputError
from w2l.runtime import Recognizer
from w2l.runtime.audio.features import Frames
from w2l.runtime.decoding.greedy import greedy_text
from w2l.runtime.model.file import metadata_text, unpack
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


@dataclass(frozen=True)
class Subject:
    """A file, with a way to run it on some inputs."""

    content: bytes
    scheme: str
    outputs: Callable[[Invoke], list[Any]]  # an array for each input
    answer: Callable[[Any], object]  # what a user makes of one, such as its text

    @classmethod
    def of_speech(cls, recognizer: Recognizer, clips: Sequence[Frames]) -> "Subject":
        network = recognizer.network
        inputs = list(map(network.quantize, clips))
        return cls(
            recognizer.file.content,
            recognizer.metadata.scheme,
            lambda invoke: [network.session(invoke).feed(codes, last=True) for codes in inputs],
            lambda codes: greedy_text(network.dequantize(codes), recognizer.alphabet),
        )

    @classmethod
    def of_any(cls, content: bytes, runner: Runner, count: int) -> "Subject":
        """On noise. Its answer is the largest output."""
        inputs = list(map(runner.noise, range(count)))
        scheme = metadata_text(content, b"w2l_scheme")
        return cls(
            content,
            scheme,
            lambda invoke: [np.hstack([*map(np.ravel, invoke(x))]) for x in inputs],
            np.argmax,
        )


class Comparison:
    def __init__(self, subject: Subject, install: bool) -> None:
        self._subject, self._content, self._outputs = subject, subject.content, subject.outputs
        self._install = install
        self._expected = self._outputs(runner := Runner(subject.content))
        model = unpack(subject.content)
        fixed = all(min(x["shape_signature"], default=0) >= 0 for x in runner.inputs)
        types = {x["dtype"] for x in runner.interpreter.get_tensor_details()}
        plain = len(model.subgraphs) == 1 and not subject.scheme.startswith(("dynamic", "w2"))
        self._for_micro = fixed and np.int8 in types and plain
        self._in_float = np.float32 in types
        needs = metadata_text(subject.content, b"min_runtime_version")
        self._needs = needs if [*map(int, re.findall(r"\d+", needs))] > [2, 14, 0] else ""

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
        scheme = self._subject.scheme
        if scheme == "float":
            return Outcome(name, "unsuited", note="compares the codes of quantized files")
        if name in MICROCONTROLLERS and not self._for_micro:
            return Outcome(name, "unsuited", note="takes export=micro, or int8 with micro=True")
        if name in micro.NPUS:
            if scheme == "w4":
                return Outcome(name, "unsuited", note="takes 8-bit weights")
            on_npu, on_cpu = micro.compile_with_vela(self._content, name)
            note = f"compiled, not run: {on_npu} ops on the NPU, {on_cpu} on the CPU"
            return Outcome(name, "failed" if on_cpu else "ok", note=note)
        if name == "xnnpack":
            # Another thread count splits the work differently, and must not change a code.
            return self._judge(
                name, self._outputs(Runner(self._content, 2)), not self._in_float, "on two threads"
            )
        if name == "reference":
            return self._judge(name, self._reference, exact=False)
        if name == "tflite-micro":
            outputs, log = self._remote(micro.environment())
            if self._agreement(outputs, self._reference).max_steps > 2 * self._in_float:
                raise TargetFailed("its codes differ from the reference kernels'")
            note = f"equals the reference kernels; arena {micro.arena_in(log):,} bytes"
            return self._judge(name, outputs, False, note)
        if name == "tflite-runtime" and self._needs:
            return Outcome(name, "unsuited", note=f"is 2.14, and the file needs {self._needs}")
        if name == "tflite-runtime":
            outputs, _ = self._remote(environments.old_runtime(self._install))
            return self._judge(name, outputs, False, "version 2.14")
        outputs, _ = self._remote(environments.arm_core(name, self._install))
        return self._judge(name, outputs, scheme == "int8" and not self._in_float, "emulated")

    @functools.cached_property
    def _reference(self) -> list[Codes]:
        return self._outputs(Runner(self._content, kernels="reference"))

    def _remote(self, environment: Environment) -> tuple[list[Codes], str]:
        with RemoteInterpreter(environment, self._content) as interpreter:
            outputs = self._outputs(interpreter)
        return outputs, interpreter.log

    def _judge(self, name: str, outputs: list[Codes], exact: bool, note: str = "") -> Outcome:
        agreement = self._agreement(outputs, self._expected)
        if exact and agreement.max_steps:
            return Outcome(name, "failed", agreement, "its codes should be equal")
        return Outcome(name, "ok", agreement, note)

    def _agreement(self, outputs: list[Codes], expected: list[Codes]) -> Agreement:
        found, wanted = (np.concatenate(each).astype(float) for each in (outputs, expected))
        # A float output counts in steps of a 255th of its span.
        step = (
            np.ptp(wanted) / 255 + 1e-30 if expected[0].dtype.kind == "f" and self._in_float else 1
        )
        steps, answer = np.abs(found - wanted) // step, self._subject.answer
        same = sum(answer(a) == answer(b) for a, b in zip(outputs, expected, strict=True))
        return Agreement(
            int((steps == 0).sum()), steps.size, int(steps.max()), int(same), len(outputs)
        )
