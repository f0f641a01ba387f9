"""Long recordings against single clips, the delay of a final, word times, and long listening."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.common import W2L, an4_split, load_clips, measured, peak_megabytes, to_pcm
from benchmarks.material import aligned_words, english_arguments, read_speech
from w2l.corpus.manifest import Manifest, Utterance
from w2l.corpus.scoring import score
from w2l.corpus.splitting import spread
from w2l.runtime import Recognizer, Segment
from w2l.runtime.audio.reading import Samples

GAP, BLOCK = 24_000, 960  # samples: 1.5 s between clips, and the microphone's 60 ms


def live(recognizer: Recognizer, samples: Samples) -> Iterator[tuple[Segment, float]]:
    """Each final, with how much audio had come in when it was handed over."""
    stream = recognizer.stream(16000)
    for start in range(0, len(samples), BLOCK):
        stream.feed(samples[start : start + BLOCK])
        yield from ((segment, (start + BLOCK) / 16000) for segment in stream.finals())


def report(
    name: str, recognizer: Recognizer, manifest: Manifest, words: list[list[Utterance]]
) -> None:
    clips, texts = load_clips(manifest)
    alone = [recognizer.transcribe(*clip) for clip in clips]
    whole = np.concatenate(
        [np.pad(samples, (0, GAP)) for samples, _ in [*clips, (np.zeros(GAP, "f"), 0)]]
    )
    finals = list(live(recognizer, whole))
    joined = score([" ".join(texts)], [" ".join(segment.text for segment, _ in finals)]).wer
    print(
        f"{name}: WER {score(texts, [t.text for t in alone]).wer:.2%} alone, "
        f"{joined:.2%} in one recording"
    )

    starts, delays, errors = np.cumsum([0, *(len(x) + GAP for x, _ in clips)]) / 16000, [], []
    for start, end, said, heard in zip(starts, starts[1:], words, alone, strict=False):
        spans = [(word.offset, word.offset + (word.duration or 0)) for word in said]
        arrivals = [at for segment, at in finals if start - 0.5 < segment.start < end - 0.5]
        delays += [arrivals[-1] - start - spans[-1][1]] if spans and arrivals else []
        for word in heard.words:
            same = [span for each, span in zip(said, spans, strict=True) if each.text == word.word]
            errors += [(word.start - same[0][0], word.end - same[0][1])] if len(same) == 1 else []
    median, most, worst = np.percentile(delays, [50, 95, 100])
    print(
        f"  a final comes {median:.2f} s after the speech "
        f"(95%: {most:.2f}, worst: {worst:.2f}), of {len(delays)}"
    )
    bias, size = np.median(errors, axis=0), np.median(np.abs(errors), axis=0)
    print(
        f"  {len(errors)} words; start and end: bias {1000 * bias.round(3)} ms, "
        f"median error {1000 * size.round(3)} ms"
    )


def hours_of_listening(hours: int, pcm: bytes, *arguments: object) -> tuple[float, float]:
    command = [*W2L, "listen", *map(str, arguments), "-"]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    assert process.stdin
    left = hours * 3600 * 32_000
    while left > 0:
        left -= process.stdin.write(pcm[:left])
    megabytes = peak_megabytes(process)
    process.stdin.close()
    usage = measured(process)
    return usage.ru_utime + usage.ru_stime, megabytes


def main() -> None:
    parser = english_arguments(__doc__)
    parser.add_argument(
        "--hours", nargs=2, metavar=("MODEL", "LM"), help="only compare 1 hour with 10"
    )
    options = parser.parse_args()
    split = "dev" if options.dev else "test"
    an4, read = (
        an4_split(options.an4, split),
        spread(read_speech(options.librispeech, options.dev), 200),
    )
    if options.hours:
        model, lm = options.hours
        manifest = an4 if Path(model).name.startswith("an4") else spread(read, 40)
        pcm = b"".join(to_pcm(np.pad(samples, (0, GAP))) for samples, _ in load_clips(manifest)[0])
        one, ten = (np.array(hours_of_listening(n, pcm, model, "--lm", lm)) for n in (1, 10))
        print(f"CPU seconds and peak MB: {one.round()} for 1 hour, {ten.round()} for 10")
        print(f"Ratios: {(ten / one).round(2)}")
        return
    for name, model, manifest in (("an4", "an4_stream", an4), ("english", options.model, read)):
        words = aligned_words(manifest.utterances, options.work / f"times-{name}-{split}.json")
        report(name, Recognizer(model), manifest, words)


if __name__ == "__main__":
    main()
