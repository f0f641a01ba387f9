"""What Hugging Face's JSON files say of a CTC model: its front end, and the text of each class."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from w2l.config import FeatureConfig
from w2l.errors import InputError
from w2l.files import read_bytes
from w2l.graph.draft import Draft
from w2l.graph.kinds import PRODUCTS
from w2l.graph.recording import Value
from w2l.graph.records import Graph, Op
from w2l.graph.simplifying import folded, rewritten
from w2l.model.front_ends import feature_config
from w2l.runtime.alphabet import ENGLISH, Alphabet

SAVE = "save the model's processor there too, with its save_pretrained"
SPECIAL = re.compile(r"<[^<>]+>|\[[^][]+\]")  # <s>, <unk>, [PAD], [noise]
UNLIKELY = 8.0  # how far below the blank a lone space lies, if the model has no class for it


def onnx_file_in(folder: Path) -> Path | None:
    return next(
        (x for x in (folder / "model.onnx", folder / "onnx/model.onnx") if x.exists()), None
    )


@dataclass(frozen=True)
class HubFolder:
    model: Path
    features: FeatureConfig
    texts: dict[int, str]  # by class. The others stand for no text.
    blank: int

    @classmethod
    def read(cls, folder: Path) -> "HubFolder":
        if not (model := onnx_file_in(folder)):
            raise InputError(f"{folder} has no model.onnx; export one with examples/hub_to_onnx.py")
        try:
            return cls(model, _features(folder), *_classes(folder))
        except InputError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
            raise InputError(f"{folder}: its JSON files are not a CTC model's; {SAVE}") from error

    @property
    def alphabet(self) -> Alphabet:
        """In w2l's usual order. A blank of its own follows, as in every run."""
        texts = [self.texts[number] for number in sorted(self.texts)]
        letters = sorted({" ", *(text for text in texts if len(text) == 1)}, key=_usual_place)
        plain = len(set(texts)) == len(texts) and set(texts) <= set(letters)
        return Alphabet("".join(letters), () if plain else (*texts, *[" "] * (" " not in texts)))

    def with_our_classes(self, graph: Graph) -> Graph:
        """In the order of `alphabet`. Our blank is the likeliest of the classes with no text."""
        (logits,), numbers = graph.outputs.values(), sorted(self.texts)
        if self.blank >= (count := logits.shape[-1]) or max(numbers) >= count:
            raise InputError(f"it has {count} classes, and its vocabulary more; {SAVE}")
        if not self.alphabet.pieces:
            numbers.sort(key=lambda number: _usual_place(self.texts[number]))
        silent = [number for number in range(count) if number not in self.texts]
        offsets = np.zeros(self.alphabet.blank + len(silent), np.float32)
        if len(numbers) < self.alphabet.blank:
            numbers.insert(self.alphabet.space, self.blank)
            offsets[self.alphabet.space] = -UNLIKELY

        def change(draft: Draft, op: Op, inputs: list[Value]) -> Value | None:
            if op.output is not logits:
                return None
            y = draft.add(_picked(draft, op, inputs, [*numbers, *silent]), offsets)
            spoken, rest = draft.split(y, 2, [len(numbers), len(silent)])
            return draft.joined([spoken, draft.reduced("max", rest, 2)], 2) if silent[1:] else y

        return folded(rewritten(graph, change))


def _usual_place(letter: str) -> tuple[int, str]:
    return ENGLISH.index(letter) if letter in ENGLISH else len(ENGLISH), letter


def _picked(draft: Draft, op: Op, inputs: list[Value], columns: list[int]) -> Value:
    """From the last layer's weights where it has some, which costs nothing."""
    if op.kind not in PRODUCTS or op.options.get("groups", 1) > 1:
        return draft.gathered(draft.op(op.kind, *inputs, **op.options), np.array(columns), 2)
    weights = {key: op.options[key][..., columns] for key in ("kernel", "gain", "bias")}
    return draft.op(op.kind, *inputs, **{**op.options, **weights})


def _json(folder: Path, name: str) -> Any:
    try:
        return json.loads(read_bytes(folder / name)) if (folder / name).exists() else {}
    except (ValueError, RecursionError) as error:
        raise InputError(f"{folder / name}: not valid JSON; copy it again") from error


