"""CPU time on the AN4 test audio, one thread, against pocketsphinx and the float model."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pocketsphinx
import tensorflow as tf
from w2l.export.converter import convert_float

from benchmarks.common import an4_overrides, an4_split, arguments, load_clips
from w2l.cli.hydra_commands import compose
from w2l.cli.tables import print_table
from w2l.config import RunConfig
from w2l.corpus.scoring import score
from w2l.quant import Mode
from w2l.runs.folder import read_float_model
from w2l.runs.models import model_with
from w2l.runtime import Recognizer
from w2l.runtime.audio import Samples
from w2l.runtime.decoding import greedy_text
from w2l.runtime.network import Runner
from w2l.runtime.timing import cpu_name, transcribe_in_chunks

System = tuple[Callable[[Samples, int], str], int]  # audio to text, and the model's bytes

PASSES = 3


def sphinx(an4: Path, work: Path) -> System:
    """Its general English model, with AN4's language model in the dictionary's lower case."""
    work.mkdir(parents=True, exist_ok=True)
    (work / "an4.lm").write_text((an4 / "etc/an4.lm").read_text().lower())
    decoder = pocketsphinx.Decoder(lm=str(work / "an4.lm"), loglevel="FATAL")

    def transcribe(samples: Samples, _: int) -> str:
        decoder.start_utt()
        decoder.process_raw((samples * 32768).astype(np.int16).tobytes(), full_utt=True)
        decoder.end_utt()
        return decoder.hyp().hypstr if decoder.hyp() else ""

    return transcribe, sum(path.stat().st_size for path in Path(decoder.config["hmm"]).iterdir())


def float_file(an4: Path, recognizer: Recognizer) -> System:
    quant = compose(RunConfig, "train", an4_overrides(an4)).quant
    model = model_with(read_float_model("an4"), quant, Mode.FLOAT)
    shape = [1, 1, None, recognizer.metadata.front_end.size]
    content = convert_float(lambda x: [model(x)], [tf.TensorSpec(shape)])
    runner = Runner(content)

    def transcribe(samples: Samples, rate: int) -> str:
        (logits,) = runner([recognizer.features(samples, rate)[None, None]])
        return greedy_text(logits[0, 0], recognizer.alphabet)

    return transcribe, len(content)


def whole(recognizer: Recognizer) -> System:
    return lambda *clip: recognizer.transcribe(*clip).text, len(recognizer.file.content)


def main() -> None:
    options = arguments(__doc__).parse_args()
    clips, texts = load_clips(an4_split(options.an4, "test"))
    greedy, streaming = Recognizer("an4"), Recognizer("an4_stream")
    systems = {
        "pocketsphinx, with an4.lm": sphinx(options.an4, options.work),
        "an4, greedy": whole(greedy),
        "an4, with an4.lm": whole(Recognizer("an4", lm=options.an4 / "etc/an4.lm")),
        "an4_stream, greedy, 320 ms chunks": (
            lambda *clip: transcribe_in_chunks(streaming, *clip),
            len(streaming.file.content),
        ),
        "float TFLite, greedy": float_file(options.an4, greedy),
    }
    times, heard = dict.fromkeys(systems, np.inf), {}
    for _ in range(PASSES):  # in turns, so that a busy spell slows them all
        for name, (transcribe, _) in systems.items():
            start = time.process_time()
            heard[name] = [transcribe(*clip) for clip in clips]
            times[name] = min(times[name], time.process_time() - start)

    seconds = sum(len(samples) / rate for samples, rate in clips)
    peer, ours = list(times.values())[:2]
    print(f"{cpu_name()}, {seconds:.0f} s of audio, the best of {PASSES} passes\n")
    print_table(
        ["system", "CPU ms per audio second", "of pocketsphinx", "of an4", "bytes", "WER"],
        [
            [name, f"{1000 * spent / seconds:.2f}", f"1/{peer / spent:.0f}", f"{spent / ours:.2f}x"]
            + [f"{systems[name][1]:,}", f"{score(texts, heard[name]).wer:.2%}"]
            for name, spent in times.items()
        ],
    )


if __name__ == "__main__":
    main()
