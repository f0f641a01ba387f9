"""A manifest is understood or questioned, and the test split reaches training by no route."""

import json
import random
import shutil

import numpy as np
import pytest
import soundfile

from tests.corpus.test_reading import lay_out
from tests.support import DIGITS, DIGITS_TEXT, assert_one_error_line, run_config
from w2l.corpus.checking import Check, Rules, choose_alphabet
from w2l.corpus.reading import read_splits
from w2l.corpus.scoring import ranking_rate, score
from w2l.corpus.splitting import choose_splits
from w2l.errors import InputError
from w2l.runtime import read_audio
from w2l.runtime.alphabet import ENGLISH, Alphabet


@pytest.fixture
def manifest(tmp_path):
    shutil.copy(DIGITS, tmp_path / "a.opus")

    def write(text):
        (tmp_path / "m.csv").write_text(text, encoding="utf-8")
        return tmp_path / "m.csv"

    return write


@pytest.mark.parametrize(
    "columns, values",
    [
        ("start,stop", "0.5,1.5"),
        ("Begin (s),End (s)", "0.5,1.5"),
        ("start_ms,duration_ms", "500,1000"),
        ("from,to", "0:00.5,0:01.5"),
    ],
)
def test_other_names_for_times_are_used(manifest, columns, values):
    (found,) = read_splits(manifest(f"wav,{columns},text\na.opus,{values},x"))["all"].utterances
    assert (found.offset, found.duration) == (0.5, 1)


@pytest.mark.parametrize(
    "columns", ["start_frame,end_frame", "t0,t1", "start,length", "segStart,segEnd"]
)
def test_a_column_that_looks_like_a_time_is_named(manifest, columns):
    with pytest.raises(InputError, match="m.csv:2: the column .* not understood"):
        read_splits(manifest(f"wav,{columns},text\na.opus,1,2,x"))


def test_columns_that_only_resemble_times_are_left_alone(manifest):
    text = "path,text,gender,sample_rate,timestamp,up_votes\na.opus,x,1,16000,2020-01-02,2"
    assert len(read_splits(manifest(text))["all"].utterances) == 1


@pytest.mark.parametrize(
    "row", ["0,1400,five two one", "9,10,five", "0,1,...", "0,1,route 66", "0,1,b.wav"]
)
def test_evaluate_reports_what_check_does_and_gives_no_score(cli, manifest, row):
    path = manifest(f"path,start,end,text\na.opus,{row}")
    (problem,) = json.loads(cli("check", path, "--json")[1])["problems"]
    result = cli("evaluate", "an4", path)
    assert_one_error_line(result, problem)
    assert result[1] == ""


def test_a_duration_that_disagrees_with_the_audio_is_listed(cli, manifest):
    seconds = len(read_audio(DIGITS)[0]) / 16000
    rows = "".join(f"a.opus,five,{duration}\n" for duration in (seconds + 0.2, seconds - 0.6, 30))
    problems = json.loads(cli("check", manifest("path,text,duration\n" + rows), "--json")[1])[
        "problems"
    ]
    assert [problem.split(":")[1] for problem in problems] == ["3", "4"]


def test_text_files_and_tags_give_the_real_text(cli, manifest, tmp_path):
    (tmp_path / "a.txt").write_text(DIGITS_TEXT)
    path = manifest(f"path,text\na.opus,a.txt\na.opus,[noise] {DIGITS_TEXT} ++LIP-SMACK++ <unk>")
    assert json.loads(cli("evaluate", "an4", path, "--json")[1])["wer"] == 0
    assert json.loads(cli("check", path, "--json")[1])["tags"] == {
        "[noise]": 1,
        "++LIP-SMACK++": 1,
        "<unk>": 1,
    }


def test_a_sphinx_filler_is_no_word(cli, tmp_path):
    etc = {"a.fileids": "x", "a.transcription": "<s> A /UM/ </s> (x)", "a.filler": "/UM/ +UM+"}
    lay_out(tmp_path, {f"etc/{name}": text for name, text in etc.items()} | {"wav/x.wav": None})
    clips = Check(Rules(Alphabet(ENGLISH))).clips(read_splits(tmp_path)["all"], "")
    assert [clip.text for clip in clips] == ["a"]


