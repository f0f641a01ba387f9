"""Write the manifests that `experiment=english` trains on.

    python models/english_data.py LIBRISPEECH AN4 OUT

Besides whole clips they list words and short phrases that pocketsphinx's aligner cuts out of them.
"""

import json
import random
import sys
from pathlib import Path

import numpy as np
import pocketsphinx

from w2l.corpus.manifest import Utterance
from w2l.corpus.reading import pick_split, read_splits
from w2l.files import write_atomically
from w2l.runtime import read_audio

TRAINING_SETS = ("train-clean-5", "dev-clean", "dev-other", "test-other")  # test-clean is the test
DEV_SPEAKERS = set("1272 1673 2078 3081 5338 6295 7850 8297 116 1650".split())
ALIGNED_CLIPS = 1200  # of LibriSpeech's, and all of AN4's training set
SHORTEST_CUT = 0.28  # seconds; shorter words cannot be told apart without their neighbours
NUMBERS = set("zero one two three four five six seven eight nine ten".split())


class Aligner:
    def __init__(self) -> None:
        self._decoder = pocketsphinx.Decoder(lm=None, bestpath=False, loglevel="FATAL")

    def words(self, clip: Utterance) -> list[Utterance]:
        """Each word of a 16 kHz clip with its times, or none if the dictionary lacks one."""
        decoder, words = self._decoder, clip.text.lower().split()
        if not all(map(decoder.lookup_word, words)):
            return []
        decoder.set_align_text(" ".join(words))
        decoder.start_utt()
        samples = read_audio(clip.audio)[0] * 32767
        decoder.process_raw(samples.astype(np.int16).tobytes(), full_utt=True)
        decoder.end_utt()
        spoken = [part for part in decoder.seg() or () if part.word[0] not in "<[("]
        times = [(s.start_frame / 100, (s.end_frame + 1 - s.start_frame) / 100) for s in spoken]
        if len(times) != len(words):
            return []
        return [
            Utterance(clip.audio, word, clip.source, clip.speaker, *span)
            for word, span in zip(words, times, strict=True)
        ]


def cuts(words: list[Utterance], share: float, rng: random.Random) -> list[Utterance]:
    """Every number, and a share of the other words, some with the one or two that follow."""
    found = []
    for index, first in enumerate(words):
        if first.text in NUMBERS or rng.random() < share:
            span = words[index : index + (1 if first.text in NUMBERS else rng.choice([1, 1, 2, 3]))]
            seconds = round(span[-1].offset + (span[-1].duration or 0) - first.offset, 2)
            text = " ".join(word.text for word in span)
            if SHORTEST_CUT <= seconds <= 1.1:
                found.append(Utterance(first.audio, text, "", first.speaker, first.offset, seconds))
    return found


def write_manifest(path: Path, clips: list[Utterance]) -> None:
    rows = [
        {"audio_filepath": str(clip.audio.resolve()), "text": clip.text, "speaker": clip.speaker}
        | ({"offset": clip.offset, "duration": clip.duration} if clip.duration else {})
        for clip in clips
    ]
    write_atomically(path, "".join(json.dumps(row) + "\n" for row in rows))


def main(librispeech: Path, an4: Path, out: Path) -> None:
    rng, aligner = random.Random(0), Aligner()
    sets = [pick_split(read_splits(librispeech / name), "all") for name in TRAINING_SETS]
    clips = [clip for manifest in sets for clip in manifest.utterances]
    dev = [clip for clip in clips if clip.speaker in DEV_SPEAKERS]
    read = [clip for clip in clips if clip.speaker not in DEV_SPEAKERS]
    spelt = read_splits(an4)["train"].utterances
    sources = [(c, 0.5) for c in rng.sample(read, ALIGNED_CLIPS)] + [(c, 0.2) for c in spelt]
    short = [cut for clip, share in sources for cut in cuts(aligner.words(clip), share, rng)]
    write_manifest(out / "train.jsonl", read + spelt + short)
    write_manifest(out / "dev.jsonl", dev[::4])


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
