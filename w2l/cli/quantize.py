"""`w2l quantize`."""

import json
import logging
from argparse import Namespace
from typing import Any

from w2l import progress
from w2l.cli.tables import listed
from w2l.errors import InputError
from w2l.export.one_command import Outcome, Request
from w2l.export.one_command import run as run_request
from w2l.quant.conversion.recipe import Recipe
from w2l.quant.quality.fidelity import POOR_DB
from w2l.targets.micro import INSTALL

log = logging.getLogger(__name__)


def run(options: Namespace) -> int:
    logging.getLogger("w2l").setLevel(logging.WARNING)  # the bars say what is going on
    choices = {"bits": _pairs(options.bits, "--bits", int), "budget_bytes": options.bytes}
    choices |= {"keep_float": _listed(options.keep_float), "rule": options.rule}
    recipe = Recipe.of(options.scheme, **choices)
    onnx: dict[str, Any] = {"inputs": options.input, "outputs": options.output}
    onnx["fill"] = _pairs(options.fill, "--fill", float)
    speech = options.features, options.alphabet, options.blank
    given = options.model, options.examples, options.out
    ends = {"input_type": options.input_type, "output_type": options.output_type}
    ends["state"] = _pairs(options.state, "--state", str)
    with progress.shown():
        outcome = run_request(
            Request(*given, recipe, options.steps, options.log_dir, onnx, *speech, ends)
        )
    print(json.dumps(_fields(outcome)) if options.json else "\n".join(_lines(outcome)))
    if outcome.is_poor:
        log.warning("this file loses much against the float model; check it on your own task")
    return 0


def _listed(given: list[str]) -> list[str]:
    return [name.strip() for each in given for name in each.split(",") if name.strip()]


def _pairs(given: list[str], flag: str, kind: type) -> dict[str, Any]:
    try:
        return {name: kind(value) for name, _, value in (x.rpartition("=") for x in _listed(given))}
    except ValueError:
        raise InputError(f"{flag} takes NAME=NUMBER, not {' '.join(given)}; correct it") from None


def _fields(outcome: Outcome) -> dict[str, Any]:
    figure, file, words = outcome.result.figure, outcome.file, outcome.words
    return {
        "file": str(outcome.path),
        "scheme": file.scheme,
        "why": outcome.result.why,
        "bytes": len(file.content),
        "float_bytes": outcome.float_bytes,
        "snr_db": figure and figure.safe_db,
        "measured_snr_db": figure and figure.snr_db,
        "examples": figure.examples if figure else 0,
        "words_changed": words[0] / max(words[1], 1) if words else None,
        "poor": outcome.is_poor,
        "remarks": [*figure.remarks, *(f"{x} is lost" for x in figure.drowned)] if figure else [],
        "worst": list(outcome.noisiest),
        "advice": [each._asdict() for each in outcome.report.advice] if outcome.report else [],
        "float_ops": list(file.float_ops),
        "min_runtime_version": file.min_runtime_version,
        "arena_bytes": file.arena_bytes,
    }


def _lines(outcome: Outcome) -> list[str]:
    figure, file, size = outcome.result.figure, outcome.file, len(outcome.file.content)
    lines = [
        f"Wrote {outcome.path}: {size:,} bytes. The float weights take {outcome.float_bytes:,}."
    ]
    why = f", since {outcome.result.why}" * bool(outcome.result.why)
    lines.append(f"Scheme: {file.scheme}{why}.")
    if outcome.path.suffix.lower() == ".c":
        beside = (outcome.path.with_suffix(x).name for x in (".h", ".tflite", ".golden.json"))
        arena = (
            f"an arena of {file.arena_bytes:,} bytes"
            if file.arena_bytes
            else f"an arena; to measure it, {INSTALL}"
        )
        lines += [f"Beside: {', '.join(beside)}.", f"Needs:  TFLite Micro, and {arena}."]
    else:
        lines.append(f"Needs:  TensorFlow Lite {file.min_runtime_version} or later.")
    if file.float_ops:
        lines.append(f"Float:  {listed(file.float_ops)}.")
    if figure is None:
        return [*lines, "Loss:   not measured. Pass a few examples to have it measured."]
    held = f"on {figure.examples} examples that set nothing"
    error = 10 ** (-figure.safe_db / 20)
    lost = f"the output keeps {figure.safe_db:.1f} dB (an error of {error:.1%})"
    if outcome.words and outcome.words[1]:
        changed, count = outcome.words
        lines.append(
            f"Loss:   {changed / count:.1%} of the words change ({changed} in {count:,}), {held}."
        )
        lines.append(f"        The logits keep {figure.safe_db:.1f} dB.")
    else:
        lines.append(f"Loss:   {lost}, {held}.")
        lines.append(f"        That is a cautious figure, and {POOR_DB:.0f} dB is mostly enough.")
    lines += [f"        Note that {remark}." for remark in figure.remarks]
    lines += [f"        It loses {channel}, beside far larger ones." for channel in figure.drowned]
    if outcome.noisiest:
        lines.append(f"Where:  most in {', '.join(outcome.noisiest)}.")
    return [*lines, *_help(outcome)]


def _help(outcome: Outcome) -> list[str]:
    if outcome.report is None:
        return ["Help:   none is needed."]
    ways = [f"to gain {x.gain_db:.1f} dB, {x.for_the_shell()}" for x in outcome.report.advice[:3]]
    wider = {"dynamic_w2": "dynamic_w4", "dynamic": ""}.get(outcome.file.scheme, "dynamic")
    ways += [f"--scheme {wider} rounds less"] * bool(wider)
    ways = ways or ["no one change gains much"]
    return [f"{'Help:' * (number == 0):8}{way}." for number, way in enumerate(ways)]
