"""A user's speech model, read and checked, with all that its file needs besides the network."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from w2l.config import FeatureConfig, StockModel
from w2l.errors import InputError
from w2l.graph.records import Graph
from w2l.model.front_ends import build_front_end
from w2l.model.hub import HubFolder
from w2l.model.speech_graph import hop_for, read_speech, speech_graph, timing
from w2l.quant.conversion.opening import open_source
from w2l.runtime.alphabet import Alphabet
from w2l.runtime.audio.features import FrontEnd


@dataclass(frozen=True)
class UsersModel:
    graph: Graph  # from frames to logits
    config: StockModel
    features: FeatureConfig
    front_end: FrontEnd
    alphabet: Alphabet

    @classmethod
    def from_folder(cls, folder: Path) -> "UsersModel":
        """Hugging Face's JSON files give the front end and the classes."""
        hub = HubFolder.read(folder)
        return cls.from_file(hub.model, hub.features, hub.alphabet, None, hub)

    @classmethod
    def from_file(
        cls,
        path: Path,
        features: FeatureConfig,
        alphabet: Alphabet,
        blank: int | None,
        hub: HubFolder | None = None,
        **options: Any,
    ) -> "UsersModel":
        source, hop = open_source(path, **options), None
        try:
            graph = read_speech(source, features.waveform)
            if features.waveform:
                hop = hop_for(graph, features.sample_rate)
                hop_ms = hop * 1000 / features.sample_rate
                features = dataclasses.replace(features, hop_ms=hop_ms, window_ms=100)
            graph, front_end = speech_graph(graph, hop), build_front_end(features)
            graph = hub.with_our_classes(graph) if hub else graph
            config = timing(graph, alphabet.classes, blank)
            if (count := graph.inputs["input"].shape[-1]) != front_end.size:
                raise InputError(
                    f"it takes {count} features, and the front end gives {front_end.size}; pass "
                    "the one that it was trained on, such as features=librosa_mfcc"
                )
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        return cls(graph, config, features, front_end, alphabet)