def _features(folder: Path) -> FeatureConfig:
    processor = _json(folder, "processor_config.json")
    nested = processor.get("feature_extractor") or processor.get("audio_processor")
    if not (settings := nested or _json(folder, "preprocessor_config.json")):
        raise InputError(f"{folder} has no preprocessor_config.json; {SAVE}")
    kind = settings.get("feature_extractor_type") or settings.get("audio_processor_type") or ""
    rate = settings.get("sampling_rate", 16_000)
    if kind.startswith("Parakeet"):
        return feature_config(
            "nemo",
            sample_rate=rate,
            window_ms=1000 * settings.get("win_length", 400) / rate,
            hop_ms=1000 * settings.get("hop_length", 160) / rate,
            mel_bands=settings.get("feature_size", 80),
            fft_size=settings.get("n_fft", 512),
            emphasis=settings.get("preemphasis", 0.97) or 0.0,
        )
    if settings.get("feature_size", 1) != 1:
        raise InputError(
            f"{folder}: w2l does not have its front end, {kind}; quantize {folder / 'model.onnx'} "
            "on examples of its features"
        )
    normalise = "utterance" if settings.get("do_normalize", True) else "none"
    return feature_config("waveform", sample_rate=rate, normalise=normalise, style="wav2vec2")


def _vocabulary(folder: Path, settings: dict[str, Any]) -> dict[int, str]:
    tokenizer = _json(folder, "tokenizer.json")
    numbers = _json(folder, "vocab.json") or tokenizer.get("model", {}).get("vocab")
    if not numbers:
        raise InputError(f"{folder} has no vocab.json; {SAVE}")
    if isinstance(numbers, list):  # SentencePiece lists each piece with its score
        numbers = {piece: number for number, (piece, _) in enumerate(numbers)}
    if settings.get("target_lang") or any(isinstance(each, dict) for each in numbers.values()):
        numbers = numbers[settings.get("target_lang")]
    added = {number: text for text, number in _json(folder, "added_tokens.json").items()}
    added |= {each["id"]: each["content"] for each in tokenizer.get("added_tokens", [])}
    added |= {
        int(n): each["content"] for n, each in settings.get("added_tokens_decoder", {}).items()
    }
    return added | {int(number): text for text, number in numbers.items()}


def _classes(folder: Path) -> tuple[dict[int, str], int]:
    settings = _json(folder, "special_tokens_map.json") | _json(folder, "tokenizer_config.json")
    config, tokens = _json(folder, "config.json"), _vocabulary(folder, settings)

    def token(role: str, usual: str | None = None) -> str | None:
        given = settings.get(f"{role}_token", usual)
        return given["content"] if isinstance(given, dict) else given

    # The tokenizer drops its own padding token, whatever the model's config says.
    padding = [number for number, text in tokens.items() if text == token("pad", "<pad>")]
    if (blank := (*padding, config.get("pad_token_id"))[0]) is None:
        raise InputError(f"{folder}: no file gives pad_token_id, which is CTC's blank; {SAVE}")
    special, delimiter = (
        {token(role) for role in ("bos", "eos", "unk")},
        token("word_delimiter", "|"),
    )
    spoken = {
        number: text
        for number, text in tokens.items()
        if text == delimiter or not (number == blank or text in special or SPECIAL.fullmatch(text))
    }
    continues = any(text.startswith("##") for text in spoken.values())
    phonemes = "Phoneme" in settings.get("tokenizer_class", "")
    in_bytes = "ByteLevel" in json.dumps(_json(folder, "tokenizer.json").get("decoder"))
    # The small letters for these two depend on the language, and on the place in the word.
    letters = "".join(text for text in spoken.values() if text != delimiter)
    only_capitals = letters == letters.upper() and not {"İ", "Σ"} & set(letters)

    def spelt(text: str) -> str:
        if text == delimiter:
            return " "
        if continues:
            text = text[2:] if text.startswith("##") else f" {text}"
        text = text.replace("Ġ" if in_bytes else "▁", " ")
        return (text.lower() if only_capitals else text) + " " * phonemes

    return {number: spelt(text) for number, text in spoken.items()}, int(blank)
