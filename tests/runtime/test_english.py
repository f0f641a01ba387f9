import json

import numpy as np
import pytest

from tests.support import SENTENCE
from w2l.assets import asset
from w2l.corpus.reading import pick_split, read_splits
from w2l.corpus.scoring import evaluate
from w2l.corpus.splitting import spread
from w2l.export.golden import golden_vectors
from w2l.runtime import Recognizer
from w2l.runtime.model.file import SHIPPED_MODELS


def test_it_transcribes_a_sentence_with_the_settings_that_it_carries(cli):
    recognizer = Recognizer("english")
    assert recognizer.metadata.scheme == "u8" and recognizer.network.initial_state
    assert recognizer.beam != Recognizer("an4").beam and len(recognizer.file.content) < 5_900_000
    text = cli("transcribe", "english", SENTENCE, "--lm", "english")[1]
    assert "quick brown fox" in text and "over the lazy dog" in text


def test_the_language_model_mends_many_errors_on_read_speech(corpora):
    clips = spread(pick_split(read_splits(corpora / "librispeech"), "all"), 15)
    greedy, searched = (
        evaluate(Recognizer("english", lm=lm), clips)[0].wer for lm in (None, "english")
    )
    assert searched < 0.75 * greedy < 0.35


@pytest.mark.parametrize("name", SHIPPED_MODELS)
def test_each_shipped_model_has_its_golden_vectors(name):
    kept = json.loads(asset(f"models/{name}.golden.json").read_text())
    found = json.loads(golden_vectors(Recognizer(name), "data/test/espeak-max-02.opus"))
    assert kept["text"] == found["text"] != ""
    assert np.abs(np.subtract(kept["output_codes"], found["output_codes"])).mean() < 0.5


@pytest.mark.parametrize("name", ["an4", "english"])
def test_faint_hiss_gives_no_text(name):
    hiss = np.random.default_rng(0).normal(0, 1e-3, 160_000)
    assert Recognizer(name).transcribe(hiss, 16000).text == ""


@pytest.mark.parametrize("name", ["an4", pytest.param("english", marks=pytest.mark.slow)])
def test_one_command_with_no_corpus_gives_the_int8_form(cli, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    status, out, _ = cli(
        "export", f"shipped={name}", "export=int8_stream", "export.chunk_frames=8", "max_clips=2"
    )
    assert status == 0 and "(100%)" in out
    ours, shipped = Recognizer(f"{name}_export/int8_stream.tflite"), Recognizer(name)
    assert (ours.metadata.scheme, ours.beam) == ("int8", shipped.beam)
    assert all(-1 not in tensor["shape_signature"] for tensor in ours.network.runner.inputs)
    features = np.random.default_rng(0).normal(size=(300, 40))
    assert np.corrcoef(ours.logits(features).ravel(), shipped.logits(features).ravel())[0, 1] > 0.98
