"""The `w2l` command."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from w2l import __version__
from w2l.cli.console import run_command

HYDRA_COMMANDS = {
    "train": "train a model; takes Hydra overrides such as experiment=an4",
    "export": "write a run's verified .tflite file; takes Hydra overrides such as run_dir=DIR",
}
RULES = ("learned", "clipped", "frozen")
URI = "tcp://127.0.0.1:10300"
DATA_HELP = "a manifest (JSON Lines, CSV, TSV), a corpus folder, or demo"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}; see `{self.prog} --help`\n")


class Once(argparse.Action):
    """argparse would keep only the last."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: str | None = None) -> None:
        if getattr(namespace, self.dest) is not None:
            fix = "write (one|other)" if self.dest == "wake" else "join the files"
            parser.error(f"{flag} is given twice; {fix}")
        setattr(namespace, self.dest, value)


def count(text: str) -> int:
    if not 1 <= int(text) <= 10_000:
        raise argparse.ArgumentTypeError("it must be between 1 and 10,000")
    return int(text)


def steps(text: str) -> int:
    if int(text) < 0:
        raise argparse.ArgumentTypeError("it must be 0 or more")
    return int(text)


def size(text: str) -> int:
    if int(text) < 10:
        raise argparse.ArgumentTypeError("it must be at least 10")
    return int(text)


def build_parser() -> Parser:
    parser = Parser(prog="w2l", description="wav2letter speech recognition, quantized to uint8.")
    parser.add_argument("--version", action="version", version=f"w2l {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in HYDRA_COMMANDS.items():
        commands.add_parser(name, help=summary)

    def command(name: str, summary: str, model: bool = True) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary.capitalize() + ".")
        if model:
            sub.add_argument(
                "model",
                metavar="MODEL",
                help="a .tflite file, a run folder, or english, an4, an4_stream or an4_micro",
            )
        sub.add_argument("--json", action="store_true", help="print JSON")
        return sub

    transcribe = command("transcribe", "turn audio into text")
    transcribe.add_argument(
        "audio", metavar="AUDIO", nargs="+", help="audio files, or - for standard input"
    )
    transcribe.add_argument("--stream", action="store_true", help="print partial text as it comes")
    transcribe.add_argument("--srt", action="store_true", help="print SubRip subtitles")
    transcribe.add_argument("--vtt", action="store_true", help="print WebVTT subtitles")
    listen = command("listen", "print each utterance from a microphone as it ends")
    listen.add_argument("source", nargs="?", choices=["-"], help="read standard input instead")
    listen.add_argument(
        "--device", metavar="NAME", help="a microphone's number, or part of its name"
    )
    for sub in (transcribe, listen):
        sub.add_argument(
            "--rate", type=int, default=16000, metavar="HZ", help="of raw 16-bit mono PCM (16000)"
        )
    serve = command("serve", "serve Home Assistant, over the Wyoming protocol")
    serve.add_argument("--uri", default=URI, help=f"tcp://HOST:PORT or unix://PATH ({URI})")
    serve.add_argument("--language", default="en", metavar="CODE", help="the model's (en)")
    _add_quantize(command("quantize", "turn your own model into a checked .tflite file", False))
    lm = command("lm", "build an n-gram language model", model=False)
    lm.add_argument("text", metavar="TEXT", help="a sentence on each line, or a corpus")
    lm.add_argument("out", metavar="OUT.arpa", help="the model to write; may end in .gz")
    lm.add_argument(
        "--order", type=int, choices=range(2, 7), default=3, help="words in an n-gram (3)"
    )
    lm.add_argument("--max-words", type=size, default=60_000, metavar="N", help="to keep (60000)")
    lm.add_argument(
        "--max-ngrams", type=size, default=1_000_000, metavar="N", help="to keep (1000000)"
    )
    evaluate = command("evaluate", "score a model's word and character error rates")
    evaluate.add_argument("data", metavar="DATA", help=DATA_HELP + "; its test split if it has one")
    evaluate.add_argument("--errors", action="store_true", help="show which words were wrong")
    check = command("check", "find what would spoil training on a corpus", model=False)
    check.add_argument("data", metavar="DATA", help=DATA_HELP)
    check.add_argument("--alphabet", help="the characters, or auto (default: English)")
    check.add_argument("--stride", type=count, default=3, help="of the model (3)")
    check.add_argument("--max-seconds", type=count, default=40, help="the longest clip (40)")
    command("inspect", "show a model's layers, ranges, size and look-ahead")
    bench = command("bench", "time the front end, network and decoder on this machine")
    bench.add_argument("audio", metavar="AUDIO", nargs="*", help="default: bundled demo clips")
    targets = command("targets", "run a model on every edge runtime that should take it")
    targets.add_argument("data", metavar="DATA", nargs="?", default="demo", help=DATA_HELP)
    targets.add_argument("--only", metavar="NAME,...", help="check only these targets")
    targets.add_argument("--install", action="store_true", help="download what is missing")
    targets.add_argument("--clips", type=count, default=10, metavar="N", help="how many (10)")

    grammar = command("grammar", "write commands or a wake word for the C library")
    grammar.add_argument(
        "out", metavar="OUT", help="a file for w2l-c, or C source if it ends in .c"
    )
    _add_commands(grammar.add_mutually_exclusive_group(required=True))

    ranking = command("sensitivity", "rank a run's quantizers by what each costs", model=False)
    ranking.add_argument("run_dir", metavar="RUN_DIR", help="a folder that training wrote")

    for sub in (transcribe, listen, serve, evaluate, bench):
        for flag, summary in {
            "--words": "search only these words, one on a line",
            "--lm": "an ARPA language model, or english",
            "--add-words": "words that the language model lacks",
        }.items():
            sub.add_argument(flag, action=Once, metavar="FILE", help=summary)
        _add_commands(sub)
        sub.add_argument("--strictness", type=float, metavar="X", help="of commands, 0 to 1 (0.5)")
        sub.add_argument("--word-pause", type=float, metavar="S", help="seconds that end a word")
        sub.add_argument("--segment-pause", type=float, metavar="S", help="that end an utterance")
        sub.add_argument("--beam", type=int, metavar="N", help="paths that the search keeps")
        sub.add_argument("--lm-weight", type=float, metavar="X", help="trust in the language model")
        sub.add_argument("--word-bonus", type=float, metavar="X", help="raise it for more words")
        sub.add_argument(
            "--threads", type=count, default=1, metavar="N", help="for the network (1)"
        )
    return parser


