"""One picture of all ranges, with the worst ones named."""

import io
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from w2l.quant.charts.statistics import Health

WORST = 10
WIDTH, MARGIN, BARS, LINE = 900, 44, 84, 21
TOP_DB = 60
GOOD, BAD, INK, FAINT = "#4c78a8", "#d62728", "#222222", "#dddddd"


def worst_of(ranges: Sequence[Health]) -> list[Health]:
    """Those with a fault first."""
    return sorted(ranges, key=lambda each: (not each.remedy, -each.shortfall_db))[:WORST]


def picture(ranges: Sequence[Health]) -> tuple[bytes, int, int]:
    """A PNG file, its width and its height. Pillow draws it in a hundredth of matplotlib's time."""
    worst, font = worst_of(ranges), ImageFont.load_default(14)
    image = Image.new("RGB", (WIDTH, 2 * (BARS + 2 * LINE) + (len(worst) + 2) * LINE), "white")
    draw, slot = ImageDraw.Draw(image), (WIDTH - MARGIN - 8) / max(len(ranges), 24)

    def write(x: float, y: float, text: str, colour: str = INK, anchor: str = "la") -> None:
        draw.text((x, y), text, colour, font, anchor)

    rows = [
        ("Signal to error of each tensor, in the model's order", f"{TOP_DB} dB"),
        ("Share of its codes that it uses", "100%"),
    ]
    for row, (title, top) in enumerate(rows):
        floor = (row + 1) * (BARS + 2 * LINE) - LINE // 2
        write(MARGIN, floor - BARS - LINE - 2, title)
        for y, label in ((floor - BARS, top), (floor, "0")):
            draw.line([MARGIN, y, WIDTH - 8, y], FAINT)
            write(MARGIN - 3, y, label, anchor="rm")
        # The faults come last, so that no neighbour hides one.
        for place, each in sorted(enumerate(ranges), key=lambda pair: bool(pair[1].remedy)):
            share = each.used_codes / each.codes if row else each.fit.snr_db / TOP_DB
            left, height = MARGIN + place * slot, max(BARS * min(share, 1), 3)
            right = left + max(0.8 * slot - 1, 3 * bool(each.remedy))
            draw.rectangle([left, floor - height, right, floor], BAD if each.remedy else GOOD)
    y = 2 * (BARS + 2 * LINE)
    write(MARGIN, y, f"The worst {len(worst)} of {len(ranges)} ranges")
    for each in worst:
        y, colour = y + LINE, BAD if each.remedy else INK
        write(MARGIN, y, each.name if len(each.name) < 34 else f"...{each.name[-30:]}", colour)
        write(345, y, f"{each.fit.snr_db:.0f} dB", colour, "ra")
        write(360, y, f"{each.fault}: {each.remedy}" if each.remedy else each.fault, colour)
    image.save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue(), *image.size
