"""What a run shows and logs as it goes. Of several workers, only the chief has a recorder."""

import contextlib
import io
import logging
from dataclasses import asdict

import numpy as np
import soundfile
from rich import progress
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api as hparams
from tensorboard.plugins.hparams import summary_v2 as hparams_summary

from w2l.config import RunConfig
from w2l.corpus import mistakes
from w2l.errors import InputError
from w2l.quant import observe
from w2l.quant.charts.board import Board, chart_steps
from w2l.quant.charts.statistics import Health
from w2l.runs import range_history
from w2l.runs.folder import RunFolder
from w2l.runtime.audio.reading import Samples, read_audio
from w2l.schema import flatten
from w2l.training.batches import Batch
from w2l.training.dataset import Example
from w2l.training.evaluation import DevResult
from w2l.training.learner import Learner, Update
from w2l.training.pace import Pace

EXAMINED_FRAMES = 1_500
SAMPLE_TRANSCRIPTS = 8
WORST_CLIPS, HEARD_SECONDS = 3, 15

log = logging.getLogger(__name__)


class Recorder:
    """Use it in `with`. `saved_step` is that of the checkpoint being resumed, if any."""

    def __init__(self, folder: RunFolder, config: RunConfig, saved_step: int | None) -> None:
        self.folder = folder
        self._steps, self._first_step = config.train.steps, saved_step or 0
        last_kept = -1 if saved_step is None else saved_step
        range_history.rewind(folder.ranges_csv, last_kept)
        self._board = Board(folder.tensorboard, first_step=last_kept + 1)
        self._describe(config)
        self._losses: list[float] = []
        self._float_steps = config.train.float_steps
        self._points, self.health = chart_steps(config.train.quant_steps), list[Health]()
        self._pace = Pace(config.train)
        self._bar = progress.Progress(
            "{task.description}",
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            "{task.fields[loss]}",
            "{task.fields[left]}",
            transient=True,
            refresh_per_second=2,
        )
        self._task = self._bar.add_task(
            "compiling", total=self._steps, completed=self._first_step, loss="", left=""
        )

    def _describe(self, config: RunConfig) -> None:
        settings = {
            key: value if isinstance(value, bool | int | float) else str(value)
            for key, value in flatten(asdict(config)).items()
        }
        metrics = [hparams.Metric(f"dev/{name}") for name in ("wer", "cer", "loss")]
        columns = [hparams.HParam(key) for key in settings]
        self._board.summary(self._first_step, hparams_summary.hparams_config_pb(columns, metrics))
        self._board.summary(self._first_step, hparams_summary.hparams_pb(settings))

    def __enter__(self) -> "Recorder":
        if self._bar.console.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar.console.is_terminal:
            self._bar.stop()
        self._board.close()

    def advance(self, step: int, learner: Learner, update: Update) -> None:
        self._pace.step_done(step, learner)
        if update.applied:
            self._losses.append(update.loss)
        loss, left = f"loss {update.loss:.3f}", self._pace.left()
        self._bar.update(
            self._task,
            completed=step,
            description=_phase(learner),
            loss=loss,
            left=f"{left} left" if left else "",
        )

    def training(self, step: int, learner: Learner, update: Update, skipped_steps: int) -> None:
        values = {
            "train/loss": float(np.mean(self._losses or [update.loss])),
            "train/learning_rate": float(learner.optimizer.learning_rate),
            "train/skipped_steps": skipped_steps,
        }
        for name, gradient in update.range_gradients.items():
            values[name.replace("/range_", "/gradient_")] = float(np.sum(gradient))
        self._board.scalars(step, values)
        self._board.overview(step, {"loss": values["train/loss"]})
        self._losses.clear()

    def chart(self, step: int, learner: Learner, is_row: bool) -> None:
        """From what the step itself noted. `ranges.csv` gets a row for each range if `is_row`."""
        if is_row or step - self._float_steps in self._points:
            fits = self._board.watched(step, learner.model)
            range_history.append(self.folder.ranges_csv, step, fits if is_row else {})

    def examine(self, step: int, learner: Learner, batch: Batch, is_row: bool) -> None:
        """Run the model once more, for the histograms and the overview."""
        if not (is_row or self._board.has_time):
            return
        with self._board.timed():
            rows = max(EXAMINED_FRAMES // batch.features.shape[1], 1)
            seen = observe(learner.model, batch.features[:rows], valid=batch.valid[:rows])
            self.health = self._board.ranges(step, learner.model, seen)
        if is_row:
            range_history.append(self.folder.ranges_csv, step, {x.name: x.fit for x in self.health})

    def _scores(self, step: int, result: DevResult) -> tuple[float, float]:
        wer, cer = result.score.wer, result.score.cer
        self._board.scalars(step, {"dev/loss": result.loss, "dev/wer": wer, "dev/cer": cer})
        self._board.overview(step, {"dev_wer": wer})
        samples = result.transcripts[:: -(-len(result.transcripts) // SAMPLE_TRANSCRIPTS)]
        self._board.table(step, "dev/transcripts", ("said", "heard"), samples)
        return wer, cer

    def start(self, result: DevResult) -> None:
        wer, cer = self._scores(0, result)
        log.info(
            "Start (float): dev WER %.1f%%, CER %.1f%%, loss %.3f.",
            100 * wer,
            100 * cer,
            result.loss,
        )

    def earlier_speech(self, step: int, wer: float, at_start: float) -> None:
        self._board.scalars(step, {"dev/earlier_wer": wer})
        log.info(
            "  On the start's kind of speech: WER %.1f%%, from %.1f%%.", 100 * wer, 100 * at_start
        )

    def worst_clips(self, step: int, result: DevResult, examples: list[Example]) -> None:
        errors = [mistakes.count_errors(mistakes.aligned(*pair)) for pair in result.transcripts]
        worst = sorted(range(len(errors)), key=lambda index: -errors[index])[:WORST_CLIPS]
        rows = []
        for place, index in enumerate(worst, 1):
            clip = examples[index].utterance
            assert clip
            rows.append(
                [str(place), clip.audio.name, str(errors[index]), *result.transcripts[index]]
            )
            with contextlib.suppress(InputError):  # the corpus may have moved since it was cached
                audio = read_audio(clip.audio, clip.offset, clip.duration, clip.channel)
                self._board.summary(step, _audio_summary(f"dev/worst_{place}", *audio))
        self._board.table(step, "dev/worst", ("place", "clip", "errors", "said", "heard"), rows)

    def dev(self, step: int, learner: Learner, result: DevResult) -> None:
        wer, cer = self._scores(step, result)
        left = self._pace.left()
        more = f"; about {left} left" if left and step < self._steps else ""
        log.info(
            "Step %d/%d (%s): dev WER %.1f%%, CER %.1f%%, loss %.3f%s.",
            *(step, self._steps, _phase(learner), 100 * wer, 100 * cer, result.loss, more),
        )


def _audio_summary(tag: str, samples: Samples, sample_rate: int) -> Summary:
    wav = io.BytesIO()
    soundfile.write(
        wav, samples[: HEARD_SECONDS * sample_rate].clip(-1, 1), sample_rate, format="WAV"
    )
    audio = Summary.Audio(encoded_audio_string=wav.getvalue(), content_type="audio/wav")
    return Summary(value=[Summary.Value(tag=tag, audio=audio)])


def _phase(learner: Learner) -> str:
    return "quantized" if learner.quantized else "float"
