"""The front end's tables, which librosa builds once and the model file then carries."""

import dataclasses
import warnings
from collections.abc import Iterable
from typing import Any

import librosa
import numpy as np
import scipy.fft
import scipy.signal
import yaml

from w2l.assets import asset
from w2l.config import FeatureConfig
from w2l.errors import InputError
from w2l.runtime.audio.features import Frames, FrontEnd, MelBand
from w2l.schema import did_you_mean, parse

DEVIATION_TERMS = {"librosa": (), "wav2vec2": (0.0, 1e-7, 0.0), "nemo": (1.0, 0.0, 1e-5)}


def _mel_range(config: FeatureConfig) -> dict[str, Any]:
    highest = config.highest_share * config.sample_rate / 2
    return {"fmin": config.lowest_hz, "fmax": highest, "htk": config.mel_scale == "htk"}


def _hop(config: FeatureConfig) -> int:
    return round(config.hop_ms * config.sample_rate / 1000)


def band_centres_hz(config: FeatureConfig) -> Frames:
    if config.waveform:
        return np.zeros(_hop(config), np.float32)
    return librosa.mel_frequencies(config.mel_bands + 2, **_mel_range(config))[1:-1]


def build_front_end(config: FeatureConfig) -> FrontEnd:
    """A front end with no statistics of a corpus yet."""
    terms, nemo = DEVIATION_TERMS[config.style], config.style == "nemo"
    if config.waveform:
        hop, groups = _hop(config), int(config.normalise.startswith("utterance"))
        ones, zeros = (1.0,) * hop, (0.0,) * hop
        plain = FrontEnd(
            config.sample_rate, hop, hop, ones, (), 1.0, (), zeros, ones, waveform=True
        )
        return dataclasses.replace(
            plain, utterance_groups=groups, deviation_terms=terms if groups else ()
        )
    length = round(config.window_ms * config.sample_rate / 1000)
    fft_size = config.fft_size or 1 << (length - 1).bit_length()
    if fft_size < length:
        raise InputError(f"features.fft_size is below the window's {length} samples; raise it")
    window = librosa.filters.get_window("hann", length, fftbins=not nemo)
    if config.framing != "plain":
        window = librosa.util.pad_center(window, size=fft_size)
    with warnings.catch_warnings(action="ignore"):  # empty filters get our own message
        filters = librosa.filters.mel(
            sr=config.sample_rate,
            n_fft=fft_size,
            n_mels=config.mel_bands,
            norm="slaney" if config.equal_area else None,
            **_mel_range(config),
        )
    # A model that was trained on librosa's features has learnt to live with its empty bands.
    if config.framing == "plain" and not filters.any(axis=1).all():
        raise InputError("some mel bands hold no FFT bin; lower features.mel_bands")
    dct = scipy.fft.dct(np.eye(config.mel_bands), norm="ortho", axis=0)[: config.cepstra or 0]
    deltas = (
        scipy.signal.savgol_coeffs(config.delta_width, order, deriv=order, use="dot")
        for order in range(1, config.deltas + 1)
    )
    size = (config.cepstra or config.mel_bands) * (1 + config.deltas)
    return FrontEnd(
        sample_rate=config.sample_rate,
        hop=_hop(config),
        fft_size=fft_size,
        window=_short(window),
        mel_bands=tuple(
            MelBand(int(np.argmax(row > 0)), _short(row[row > 0]) or (0.0,)) for row in filters
        ),
        floor=config.floor,
        dct=tuple(map(_short, dct)),
        mean=(0.0,) * size,
        deviation=(1.0,) * size,
        padding=fft_size // 2 if config.framing == "centred" else 0,
        end_padding=max(fft_size // 2 - _hop(config), 0)
        if nemo
        else None,  # it drops the last frame
        emphasis=config.emphasis,
        deviation_terms=terms,
        decibels=config.decibels,
        top_db=config.top_db,
        deltas=tuple(map(_short, deltas)),
        utterance_groups={"utterance": 1 + config.deltas, "utterance_by_feature": size}.get(
            config.normalise, 0
        ),
    )


def feature_config(name: str, **changes: Any) -> FeatureConfig:
    """The settings of `features=NAME`, such as "librosa_mfcc", with any of them changed."""
    known = {path.stem: path for path in asset("conf/features").glob("*.yaml")}
    if name not in known:
        raise InputError(f"there is no front end {name}; {did_you_mean(name, known)}")
    fields = yaml.safe_load(known[name].read_bytes())
    base = fields.pop("defaults", None)
    return (
        feature_config(base[0], **fields | changes)
        if base
        else parse(FeatureConfig, fields | changes)
    )


def fixed_front_end(source: str | FeatureConfig | FrontEnd) -> FrontEnd:
    """One that is complete without a corpus to measure."""
    if isinstance(source, FrontEnd):
        return source
    config = feature_config(source) if isinstance(source, str) else source
    if config.normalise == "corpus":
        raise InputError(
            "that front end takes its mean and deviation from a corpus; pass a FrontEnd that "
            "holds yours, or feature_config(NAME, normalise='none')"
        )
    return build_front_end(config)


def normalised(front_end: FrontEnd, clips: Iterable[Frames]) -> FrontEnd:
    """Scale each feature to mean 0 and deviation 1 over these clips' energies."""
    count, moments = 0, np.zeros((2, front_end.size))
    for energies in clips:
        features = front_end.from_energies(energies).astype(np.float64)
        count += len(features)
        moments += features.sum(axis=0), np.square(features).sum(axis=0)
    mean, square = moments / count
    # A band that the corpus never uses must not blow up when other audio does use it.
    deviation = np.sqrt(np.maximum(square - mean**2, 0.25))
    return dataclasses.replace(front_end, mean=_short(mean), deviation=_short(deviation))


def _short(values: Iterable[float]) -> tuple[float, ...]:
    return tuple(float(f"{value:.7g}") for value in values)  # keeps the metadata small
