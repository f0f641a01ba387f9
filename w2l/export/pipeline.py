"""Export a run: convert, read back, verify, and only then write."""

import json
import logging
import shlex
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from w2l.config import ExportConfig, RunConfig, TargetConfig
from w2l.corpus.checking import Check, Rules
from w2l.corpus.manifest import Manifest
from w2l.corpus.reading import pick_split, read_splits
from w2l.corpus.scoring import Score
from w2l.corpus.splitting import choose_splits, spread
from w2l.errors import InputError
from w2l.export.golden import golden_vectors
from w2l.export.speech_file import make_file
from w2l.export.verification import Parity, verify
from w2l.files import write_atomically
from w2l.model.weights import folded_weights
from w2l.quant import Mode
from w2l.runs.archives import FloatModel
from w2l.runs.folder import RunFolder
from w2l.runs.models import load_quantized, model_with
from w2l.runtime import Recognizer
from w2l.schema import version_needed
from w2l.targets import micro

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


def export_run(config: ExportConfig) -> Report:
    folder = RunFolder(Path(config.run_dir).expanduser()) if config.run_dir else RunFolder.latest()
    run, info = folder.read_setup()
    _check_target_fits(config.export, run, folder)
    model, step = load_quantized(folder)
    if step < run.train.steps:
        log.warning("the run is unfinished; exporting step %d of %d", step, run.train.steps)
    scored_on, manifest = _clips_to_verify_on(config, run)

    blueprint = info.blueprint
    target = config.export
    file, lowered = make_file(model, blueprint.alphabet, blueprint.front_end, target, config.beam)
    recognizer, scheme = Recognizer(file), file.metadata.scheme
    if target.name == "w4" and scheme != "w4":
        raise InputError("this run has no 4-bit weights; use export=int8, or train with quant=w4")

    if folder.float_weights.exists():
        origin, weights = "before quantization", FloatModel.read(folder.float_weights)
    else:
        origin, weights = "with the quantizers off", FloatModel(blueprint, folded_weights(model))
    rules = Rules.of(recognizer.alphabet, blueprint.front_end, run)
    check = Check(replace(rules, stride=1))
    others = {"float": model_with(weights, run.quant, Mode.FLOAT)}
    parity, scores = verify(recognizer, model, lowered, others, check.clips(manifest, ""))
    for problem in check.problems:
        log.warning("%s", problem)
    if parity.distinct_codes < 2:
        log.warning("the logits are constant, so their parity proves little; train longer")

    path = folder.exports / f"{_file_name(target, scheme)}.tflite"
    content = recognizer.file.content
    report = Report(
        format_version=version_needed(file.metadata),
        file=str(path),
        size_bytes=len(content),
        scheme=scheme,
        step=step,
        scored_on=scored_on,
        float_model=origin,
        scores=scores,
        parity=parity,
        arena_bytes=micro.arena_bytes(content) if config.export.chunk_frames else None,
    )
    golden = golden_vectors(recognizer)
    write_atomically(path, content)
    write_atomically(path.with_suffix(".golden.json"), golden)
    write_atomically(path.with_suffix(".json"), json.dumps(asdict(report), indent=2) + "\n")
    return report


def _file_name(target: TargetConfig, scheme: str) -> str:
    """A name that says int8 must not hold 4-bit weights."""
    name = target.name or scheme
    return name.replace("int8", scheme, 1) if name.startswith("int8") else name


def _check_target_fits(target: TargetConfig, run: RunConfig, folder: RunFolder) -> None:
    if target.chunk_frames and not target.streaming:
        raise InputError("export.chunk_frames needs export.streaming=true; set both or neither")
    if target.per_channel in (None, run.quant.per_channel):
        return
    scheme = "w4" if target.name == "w4" else "int8" if target.per_channel else "u8"
    command = ["w2l", "train", f"quant={scheme}"]
    if folder.float_weights.exists():
        command += [f"init_from={folder.path}", "train.float_steps=0"]
    corpus = {key: getattr(run.data, key) for key in ("root", "train", "dev", "test", "alphabet")}
    command += ["data=custom", *(f"data.{key}={value}" for key, value in corpus.items() if value)]
    raise InputError(
        f"export={target.name} needs a run with quant={scheme}; "
        f"train one from this run's float checkpoint with: {shlex.join(command)}"
    )


def _clips_to_verify_on(config: ExportConfig, run: RunConfig) -> tuple[str, Manifest]:
    if config.clips:
        return config.clips, spread(pick_split(read_splits(config.clips), "test"), config.max_clips)
    try:
        splits = choose_splits(run.data)
    except InputError as error:
        raise InputError(
            f"{error}. To verify on other clips, pass clips=DATA or clips=demo"
        ) from error
    split = "test" if "test" in splits else "dev"
    return f"the {split} set", spread(splits[split], config.max_clips)
