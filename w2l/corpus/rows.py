"""What one row of a manifest means. A column that could change that is understood or questioned."""

import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path

from w2l.corpus.manifest import (
    AUDIO_SUFFIXES,
    UNSPLIT,
    Splits,
    Utterance,
    is_file,
    parse_channel,
    parse_seconds,
    split_named_in,
    with_audio_suffix,
)
from w2l.errors import InputError
from w2l.files import read_lines
from w2l.runtime.audio.reading import Seconds

Row = Mapping[str, object]

# The names that each field goes by, best first.
COLUMNS = {
    "audio": "audio_filepath wav_filename path audio audio_path audio_file file_path filepath "
    "file_name filename file wav wav_path",
    "text": "text transcript sentence transcription normalized_text wrd words label",
    "speaker": "speaker speaker_id client_id spk_id spk",
    "offset": "offset start start_time begin begin_time onset from tmin xmin",
    "duration": "duration dur",
    "end": "end end_time stop stop_time finish to until tmax xmax",
    "channel": "channel channel_selector",
    "split": "split subset set partition data_split dataset_split",
}
TIMES = ("offset", "duration", "end")
UNITS = {"": 1, "s": 1, "sec": 1, "secs": 1, "seconds": 1, "ms": 1e-3, "milliseconds": 1e-3}
TIME_LIKE = r"start|begin|offset|onset|(\b|_)(end|stop|t[01]\b|(from|to)(\b|_)|time(stamp)?s?\b)"
# What a time may look like, which is neither a word, nor a date, nor a count of seconds since 1970.
TIME_VALUE = r"(?!.*(\d{4}-\d\d-\d\d|\d\d?/\d\d?/\d\d))(?!\d{10})(?=.*\d)([\W\d]|[ehms]|sec\w*)+"
TEXT_LIKE = r"(^|_)(te?xt|trans(cript\w*)?|sentence|utt(erance)?|words?|phrase|caption)s?$"
VAGUE = ("words", "label")  # which may be the text, if nothing else is
ROUNDING = 0.5  # seconds by which a rounded duration may differ from its file's
AUDIO_FOLDERS = ("", "clips", "wavs", "audios")
TEXT_SUFFIXES = (".txt", ".lab", ".trn")


def column_key(name: str) -> str:
    """`Start (ms)` and `startMs` are both start_ms."""
    parted = re.sub(r"(?<=[a-z])(?=(Time|Ms|Sec|Seconds)\b)", "_", name)
    return re.sub(r"[\s\-_()\[\]]+", "_", parted.strip().strip('"#').lower()).strip("_")


def pick(row: Row, field: str) -> object:
    return next((row[name] for name in COLUMNS[field].split() if name in row), None)


def add_row(splits: Splits, row: Row, path: Path, number: int) -> None:
    row, place = {column_key(name): value for name, value in row.items()}, f"{path}:{number}"
    _check_one_text(row, place)
    times, split = _time_columns(row, place), UNSPLIT
    try:
        split = _split(row)
        splits[split].utterances.append(_utterance(row, times, path.parent, place))
    except InputError as error:
        splits[split].problems.append(f"{place}: {error}")


def _check_one_text(row: Row, place: str) -> None:
    """A column named text settles it."""
    used = next((name for name in COLUMNS["text"].split() if name in row), "text")
    if used == "text":
        return
    others = {name for key in COLUMNS.keys() - {"text"} for name in COLUMNS[key].split()}
    for column, value in row.items():
        # Such as raw_transcription beside transcription, or a clip's name under utterance.
        if used in column or column in others or not isinstance(value, str) or value == row[used]:
            continue
        if re.fullmatch(r"\S*[\d_]\S*|\s*", value) or column in ("original_text", "raw_text"):
            continue
        is_rival = used in VAGUE and (column == "prompt" or len(value.split()) > 2)
        if is_rival or re.search(TEXT_LIKE, column):
            raise InputError(
                f"{place}: the column {column} or {used} could be what is said; name that one text"
            )