@pytest.mark.parametrize(
    "folders", [("train", "test"), ("recordings", "more"), ("speaker1", "speaker2")]
)
def test_a_folders_name_is_no_transcript(tmp_path, folders):
    lay_out(tmp_path, {f"{folder}/a.wav": None for folder in folders})
    with pytest.raises(InputError, match="no transcripts"):
        read_splits(tmp_path)


def test_kaldi_segments_have_their_own_channel_and_may_overshoot(cli, tmp_path):
    samples = read_audio(DIGITS)[0]
    soundfile.write(tmp_path / "call.wav", np.stack([samples[::-1], samples], 1), 16000)
    segments = f"u call 0 -1.00 1\nv call 0 {len(samples) / 16000 + 0.4} 1"
    lay_out(
        tmp_path,
        {
            "wav.scp": "call call.wav",
            "segments": segments,
            "text": f"u {DIGITS_TEXT}\nv {DIGITS_TEXT}",
        },
    )
    found = json.loads(cli("evaluate", "an4", tmp_path, "--json")[1])
    assert (found["wer"], found["utterances"], found["problems"]) == (0, 2, [])


def test_a_recipe_resolves_from_the_working_folder(cli, tmp_path, monkeypatch):
    kaldi = {
        f"data/{s}/{n}": f"u {t}"
        for s in ("train", "test")
        for n, t in (("wav.scp", f"{s}.wav"), ("text", "a"))
    }
    nemo = {"lists/deep/m.json": '{"audio_filepath": "test.wav", "text": "a"}'}
    lay_out(tmp_path, kaldi | nemo | {"train.wav": None, "test.wav": None})
    monkeypatch.chdir(tmp_path)
    for data, splits in (
        ("data", ["test", "train"]),
        ("data/train", ["all"]),
        ("lists/deep/m.json", ["all"]),
    ):
        status, out, _ = cli("check", data, "--json")
        assert (status, sorted(json.loads(out)["splits"])) == (0, splits)


def test_common_voice_spontaneous_speech_is_read(tmp_path):
    header = "client_id\taudio_id\taudio_file\tduration_ms\tprompt\ttranscription\tsplit\n"
    rows = "u\t1\tx.mp3\t100\tWhy?\tyes\ttrain\nv\t2\ty.mp3\t100\tWhy?\tno\ttest"
    lay_out(
        tmp_path, {"ss-corpus-en.tsv": header + rows, "audios/x.mp3": None, "audios/y.mp3": None}
    )
    found = {split: m.utterances[0] for split, m in read_splits(tmp_path).items()}
    assert (found["train"].text, found["test"].audio) == ("yes", tmp_path / "audios/y.mp3")


def test_each_librispeech_test_set_gets_its_own_score_and_errors_are_shown(cli, tmp_path):
    for name, text in (("test-clean", DIGITS_TEXT), ("test-other", "five six one")):
        lay_out(tmp_path, {f"{name}/1/2/1-2.trans.txt": f"1-2-0 {text}"})
        shutil.copy(DIGITS, tmp_path / name / "1/2/1-2-0.opus")
    out = cli("evaluate", "an4", tmp_path, "--errors")[1]
    assert "test-clean: WER 0.00%" in out and "test-other: WER 33.33%" in out
    assert "said:  five SIX one\n  heard: five TWO one" in out
    found = json.loads(cli("evaluate", "an4", tmp_path, "--errors", "--json")[1])
    assert found["confusions"] == [{"said": "six", "heard": "two", "count": 1}]
    assert [clip["errors"] for clip in found["clips"]] == [1, 0]


@pytest.mark.parametrize("text", ["น้ำ", "ຄຳ", "می\u200cخواهم", "col·legi", "ශ්\u200dරී", "צה״ל"])
def test_spelling_survives(text):
    listed = choose_alphabet(" " + "".join(dict.fromkeys(text)))
    assert Alphabet.from_texts([text]).clean(text) == listed.clean(text + "!") == text
    assert not Alphabet.from_texts([text]).unknown(text)


