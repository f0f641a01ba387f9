"""Tables that read in a terminal and paste into Markdown."""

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


def listed(names: Sequence[str], most: int = 12) -> str:
    rest = f", and {len(names) - most} more, which the JSON lists" if names[most:] else ""
    return ", ".join(names[:most]) + rest
