"""The released import path of `expand`."""

from w2l.runtime.commands.phrases import expand

__all__ = ["expand"]