def test_an_accent_for_an_apostrophe_and_a_decomposed_alphabet():
    assert Alphabet(ENGLISH).clean("don´t") == "don't"
    assert choose_alphabet(" cafee\u0301").characters == " cafeé"


def test_a_script_with_no_spaces_is_ranked_by_letters():
    for texts, heard, rate in ((["こんにちは"], ["こんばんは"], 0.4), (["hello"], ["hallo"], 1)):
        assert ranking_rate(score(texts, heard), texts) == rate


def test_a_valid_replacement_character_spoils_only_its_row(cli, manifest):
    found = json.loads(
        cli("check", manifest("path,text\na.opus,five\na.opus,f\ufffdve"), "--json")[1]
    )
    assert found["utterances"] == len(found["problems"]) == 1


def table(clips, up=""):
    return "path,text\n" + "".join(f"{up}{clip},a\n" for clip in clips)


def kaldi(folder, clips):
    lines = {"wav.scp": "{0} ../{0}\n", "text": "{0} a\n"}
    return {f"{folder}/{name}": "".join(map(line.format, clips)) for name, line in lines.items()}


def beside(folder, clips):
    return {f"{folder}/{c}": None for c in clips} | {f"{folder}/{c}.txt": "a" for c in clips}


# Each takes the other clips, the test clips, and the name of the test set.
LEAKY_LAYOUTS = [
    lambda rest, held, name: {"metadata.csv": table(rest), f"{name}.csv": table(held)},
    lambda rest, held, name: {"metadata.csv": table(rest + held), f"{name}.csv": table(held)},
    lambda rest, held, name: {"train.csv": table(rest + held, "./"), f"{name}.csv": table(held)},
    lambda rest, held, name: {
        "train.csv": table(rest),
        "dev.csv": table(held + rest[:1]),
        f"{name}.csv": table(held),
    },
    lambda rest, held, name: {f"{name}.csv": table(held), "dev.csv": table(rest)},
    lambda rest, held, name: {
        "manifest.csv": "path,text,split\n"
        + "".join(f"{c},a,{name * (c in held)}\n" for c in rest + held)
    },
    lambda rest, held, name: beside("recordings", rest) | beside(name, held),
    lambda rest, held, name: beside("train", rest) | beside(f"{name}/train", held),
    lambda rest, held, name: kaldi("train", rest + held[:1]) | kaldi(name, held),
    lambda rest, held, name: {
        f"{f}/metadata.csv": table(c, "../") for f, c in (("train", rest), (name, held))
    },
    lambda rest, held, name: {
        f"{f}/1.trans.txt": "".join(f"{x[:-4]} a\n" for x in c)
        for f, c in (("1", rest), (name, held))
    },
]


@pytest.mark.parametrize("layout", range(len(LEAKY_LAYOUTS)))
def test_the_test_split_reaches_training_by_no_route(tmp_path, layout):
    rng, served = random.Random(layout), 0
    for attempt in range(4):
        root, name = (
            tmp_path / str(attempt),
            rng.choice(["test", "Test", "eval", "test-clean", "testset"]),
        )
        rest, held = (
            [f"{kind}{n}.wav" for n in range(rng.randint(3, 6))] for kind in ("rest", "held")
        )
        files = LEAKY_LAYOUTS[layout](rest, held, name)
        lay_out(root, files | ({} if None in files.values() else dict.fromkeys(rest + held)))
        for keys in (["root"], ["train"], ["train", "dev"], ["root", "dev"], ["train", "test"]):
            try:
                splits = choose_splits(
                    run_config("data=custom", *(f"data.{key}={root}" for key in keys)).data
                )
            except InputError:
                continue
            served += 1
            seen = {u.audio.name for split in ("train", "dev") for u in splits[split].utterances}
            assert seen and seen <= set(rest)
            assert {u.audio.name for u in splits["test"].utterances} == set(held)
    assert served or layout == 4  # which has nothing to train on