def _add_commands(sub: Any) -> None:
    sub.add_argument("--phrases", action=Once, metavar="FILE", help="whole commands, one on a line")
    sub.add_argument(
        "--intents", action="append", metavar="PATH", help="Home Assistant's templates; may repeat"
    )
    sub.add_argument("--wake", action=Once, metavar="PHRASE", help="a wake word")


def _add_quantize(sub: argparse.ArgumentParser) -> None:
    def names(flag: str, metavar: str, summary: str) -> None:
        sub.add_argument(flag, action="append", default=[], metavar=metavar, help=summary)

    sub.add_argument(
        "model",
        metavar="MODEL",
        help="a .keras, .h5 or .onnx file, a Hugging Face folder, or a CTC model's name on the hub",
    )
    sub.add_argument(
        "examples",
        metavar="EXAMPLES",
        nargs="?",
        help="real inputs: .npy or .npz, or for a speech model audio or a corpus",
    )
    sub.add_argument(
        "-o", "--out", required=True, metavar="FILE", help="a .tflite file, or .c for TFLite Micro"
    )
    sub.add_argument(
        "--scheme",
        default="auto",
        help="u8, int8, w4, w2, w8a8, dynamic, dynamic_w4 or dynamic_w2 (auto: the first of u8, "
        "int8 and dynamic that keeps 20 dB)",
    )
    sub.add_argument(
        "--steps", type=steps, metavar="N", help="of learning without labels; 0 is none"
    )
    sub.add_argument(
        "--rule", choices=RULES, default="learned", help="how ranges move in those steps (learned)"
    )
    sub.add_argument("--bytes", type=size, metavar="N", help="mix 8, 4 and 2 bits to fit this size")
    sub.add_argument("--log-dir", metavar="DIR", help="for TensorBoard's charts of that learning")
    names("--keep-float", "LAYER,...", "layers to leave in float; input and output are the ends")
    names("--bits", "LAYER=N,...", "widths of single layers")
    names("--input", "TENSOR", "cut an ONNX model so that it starts here")
    names("--output", "TENSOR", "cut an ONNX model so that it ends here")
    names("--fill", "INPUT=VALUE", "what a mask or another setting of an ONNX model holds")
    names("--state", "OUTPUT=INPUT", "an output that is fed back; the examples are one stream")
    for end in ("input", "output"):
        sub.add_argument(
            f"--{end}-type", choices=["uint8", "int8", "float32"], help=f"of each {end}"
        )
    sub.add_argument("--features", metavar="NAME", help="a speech model's, such as librosa_mfcc")
    sub.add_argument("--alphabet", help="its classes, in order (default: space, a to z, ')")
    sub.add_argument("--blank", type=steps, metavar="N", help="its blank's class, if not the last")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    # NumPy does few matrix products here, and its idle BLAS threads would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if arguments and arguments[0] in HYDRA_COMMANDS:
        return _dispatch("hydra_commands", arguments[0], arguments[1:])
    parser = build_parser()
    options, rest = parser.parse_known_args(arguments or ["--help"])
    if rest == ["-"] and options.command == "listen":  # argparse loses it after a flag
        options.source = rest.pop()
    if options.command == "quantize" and not options.examples and len(rest) == 1:
        options.examples = None if rest[0].startswith("-") else rest.pop()  # and this too
    if rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return _dispatch(options.command, "run", options)


def _dispatch(module: str, function: str, argument: object) -> int:
    return run_command(
        lambda: getattr(importlib.import_module(f"w2l.cli.{module}"), function)(argument)
    )
