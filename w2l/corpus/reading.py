"""Recognise a corpus's layout and read it."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from w2l.assets import asset
from w2l.corpus import folders, tables
from w2l.corpus.manifest import AUDIO_SUFFIXES, UNSPLIT, Manifest, Splits, Utterance, split_named_in
from w2l.corpus.overlap import keep_apart
from w2l.errors import InputError
from w2l.files import read_lines
from w2l.runtime.audio.reading import AudioFile

DEMO = "demo"
MANIFEST_SUFFIXES = (".jsonl", ".json", ".csv", ".tsv")
LONE_MANIFESTS = r"metadata|manifest|validated|ss-corpus-.+"
PART_SECONDS = 10
MOST_PLAIN_FILES = 2_000  # each is opened for its length


def locate(data: str | Path) -> Path:
    """`demo` and `demo/FILE` name the bundled corpus, unless there is such a path here."""
    path = Path(data).expanduser()
    if path.parts[:1] == (DEMO,) and not _shadows_demo(path):
        return asset("data").joinpath(*path.parts[1:])
    return path


def _shadows_demo(path: Path) -> bool:
    # A run folder that happens to be called demo is no corpus.
    return path.exists() and not (path / "config.yaml").exists()


def read_splits(data: str | Path) -> Splits:
    """A corpus by split: train, dev and test where it marks them, and "all" where it does not."""
    path = locate(data)
    try:
        if splits := _read_folder(path) if path.is_dir() else _read_manifest(path):
            return keep_apart(_all_placed(splits))
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}; check the path") from error
    raise InputError(
        f"{path}: no corpus in a known layout; pass a JSON Lines, CSV or TSV manifest, or put a "
        ".txt beside each audio file (docs/corpora.md lists the layouts)"
    )


def _all_placed(splits: Splits) -> Splits:
    """Beside a training set, a clip with no split would be in none."""
    if "train" in splits and (rest := splits.get(UNSPLIT)):
        lost = [
            f"{each.source}: it is in no split; write train, dev or test"
            for each in rest.utterances
        ]
        splits[UNSPLIT] = Manifest([], rest.problems + lost)
    return splits


def sentences_in(data: Path) -> Iterable[str]:
    """The lines of a text, or the transcripts that a corpus has for training."""
    if not (path := locate(data)).is_dir():
        lines = read_lines(path)  # only once, since it may be a pipe
        start = list(itertools.islice(lines, tables.HEADER_SEARCH_LINES))
        if "\\data\\" in map(str.strip, start):
            raise InputError(f"{path}: it is a language model already; pass its text")
        if not tables.is_manifest(start):
            return itertools.chain(start, lines)
    splits = read_splits(path)
    chosen = pick_split(splits, "train").utterances or pick_split(splits, UNSPLIT).utterances
    return (each.text for each in chosen)


def read_any_audio(data: str | Path) -> Splits:
    """A corpus if it is one, and otherwise its recordings in short parts, with no text."""
    path = locate(data)
    if path.is_dir():
        if splits := _read_folder(path, (*FOLDER_READERS[:-1], folders.read_text_beside)):
            return keep_apart(splits)
        files = folders.audio_files(path)
    else:
        files = [path] * (path.suffix.lower() in AUDIO_SUFFIXES)
    if not files:
        return read_splits(data)
    manifest = Manifest()
    for file in files[:: -(-len(files) // MOST_PLAIN_FILES)]:
        try:
            with AudioFile(file) as audio:
                seconds = audio.seconds or sum(map(len, audio.blocks())) / audio.sample_rate
        except InputError as error:
            manifest.problems.append(str(error))
            continue
        count = math.ceil(seconds / PART_SECONDS)
        manifest.utterances += [
            Utterance(file, "", str(file), None, n * length, length, transcribed=False)
            for n, length in enumerate([seconds / count] * count)
        ]
    return {UNSPLIT: manifest}


def pick_split(splits: Splits, split: str) -> Manifest:
    """That split if the corpus marks one, and otherwise all of it that may serve as that split."""
    if split not in splits:
        barred = {"train": ("test", "dev"), "dev": ("test",)}.get(split, ())
        return Manifest.joined(part for name, part in splits.items() if name not in barred)
    # A row that could not be read may have belonged to any split.
    unplaced = splits[UNSPLIT].problems if split != UNSPLIT and UNSPLIT in splits else []
    return Manifest(splits[split].utterances, splits[split].problems + unplaced)


def _read_folder(root: Path, readers: Sequence[Callable[[Path], Splits]] = ()) -> Splits:
    return dict(next(filter(None, (reader(root) for reader in readers or FOLDER_READERS)), {}))


def _merged(parts: Iterable[tuple[str, Splits]]) -> Splits:
    """Each part under the split that its name gives, except for rows that name their own."""
    merged = defaultdict(list)
    for named, splits in parts:
        for own, manifest in splits.items():
            merged[named if own == UNSPLIT or named == "test" else own].append(manifest)
    return {split: Manifest.joined(manifests) for split, manifests in merged.items()}


def _read_split_folders(root: Path) -> Splits:
    """train/ and test/ that each hold Kaldi's files or a manifest."""
    named = [(split_named_in(path.name), path) for path in sorted(root.iterdir()) if path.is_dir()]
    readers = (folders.read_kaldi, _read_manifests_in)
    return _merged(
        (split, _read_folder(path, readers)) for split, path in named if split != UNSPLIT
    )


def _read_manifest(path: Path) -> Splits:
    if path.suffix.lower() in (*AUDIO_SUFFIXES, ".xlsx", ".xls", ".ods"):
        raise InputError(f"{path}: not a manifest; pass a corpus folder, or JSON Lines, CSV or TSV")
    first = next((line.strip() for line in read_lines(path) if line.strip()), None)
    if first is None:
        raise InputError(f"{path}: the manifest is empty; list one clip on each line")
    is_json = first.startswith("{") or path.suffix.lower() in (".json", ".jsonl")
    return tables.read_json_lines(path) if is_json else tables.read_delimited(path)


def _read_manifests_in(root: Path) -> Splits:
    """train.tsv, dev.jsonl and the like, or else a lone manifest such as metadata.csv."""
    files = sorted(p for p in root.glob("[!.]*") if p.suffix.lower() in MANIFEST_SUFFIXES)
    parts = defaultdict(list)
    for file in files:
        parts[split_named_in(file.stem)].append(file)
    lone = [
        file for file in parts.pop(UNSPLIT, []) if re.fullmatch(LONE_MANIFESTS, file.stem.lower())
    ]
    if lone and "train" not in parts:
        parts[UNSPLIT] = lone[:1]
    for split, found in parts.items():
        if len(found) > 1:
            names = " and ".join(file.name for file in found[:2])
            raise InputError(f"{root}: {names} could both be the {split} set; pass the file")
    return _merged((split, _read_manifest(found[0])) for split, found in parts.items())


FOLDER_READERS = (
    folders.read_sphinx,
    folders.read_kaldi,
    _read_manifests_in,
    _read_split_folders,
    folders.read_librispeech,
    folders.read_loose_audio,
)
