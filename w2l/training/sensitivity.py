"""What each quantizer's rounding costs on the dev set."""

import logging
import tempfile
from dataclasses import dataclass

from w2l.corpus.checking import Check, Rules
from w2l.corpus.splitting import choose_splits
from w2l.errors import InputError
from w2l.quant import Mode, quantizers, use_mode
from w2l.quant.quality.fidelity import Figure, Judge
from w2l.quant.quality.report import Report, report
from w2l.runs.archives import FloatModel
from w2l.runs.folder import RunFolder
from w2l.runs.models import load_quantized, model_with
from w2l.training.batches import Batches, evaluation_batches
from w2l.training.dataset import Dataset, EnergyStore
from w2l.training.evaluation import DevResult, evaluate
from w2l.training.labelling import model_labelled

LARGE = 20_000_000  # weights; above that, only the three worst tensors of the report are scored

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cost:
    """How much lower the dev figures are when this quantizer alone clips but does not round."""

    name: str
    bits: int
    loss: float
    wer: float


@dataclass(frozen=True)
class Sensitivity:
    dev: DevResult  # of the run as it is
    costs: list[Cost]  # the costliest first
    report: Report  # as `w2l.quant.compare` gives it


def measure(folder: RunFolder) -> Sensitivity:
    config, info = folder.read_setup()
    model, blueprint = load_quantized(folder)[0], info.blueprint
    start = FloatModel.read(folder.float_weights) if folder.float_weights.exists() else None
    check = Check(Rules.of(blueprint.spelling, blueprint.front_end, config))
    with tempfile.TemporaryFile() as scratch:
        store = EnergyStore(scratch, blueprint.front_end)
        if not (clips := store.add(check.clips(choose_splits(config.data)["dev"], "dev"))):
            raise InputError(f"the dev set has no usable clip; {' '.join(check.problems[:1])}")
        dataset = model_labelled(Dataset(store, clips, clips), start, config)
        seconds = config.train.batch_seconds
        batches = list(evaluation_batches(store, dataset.dev, blueprint, seconds))
        examples = Batches(dataset, blueprint, config).examples().sized_for(model)

    if is_large := model.count_params() > LARGE:
        log.warning("a model of this size takes ten minutes or more to measure")
    judge = Judge(model, examples, model_with(start, config.quant, Mode.FLOAT) if start else None)
    found = report(model, examples, Figure(judge(), len(examples.rows)))
    whole, costs, tried = evaluate(model, batches, blueprint), [], quantizers(model)
    if is_large:
        tried = [each for each in tried if each.name in {c.name for c in found.worst[:3]}]
    for quantizer in tried:
        # The weights have adapted to the clipping, so only the rounding can be taken away.
        with use_mode(quantizer, Mode.CLIP):
            wide = evaluate(model, batches, blueprint)
        gains = whole.loss - wide.loss, whole.score.wer - wide.score.wer
        costs.append(Cost(quantizer.name, quantizer.bits, *gains))
    return Sensitivity(whole, sorted(costs, key=lambda cost: cost.loss, reverse=True), found)
