"""Progress bars for long jobs. They show only inside `shown`."""

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import TypeVar

from rich import console, progress

T = TypeVar("T")

_bars: ContextVar[progress.Progress | None] = ContextVar("bars", default=None)


@contextlib.contextmanager
def shown() -> Iterator[None]:
    if _bars.get():
        yield
        return
    columns = "{task.description}", progress.BarColumn(), progress.TaskProgressColumn()
    times = progress.TimeElapsedColumn(), progress.TimeRemainingColumn()
    screen = console.Console(stderr=True)
    bars = progress.Progress(*columns, *times, console=screen, refresh_per_second=2, transient=True)
    token = _bars.set(bars)
    try:
        with bars if screen.is_interactive else contextlib.nullcontext():
            yield
    finally:
        _bars.reset(token)
    screen.print(bars.get_renderable())  # only now, so that an error stands alone


@contextlib.contextmanager
def stage(description: str) -> Iterator[None]:
    """A step whose length is not known."""
    if not (bars := _bars.get()):
        yield
        return
    task = bars.add_task(description, total=None)
    yield
    bars.update(task, total=1, completed=1)


def track(items: Sequence[T], description: str) -> Iterator[T]:
    bars = _bars.get()
    task = bars.add_task(description, total=len(items)) if bars else None
    for item in items:
        yield item
        if bars and task is not None:
            bars.advance(task)


def say(text: str) -> None:
    """Above the bars."""
    if bars := _bars.get():
        bars.console.print(text, markup=False, highlight=False, soft_wrap=True)
