"""Audio in, words out, from a model file alone."""

import importlib
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from w2l.errors import InputError
from w2l.runtime.alphabet import Alphabet
from w2l.runtime.audio.features import FeatureStream, Frames, with_flush
from w2l.runtime.audio.reading import BLOCK_SECONDS, AudioFile, Mixer, Seconds, to_mono_float
from w2l.runtime.commands.grammar import Grammar
from w2l.runtime.commands.listening import Listener
from w2l.runtime.commands.loudness import Loudness
from w2l.runtime.commands.search import Search
from w2l.runtime.decoding.beam_search import BeamDecoder
from w2l.runtime.decoding.greedy import Decoder, GreedyDecoder, Heard, Spelling
from w2l.runtime.decoding.lexicon import load_lexicon
from w2l.runtime.decoding.lists import Lines
from w2l.runtime.decoding.pauses import Segmenter
from w2l.runtime.model.file import ModelFile
from w2l.runtime.model.hearing import Causal, Windowed
from w2l.runtime.model.network import Network
from w2l.runtime.settings import STRICTNESS, BeamSettings, Pauses
from w2l.runtime.transcript import Command, Segment, Transcript, Word

IntentSource = str | Path | Mapping[str, Any] | Sequence[str | Path | Mapping[str, Any]]


def _reader(name: str) -> Any:
    """Imported on demand: hassil and YAML would add a quarter to every command's start."""
    return importlib.import_module(f"w2l.runtime.commands.{name}")


