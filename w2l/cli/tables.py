"""Tables that read in a terminal and paste into Markdown."""

import itertools
from collections.abc import Iterable, Sequence


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    for row in cells:
        print("| " + " | ".join(map(str.ljust, row, widths)) + " |")


def share(part: int, whole: int) -> str:
    """Rounded down, so that 100% means all."""
    return f"{part * 10_000 // whole / 100:g}%"


def listed(names: Sequence[str]) -> str:
    """As many as fit on a line or two."""
    fit = max(sum(total < 150 for total in itertools.accumulate(len(x) + 2 for x in names)), 1)
    more = f", and {len(names) - fit} more, which the JSON lists" * (len(names) > fit)
    return ", ".join(names[:fit]) + more
