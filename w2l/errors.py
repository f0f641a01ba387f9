"""The one error type for bad input, and the one type of warning."""

import re


class InputError(ValueError):
    """Something the user can fix. The message is one line: the cause, then the fix."""

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(line.strip() for line in message.splitlines()))


class Notice(UserWarning):
    """w2l's own warnings, which commands show while they hide those of the libraries."""


def first_line(error: Exception) -> str:
    """Of a library's message, without Keras's preamble and colours."""
    lines = map(str.strip, re.sub(r"\x1b\[\d*m", "", str(error)).splitlines())
    causes = [line for line in lines if line and not line.startswith("Exception encountered")]
    return causes[0][:200] if causes else type(error).__name__
