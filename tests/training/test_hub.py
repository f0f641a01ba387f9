"""A folder from the hub, from audio with no transcripts to a file that stands alone."""

import json
import shutil
import subprocess
import sys

import jiwer
import numpy as np
import pytest

from tests.quant.files import decibels
from tests.support import DIGITS, ROOT, assert_one_error_line, export
from w2l.assets import asset
from w2l.errors import InputError
from w2l.model.hub import HubFolder
from w2l.runtime import Recognizer, read_audio
from w2l.runtime.alphabet import Alphabet
from w2l.runtime.decoding.greedy import greedy_text
from w2l.runtime.model.hearing import Windowed

onnxruntime = pytest.importorskip("onnxruntime")
LETTERS = ["<pad>", "<s>", "|", "T", "E", "O", "N", "'"]


def hub_folder(folder, tokens=LETTERS):
    folder.mkdir()
    shutil.copy(ROOT / "tests/quant/onnx/wav2vec2_dynamo.onnx", folder / "model.onnx")
    for name, content in {
        "vocab": {token: number for number, token in enumerate(tokens)},
        "config": {"pad_token_id": 0},
        "preprocessor_config": {"do_normalize": True, "sampling_rate": 16000},
    }.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


@pytest.mark.slow
def test_it_converts_with_no_transcripts_and_runs_without_tensorflow(cli, tmp_path):
    model, run = hub_folder(tmp_path / "hub"), tmp_path / "run"
    (tmp_path / "audio").mkdir()
    for path in sorted(asset("data/test").iterdir())[:10]:
        shutil.copy(path, tmp_path / "audio")
    data = "data=custom", f"data.train={tmp_path / 'audio'}"
    assert cli("train", f"init_from={model}", *data, f"run_dir={run}")[0] == 0
    report = export(run)
    assert report.model_labelled and report.scheme == "w8a8"

    samples = read_audio(sorted(asset("data/test").iterdir())[12])[0]
    samples = samples[: len(samples) // 320 * 320]
    normalised = (samples - samples.mean()) / samples.std()
    session, recognizer = onnxruntime.InferenceSession(model / "model.onnx"), Recognizer(run)
    expected = session.run(None, {"input_values": normalised[None]})[0][0]
    found = recognizer.logits(recognizer.features(samples, 16000))
    assert recognizer.alphabet.characters == " enot'"
    in_float = Recognizer(export(run, "export=float").file)
    expected = np.c_[expected[:, [2, 4, 6, 5, 3, 7]], expected[:, :2].max(axis=1)]
    assert decibels(expected, in_float.logits(in_float.features(samples, 16000))) > 50
    assert decibels(expected, found) > 12  # layer norms over 8 channels magnify all rounding

    code = "import sys, w2l.cli.main as m; m.main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", code, "transcribe", run, DIGITS, "--json"]
    result, modules = subprocess.check_output(command, text=True).splitlines()
    assert json.loads(result)["words"] and not {"tensorflow", "onnx"} & set(modules.split())


def test_a_folder_that_lacks_a_file_names_it(cli, tmp_path):
    (hub_folder(tmp_path / "hub") / "vocab.json").unlink()
    result = cli("train", f"init_from={tmp_path / 'hub'}", "quant=w8a8", f"run_dir={tmp_path}/r")
    assert_one_error_line(result, "no vocab.json")


def test_word_pieces_decode_greedily_and_other_decoders_say_that_they_cannot(tmp_path):
    pieces = ["<pad>", "▁the", "▁light", "s", "▁", "o", "n", "<unk>"]
    alphabet = HubFolder.read(hub_folder(tmp_path / "hub", pieces)).alphabet
    logits = np.eye(alphabet.classes)[[0, 0, 6, 1, 2, 3, 4, 5]]
    assert greedy_text(logits, alphabet) == "the lights on"
    with pytest.raises(InputError, match="word pieces"):
        alphabet.check_spells_letters("a search")


@pytest.mark.parametrize("live, hum", [(None, 0), (0.4, 0), (0.4, 2)])
def test_windows_lose_and_double_no_word(live, hum, corpora):
    """`english` can stream, so what it hears in one piece is the truth for its windows."""
    clips = sorted((corpora / "librispeech").rglob("*.flac"))[:8]
    samples, whole = np.hstack([read_audio(path)[0] for path in clips]), Recognizer("english")
    samples += hum * samples.std() * np.sin(2 * np.pi * 50 / 16000 * np.arange(len(samples)))
    windows, alphabet = Windowed(whole.network, 16000, live), Alphabet(whole.metadata.alphabet)
    parts = [windows.feed(part, False) for part in np.array_split(samples, 40)]
    found = greedy_text(np.concatenate([*parts, windows.feed(samples[:0], True)]), alphabet)
    expected = greedy_text(whole.logits(whole.features(samples, 16000)), alphabet)
    assert len(samples) > 50 * 16000 and abs(len(found.split()) - len(expected.split())) <= 3
    assert jiwer.cer(expected, found) < 0.05
