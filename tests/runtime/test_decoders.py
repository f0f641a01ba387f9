import gzip
import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from w2l.errors import InputError
from w2l.runtime import BeamSettings, Recognizer
from w2l.runtime.alphabet import ENGLISH, Alphabet
from w2l.runtime.decoding.arpa import read_arpa
from w2l.runtime.decoding.beam_search import BeamDecoder
from w2l.runtime.decoding.greedy import log_softmax
from w2l.runtime.decoding.lexicon import load_lexicon, read_word_list

ARPA = """Some tools put a note here.

\\data\\
ngram 1=6
ngram 2=2

\\1-grams:
-1.0\t</s>
-99\t<s>\t-0.5
-1.0\tALL\t-0.7
-1.0\tGood\t0
-1.0\tgoad\t0
-1.0\tB52\t0

\\2-grams:
-0.1\t<s> ALL
-0.1\tALL Good

\\end\\
"""


@pytest.fixture
def files(tmp_path):
    (tmp_path / "lm").write_text(ARPA)
    (tmp_path / "words").write_text("ALL\nGood\ngoad\n")
    return {"words": tmp_path / "words", "lm": tmp_path / "lm"}


def ideal(path, characters=ENGLISH):
    labels = [len(characters) if c == "-" else characters.index(c) for c in path]
    return 12 * np.eye(len(characters) + 1, dtype=np.float32)[labels]


def decode(decoder, logits, chunk=1000):
    for start in range(0, len(logits), chunk):
        decoder.feed(logits[start : start + chunk])
        decoder.words()
    return " ".join(spelling.word for spelling in decoder.words(final=True))


@pytest.mark.parametrize("used", [(), ("words",), ("lm",), ("words", "lm")])
@pytest.mark.parametrize("chunk", [1, 1000])
def test_every_decoder_reads_ideal_logits(files, used, chunk):
    recognizer = Recognizer("an4", **{name: files[name] for name in used})
    logits = ideal(" -aal-l  -go-odd-", recognizer.metadata.alphabet)
    assert decode(recognizer.decoder(), logits, chunk) == "all good"


def test_the_list_corrects_a_spelling_and_the_lm_settles_a_doubt(files):
    logits = (ideal("al-l go-od") + 1.05 * ideal("al-l go-ad")) / 2
    logits[0] = ideal("a")[0] / 2 + ideal("o")[0]
    assert decode(Recognizer("an4").decoder(), logits) == "oll goad"
    assert decode(Recognizer("an4", words=files["words"]).decoder(), logits) == "all goad"
    assert decode(Recognizer("an4", lm=files["lm"]).decoder(), logits) == "all good"


def test_the_search_recovers_after_words_that_are_not_listed(files):
    decoder = Recognizer("an4", words=files["words"], beam=BeamSettings(width=4)).decoder()
    assert decode(decoder, ideal("gox--zz-- al-l- al-l")).endswith("all all")


@pytest.mark.parametrize("seed", range(8))
def test_a_wide_search_finds_the_text_that_brute_force_does(tmp_path, seed):
    alphabet, words = Alphabet(" ab"), {"a", "ab", "bb"}
    (tmp_path / "words").write_text("\n".join(words))
    logits = 4 * np.random.default_rng(seed).normal(size=(6, 4)).astype(np.float32)
    chances, scores = {}, log_softmax(logits)
    for path in itertools.product(range(4), repeat=6):
        text = "".join(" ab"[label] for label, _ in itertools.groupby(path) if label != 3).split()
        if set(text) <= words:
            key = " ".join(text)
            chances[key] = chances.get(key, 0) + math.exp(scores[range(6), path].sum())
    lexicon = load_lexicon(alphabet, tmp_path / "words", None)
    found = decode(BeamDecoder(alphabet, lexicon, BeamSettings(999, word_bonus=0)), logits)
    # Merging keeps one text for each state, so a near tie may go either way.
    assert chances[found] > max(chances.values()) / 2


def test_scores_back_off_and_unspellable_words_are_reported(files):
    model = read_arpa(files["lm"])
    assert model.score(("all",), "good") == pytest.approx(-0.1 * math.log(10))
    assert model.score(("all",), "goad") == pytest.approx(-1.7 * math.log(10))
    assert load_lexicon(Alphabet(ENGLISH), None, files["lm"]).skipped == ("b52",)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\t", "  ").replace("\n", " \n\n").encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_lists_and_models_read_the_same_however_they_were_saved(files, tmp_path, save):
    readers = {"lm": read_arpa, "words": lambda path: read_word_list(path, Alphabet(ENGLISH))}
    for name, read in readers.items():
        (tmp_path / "other").write_bytes(save(files[name].read_text()))
        assert read(tmp_path / "other") == read(files[name])


