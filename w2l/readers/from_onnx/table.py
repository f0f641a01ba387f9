"""The table of ONNX's ops.

A translation takes the draft and the op's inputs. Its keyword arguments are the attributes that it
understands, and an op that has any other is refused. It may also ask for `opset`, and for
`outputs`, their count.
"""

from collections.abc import Callable
from typing import Any

Translation = Callable[..., Any]
TRANSLATIONS: dict[str, Translation] = {}


def reads(*names: str) -> Callable[[Translation], Translation]:
    def register(translation: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(names, translation))
        return translation

    return register
