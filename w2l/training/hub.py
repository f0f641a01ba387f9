"""What Hugging Face's JSON files say of a CTC model: its front end, and the text of each class."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from w2l.config import FeatureConfig
from w2l.errors import InputError
from w2l.files import read_bytes
from w2l.model.front_ends import feature_config
from w2l.quant.conversion.graph import Graph, make
from w2l.quant.conversion.placing import is_product
from w2l.quant.layers.dense import QuantDense
from w2l.runtime.alphabet import ENGLISH, Alphabet

SAVE = "save the model's processor there too, as examples/hub_to_onnx.py does"
SPECIAL = re.compile(r"<[^<>]+>|\[[^][]+\]")  # <s>, <unk>, [PAD]
UNLIKELY = 8.0  # how far below the blank a lone space lies, if the model has no class for it


@dataclass(frozen=True)
class HubFolder:
    model: Path
    features: FeatureConfig
    texts: dict[int, str]  # by class. Special tokens, which stand for no text, are left out.
    blank: int

    @classmethod
    def read(cls, folder: Path) -> "HubFolder":
        models = [
            path for path in (folder / "model.onnx", folder / "onnx/model.onnx") if path.exists()
        ]
        if not models:
            raise InputError(f"{folder} has no model.onnx; export one with examples/hub_to_onnx.py")
        try:
            return cls(models[0], _features(folder), *_classes(folder))
        except (AttributeError, LookupError, TypeError) as error:
            raise InputError(f"{folder}: its JSON files are not a CTC model's; {SAVE}") from error

    @property
    def alphabet(self) -> Alphabet:
        """In w2l's usual order. A blank of its own follows, as in every run."""
        texts = [self.texts[number] for number in sorted(self.texts)]
        letters = sorted({" ", *(text for text in texts if len(text) == 1)}, key=_usual_place)
        plain = len(set(texts)) == len(texts) and set(texts) <= set(letters)
        return Alphabet("".join(letters), () if plain else (*texts, *[" "] * (" " not in texts)))

    def with_our_classes(self, graph: Graph) -> Graph:
        """The last layer's columns, picked and put in the order of `alphabet`."""
        last, numbers = graph.outputs, sorted(self.texts)
        if max(*numbers, self.blank) >= (count := last.shape[-1]):
            raise InputError(f"it has {count} classes, and its vocabulary more; {SAVE}")
        if not self.alphabet.pieces:
            numbers.sort(key=lambda number: _usual_place(self.texts[number]))
        offsets = np.zeros(self.alphabet.classes, np.float32)
        if len(numbers) < self.alphabet.blank:
            numbers.insert(self.alphabet.space, self.blank)
            offsets[self.alphabet.space] = -UNLIKELY
        return Graph(graph.inputs, _picked(last, [*numbers, self.blank], offsets))


def _usual_place(letter: str) -> tuple[int, str]:
    return ENGLISH.index(letter) if letter in ENGLISH else len(ENGLISH), letter


def _picked(last: Any, columns: Sequence[int], offsets: np.ndarray) -> Any:
    if not is_product(last) or {"groups", "depthwise", "activation"} & last.options.keys():
        same = {"kernel": np.eye(last.shape[-1], dtype=np.float32)}
        same["bias"] = np.zeros(last.shape[-1], np.float32)
        last = make(QuantDense, "classes", last, weights=same, units=last.shape[-1])
        last = last.but(in_float=True)
    kernel, bias = last.weights["kernel"][:, columns], last.weights["bias"][columns] + offsets
    size = {"units" if last.op is QuantDense else "filters": len(columns), "use_bias": True}
    return last.but(
        shape=(*last.shape[:-1], len(columns)),
        options=last.options | size,
        weights={"kernel": kernel, "bias": bias},
    )


def _json(folder: Path, name: str) -> Any:
    try:
        return json.loads(read_bytes(folder / name)) if (folder / name).exists() else {}
    except (ValueError, RecursionError) as error:
        raise InputError(f"{folder / name}: not valid JSON; copy it again") from error


def _features(folder: Path) -> FeatureConfig:
    nested = _json(folder, "processor_config.json").get("feature_extractor")
    if not (settings := nested or _json(folder, "preprocessor_config.json")):
        raise InputError(f"{folder} has no preprocessor_config.json; {SAVE}")
    if settings.get("feature_size", 1) != 1:
        raise InputError(
            f"{folder}: its front end, {settings.get('feature_extractor_type')}, is no raw "
            f"waveform; pass init_from={folder / 'model.onnx'} with features= and data.alphabet="
        )
    normalise = "utterance" if settings.get("do_normalize", True) else "none"
    rate = settings.get("sampling_rate", 16_000)
    return feature_config("waveform", sample_rate=rate, normalise=normalise)


def _classes(folder: Path) -> tuple[dict[int, str], int]:
    settings = _json(folder, "special_tokens_map.json") | _json(folder, "tokenizer_config.json")
    numbers = _json(folder, "vocab.json")
    numbers = numbers or _json(folder, "tokenizer.json").get("model", {}).get("vocab")
    if not numbers:
        raise InputError(f"{folder} has no vocab.json; {SAVE}")
    if isinstance(numbers, list):  # SentencePiece lists each piece with its score
        numbers = {piece: number for number, (piece, _) in enumerate(numbers)}
    if settings.get("target_lang") or any(isinstance(each, dict) for each in numbers.values()):
        numbers = numbers[settings.get("target_lang")]

    def token(role: str, usual: str | None = None) -> str | None:
        given = settings.get(f"{role}_token", usual)
        return given["content"] if isinstance(given, dict) else given

    # The tokenizer drops its own padding token, whatever the model's config says.
    padding = (numbers | _json(folder, "added_tokens.json")).get(token("pad"))
    blank = _json(folder, "config.json").get("pad_token_id") if padding is None else padding
    if blank is None:
        raise InputError(f"{folder}: no file gives pad_token_id, which is CTC's blank; {SAVE}")
    special = {token(role) for role in ("bos", "eos", "unk")}
    spoken = {n: t for t, n in numbers.items() if n != blank and t not in special}
    spoken = {number: text for number, text in spoken.items() if not SPECIAL.fullmatch(text)}
    continues = any(text.startswith("##") for text in spoken.values())
    phonemes = "Phoneme" in settings.get("tokenizer_class", "")

    def spelt(text: str) -> str:
        if text == token("word_delimiter", "|"):
            return " "
        if continues:
            text = text[2:] if text.startswith("##") else f" {text}"
        return re.sub("[▁Ġ]", " ", text).replace("İ", "i").lower() + " " * phonemes

    return {int(number): spelt(text) for number, text in spoken.items()}, int(blank)
