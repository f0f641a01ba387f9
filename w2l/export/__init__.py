"""From a run folder, or any Keras model of `w2l.quant`'s layers, to a verified `.tflite` file."""

from w2l.export.keras_model import VerifiedFile, export_model
from w2l.model.front_ends import feature_config

__all__ = ["VerifiedFile", "export_model", "feature_config"]
