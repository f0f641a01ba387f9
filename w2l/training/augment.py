"""Augmentation on stored mel energies, where gain, noise and filters are sums and products."""

import numpy as np
import scipy.signal

from w2l.config import AugmentConfig
from w2l.errors import InputError
from w2l.runtime.audio.features import Frames, FrontEnd

Rng = np.random.Generator

QUIET = 10**-3.2  # trimming treats frames 32 dB below the loudest as quiet
NARROWBAND_HZ = (3_400, 4_100)
MAX_TIME_MASK_SECONDS = 0.07


def stretch(energies: Frames, frames: int) -> Frames:
    """Repeat or drop frames. Interpolating would smooth the spectra, as no real speech is."""
    return energies[np.arange(frames) * len(energies) // frames]


class Augmenter:
    def __init__(self, config: AugmentConfig, front_end: FrontEnd, centres_hz: Frames) -> None:
        asked = [key for key, value in vars(config).items() if value and key != "join"]
        if front_end.waveform and asked:
            raise InputError(
                f"train.augment.{asked[0]} works on mel energies, and this model hears the "
                "waveform; pass train=no_augment"
            )
        self.config = config
        self.front_end = front_end
        self._centres_hz = centres_hz
        self._ramp = np.linspace(0, 1, len(centres_hz))
        self._ripples = np.cos(np.pi * np.arange(1, 5)[:, None] * self._ramp)
        white = np.random.default_rng(0).standard_normal(20 * front_end.sample_rate, np.float32)
        energies = front_end.energies(white)
        self._noise = energies / energies.mean(axis=0)

    def retime(self, energies: Frames, rng: Rng) -> Frames:
        if rng.random() < self.config.trim:
            power = energies.sum(axis=1)
            loud = np.flatnonzero(power >= QUIET * power.max())
            before, after = loud[0], len(power) - 1 - loud[-1]
            start, cut = (rng.integers(quiet // 2, quiet + 1) for quiet in (before, after))
            energies = energies[start : len(power) - cut]
        tempo = 1 + rng.uniform(-1, 1) * self.config.tempo
        return stretch(energies, max(round(len(energies) / tempo), 1))

    def speech_features(self, energies: Frames, rng: Rng) -> Frames:
        if rng.random() < self.config.reverb:
            seconds_to_60_db = rng.uniform(0.15, 0.7)
            decay = 10 ** (-6 * self.front_end.frame_seconds / seconds_to_60_db)
            tail = scipy.signal.lfilter([0, 1 - decay], [1, -decay], energies, axis=0)
            energies = energies + tail * 10 ** rng.uniform(-1.5, 0)
        if rng.random() < self.config.noise:
            power = energies.sum(axis=1).mean() * 10 ** -rng.uniform(0.5, 3.5)
            energies = energies + self._coloured_noise(len(energies), power, rng)
        return self._mask(self._record(energies, rng), rng)

    def non_speech_features(self, frames: int, speech: Frames, rng: Rng) -> Frames:
        """Digital silence, or noise from far below the level of `speech` to just above it."""
        level = 10 ** rng.uniform(-4, 0.5) if rng.random() < 0.8 else 0.0
        noise = self._coloured_noise(frames, level * speech.sum(axis=1).mean(), rng)
        return self._record(noise, rng)

    def _coloured_noise(self, frames: int, power: float, rng: Rng) -> Frames:
        colour = 10 ** (rng.normal(0, 0.5, 4) @ self._ripples + rng.uniform(-2, 1.5) * self._ramp)
        rows = (rng.integers(len(self._noise)) + np.arange(frames)) % len(self._noise)
        return self._noise[rows] * (power * colour / colour.sum())

    def _record(self, energies: Frames, rng: Rng) -> Frames:
        """Through a random microphone, to features."""
        gain = rng.uniform(-1, 1) * self.config.gain_db
        decibels = gain + rng.normal(0, self.config.colour_db, 4) @ self._ripples
        if rng.random() < self.config.narrowband:
            decibels -= np.clip((self._centres_hz - rng.uniform(*NARROWBAND_HZ)) / 8, 0, 90)
        return self.front_end.from_energies(energies * 10 ** (decibels / 10))

    def _mask(self, features: Frames, rng: Rng) -> Frames:
        frames, size = features.shape
        for _ in range(self.config.frequency_masks):
            width = rng.integers(size // 6 + 1)
            start = rng.integers(size - width + 1)
            features[:, start : start + width] = 0
        step = self.front_end.frame_seconds
        for _ in range(rng.poisson(self.config.time_masks * frames * step)):
            start = rng.integers(frames)
            features[start : start + rng.integers(round(MAX_TIME_MASK_SECONDS / step) + 1)] = 0
        return features
