import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import write_noise
from w2l.corpus.reading import pick_split, read_splits
from w2l.errors import InputError

ROWS = [("a.wav", "hello, world"), ("b.wav", "null"), ("c.wav", "nan")]
CLEAN = 'path,text\na.wav,"hello, world"\nb.wav,null\nc.wav,nan\n'


def lay_out(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            write_noise(root / name, 0.1, format="WAV")
        else:
            (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def read(path, root=None):
    manifest = pick_split(read_splits(path), "all")
    assert manifest.problems == [] and all(u.audio.is_file() for u in manifest.utterances)
    root = root or path.parent
    return [(u.audio.relative_to(root).as_posix(), u.text.strip()) for u in manifest.utterances]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode("utf-16"),
        "My recordings;;\n\nFile Name;Transcript;\na.wav;hello, world;\n;;\nb.wav;null;\nc.wav;nan",
        'sep=,\n"PATH", "Text"\n"a.wav", "hello, world"\n\n b.wav, null\nc.wav, nan\n\n',
        "sentence\tpath\nhello, world\ta.wav\nnull\tb.wav\nsentence\tpath\nnan\t.\\c.wav\n",
        'wav_filename,wav_filesize,transcript\na.wav,9,"hello, world"\nb.wav,9,null\nc.wav,9,nan\n',
        "".join(json.dumps({"Audio_Filepath": p, "text": t}) + ",\n\n" for p, t in ROWS),
    ],
)
def test_a_manifest_as_people_save_it_reads_like_the_clean_one(tmp_path, content):
    lay_out(tmp_path, {"m.csv": content, **dict.fromkeys(["a.wav", "b.wav", "c.wav"])})
    assert read(tmp_path / "m.csv") == ROWS


LAYOUTS = {
    "common voice": {
        "train.tsv": 'client_id\tpath\tsentence\nu\tx.mp3\t"Yes\nv\ty.mp3\tno" more\n',
        "clips/x.mp3": None,
        "clips/y.mp3": None,
    },
    "ljspeech": {
        "metadata.csv": 'x|"Yes|"Yes\ny|no" 1|no" more\n',
        "wavs/x.wav": None,
        "wavs/y.wav": None,
    },
    "librispeech": {
        "1/2/1-2.trans.txt": 'x "Yes\ny no" more\n',
        "1/2/x.flac": None,
        "1/2/y.flac": None,
    },
    "kaldi": {
        "wav.scp": "1 x.wav\n2 y.wav\n",
        "text": '1 "Yes\n2 no" more\n',
        "x.wav": None,
        "y.wav": None,
    },
    "text beside": {
        "x.wav": None,
        "x.txt": '"Yes\n',
        "y.wav": None,
        "y.txt": 'no"\nmore',
        "._x.wav": "?",
    },
    "word folders": {'"Yes/x.wav': None, 'no" more/y.wav': None, "_background_noise_/z.wav": None},
    "sphinx": {
        "etc/a_train.fileids": "s/x\ns/y\n",
        "etc/a_train.transcription": '<s> "Yes </s> (x)\nno" more (y)\n',
        "wav/s/x.wav": None,
        "wav/s/y.sph": None,
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_folder_layout_is_recognised(tmp_path, layout):
    lay_out(tmp_path, LAYOUTS[layout])
    found = [(path.split("/")[-1][0], text) for path, text in read(tmp_path, tmp_path)]
    assert found == [("x", '"Yes'), ("y", 'no" more')]


def test_offsets_and_speakers_come_from_nemo_and_kaldi(tmp_path):
    nemo = {"audio_filepath": "r.wav", "text": "a", "offset": 1.5, "duration": 2, "speaker": 7}
    kaldi = {"wav.scp": "r r.wav", "segments": "u r 1.5 3.5", "text": "u a", "utt2spk": "u 7"}
    lay_out(tmp_path, {"m.jsonl": json.dumps(nemo), **kaldi})
    for path in (tmp_path / "m.jsonl", tmp_path):
        (found,) = read_splits(path)["all"].utterances
        assert (found.audio.name, found.offset, found.duration, found.speaker) == (
            "r.wav",
            1.5,
            2,
            "7",
        )


def test_speech_commands_lists_give_the_splits(tmp_path):
    clips = dict.fromkeys(["go/a_nohash_0.wav", "no/b_nohash_0.wav", "no/c_nohash_1.wav"])
    lists = {"testing_list.txt": "no/b_nohash_0.wav", "validation_list.txt": "no/c_nohash_1.wav"}
    lay_out(tmp_path, clips | lists)
    speakers = {split: m.utterances[0].speaker for split, m in read_splits(tmp_path).items()}
    assert speakers == {"train": "a", "test": "b", "dev": "c"}


def test_a_kaldi_pipe_is_never_run(tmp_path):
    lay_out(tmp_path, {"wav.scp": f"u touch {tmp_path}/ran |\n", "text": "u a\n"})
    (problem,) = read_splits(tmp_path)["all"].problems
    assert "never runs" in problem and not (tmp_path / "ran").exists()


def test_every_bad_row_is_listed_and_a_stray_quote_swallows_nothing(tmp_path):
    lay_out(tmp_path, {"m.csv": 'path,text\na.wav,one, two\n,x\nb.wav,"open\nc.wav\nd.wav,shut"\n'})
    manifest = read_splits(tmp_path / "m.csv")["all"]
    assert [problem.split(":")[1] for problem in manifest.problems] == ["2", "3", "5"]
    assert [utterance.text for utterance in manifest.utterances] == ['"open', 'shut"']


@pytest.mark.parametrize(
    "content, cause",
    [
        ("path,text\na.wav,café\n".encode("cp1252"), "m.csv:2: not UTF-8"),
        ("a.wav,hello\n", "no header row"),
        ("path,text\na.wav," + "a" * 200_000, "m.csv:2: the line is longer"),
        ("", "empty"),
    ],
)
def test_what_cannot_be_read_names_the_cause(tmp_path, content, cause):
    lay_out(tmp_path, {"m.csv": content})
    with pytest.raises(InputError, match=cause):
        read_splits(tmp_path / "m.csv")


@given(
    st.lists(st.text("ab ,;|\t\"'é#=\n", min_size=1, max_size=12), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_a_csv_writer_wrote_is_read_back(tmp_path, texts, delimiter, quoting):
    buffer = io.StringIO()
    rows = [("path", "text"), *((f"{i}.wav", text) for i, text in enumerate(texts))]
    csv.writer(buffer, delimiter=delimiter, quoting=quoting).writerows(rows)
    lay_out(tmp_path, {"m.csv": buffer.getvalue()})
    manifest = read_splits(tmp_path / "m.csv")["all"]
    assert [u.text.strip() for u in manifest.utterances] == [text.strip() for text in texts]


@given(
    st.sampled_from(["path,text\n", "{}\n", "a|b\n", ""]),
    st.text('a.wv{}[]":,|\t\n\r\\0-', max_size=60),
)
def test_no_text_ends_in_a_traceback(tmp_path, head, body):
    lay_out(tmp_path, {"m.txt": head + body})
    try:
        manifest = read_splits(tmp_path / "m.txt")["all"]
    except InputError as error:
        assert "m.txt" in str(error)
    else:
        assert all("m.txt:" in problem for problem in manifest.problems)


def test_the_real_corpora_have_their_published_sizes(corpora):
    sizes = {split: len(m.utterances) for split, m in read_splits(corpora / "an4").items()}
    assert sizes == {"train": 948, "test": 130}
    assert len(pick_split(read_splits(corpora / "librispeech"), "all").utterances) == 88
