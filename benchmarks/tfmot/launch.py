"""Install the toolkit, and start a module of this package with it."""

import json
import subprocess
import venv
from dataclasses import asdict
from pathlib import Path
from typing import Any


def python(work: Path) -> Path:
    home = work / "tfmot-venv"
    python = home / "bin/python"
    if not (home / "ready").exists():
        venv.create(home, with_pip=True)
        pins = Path(__file__).with_name("requirements.txt")
        subprocess.run([python, "-m", "pip", "install", "-q", "-r", pins], check=True)
        (home / "ready").touch()
    return python


def command(work: Path, module: str, model: Any) -> list[str | Path]:
    """Starts `module` of this package, whose first argument is the model's blocks."""
    blocks = json.dumps([asdict(block) for block in model.unrolled])
    return [python(work), "-m", f"{__package__}.{module}", blocks]