class Recognizer:
    """A loaded model. Its streams are independent, and each may be in a thread of its own.

    Args:
        model: a `.tflite` file from `w2l export`, or a shipped one, such as "english".
        words: a list of words, or a file with one on each line. The search is held to them.
        lm: an ARPA language model, or "english". Without `words`, its vocabulary is the word list.
        beam: settings for the search that `words` or `lm` turns on, in place of the file's own.
        threads: for the network.
        phrases: a list or a file of commands. Each utterance is then one of them, or nothing.
        strictness: 0 to 1, for commands and wake words. Higher misses more, and imagines fewer.
        pauses: how long a silence ends a word, and a segment.
        intents: Home Assistant's sentence templates: a YAML file, a folder, a dict, or a list of
            those. As with `phrases`, and each segment has its `intent` and `slots`.
        wake: a phrase. Alone, it is a segment each time that it is said. With `phrases`,
            `intents`, `words` or `lm`, only the utterance after it counts.
        add_words: a list or a file of words, such as names, that `lm` lacks.
    """

    def __init__(
        self,
        model: str | Path | ModelFile,
        words: Lines | None = None,
        lm: str | Path | None = None,
        beam: BeamSettings | None = None,
        threads: int = 1,
        phrases: Lines | None = None,
        strictness: float = STRICTNESS,
        pauses: Pauses | None = None,
        intents: IntentSource | None = None,
        wake: str | None = None,
        add_words: Lines | None = None,
    ) -> None:
        self.file = model if isinstance(model, ModelFile) else ModelFile.read(model)
        self.metadata = self.file.metadata
        self.alphabet = Alphabet(self.metadata.alphabet, self.metadata.pieces)
        self.network = Network(self.file, threads)
        words, lm = (None if given == "" else given for given in (words, lm))  # type: ignore[assignment]
        searching = words is not None or lm is not None
        if add_words is not None and lm is None:
            raise InputError("added words join a language model; pass one too, such as english")
        if phrases is not None and intents is not None:
            raise InputError("phrases and intents are two ways to list commands; pass one of them")
        self.lexicon = load_lexicon(self.alphabet, words, lm, add_words) if searching else None
        self.beam, self.pauses = beam or self.file.beam, pauses or Pauses()
        if not 0 <= strictness <= 1:
            raise InputError("the strictness must be between 0 and 1; correct it")
        self.strictness = strictness
        self.wake: Grammar | None = None
        if wake is not None:
            self.wake = _reader("phrases").read_wake_word(wake, self.alphabet)
        self.phrases: Grammar | None = None  # the commands, from phrases or from intents
        self.has_intents = False
        if phrases is not None:
            self.set_phrases(phrases)
        if intents is not None:
            self.set_intents(intents)

    def set_phrases(self, phrases: Lines) -> None:
        """Listen for these from now on, in streams that are already running too."""
        self._check_commands_allowed()
        self.phrases = _reader("phrases").read_phrases(phrases, self.alphabet)
        self.has_intents = False

    def set_intents(self, intents: IntentSource) -> None:
        """As `set_phrases`."""
        self._check_commands_allowed()
        self.phrases = _reader("intents").read_intents(intents, self.alphabet)
        self.has_intents = True

    def _check_commands_allowed(self) -> None:
        if self.lexicon:
            raise InputError(
                "commands replace a word list and a language model; pass one kind only"
            )

    def features(self, samples: ArrayLike, sample_rate: float) -> Frames:
        """[frames, features] as the network is fed them, with the flush frames at the end."""
        frames = FeatureStream(self.metadata.front_end, sample_rate).feed(samples, last=True)
        return with_flush(frames, self.metadata.look_ahead)

    def logits(self, features: ArrayLike) -> Frames:
        """[ceil(frames / stride), classes], dequantized."""
        frames, size = np.asarray(features, np.float32), self.metadata.front_end.size
        if frames.ndim != 2 or frames.shape[1] != size or not np.isfinite(frames).all():
            raise InputError(f"features must be finite and [frames, {size}]; use .features()")
        network = self.network
        return network.dequantize(network.session().feed(network.quantize(frames), last=True))

    def decoder(self) -> Listener:
        """Takes logits, and gives words and segments."""
        wake = Search(self.wake, self.strictness, self._step, None) if self.wake else None
        is_alone = wake and not (self.phrases or self.lexicon)
        return Listener(None if is_alone else self._utterance_decoder, wake, self._step)

    def segmenter(self, make: Callable[[], Decoder], first_frame: int = 0) -> Segmenter:
        """The pause rule, in front of a decoder of any kind."""
        return Segmenter(self.alphabet, make, self._pauses, self._step, first_frame)

    @property
    def _step(self) -> Seconds:
        return self.metadata.stride * self.metadata.front_end.frame_seconds

    @property
    def _pauses(self) -> Pauses:
        return self.pauses.after(self.metadata.look_ahead * self.metadata.front_end.frame_seconds)

    def _utterance_decoder(self, first_frame: int, until: float = math.inf) -> Search | Segmenter:
        if self.phrases:
            pause = self._pauses.segment
            return Search(self.phrases, self.strictness, self._step, pause, first_frame, until)
        return self.segmenter(self._segment_decoder, first_frame)

    def _segment_decoder(self) -> Decoder:
        if self.lexicon:
            return BeamDecoder(self.alphabet, self.lexicon, self.beam)
        return GreedyDecoder(self.alphabet)

    def stream(self, sample_rate: float) -> "Stream":
        """A model that cannot stream hears each utterance once the sound has died down."""
        return Stream(self, sample_rate, live=True)

    def transcribe(self, samples: ArrayLike, sample_rate: float) -> Transcript:
        stream, mono = Stream(self, sample_rate), to_mono_float(samples)
        block = int(BLOCK_SECONDS * sample_rate)
        while len(mono) > block:
            stream.feed(mono[:block])
            mono = mono[block:]
        return stream.finish(mono)

    def transcribe_file(
        self, path: str | Path, offset: Seconds = 0.0, duration: Seconds | None = None
    ) -> Transcript:
        """Reads block by block, so memory does not grow with the length of the file."""
        with AudioFile(path) as audio:
            stream = Stream(self, audio.sample_rate)
            for block in audio.blocks(offset, duration):
                stream.feed(block)
        return stream.finish()


