"""A transcript as SubRip or WebVTT."""

import html
import textwrap
from collections.abc import Iterator, Sequence

from w2l.runtime.audio.reading import Seconds
from w2l.runtime.transcript import Segment, Word

LINE = 42  # characters; a cue has at most two lines
LONGEST_CUE = 7.0  # seconds
SHORTEST_CUE = 1.0  # unless the next one is due


def _lines(words: Sequence[Word]) -> list[str]:
    return textwrap.wrap(" ".join(word.word for word in words), LINE, break_on_hyphens=False)


def _cues(segments: Sequence[Segment]) -> Iterator[tuple[Seconds, Seconds, str]]:
    groups: list[list[Word]] = []
    for segment in segments:
        groups.append([segment.words[0]])
        for word in segment.words[1:]:
            if len(_lines([*groups[-1], word])) > 2 or word.end - groups[-1][0].start > LONGEST_CUE:
                groups.append([])
            groups[-1].append(word)
    dues = [*(group[0].start for group in groups[1:]), float("inf")]
    for words, due in zip(groups, dues, strict=False):
        start = words[0].start
        yield start, min(max(words[-1].end, start + SHORTEST_CUE), due), "\n".join(_lines(words))


def _clock(seconds: Seconds, point: str) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}".replace(".", point)


def to_srt(segments: Sequence[Segment]) -> str:
    # SubRip has no escapes, so a word joiner keeps players from reading a tag.
    plain = str.maketrans({"<": "<\u2060", "{": "{\u2060", ">": "\u2060>"})
    return "".join(
        f"{number}\n{_clock(start, ',')} --> {_clock(end, ',')}\n{text.translate(plain)}\n\n"
        for number, (start, end, text) in enumerate(_cues(segments), 1)
    )


def to_vtt(segments: Sequence[Segment]) -> str:
    return "WEBVTT\n\n" + "".join(
        f"{_clock(start, '.')} --> {_clock(end, '.')}\n{html.escape(text, quote=False)}\n\n"
        for start, end, text in _cues(segments)
    )
