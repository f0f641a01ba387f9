"""From a file, a pipe or a microphone to samples, and from samples to features."""

from w2l.runtime.audio.reading import (
    AudioFile,
    Samples,
    Seconds,
    check_sample_rate,
    read_audio,
    to_mono_float,
)

__all__ = ["AudioFile", "Samples", "Seconds", "check_sample_rate", "read_audio", "to_mono_float"]
