"""Export a run: convert, read back, verify, and only then write."""

import dataclasses
import json
import logging
import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import tensorflow as tf

from w2l.assets import asset
from w2l.config import DataConfig, ExportConfig, QuantConfig, TargetConfig
from w2l.corpus.checking import Check, Rules
from w2l.corpus.manifest import Manifest
from w2l.corpus.reading import DEMO, pick_split, read_any_audio, read_splits
from w2l.corpus.scoring import Score
from w2l.corpus.splitting import choose_splits, spread
from w2l.errors import InputError
from w2l.export.c_source import c_source
from w2l.export.golden import golden_vectors
from w2l.export.speech_file import make_file
from w2l.export.verification import Parity, verify
from w2l.files import write_together
from w2l.model.stock import SpeechModel
from w2l.model.weights import folded_weights
from w2l.quant import Mode
from w2l.quant.quality.improving import improve
from w2l.runs.archives import Blueprint, FloatModel, read_archive
from w2l.runs.examples import EXAMPLE_CLIPS, examples_of
from w2l.runs.folder import RunFolder, read_float_model, stems_from
from w2l.runs.models import load_quantized, model_from, model_with, named_variables, restore
from w2l.runtime import Recognizer
from w2l.runtime.model.file import ModelFile
from w2l.schema import parse, version_needed
from w2l.targets import micro

NO_FOUR_BITS = "this run has no 4-bit weights; use export=int8, or train with quant=w4"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Report:
    format_version: int  # of the model file
    file: str
    size_bytes: int
    scheme: str
    step: int  # of the checkpoint that was shipped
    scored_on: str
    float_model: str  # where the float score comes from
    scores: dict[str, Score]  # float, simulated and file, decoded greedily
    parity: Parity
    arena_bytes: int | None  # TFLite Micro's working memory, for a file with static shapes
    run_steps: int  # how far the run had come
    unrounded: Score | None  # the shipped weights with the quantizers off, beside a float model
    model_labelled: bool = False  # the clips had no text, so the scores are against float's


@dataclass(frozen=True)
class Source:
    """A trained model, with what export needs around it."""

    model: SpeechModel
    blueprint: Blueprint
    quant: QuantConfig
    before: FloatModel | None  # from before quantization
    step: int
    run_steps: int
    data: DataConfig
    folder: Path  # where its files go
    relative: str | None  # the shipped model that it is, or was fine-tuned from


def export_run(config: ExportConfig) -> Report:
    with tf.device("CPU"):  # a GPU's convolutions may not keep integer sums exact
        source = _shipped(config) if config.shipped else _from_run(config)
        return _export(_in_scheme(source, config), config)


def _from_run(config: ExportConfig) -> Source:
    folder = RunFolder(Path(config.run_dir).expanduser()) if config.run_dir else RunFolder.latest()
    run, info = folder.read_setup()
    model, step = load_quantized(folder, config.checkpoint)
    run_steps = max([step, *(int(path.stem[5:]) for path in folder.checkpoint_files()[:1])])
    if run_steps < run.train.steps:
        log.warning("the run is unfinished; exporting step %d of %d", step, run.train.steps)
    before = FloatModel.read(folder.float_weights) if folder.float_weights.exists() else None
    return Source(
        model,
        info.blueprint,
        run.quant,
        before,
        step,
        run_steps,
        run.data,
        folder.exports,
        stems_from(str(folder.path)),
    )


def _shipped(config: ExportConfig) -> Source:
    """A shipped model's float weights, under the int8 ranges that were trained for them."""
    if config.run_dir or config.export.per_channel is False or config.export.name == "w4":
        raise InputError(
            f"shipped={config.shipped} gives its int8 and float forms; drop run_dir, and pass "
            "export=int8, int8_stream, micro or float"
        )
    before = read_float_model(config.shipped or "")
    ranges, note = read_archive(asset(f"models/{config.shipped}_int8_ranges.npz"))
    quant, steps = parse(QuantConfig, note["quant"]), note["steps"]
    model = model_from(before.blueprint, quant)
    restore(named_variables(model), before.weights | ranges)
    data = DataConfig(DEMO, None, None, None, 0.1, before.blueprint.alphabet, 40, max_clips=20)
    return Source(
        model,
        before.blueprint,
        quant,
        before,
        steps,
        steps,
        data,
        Path(f"{config.shipped}_export"),
        config.shipped,
    )


