"""Everything that a device needs. Never imports TensorFlow, Keras, librosa or Hydra."""

from w2l.runtime.audio.reading import read_audio
from w2l.runtime.recognizer import Recognizer, Stream
from w2l.runtime.settings import BeamSettings, Pauses
from w2l.runtime.transcript import Command, Segment, Transcript, Word

__all__ = [
    "BeamSettings",
    "Command",
    "Pauses",
    "Recognizer",
    "Segment",
    "Stream",
    "Transcript",
    "Word",
    "read_audio",
]