def _time_columns(row: Row, place: str) -> dict[str, tuple[str, float]]:
    """For each kind of time, its column and the seconds in one of its units."""
    found: dict[str, tuple[str, float]] = {}
    for column, value in row.items():
        name, _, unit = column.rpartition("_")
        name, unit = (name, unit) if unit in UNITS else (column, "")
        field = next((field for field in TIMES if name in COLUMNS[field].split()), None)
        if field and field not in found:
            found[field] = column, UNITS[unit]
        elif field == "duration":
            continue
        elif (field or re.search(TIME_LIKE, column)) and re.fullmatch(TIME_VALUE, str(value)[:80]):
            raise InputError(
                f"{place}: the column {column} looks like a time, and is not understood; give "
                "start and end in seconds, or start_ms and end_ms, and rename any other"
            )
    if "offset" in found and len(found) == 1 and (length := _length_column(row)):
        raise InputError(
            f"{place}: the column {length} is not understood; give duration in seconds"
        )
    return found


def _length_column(row: Row) -> str | None:
    return next((column for column in row if re.match(r"len|dur|seconds", column)), None)


def _split(row: Row) -> str:
    value = str(pick(row, "split") or "").strip()
    if value and "split" in row and split_named_in(value) == UNSPLIT:
        raise InputError(f"the split is {value[:30]!r}; write train, dev or test")
    return split_named_in(value)


def _utterance(
    row: Row, times: dict[str, tuple[str, float]], folder: Path, place: str
) -> Utterance:
    audio, text, speaker = (pick(row, field) for field in ("audio", "text", "speaker"))
    if not isinstance(audio, str) or not audio.strip() or "\0" in audio:
        raise InputError("no audio file is named; add audio_filepath or path")
    if not isinstance(text, str):
        raise InputError("the transcript is missing or not text; add it as text")

    def seconds(field: str) -> Seconds | None:
        column, unit = times.get(field, ("", 1))
        value = parse_seconds(row.get(column), column) if column else None
        grouped = re.fullmatch(r"\s*[1-9]\d{0,2}[.,]\d{3}\s*", str(row.get(column)))
        if value and unit != 1 and (grouped or (value < 1000 and value % 1)):
            raise InputError(
                f"{column} is {row[column]}; write whole milliseconds, in digits alone"
            )
        return value and value * unit

    offset, duration, end = map(seconds, TIMES)
    location, stated = _locate(folder, audio.strip()), None
    if end is not None:
        duration = end - (offset or 0.0)
    elif offset is None:
        stated, duration = duration, None  # it only describes the whole file
    if duration is not None and duration <= 0:
        raise InputError("the clip ends before it starts; correct its times")
    # "Ann" and "ann" must not end up on both sides of a split.
    speaker = None if speaker is None else str(speaker).strip().casefold() or None
    channel, text = parse_channel(pick(row, "channel")), _transcript(text, folder)
    return Utterance(location, text, place, speaker, offset or 0.0, duration, channel, stated)


def _transcript(text: str, folder: Path) -> str:
    name = text.strip()
    if name.lower().endswith(TEXT_SUFFIXES):
        return " ".join(read_lines(_locate(folder, name)))
    if name.lower().endswith((*AUDIO_SUFFIXES, ".json", ".srt", ".vtt", ".textgrid")):
        raise InputError(f"the transcript is a file's name, {name[-40:]}; write what is said")
    return text


def _locate(folder: Path, name: str) -> Path:
    """From the manifest's folder, or else the working one, in Windows and macOS spellings too."""
    portable = name.replace("\\", "/")
    composed = (unicodedata.normalize(form, portable) for form in ("NFC", "NFD"))
    spellings = dict.fromkeys([name, portable, *composed])
    for base in (*(folder / inner for inner in AUDIO_FOLDERS), Path()):
        for spelling in spellings:
            if is_file(path := base / spelling) or is_file(path := with_audio_suffix(path)):
                return path
    return folder / name
