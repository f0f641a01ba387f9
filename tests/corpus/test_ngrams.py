import json
import lzma
import math
import random

import kenlm
import pytest

from tests.support import DIGITS, DIGITS_TEXT, assert_one_error_line
from w2l.runtime.decoding.arpa import END, START, read_arpa


def sentences(count, seed):
    """Each word depends on the one before, with a long tail of rare ones."""
    rng = random.Random(seed)
    words = ["".join("abcdefghij"[int(digit)] for digit in str(n)) for n in range(400)]
    for _ in range(count):
        numbers = [rng.randrange(9)]
        for _ in range(rng.randrange(1, 9)):
            numbers.append((3 * numbers[-1] + int(rng.paretovariate(0.8))) % 400)
        yield " ".join(words[number] for number in numbers)


def build(cli, tmp_path, count, *options):
    (tmp_path / "text").write_text("\n".join(sentences(count, 0)))
    status, out, _ = cli("lm", tmp_path / "text", tmp_path / "m.arpa", "--json", *options)
    assert status == 0
    return read_arpa(tmp_path / "m.arpa"), json.loads(out)["ngrams"]


def perplexity(model, texts):
    scores = []
    for text in texts:
        context = (START,)
        for word in [*text.split(), END]:
            scores.append(model.score(context, word))
            context = model.extend(context, word)
    return math.exp(-sum(scores) / len(scores))


@pytest.mark.parametrize(
    "count, options",
    [(1, []), (10, []), (3000, ["--order=4"]), (3000, ["--max-ngrams=900", "--max-words=150"])],
)
def test_it_sums_to_one_and_kenlm_agrees_on_perplexity(cli, tmp_path, count, options):
    model, counts = build(cli, tmp_path, count, *options)
    assert sum(counts) <= (900 if len(options) == 2 else 10**5)
    words = [*model.vocabulary, END, "<unk>"]
    for context in random.Random(0).choices(
        [key for key in model.ngrams if len(key) < model.order], k=30
    ):
        assert sum(math.exp(model.score(context, word)) for word in words) == pytest.approx(
            1, abs=1e-3
        )
    peer = kenlm.Model(str(tmp_path / "m.arpa"))
    for text in sentences(20, 1):
        assert perplexity(model, [text]) == pytest.approx(peer.perplexity(text), rel=1e-4)


def test_context_helps_on_new_text_and_pruning_keeps_most_of_that(cli, tmp_path):
    texts = list(sentences(300, 1))
    few, pruned, whole = (
        perplexity(build(cli, tmp_path, 3000, f"--max-ngrams={n}")[0], texts)
        for n in (420, 2000, 10**5)
    )
    assert few > 3 * pruned and pruned < 1.3 * whole


def test_a_model_of_a_few_lines_serves_the_search(cli, tmp_path):
    (tmp_path / "t.xz").write_bytes(lzma.compress(b"Five, TWO, one!\r\nfive nine\r\n"))
    assert cli("lm", tmp_path / "t.xz", tmp_path / "m.arpa.gz")[0] == 0
    assert cli("transcribe", "an4", DIGITS, "--lm", tmp_path / "m.arpa.gz")[1] == DIGITS_TEXT + "\n"
    assert_one_error_line(cli("lm", tmp_path / "m.arpa.gz", tmp_path / "t.xz"), "NAME.arpa")
