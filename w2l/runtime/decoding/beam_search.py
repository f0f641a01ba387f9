"""CTC beam search held to a word list, with an optional language model. Flashlight runs it."""

import math

import numpy as np
from flashlight.lib.text import decoder as flashlight

from w2l.runtime.alphabet import Alphabet
from w2l.runtime.audio.features import Frames
from w2l.runtime.decoding.greedy import Letter, Spelling, log_softmax
from w2l.runtime.decoding.lexicon import Lexicon
from w2l.runtime.decoding.pauses import word_break
from w2l.runtime.settings import BeamSettings

MARGIN = 25.0  # paths this far below the best, in natural log, are dropped
GIVING_UP = 20.0  # the cost of dropping a half-spelt word, which an unlisted word leaves behind
CANDIDATES = 12  # the likeliest classes of a frame, which are all that a path may take


class BeamDecoder:
    def __init__(self, alphabet: Alphabet, lexicon: Lexicon, settings: BeamSettings) -> None:
        self._alphabet, self._words = alphabet, lexicon.words
        self._space = alphabet.space
        # A short list may need a letter that the frame ranks low, and often lacks the word said.
        short_list = len(lexicon.words) < 5000
        options = flashlight.LexiconDecoderOptions(
            beam_size=settings.width,
            beam_size_token=alphabet.classes if short_list else CANDIDATES,
            beam_threshold=MARGIN,
            lm_weight=settings.lm_weight * math.log(10),  # KenLM's logs are to base 10
            word_score=settings.word_bonus,
            unk_score=-GIVING_UP if short_list else -math.inf,
            sil_score=0,
            log_add=True,  # the alignments of one text add up
            criterion_type=flashlight.CriterionType.CTC,
        )
        self._search = flashlight.LexiconDecoder(
            options,
            lexicon.trie,
            lexicon.lm,
            self._space,
            alphabet.blank,
            len(self._words),
            [],
            False,
        )
        self._search.decode_begin()
        self._scores: list[Frames] = []
        self._ended = False

    def feed(self, logits: Frames) -> None:
        scores = np.ascontiguousarray(log_softmax(logits), np.float32)
        self._search.decode_step(scores.ctypes.data, *scores.shape)
        self._scores += list(scores)

    def words(self, final: bool = False) -> list[Spelling]:
        if final and not self._ended:
            self.feed(word_break(self._alphabet))  # a word counts once the space after it has come
            self._search.decode_end()
            self._ended = True
        best, words, letters = self._search.get_best_hypothesis(0), [], []
        labels = best.tokens
        # The path starts one entry before the first frame.
        steps = zip(self._scores, labels, labels[1:], best.words[1:], strict=False)
        for frame, (scores, previous, label, word) in enumerate(steps):
            if label not in (previous, self._space, self._alphabet.blank):
                letters.append(
                    Letter(frame, self._alphabet.characters[label], float(scores[label]))
                )
            if word >= 0:
                words += [Spelling.of(letters)] if word < len(self._words) else []
                letters = []
        return words