@pytest.mark.parametrize(
    "name, text, message",
    [
        ("words", "yes\nroom 101\n", "words:2: .* no '0'"),
        ("words", "\n", "empty"),
        ("lm", "yes\n", "not an ARPA file"),
        ("lm", ARPA[:-30], "lm:"),
        ("lm", ARPA.replace("-1.0\tgoad", "nan\tgoad"), "lm:12: expected"),
        ("lm", ARPA.replace("1=6", "1=99999999999"), "prune"),
        ("lm", "mmap lm http", "binary"),
        ("lm", "a sentence\n", "w2l lm "),
    ],
)
def test_bad_lists_and_models_say_why(files, name, text, message):
    files[name].write_text(text)
    with pytest.raises(InputError, match=message):
        Recognizer("an4", **{name: files[name]})


@given(st.integers(0, len(ARPA)), st.integers(0, 12), st.text("\\-019. \t\nae<>=:", max_size=6))
def test_a_damaged_arpa_file_is_refused_or_gives_finite_scores(tmp_path, start, length, patch):
    (tmp_path / "lm").write_text(ARPA[:start] + patch + ARPA[start + length :])
    try:
        model = read_arpa(tmp_path / "lm")
    except InputError as error:
        assert "lm" in str(error) and "\n" not in str(error)
    else:
        assert all(math.isfinite(model.score(("all",), word)) for word in model.vocabulary)


def small_arpa(tmp_path, unigrams, bigram):
    lines = ["-99\t<s>\t-0.3", "-1\t</s>", *unigrams]
    head = f"\\data\\\nngram 1={len(lines)}\nngram 2=1\n\n\\1-grams:\n"
    text = head + "\n".join(lines) + f"\n\n\\2-grams:\n{bigram}\n\n\\end\\\n"
    (tmp_path / "m.arpa").write_text(text, encoding="utf-8")
    return tmp_path / "m.arpa"


def test_a_letter_that_never_leads_wins_over_its_alignments():
    logits = np.full((2, 29), -30, np.float32)
    logits[:, [1, 28]] = np.log([0.35, 0.65])
    assert (
        decode(Recognizer("an4", ["a"], beam=BeamSettings(word_bonus=0)).decoder(), logits) == "a"
    )


def test_an_unlisted_word_is_unk_as_a_context_too(tmp_path):
    path = small_arpa(tmp_path, ["-1\t<unk>\t-0.5", "-2\tyes\t0"], "-0.1\t<unk> yes")
    assert read_arpa(path).score(("what",), "yes") == pytest.approx(-0.1 * math.log(10))


def test_only_ascii_space_parts_the_fields(tmp_path):
    path = small_arpa(tmp_path, ["-1\tyes\t-0.2", "-2\tno\u00a0!\t-0.2"], "-0.5\t<s> yes")
    assert decode(Recognizer("an4", lm=path).decoder(), ideal("yes no")) == "yes no"


def test_spellings_of_one_word_add_up(tmp_path):
    unigrams = ["-1\t<unk>", "-1\tThe", "-1\tthe", "-1\tthe,", "-0.7\ttho"]
    path = small_arpa(tmp_path, unigrams, "-1\ttho </s>")
    assert read_arpa(path).score((), "the") == pytest.approx(math.log(0.3))
    assert decode(Recognizer("an4", lm=path).decoder(), (ideal("the") + ideal("tho")) / 2) == "the"


def test_the_sentence_end_and_the_word_bonus_count(tmp_path):
    doubt = (ideal("the") + 1.02 * ideal("tho")) / 2
    path = small_arpa(tmp_path, ["-1\t<unk>", "-1\tthe", "-1\ttho"], "-0.01\tthe </s>")
    assert decode(Recognizer("an4", lm=path).decoder(), doubt) == "the"
    faint = (ideal("a") + ideal("-")) / 2
    found = [Recognizer("an4", ["a"], beam=BeamSettings(word_bonus=b)).decoder() for b in (-2, 2)]
    assert [decode(decoder, faint) for decoder in found] == ["", "a"]


def test_a_phrase_in_a_word_list_points_to_phrases(caplog):
    assert Recognizer("an4", words=["enter nine"]).lexicon.words == ["enter", "nine"]
    assert "--phrases" in caplog.text


@pytest.mark.parametrize("lead, text", [(2.2, "the"), (2.4, "tho")])
def test_at_a_weight_of_one_a_tenfold_likelier_word_is_worth_ln_10(tmp_path, lead, text):
    path = small_arpa(tmp_path, ["-9\t<unk>", "-1\tthe", "-2\ttho"], "-9\t<unk> </s>")
    logits = 3 * np.maximum(ideal("the"), ideal("tho"))
    logits[2, ENGLISH.index("o")] += lead
    decoder = Recognizer("an4", lm=path, beam=BeamSettings(lm_weight=1)).decoder()
    assert decode(decoder, logits) == text
