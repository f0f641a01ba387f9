"""The whole of `w2l quantize`: from a model's file or name, and examples, to a checked file."""

import importlib.util
import json
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import jiwer
import numpy as np
import tensorflow as tf

from w2l import progress
from w2l.config import MODEL_SUFFIXES
from w2l.errors import InputError
from w2l.export.examples import ARRAYS, read_arrays, read_clips, varied
from w2l.export.keras_model import VerifiedFile, checked_path, export_model
from w2l.model.front_ends import feature_config
from w2l.model.hub import onnx_file_in
from w2l.model.users_model import UsersModel
from w2l.quant.conversion.job import Job, Result
from w2l.quant.conversion.opening import open_source, opened_source
from w2l.quant.conversion.quantizing import report_on
from w2l.quant.conversion.recipe import Recipe
from w2l.quant.dynamic.model import DynamicModel
from w2l.quant.dynamic.report import noisiest
from w2l.quant.examples import Examples
from w2l.quant.quality.report import Report
from w2l.runtime.alphabet import ENGLISH, Alphabet
from w2l.runtime.decoding.greedy import greedy_text
from w2l.schema import to_fields

HUB_NAME = re.compile(r"[\w-][\w.-]*/[\w-][\w.-]*")
MEASURING_SECONDS, LEARNING_SECONDS = 300, 1800  # of audio
MOST_WORDS_CHANGED = 0.05
CHECKED = 4  # examples on which the file is compared with the quantized model, code for code


@dataclass(frozen=True)
class Request:
    model: str
    examples: str | None
    out: str
    recipe: Recipe
    steps: int | None = None
    log_dir: str | None = None
    onnx: Mapping[str, Any] = field(default_factory=dict)  # its inputs, outputs and fill
    features: str | None = None  # these three make a speech file of a model without JSON files
    alphabet: str | None = None
    blank: int | None = None
    ends: Mapping[str, Any] = field(default_factory=dict)  # `export_model`'s state and types


@dataclass(frozen=True)
class Outcome:
    path: Path
    file: VerifiedFile
    result: Result
    float_bytes: int
    words: tuple[int, int] | None  # of a speech model: those that change, and the float model's
    noisiest: Sequence[str]
    report: Report | None  # where the result is poor

    @property
    def is_poor(self) -> bool:
        return _is_poor(self.result, self.words)


def _is_poor(result: Result, words: tuple[int, int] | None) -> bool:
    """A CTC model's logits can be far off where it makes no difference to the text."""
    if words and words[1]:
        return words[0] > MOST_WORDS_CHANGED * words[1]
    return bool(result.figure and result.figure.is_poor)


def run(request: Request) -> Outcome:
    path = checked_path(request.out)
    for given in (request.model, request.examples):
        if given and Path(given).expanduser().resolve() == path.resolve():
            raise InputError(f"{request.out} is an input; pass another name to -o")
    if (
        request.examples
        and not Path(request.examples).expanduser().exists()
        and request.examples != "demo"
    ):
        raise InputError(f"{request.examples}: no such file; pass .npy, .npz, or audio")
    work = path.with_name(f".{path.name}.work")  # outlives a kill, so that the job can go on
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        outcome = _run(request, _located(request.model, work / "model"), path, work)
    except InputError:
        shutil.rmtree(work, ignore_errors=True)
        raise
    shutil.rmtree(work, ignore_errors=True)
    return outcome


def _located(model: str, folder: Path) -> Path:
    """A file or a folder with ONNX in it. A model of transformers is exported to `folder`."""
    path = Path(model).expanduser()
    is_name = not path.exists() and HUB_NAME.fullmatch(model) and not path.parent.is_dir()
    is_name = is_name and not model.lower().endswith((*MODEL_SUFFIXES, ".tflite"))
    if not (is_name or ((path / "config.json").is_file() and not onnx_file_in(path))):
        return path
    if missing := [
        x for x in ("torch", "transformers", "onnxscript") if not importlib.util.find_spec(x)
    ]:
        raise InputError(f"a model of transformers needs {', '.join(missing)}; install w2l[hub]")
    done = folder / "source.txt"
    if not (done.is_file() and done.read_text() == model):
        shutil.rmtree(folder, ignore_errors=True)
        command = [
            sys.executable,
            "-m",
            "w2l.readers.hub_export",
            model if is_name else path,
            folder,
        ]
        with progress.stage("Fetching the model, and exporting it to ONNX"):
            found = subprocess.run(command, capture_output=True, text=True)
        if found.returncode:
            cause = (found.stdout.strip().splitlines() or ["it ran out of memory"])[-1]
            raise InputError(
                f"{model}: {cause.rstrip('.')}; pass a file, or the name of a CTC model on the "
                "Hugging Face hub that has safetensors weights and no code of its own"
            )
        done.write_text(model)
    return folder