class Stream:
    """Audio that arrives in chunks. The result does not depend on where they are cut."""

    def __init__(self, recognizer: Recognizer, sample_rate: float, live: bool = False) -> None:
        self._metadata, self._shift = recognizer.metadata, recognizer.file.word_shift
        self._hearing: Causal | Windowed = Causal(recognizer.network, sample_rate)
        if self._metadata.why_it_cannot_stream:
            pause = recognizer.pauses.after(0).segment if live else None
            self._hearing = Windowed(recognizer.network, sample_rate, pause)
        self._recognizer, self._decoder = recognizer, recognizer.decoder()
        self._commands = recognizer.phrases, recognizer.strictness
        self._loudness = Loudness(self._metadata, sample_rate) if recognizer.phrases else None
        self._mixer, self._heard_sound = Mixer(), False
        self._finished = False

    def feed(self, samples: ArrayLike) -> Frames:
        """Take more audio. Returns the logits that it completes, which may be none."""
        return self._advance(samples, last=False)

    def flush(self, samples: ArrayLike = ()) -> Frames:
        """End the audio, and return the remaining logits."""
        return self._advance(samples, last=True)

    def finals(self, not_understood: bool = False) -> list[Segment]:
        """The segments that ended since the last call. The stream then forgets them.

        With `not_understood`, speech that was no command gives a segment with no text.
        """
        ended, self._decoder.ended = self._decoder.ended, []
        return [each for each in self._segments(ended) if each.text or not_understood]

    def partial(self, latest: int | None = None) -> Transcript:
        """The words that `finals` has not taken, or only the `latest` so many of them. The last
        few may still change."""
        utterances, room = [], latest or np.inf
        opened = [Heard(words)] if (words := self._decoder.open_words()) else []
        for heard in itertools.chain(opened, reversed(self._decoder.ended)):
            if room <= 0:
                break
            kept = heard[-int(min(room, len(heard))) :]
            utterances.append(Heard(kept, intent=heard.intent, slots=heard.slots))
            room -= len(heard) * heard.understood
        segments = self._segments(utterances[::-1])
        return Transcript(
            tuple(word for segment in segments for word in segment.words),
            tuple(segment for segment in segments if segment.text),
            tuple(segment for segment in segments if not segment.text),
        )

    def finish(self, samples: ArrayLike = ()) -> Transcript:
        """End the audio, with a last chunk if there is one, and return the transcript."""
        if not self._finished:
            self.flush(samples)
        return self.partial()

    def _advance(self, samples: ArrayLike, last: bool) -> Frames:
        if self._finished:
            raise InputError("this stream is finished; start another with Recognizer.stream()")
        samples = to_mono_float(samples, self._mixer)
        logits = self._hearing.feed(samples, last)
        self._heard_sound = self._heard_sound or bool(samples.any())
        self._finished = last
        recognizer = self._recognizer
        if self._commands != (commands := (recognizer.phrases, recognizer.strictness)):
            self._commands = commands
            self._decoder.change(recognizer._utterance_decoder)
        levels = self._loudness.feed(samples, len(logits)) if self._loudness else None
        self._decoder.feed(logits, levels)
        if last:
            self._decoder.end_segment()
        return logits

    def _segments(self, utterances: list[Heard]) -> list[Segment]:
        segments: list[Segment] = []
        for heard in utterances if self._hearing.frames and self._heard_sound else []:
            segment = Segment.of(self._timed(heard))
            fields = segment.text, segment.start, segment.end, segment.words * heard.understood
            if heard.intent or (self._recognizer.has_intents and not heard.understood):
                segments.append(Command(*fields, heard.intent, heard.slots))
            else:
                segments.append(Segment(*fields))
        return segments

    def _timed(self, spellings: list[Spelling]) -> tuple[Word, ...]:
        metadata, step = self._metadata, self._metadata.front_end.frame_seconds
        limit = self._hearing.frames * step

        def clock(frame: int) -> Seconds:
            return (frame * metadata.stride - metadata.look_ahead + metadata.trim / 2) * step

        starts = [clock(word.first_frame) + self._shift.start_shift for word in spellings]
        starts = [min(max(start, 0), limit - step) for start in starts]
        words = []
        for word, start, due in zip(spellings, starts, [*starts[1:], limit], strict=True):
            end = max(min(clock(word.last_frame + 1) + self._shift.end_shift, due), start + step)
            words.append(Word(word.word, round(start, 3), round(end, 3), round(word.confidence, 3)))
        return tuple(words)
