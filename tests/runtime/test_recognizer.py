import numpy as np
import pytest
import soundfile
import soxr

from tests.support import DIGITS, DIGITS_TEXT, run_examples
from w2l.corpus.reading import read_splits
from w2l.corpus.scoring import evaluate
from w2l.errors import InputError
from w2l.runtime import Recognizer, read_audio


@pytest.fixture(scope="module")
def whole():
    return Recognizer("an4")


def chunks(samples, size):
    sizes = (
        np.random.default_rng(0).integers(0, 3000, 200) if size is None else [size] * len(samples)
    )
    return np.split(samples, [cut for cut in np.cumsum(sizes) if cut < len(samples)])


@pytest.mark.parametrize("model", ["an4", "an4_stream"])
@pytest.mark.parametrize("size, rate", [(1, 16000), (160, 16000), (161, 44100), (None, 8000)])
def test_chunks_of_any_size_give_the_offline_logits(whole, model, size, rate):
    samples = soxr.resample(*read_audio(DIGITS), rate)
    stream = Recognizer(model).stream(rate)
    logits = [stream.feed(chunk) for chunk in chunks(samples, size)] + [stream.flush()]
    assert np.array_equal(np.concatenate(logits), whole.logits(whole.features(samples, rate)))
    assert stream.finish() == whole.transcribe(samples, rate)


def test_windows_of_long_audio_give_the_logits_of_one_pass(whole):
    features = np.random.default_rng(0).normal(size=(7001, 40)).astype(np.float32)
    (one_pass,) = whole.network.runner([whole.network.quantize(features)[None, None]])
    assert np.array_equal(whole.logits(features), whole.network.dequantize(one_pass[0, 0]))


def test_streams_of_one_recogniser_do_not_share_state():
    recognizer, samples = Recognizer("an4_stream"), read_audio(DIGITS)[0]
    one, other = recognizer.stream(16000), recognizer.stream(16000)
    for chunk in chunks(samples, 4000):
        one.feed(chunk)
        other.feed(chunk[::-1])
    assert one.finish() == recognizer.transcribe(samples, 16000)
    with pytest.raises(InputError, match="finished"):
        one.feed(samples)


@pytest.mark.parametrize(
    "name, rate, channels, subtype",
    [
        ("a.wav", 44100, 2, "PCM_16"),
        ("a.flac", 48000, 1, "PCM_16"),
        ("a.wav", 16000, 1, "PCM_24"),
        ("a.wav", 22050, 1, "FLOAT"),
        ("a.mp3", 44100, 1, "MPEG_LAYER_III"),
        ("a.ogg", 48000, 1, "OPUS"),
        ("a.nist", 16000, 1, "PCM_16"),
    ],
)
def test_every_encoding_gives_the_same_transcript(whole, tmp_path, name, rate, channels, subtype):
    samples = soxr.resample(*read_audio(DIGITS), rate)
    soundfile.write(tmp_path / name, np.tile(samples[:, None], channels), rate, subtype)
    assert whole.transcribe_file(tmp_path / name).text == DIGITS_TEXT


@pytest.mark.parametrize("samples", [np.zeros(32000), np.full(399, 0.1), np.zeros(0)])
def test_silence_and_less_than_a_window_give_no_text(whole, samples):
    assert whole.transcribe(samples, 16000).text == ""
    assert np.isfinite(whole.logits(whole.features(samples, 16000))).all()


def test_word_times_follow_the_audio(whole):
    samples, rate = read_audio(DIGITS)
    words = whole.transcribe(np.pad(samples, 3 * rate), rate).words
    assert len(words) == len(DIGITS_TEXT.split())
    assert words[0].start == pytest.approx(3.1, abs=0.25)
    assert words[-1].end == pytest.approx(2.9 + len(samples) / rate, abs=0.25)
    assert all(a.start < a.end <= b.start for a, b in zip(words, words[1:], strict=False))
    assert all(0.5 < word.confidence <= 1 for word in words)


def test_the_shipped_model_keeps_its_published_scores(whole, corpora):
    test = read_splits(corpora / "an4")["test"]
    assert evaluate(whole, test)[0].wer <= 0.056
    assert evaluate(Recognizer("an4", lm=corpora / "an4/etc/an4.lm"), test)[0].wer <= 0.046


def test_the_example_in_the_docs_runs():
    assert run_examples("devices.md")["text"] == DIGITS_TEXT
