"""Which class is the blank, and what text each other one stands for."""

import json

import numpy as np
import pytest

from tests.quant.files import noise
from tests.readers.onnx_models import Model
from tests.support import assert_one_error_line
from w2l.model.hub import HubFolder
from w2l.runtime import Recognizer
from w2l.runtime.decoding.greedy import greedy_text

HELLO = ["<s>", "<pad>", "|", "H", "E", "L", "O"]
FOLDERS = {
    "fairseq's blank": (HELLO, {}, "H <pad> E L <pad> L <s> O", "hello"),
    "added letters": (
        ["<pad>", "|", "c", "a", "f"],
        {"added_tokens": {"é": 5}},
        "c a f é",
        "café",
    ),
    "both cases": (["<pad>", "|", "t", "T"], {}, "T t | t", "Tt t"),
    "Turkish": (["<pad>", "|", "I", "İ", "K"], {}, "K I | İ", "KI İ"),
    "Greek": (["<pad>", "|", "Ο", "Σ"], {}, "Σ Ο Σ", "ΣΟΣ"),  # noqa: RUF001
    "Maltese": (["<pad>", "|", "Ġ", "A"], {}, "A Ġ A", "aġa"),
    "noise": (["<pad>", "|", "a", "[noise]", "b"], {}, "a [noise] b", "ab"),
    "a named delimiter": (
        ["<pad>", "<space>", "a"],
        {"tokenizer_config": {"word_delimiter_token": "<space>"}},
        "a <space> a",
        "a a",
    ),
}


def folder_of(path, tokens, files):
    """Its model gives, as the logits of each frame, the first of that frame's 320 samples."""
    count, m = len(tokens) + len(files.get("added_tokens", ())), Model()
    x = m.Unsqueeze(m.input("x", [1, "time"]), [1])
    logits = m.Conv(x, np.eye(count, 320)[:, None], strides=[320])
    m.save(path / "model.onnx", m.Transpose(logits, perm=[0, 2, 1]))
    usual = {
        "vocab": {token: number for number, token in enumerate(tokens)},
        "config": {"pad_token_id": 0},
        "preprocessor_config": {"do_normalize": False},
    }
    for name, content in (usual | files).items():
        (path / f"{name}.json").write_text(json.dumps(content))
    return path


@pytest.mark.parametrize("name", FOLDERS)
def test_the_file_spells_as_the_tokenizer_does(name, cli, tmp_path):
    tokens, files, said, text = FOLDERS[name]
    assert cli("quantize", folder_of(tmp_path, tokens, files), "-o", tmp_path / "m.tflite")[0] == 0
    recognizer, known = Recognizer(tmp_path / "m.tflite"), [*tokens, *files.get("added_tokens", ())]
    frames = np.eye(320)[[known.index(token) for token in said.split()]]
    logits = recognizer.logits((frames + 0.1 * noise(*frames.shape)).astype(np.float32))
    assert greedy_text(logits, recognizer.alphabet) == text


def test_the_front_end_may_be_called_an_audio_processor(tmp_path):
    nested = {"processor_config": {"audio_processor": {"sampling_rate": 8000}}}
    assert HubFolder.read(folder_of(tmp_path, HELLO, nested)).features.sample_rate == 8000


@pytest.mark.parametrize("number", ["n/a", float("inf"), None])
def test_a_class_that_is_no_number_gets_one_line(number, cli, tmp_path):
    folder = folder_of(tmp_path, HELLO, {"vocab": {"<pad>": 0, "a": number}})
    assert_one_error_line(cli("quantize", folder, "-o", tmp_path / "m.tflite"), "JSON files")