def _export(source: Source, config: ExportConfig) -> Report:
    model, blueprint, quant, target = source.model, source.blueprint, source.quant, config.export
    if target.chunk_frames and not target.streaming:
        raise InputError("export.chunk_frames needs export.streaming=true; set both or neither")
    scored_on, manifest = _clips_to_verify_on(config, source.data)
    forms = [source.before] if source.before else []
    if not forms or (source.step and not quant.has_narrow_kernels):
        forms.append(FloatModel(blueprint, folded_weights(model)))
    others = {
        name: model_with(form, quant, Mode.FLOAT)
        for name, form in zip(("float", "unrounded"), forms, strict=False)
    }
    if in_float := target.name == "float":
        model, others = others["float"], {"float": others["float"]}
    beam, shift = config.beam, config.word_shift
    if source.relative:
        shipped = ModelFile.read(source.relative)
        beam, shift = beam or shipped.beam, shift or shipped.word_shift
    settings = [each for each in (beam, shift) if each]
    parts = blueprint.spelling, blueprint.front_end, target, settings, in_float
    file, lowered = make_file(model, *parts)
    recognizer, scheme = Recognizer(file), file.metadata.scheme
    if target.name == "w4" and scheme != "w4":
        raise InputError(NO_FOUR_BITS)

    step, longest = blueprint.front_end.frame_seconds, file.metadata.max_frames or math.inf
    seconds = min(source.data.max_seconds, (longest - 1) * step)
    check = Check(Rules(recognizer.alphabet, seconds, stride=1, trim=blueprint.model.trim))
    parity, scores = verify(recognizer, model, lowered, others, check.clips(manifest, ""))
    for problem in check.problems:
        log.warning("%s", problem)
    if parity.distinct_codes < 2:
        log.warning("the logits are constant, so their parity proves little; train longer")

    path, content = source.folder / f"{_file_name(target, scheme)}.tflite", file.content
    report = Report(
        unrounded=scores.pop("unrounded", None),
        format_version=version_needed(file.metadata),
        file=str(path),
        size_bytes=len(content),
        scheme=scheme,
        step=source.step,
        scored_on=scored_on,
        float_model="before quantization" if source.before else "with the quantizers off",
        scores=scores,
        parity=parity,
        arena_bytes=micro.arena_bytes(content) if target.name == "micro" else None,
        run_steps=source.run_steps,
        model_labelled=not any(clip.transcribed for clip in manifest.utterances),
    )
    files = {".golden.json": golden_vectors(recognizer)}
    if target.name == "micro":
        files |= c_source(file, path.stem, report.arena_bytes)
    files[".json"] = json.dumps(asdict(report), indent=2) + "\n"
    write_together({path: content} | {path.with_suffix(key): x for key, x in files.items()})
    return report


def _file_name(target: TargetConfig, scheme: str) -> str:
    """A name that says int8 must not hold 4-bit weights."""
    name = target.name or scheme
    return name.replace("int8", scheme, 1) if name.startswith("int8") else name


def _in_scheme(source: Source, config: ExportConfig) -> Source:
    """Any run gives any 8-bit scheme: its weights as they ended, calibrated anew."""
    target, was = config.export, source.quant
    products_only = target.name == "w8a8"
    if target.per_channel in (None, was.per_channel) and products_only <= was.products_only:
        return source
    if target.name == "w4":
        raise InputError(NO_FOUR_BITS)
    widths = dict.fromkeys(("weight_bits", "activation_bits", "edge_bits"), 8)
    plain: dict[str, Any] = {"bits": {}, "budget_bytes": None, "pointwise_bits": None, **widths}
    quant = dataclasses.replace(
        was, per_channel=bool(target.per_channel), products_only=products_only, **plain
    )
    # Weights that were fitted to narrow grids, or hold channel scales, serve no other scheme.
    fitted = (
        was.has_narrow_kernels or was.products_only or min(was.weight_bits, was.activation_bits) < 8
    )
    ended = FloatModel(source.blueprint, folded_weights(source.model))
    model = model_with(source.before if fitted and source.before else ended, quant, Mode.QUANTIZE)
    try:
        manifest = choose_splits(source.data)["train"]
    except InputError:  # the corpus has moved
        manifest = _clips_to_verify_on(config, source.data)[1]
    log.info("Calibrating the run's weights for export=%s.", target.name)
    clips = Check(
        Rules(
            source.blueprint.spelling,
            source.data.max_seconds,
            stride=1,
            trim=source.blueprint.model.trim,
        )
    ).clips(spread(manifest, EXAMPLE_CLIPS), "")
    front_end = source.blueprint.front_end
    resampled = (front_end.resample(clip.samples, clip.sample_rate) for clip in clips)
    energies = [front_end.energies(front_end.padded(samples)) for samples in resampled]
    improve(model, examples_of(energies, source.blueprint).without_wild_values().sized_for(model))
    return dataclasses.replace(source, model=model, quant=quant)


def _clips_to_verify_on(config: ExportConfig, data: DataConfig) -> tuple[str, Manifest]:
    if config.clips:
        read = read_any_audio if data.transcripts == "optional" else read_splits
        return config.clips, spread(pick_split(read(config.clips), "test"), config.max_clips)
    try:
        splits = choose_splits(data)
    except InputError as error:
        raise InputError(
            f"{error}. To verify on other clips, pass clips=DATA or clips=demo"
        ) from error
    split = "test" if "test" in splits else "dev"
    manifest = spread(splits[split], config.max_clips)
    if config.shipped:  # they are nothing like its speech, so their own text would mislead
        plain = (dataclasses.replace(x, text="", transcribed=False) for x in manifest.utterances)
        return "synthetic demo clips", Manifest(list(plain))
    return f"the {split} set", manifest
