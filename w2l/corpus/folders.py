"""Corpora that are folder layouts. Each reader returns its splits, or none if it does not fit."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from w2l.corpus.manifest import (
    AUDIO_SUFFIXES,
    UNSPLIT,
    Manifest,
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

KALDI_OVERRUN = 0.5  # as its extract-segments allows
# A folder with such a name holds recordings, and is not named for what is said in them.
NOT_A_WORD = r"(audio|recording|clip|wav|sound|sample|file|data|speaker|spk|session|raw)s?[\W\d_]*"


def visible_files(root: Path, pattern: str = "*") -> Iterator[Path]:
    """Files at any depth, in order, through links, without hidden ones such as `._clip.wav`."""
    for entry in sorted(root.iterdir()):
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if not entry.is_dir():
            yield from [entry] if entry.match(pattern) else []
        elif not (entry.is_symlink() and root.resolve().is_relative_to(entry.resolve())):
            yield from visible_files(entry, pattern)


def _keyed_lines(path: Path) -> Iterator[tuple[str, str, str]]:
    """(first field, rest of the line, place) for each line that is not blank."""
    for number, line in enumerate(read_lines(path), 1):
        if fields := line.split(maxsplit=1):
            yield fields[0], "".join(fields[1:]).strip(), f"{path}:{number}"


def read_sphinx(root: Path) -> Splits:
    splits: Splits = defaultdict(Manifest)
    fillers = {word for path in root.glob("etc/[!.]*.filler") for word, _, _ in _keyed_lines(path)}
    for transcripts in sorted(root.glob("etc/[!.]*.transcription")):
        manifest = splits[split_named_in(transcripts.stem)]
        file_ids = [Path(key) for key, _, _ in _keyed_lines(transcripts.with_suffix(".fileids"))]
        # Sphinx pairs the two files by position; a name alone may be shared between speakers.
        by_name = defaultdict(list)
        for file_id in file_ids:
            by_name[file_id.name].append(file_id)
        for first, rest, place in _keyed_lines(transcripts):
            match = re.fullmatch(r"(.*)\(([^()]+)\)", f"{first} {rest}".strip())
            if not match or not by_name[Path(match[2]).name]:
                manifest.problems.append(f"{place}: no (id) from the .fileids file ends the line")
                continue
            file_id = by_name[Path(match[2]).name].pop(0)
            words = re.sub(r"</?s>|<sil>|\(\d\)", " ", match[1], flags=re.IGNORECASE).split()
            text = " ".join("[filler]" if word in fillers else word for word in words)
            audio = with_audio_suffix(root / "wav" / file_id)
            manifest.utterances.append(Utterance(audio, text, place, file_id.parent.name or None))
    return splits


def read_librispeech(root: Path) -> Splits:
    splits: Splits = defaultdict(Manifest)
    for transcripts in visible_files(root, "*.trans.txt"):
        folder = transcripts.relative_to(root).parent
        manifest = splits[split_named_in(folder.as_posix())]
        subset = next((part for part in folder.parts if split_named_in(part) != UNSPLIT), None)
        for key, text, place in _keyed_lines(transcripts):
            audio = with_audio_suffix(transcripts.parent / key)
            manifest.utterances.append(
                Utterance(audio, text, place, key.split("-")[0], subset=subset)
            )
    return splits


def read_kaldi(root: Path) -> Splits:
    if not (root / "wav.scp").is_file():
        return {}

    def table(name: str) -> dict[str, str]:
        lines = _keyed_lines(root / name) if (root / name).is_file() else ()
        return {key: rest for key, rest, _ in lines}

    recordings, segments, speakers = table("wav.scp"), table("segments"), table("utt2spk")
    manifest = Manifest()
    for key, text, place in _keyed_lines(root / "text"):
        try:
            recording, *part = _segment(key, segments) if segments else (key, 0.0, None, None)
            audio = _kaldi_audio(root, recording, recordings)
        except InputError as error:
            manifest.problems.append(f"{place}: {error}")
            continue
        utterance = Utterance(audio, text, place, speakers.get(key), *part, overrun=KALDI_OVERRUN)  # type: ignore[arg-type,misc]
        manifest.utterances.append(utterance)
    return {UNSPLIT: manifest}


def _segment(key: str, segments: dict[str, str]) -> tuple[str, float, float | None, int | None]:
    """The recording, the offset, the duration and the channel."""
    fields = segments.get(key, "").split()
    if len(fields) not in (3, 4):
        raise InputError(f"segments needs a recording, a start and an end for {key}; correct it")
    start, channel = (
        parse_seconds(fields[1], "the start") or 0.0,
        parse_channel("".join(fields[3:])),
    )
    if re.fullmatch(r"-1(\.0*)?", fields[2]):  # Kaldi's mark for the end of the recording
        return fields[0], start, None, channel
    duration = (parse_seconds(fields[2], "the end") or 0.0) - start
    if duration <= 0:
        raise InputError(f"segment {key} ends before it starts; correct its times")
    return fields[0], start, duration, channel


def _kaldi_audio(root: Path, recording: str, recordings: dict[str, str]) -> Path:
    entry = recordings.get(recording)
    if not entry:
        raise InputError(f"wav.scp has no entry for {recording}; add it")
    if entry.endswith("|"):
        raise InputError(
            f"the wav.scp entry for {recording} is a command that ends in a pipe, and w2l never "
            "runs those; write the audio to a file and name that"
        )
    # Kaldi resolves from the recipe's folder, which is usually two above data/train.
    candidates = [folder / entry for folder in (root, *root.resolve().parents[:2], Path())]
    return next(filter(is_file, candidates), candidates[0])


def audio_files(root: Path) -> list[Path]:
    return [path for path in visible_files(root) if path.suffix.lower() in AUDIO_SUFFIXES]


def read_loose_audio(root: Path) -> Splits:
    """Audio with a `.txt` beside each file, or else in a subfolder that is named for its word."""
    if transcribed := read_text_beside(root):
        return transcribed
    clips = [clip for clip in audio_files(root) if clip.parent != root]  # its name is no word
    if len({clip.parent for clip in clips}) < 2 or any(c.parent.parent != root for c in clips):
        return {}
    for name in sorted({clip.parent.name for clip in clips}):
        if split_named_in(name) != UNSPLIT or re.fullmatch(NOT_A_WORD, name.lower()):
            raise InputError(
                f"{root / name}: its audio has no transcripts; put each in a .txt file beside its "
                "clip, or list them in a manifest"
            )
    held_out = {
        key: split_named_in(listing.name)
        for listing in root.glob("*_list.txt")
        for key, _, _ in _keyed_lines(listing)
    }
    splits: Splits = defaultdict(Manifest)
    for clip in clips:
        if not clip.parent.name.startswith("_"):  # Speech Commands' _background_noise_
            speaker = clip.stem.split("_nohash_")[0] if "_nohash_" in clip.stem else None
            split = held_out.get(
                clip.relative_to(root).as_posix(), "train" if held_out else UNSPLIT
            )
            splits[split].utterances.append(Utterance(clip, clip.parent.name, str(clip), speaker))
    return splits


def _text_beside(clip: Path) -> Path | None:
    names = (clip.stem + ".txt", clip.stem + ".TXT", clip.name + ".txt")
    return next(filter(is_file, map(clip.with_name, names)), None)


def read_text_beside(root: Path) -> Splits:
    splits: Splits = defaultdict(Manifest)
    clips = audio_files(root)
    for clip in clips if any(map(_text_beside, clips)) else ():
        manifest = splits[split_named_in(clip.relative_to(root).parent.as_posix())]
        try:
            if not (text_file := _text_beside(clip)):
                raise InputError(f"{clip}: no transcript; put it in {clip.stem}.txt beside it")
            text = " ".join(read_lines(text_file))
            manifest.utterances.append(Utterance(clip, text, str(text_file)))
        except InputError as error:
            manifest.problems.append(str(error))
    return splits
