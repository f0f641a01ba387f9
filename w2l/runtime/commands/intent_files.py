"""Files and folders of Home Assistant's sentence templates, read as one document."""

import copy
import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from hassil.util import merge_dict

from w2l.errors import InputError
from w2l.files import read_text

MAX_CHARACTERS = 2_000_000  # of a file, also once its aliases are written out
MAX_FILES = 2000
LANGUAGE = "en"  # of a folder that has one folder for each

Source = str | Path | Mapping[str, Any]
IntentSource = Source | Sequence[Source]


def load(source: IntentSource) -> tuple[str, Any]:
    """Its name for messages, and what it holds."""
    sources = [source] if isinstance(source, str | Path | Mapping) else source
    name = "intents" if isinstance(sources[0], Mapping) else str(sources[0])
    found = [copy.deepcopy(dict(x)) if isinstance(x, Mapping) else _read(Path(x)) for x in sources]
    return name, found[0] if len(found) == 1 else _merged(found, name)


def place_of(text: Any, otherwise: str) -> str:
    return getattr(text, "place", otherwise)


def _merged(documents: Sequence[Any], name: str) -> dict[str, Any]:
    """As Home Assistant merges them: the entries of lists add up."""
    merged: dict[str, Any] = {}
    try:
        for document in documents:
            merge_dict(merged, {k: x for k, x in (document or {}).items() if x is not None})
    except (AssertionError, AttributeError):
        raise InputError(
            f"{name}: its files give one key two forms; pass them one by one"
        ) from None
    return merged


def _read(path: Path) -> Any:
    if not path.is_dir():
        return _yaml(path)
    inner = (path / each / LANGUAGE for each in ("sentences", "custom_sentences", ""))
    path = next(filter(Path.is_dir, inner), path)
    root, language = path.resolve().parent.parent, path.resolve().name
    shared = []
    if path.resolve().parent.name == "sentences" and (root / "intents.yaml").is_file():
        folders = root / "lists", root / "lists" / language, root / "rules" / language
        shared = [_yaml(file) for folder in folders for file in sorted(folder.glob("*.yaml"))]
        shared.append({"leave_out_unusable": True})  # it has wildcards, and is not the user's own
    files = sorted(x for depth in ("*", "*/*") for x in path.glob(f"{depth}.y*ml"))
    files = [file for file in files if not file.name.startswith(".")]
    if not 0 < len(files) <= MAX_FILES:
        raise InputError(f"{path}: it has {len(files):,} YAML files; pass a language's folder")
    kinds = _yaml(root / "intents.yaml") if shared else {}
    return _merged([*shared, *(_under_its_intent(file, kinds) for file in files)], str(path))


def _under_its_intent(path: Path, kinds: Mapping[str, Any]) -> Any:
    """In OHF-Voice/intents, the folder names the intent, and the file a combination of slots."""
    document, intent = _yaml(path), path.parent.name
    if not (isinstance(document, Mapping) and isinstance(document.get("data"), list)):
        return document
    combination = kinds.get(intent, {}).get("slot_combinations", {}).get(path.stem, {})
    blocks = [block for block in document["data"] if isinstance(block, dict)]
    for block in (block for block in blocks if isinstance(block.get("name_domains"), str)):
        groups = combination.get("name_domain_groups", {})
        block["name_domains"] = groups.get(block["name_domains"], block["name_domains"])
    # The tagged ones repeat some of the others.
    blocks = [block for block in blocks if not block.get("speech_to_phrase")] or blocks
    return {"language": document.get("language"), "intents": {intent: {"data": blocks}}}


class _Text(str):
    place: str


class _Loader(yaml.SafeLoader):
    """Keeps `on`, `no` and `12:30` as text, which YAML 1.1 would not, and notes each place."""

    def __init__(self, path: Path) -> None:
        super().__init__(read_text(path, MAX_CHARACTERS))
        self._path = path

    def construct_document(self, node: yaml.Node) -> Any:
        @functools.cache
        def size(node: yaml.Node | tuple[yaml.Node, ...]) -> int:
            inner = node if isinstance(node, tuple) else node.value
            return 1 + (len(inner) if isinstance(inner, str) else sum(map(size, inner)))

        if size(node) > MAX_CHARACTERS:
            raise InputError(f"{self._path}: its aliases make it too large; write fewer")
        return super().construct_document(node)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        is_literal = r"true|false|-?(0|[1-9]\d{0,30})(\.\d+)?"
        kind = node.tag.rsplit(":", 1)[-1]
        if kind not in ("str", "bool", "int", "float", "timestamp", "value") or (
            kind != "str" and re.fullmatch(is_literal, str(node.value), re.IGNORECASE)
        ):
            return super().construct_object(node, deep)
        text = _Text(self.construct_scalar(node))  # type: ignore[arg-type]
        text.place = f"{self._path}:{node.start_mark.line + 1}"
        return text

    def construct_sequence(self, node: yaml.SequenceNode, deep: bool = False) -> Any:
        for item in (item for item in node.value if isinstance(item, yaml.ScalarNode)):
            if not item.style and item.start_mark.line < item.end_mark.line:
                raise InputError(
                    f"{self._path}:{item.start_mark.line + 2}: this line runs on into the one "
                    "above; begin it with `- ` at the same depth, or put both in one pair of quotes"
                )
        return super().construct_sequence(node, deep)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                problem = f"{key.value} comes twice, and only the second would count"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def _yaml(path: Path) -> Any:
    try:
        return _Loader(path).get_single_data()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(
            f"{path}:{line}: bad YAML ({error.problem}); correct it, and quote each template"
        ) from error
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path}: not a YAML file of intents; check the path") from error
