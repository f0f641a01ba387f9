"""What could be read in two ways is read rightly, or stops the reading."""

import gzip
import json

import pytest

from tests.support import assert_one_error_line, write_noise
from w2l.corpus.reading import read_splits


@pytest.fixture
def check(cli, tmp_path):
    for name in "01":
        write_noise(tmp_path / f"{name}.wav", 3.7)

    def run(text, *flags):
        (tmp_path / "m.txt").write_text(text)
        return cli("check", tmp_path / "m.txt", *flags)

    return run


@pytest.mark.parametrize(
    "text, cause",
    [
        ("0.wav|seven two|ann", "path|text|speaker"),
        ("path,label,utterance\n1.wav,positive,yes", "name that one text"),
        ("path,words,said\n1.wav,4,what time is it", "name that one text"),
        ("path,sentence,transcript\n1.wav,go left,go um left", "name that one text"),
        ("path,text,segment_start\n1.wav,go,2.6000000000000005", "segment_start"),
        ("path,text,start_timecode\n1.wav,go,00:00:02;15.000", "start_timecode"),
        ('{"path": "1.wav", "text": "go", "timestamp": [2.6, 3.5]}', "timestamp"),
    ],
)
def test_a_column_that_could_be_the_text_or_a_time_stops_the_reading(check, text, cause):
    assert_one_error_line(check(text), cause)


@pytest.mark.parametrize(
    "text",
    [
        "0|Go 2 left|go two left\n1|go|go",
        "path,label,text,utterance\n1.wav,positive,go,yes",
        "path,sentence_id,sentence,sentence_domain,utterance\n1.wav,a1,go,food,u_1",
        "path,raw_transcription,transcription,timestamp\n1.wav,Go 2,go,2026-01-02 10:30",
    ],
)
def test_columns_that_cannot_be_either_pass(check, text, tmp_path):
    assert check(text)[0] == 0
    assert read_splits(tmp_path / "m.txt")["all"].utterances[-1].text == "go"


@pytest.mark.parametrize(
    "text, cause",
    [
        ('path,text,start_ms\n0.wav,go,0\n1.wav,go,"2,600"', "whole milliseconds"),
        ("path,text,start_ms\n0.wav,go,0\n1.wav,go,2.600", "whole milliseconds"),
        ("path,text,split\n0.wav,go,train\n1.wav,go,", "in no split"),
        ("path,text,subset\n0.wav,go,train\n1.wav,go,extra", "in no split"),
        ("path,text,duration\n0.wav,go,3.7\n1.wav,go,2", "lasts 3.7 s"),
    ],
)
def test_a_doubtful_row_is_left_out_and_named(check, text, cause):
    found = json.loads(check(text, "--json")[1])
    assert found["utterances"] == 1 and ":3: " in found["problems"][0]
    assert cause in found["problems"][0]


@pytest.mark.parametrize("phones, letters", [("Sab sab", " Sabs"), ("pʰal phal", " ahlpʰ")])
def test_phones_are_kept_if_listed_and_their_merge_is_reported(check, phones, letters):
    from tests.support import run_config

    assert "list the alphabet" in check(f"path,text\n0.wav,{phones}", "--alphabet", "auto")[2]
    assert check(f"path,text\n0.wav,{phones}", "--alphabet", letters)[::2] == (0, "")
    assert run_config(f"data.alphabet='{letters}'").data.alphabet == letters


def test_a_language_model_takes_transcripts_and_never_its_own_input(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (text := tmp_path / "corpus.lm").write_text("go left\n")
    assert_one_error_line(cli("lm", "corpus.lm", text), "a new file")
    assert text.read_text() == "go left\n" and cli("lm", "demo/test.jsonl", "m.arpa")[0] == 0
    model = (tmp_path / "m.arpa").read_text()
    assert "seven" in model and "opus" not in model
    assert_one_error_line(cli("lm", "m.arpa", "n.arpa"), "a language model already")
    packed = gzip.compress(model.encode())
    (tmp_path / "m.arpa.gz").write_bytes(packed[:-8] + bytes(4) + packed[-4:])
    assert_one_error_line(cli("transcribe", "an4", "a.wav", "--lm", "m.arpa.gz"), "damaged")
