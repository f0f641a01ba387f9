"""An interpreter in another process, which can stand in for LiteRT in a session."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from w2l.runtime.model.file import unpack
from w2l.runtime.model.network import Codes
from w2l.targets import worker


class TargetFailed(Exception):
    """The target refused the file or crashed."""


class TargetMissing(Exception):
    """The target is not installed. The message says how to get it."""


@dataclass(frozen=True)
class Environment:
    python: Sequence[str]  # the command that starts it
    package: str  # ai_edge_litert, tflite_runtime or tflite_micro
    library: Path | None = None  # where its packages are, if not in this environment


class RemoteInterpreter:
    """Use it in `with`. Afterwards, `log` holds what the process wrote to standard error."""

    def __init__(self, environment: Environment, content: bytes) -> None:
        self._folder = tempfile.TemporaryDirectory()
        model, self._log_file = (Path(self._folder.name, name) for name in ("model.tflite", "log"))
        model.write_bytes(content)
        variables, outputs = dict(os.environ), len(unpack(content).subgraphs[0].outputs)
        if environment.library:
            variables["PYTHONPATH"] = str(environment.library)
            variables.pop("OPENBLAS_CORETYPE", None)  # it would name a core of the host
        with self._log_file.open("wb") as log:
            self._process = subprocess.Popen(
                [
                    *environment.python,
                    "-P",
                    worker.__file__,
                    environment.package,
                    str(model),
                    str(outputs),
                ],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=variables,
            )
        self.log = ""

    def __call__(self, inputs: Sequence[Codes]) -> list[Codes]:
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(BrokenPipeError):
            worker.send(self._process.stdin, inputs)
        if outputs := worker.receive(self._process.stdout):
            return outputs
        status = self._process.wait()
        lines = self._log_file.read_text(errors="replace").strip().splitlines()
        raise TargetFailed(lines[-1] if lines else f"it exited with status {status}")

    def __enter__(self) -> "RemoteInterpreter":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()
        self.log = self._log_file.read_text(errors="replace")
        self._folder.cleanup()
