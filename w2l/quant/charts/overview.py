"""Two pictures of all ranges, each the size of one of TensorBoard's cards, so that they stay sharp.

Pillow draws them in a hundredth of matplotlib's time.
"""

import textwrap
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from w2l.quant.charts.statistics import Health

WORST = 10
WIDTH, MARGIN, BARS, LINE, LETTERS = 380, 36, 62, 15, 62
TOP_DB = 60
GOOD, BAD, INK, FAINT = "#4c78a8", "#d62728", "#222222", "#dddddd"
FONT = ImageFont.load_default(12)


def worst_of(ranges: Sequence[Health]) -> list[Health]:
    """Those with a fault first."""
    return sorted(ranges, key=lambda each: (not each.remedy, -each.shortfall_db))[:WORST]


def bars(ranges: Sequence[Health]) -> Image.Image:
    """A bar for each tensor, and below them the worst one."""
    image = listing(worst_of(ranges)[:1], 2 * (BARS + 2 * LINE))
    draw, slot = ImageDraw.Draw(image), (WIDTH - MARGIN - 4) / max(len(ranges), 24)
    rows = [
        ("Signal to error of each tensor, in the model's order", f"{TOP_DB} dB"),
        ("Share of its codes that it uses", "100%"),
    ]
    for row, (title, top) in enumerate(rows):
        floor = (row + 1) * (BARS + 2 * LINE) - LINE // 2
        draw.text((MARGIN, floor - BARS - LINE - 2), title, INK, FONT)
        for y, label in ((floor - BARS, top), (floor, "0")):
            draw.line([MARGIN, y, WIDTH - 4, y], FAINT)
            draw.text((MARGIN - 3, y), label, INK, FONT, "rm")
        # The faults come last, so that no neighbour hides one.
        for place, each in sorted(enumerate(ranges), key=lambda pair: bool(pair[1].remedy)):
            share = each.used_codes / each.codes if row else each.fit.snr_db / TOP_DB
            left, height = MARGIN + place * slot, max(BARS * min(share, 1), 4)
            right = left + max(0.8 * slot - 1, 3 * bool(each.remedy))
            draw.rectangle([left, floor - height, right, floor], BAD if each.remedy else GOOD)
    return image


def listing(ranges: Sequence[Health], top: int = 0) -> Image.Image:
    """What is wrong with each, and what to do."""
    lines = []
    for each in ranges:
        text = f"{each.name} ({each.fit.snr_db:.0f} dB) {each.fault}" + f"; {each.remedy}" * bool(
            each.remedy
        )
        wrapped = textwrap.wrap(text, LETTERS, subsequent_indent="    ")
        lines += [(line, BAD if each.remedy else INK) for line in wrapped]
    image = Image.new("RGB", (WIDTH, top + max(len(lines), 2) * LINE + 4), "white")
    for number, (line, colour) in enumerate(lines):
        ImageDraw.Draw(image).text((2, top + number * LINE), line, colour, FONT)
    return image
