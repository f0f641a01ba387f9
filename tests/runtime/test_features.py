import librosa
import numpy as np
import pytest

from examples import stock_wav2letter as arm
from tests.support import SENTENCE, run_config
from w2l.model.front_ends import build_front_end
from w2l.runtime import read_audio
from w2l.runtime.audio.features import FeatureStream


@pytest.mark.parametrize("kind", ["log_mel", "mfcc"])
def test_the_front_end_matches_librosa(kind):
    samples, rate = read_audio(SENTENCE)
    ours = FeatureStream(build_front_end(run_config(f"features={kind}").features), rate).feed(
        samples
    )
    # librosa centres the 400-sample window in the 512-sample frame.
    mel = librosa.feature.melspectrogram(
        y=np.pad(samples, 56), sr=rate, n_fft=512, win_length=400, hop_length=160, center=False,
        n_mels=40, fmin=20, fmax=7600, norm=None,
    )  # fmt: skip
    expected = np.log(mel + 1e-7)
    if kind == "mfcc":
        expected = librosa.feature.mfcc(S=expected, n_mfcc=13)
    np.testing.assert_allclose(ours, expected.T, atol=2e-3)


def test_a_tone_above_the_band_does_not_alias():
    front_end = build_front_end(run_config().features)

    def level(hertz):
        tone = np.sin(2 * np.pi * hertz * np.arange(48000) / 48000)
        return FeatureStream(front_end, 48000).feed(tone, last=True)[5:-5].max()

    assert level(6000) - level(10_000) > np.log(1e8)


def librosa_front_end(samples, *overrides):
    front_end = build_front_end(run_config(*overrides).features)
    stream = FeatureStream(front_end, 16000)
    return np.concatenate([stream.feed(samples[:777]), stream.feed(samples[777:], last=True)])


@pytest.mark.parametrize("length", [1500, 16001, None])
def test_librosa_mfcc_is_what_arms_wav2letter_computes(length):
    samples = read_audio(SENTENCE)[0][4000:][:length]
    found = librosa_front_end(samples, "features=librosa_mfcc")
    np.testing.assert_allclose(found, arm.features(samples), atol=2e-4)


@pytest.mark.parametrize(
    "overrides, options",
    [
        ("", {}),
        ("framing=uncentred window_ms=25", {"center": False, "win_length": 400}),
        ("mel_scale=htk mel_bands=30 equal_area=false", {"htk": True, "n_mels": 30, "norm": None}),
        (
            "lowest_hz=300 highest_share=0.5 fft_size=1024",
            {"fmin": 300, "fmax": 4000, "n_fft": 1024},
        ),
    ],
)
def test_each_of_librosas_mel_conventions_is_a_setting(overrides, options):
    samples = read_audio(SENTENCE)[0]
    defaults = {"sr": 16000, "n_fft": 512, "win_length": 512, "hop_length": 160}
    mel = librosa.feature.melspectrogram(y=samples, **defaults | options)
    settings = ["features=librosa_mel", *(f"features.{each}" for each in overrides.split())]
    np.testing.assert_allclose(
        librosa_front_end(samples, *settings), librosa.power_to_db(mel).T, atol=0.02
    )


def test_deltas_of_another_width_normalised_feature_by_feature():
    samples = read_audio(SENTENCE)[0]
    m = librosa.feature.mfcc(y=samples, sr=16000, n_mfcc=13, n_fft=512, hop_length=160)
    both = np.concatenate([m, librosa.feature.delta(m, width=5)]).T
    settings = [
        "features.deltas=1",
        "features.delta_width=5",
        "features.normalise=utterance_by_feature",
    ]
    found = librosa_front_end(samples, "features=librosa_mfcc", *settings)
    np.testing.assert_allclose(found, (both - both.mean(0)) / both.std(0), atol=1e-3)