def _run(request: Request, model: Path, path: Path, work: Path) -> Outcome:
    given = Path(request.examples).expanduser() if request.examples else None
    is_arrays = bool(given and given.suffix.lower() in ARRAYS)
    speech, options = _speech_model(request, model), dict[str, Any]()
    if speech:
        job = _speech_job(request, speech, is_arrays)
        options = {"alphabet": speech.alphabet, "front_end": speech.front_end}
        options["blank"] = speech.config.blank
    elif given and not is_arrays:
        raise InputError(
            f"{given} is no .npy or .npz file; for audio, say what the model hears and gives, "
            "as in --features librosa_mfcc --alphabet ' abc...'"
        )
    else:
        source = open_source(model, **request.onnx)
        state = request.ends.get("state") or {}
        names = [port.name for port in source.ports if port.name not in state.values()]
        translation, examples = opened_source(
            source, given and read_arrays(given, names), state=state
        )
        forms = source.inputs_as, source.outputs_as
        job = Job(translation.graph, examples, source.name, forms, state=state)
    recipe = request.recipe
    if speech and recipe.budget_bytes:
        recipe = replace(recipe, budget_bytes=recipe.budget_bytes - _metadata_bytes(speech))
    integer_ends = {request.ends.get(key) for key in ("input_type", "output_type")} & {
        "int8",
        "uint8",
    }
    if recipe.scheme == "auto" and (path.suffix.lower() == ".c" or integer_ends):
        recipe = recipe.under("u8" if integer_ends == {"uint8"} and path.suffix != ".c" else "int8")
    result = job.run(recipe, request.steps, request.log_dir, work)
    is_dynamic = isinstance(result.model, DynamicModel)
    with progress.stage("Writing the file"):
        checked = None if is_dynamic or not job.fitting else job.fitting.spread(CHECKED)
        file = export_model(
            result.model, checked, path, wiring=result.wiring, **options, **request.ends
        )
    words = _words(job, result, speech) if speech else None
    report, worst = None, list(result.noisiest)
    if job.held and result.figure and _is_poor(result, words):
        with progress.stage("Finding the cause of the loss"):
            report = report_on(result.model, job.held, result.figure, result.wiring)
        worst = [each.name for each in report.worst]
    elif job.held and isinstance(result.model, DynamicModel):
        shortest = min(job.held.rows, key=lambda row: row[0].size)
        worst = [op.origin.name for op in noisiest(result.model, shortest)]
    return Outcome(path, file, result, job.float_bytes, words, worst[:3], report)


def _speech_model(request: Request, model: Path) -> UsersModel | None:
    if model.is_dir():
        return UsersModel.from_folder(model)
    if request.features is None:
        if request.alphabet or request.blank is not None:
            raise InputError("a speech file needs its front end too; add --features librosa_mfcc")
        return None
    if (features := feature_config(request.features)).normalise == "corpus":
        raise InputError(
            f"{request.features} takes its mean from a corpus; use w2l train init_from="
        )
    alphabet = Alphabet.from_setting(request.alphabet or ENGLISH)
    return UsersModel.from_file(model, features, alphabet, request.blank, **request.onnx)


def _metadata_bytes(speech: UsersModel) -> int:
    """With room for the ops that a speech file adds at its ends."""
    return len(json.dumps([to_fields(speech.front_end), speech.alphabet.pieces])) + 4096


def _speech_job(request: Request, speech: UsersModel, is_arrays: bool) -> Job:
    front_end, spec = speech.front_end, tf.TensorSpec([None, None, speech.front_end.size])

    def examples(frames: Any) -> Examples:
        return Examples.of(frames, spec).without_wild_values().in_graph(speech.graph)

    def heard(clips: Sequence[np.ndarray]) -> Examples:
        return examples(
            [front_end.from_energies(front_end.energies(front_end.padded(x))) for x in clips]
        )

    if request.examples is None:
        return Job(speech.graph, None, "speech")
    if is_arrays:
        arrays = read_arrays(Path(request.examples).expanduser(), ["input"])
        if front_end.waveform:
            arrays = [front_end.energies(np.ravel(x).astype(np.float32)) for x in arrays]
        return Job(speech.graph, examples(arrays), "speech", logits=True)
    learns = request.recipe.is_narrow or request.steps
    with progress.stage("Reading the audio"):
        clips = read_clips(
            request.examples, front_end, LEARNING_SECONDS if learns else MEASURING_SECONDS
        )
        job = Job(speech.graph, heard(clips), "speech", logits=True)
        if learns and job.fitting:
            job.fitting = heard(
                varied([clips[n] for n in job.fitting.numbers], front_end.sample_rate)
            )
    return job


def _words(job: Job, result: Result, speech: UsersModel) -> tuple[int, int] | None:
    if result.figure is None:
        return None
    order = np.arange(speech.alphabet.classes)
    if (blank := speech.config.blank) is not None:
        order = np.append(np.delete(order, blank), blank)
    theirs, ours = (
        [greedy_text(logits[0][:, order], speech.alphabet) for (logits,) in each]
        for each in (job.expected, result.outputs)
    )
    found = jiwer.process_words(theirs, ours)
    changed = found.substitutions + found.deletions + found.insertions
    return changed, sum(len(text.split()) for text in theirs)
