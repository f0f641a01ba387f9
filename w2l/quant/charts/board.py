"""Write TensorBoard events, with a chart for each range."""

import contextlib
import errno
import html
import io
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.custom_scalar.summary import pb as layout_summary
from tensorboard.plugins.text.summary_v2 import text_pb

from w2l.quant.charts import statistics
from w2l.quant.charts.overview import bars, listing, worst_of
from w2l.quant.charts.statistics import Health, RangeFit, real_values
from w2l.quant.learning.control import Observation, quantizers

OVERVIEW = "0_overview"  # TensorBoard sorts its groups, and opens the first
TIME_SHARE = 0.02  # of a run, for running the model once more to chart it
OPEN_GROUPS = 6  # of Custom Scalars, since each open chart makes its own requests
LEAST_POINTS = 16
HISTOGRAM_BINS = 60
HISTOGRAM_SAMPLE = 20_000


def chart_steps(count: int) -> set[int]:
    """Those of `count` steps at which a short run charts its ranges, from 0 to the last."""
    return set(np.linspace(0, count, LEAST_POINTS).round().astype(int).tolist())


class Board:
    """One event file. Protos are built directly, as hundreds of tf.summary calls are slow."""

    def __init__(self, folder: Path, first_step: int = 0) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        name = f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
        self._writer = tf.io.TFRecordWriter(str(folder / name))
        self._charted, self._began, self._spent, self._dearest = -1, time.monotonic(), 0.0, 0.0
        self._write(Event(file_version="brain.Event:2"))
        # This tells TensorBoard to forget what an interrupted run logged from here on.
        self._write(Event(step=first_step, session_log=SessionLog(status=SessionLog.START)))

    def _write(self, event: Event) -> None:
        event.wall_time = time.time()
        with _as_os_error():
            self._writer.write(event.SerializeToString())
            self._writer.flush()

    def summary(self, step: int, summary: Summary) -> None:
        self._write(Event(step=step, summary=Summary.FromString(summary.SerializeToString())))

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        entries = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
        self.summary(step, Summary(value=entries))

    def table(
        self, step: int, tag: str, header: Iterable[str], rows: Iterable[Iterable[str]]
    ) -> None:
        lines = ["|".join(header), "|".join("---" for _ in header)]
        lines += ["|".join(map(_plain_text, row)) for row in rows]
        self.summary(step, text_pb(tag, "\n".join(f"|{line}|" for line in lines)))

    def overview(self, step: int, values: Mapping[str, float]) -> None:
        self.scalars(step, {f"{OVERVIEW}/{key}": value for key, value in values.items()})

    @contextlib.contextmanager
    def timed(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self._dearest = time.monotonic() - began
        self._spent += self._dearest

    @property
    def has_time(self) -> bool:
        """For one more of what was `timed`, besides the one at the end."""
        return self._spent + 2 * self._dearest < TIME_SHARE * (time.monotonic() - self._began)

    def watched(self, step: int, model: keras.layers.Layer) -> dict[str, RangeFit]:
        """Log each range against its tensor in the latest training step."""
        found = ((each.name, statistics.watched(each)) for each in quantizers(model))
        return self._fits(step, {name: fit for name, fit in found if fit})

    def ranges(
        self, step: int, model: keras.layers.Layer, seen: Mapping[str, Observation]
    ) -> list[Health]:
        """Log each range against these tensors, with their histograms and the overview."""
        by_name = {quantizer.name: quantizer for quantizer in quantizers(model)}
        found = [statistics.examine(by_name[name], each) for name, each in seen.items()]
        self._fits(step, {each.name: each.fit for each in found})
        entries = [_histogram(f"{name}/values", real_values(o)[0]) for name, o in seen.items()]
        entries += [
            _image("all_ranges", bars(found)),
            _image("worst_ranges", listing(worst_of(found))),
        ]
        self.summary(step, Summary(value=entries))
        rows = [
            (x.name, f"{x.fit.snr_db:.1f}", f"{x.used_codes} of {x.codes}", x.fault, x.remedy)
            for x in (*worst_of(found), *found)
        ]
        header, count = ("range", "dB", "used codes", "it", "so"), len(rows) - len(found)
        self.table(step, f"{OVERVIEW}/worst", header, rows[:count])
        self.table(step, "ranges/all", header, rows[count:])
        return found

    def _fits(self, step: int, fits: dict[str, RangeFit]) -> dict[str, RangeFit]:
        if self._charted < 0:
            self.summary(step, layout_summary(_layout(fits)))
        if step != self._charted:
            values = {f"{name}/{k}": x for name, fit in fits.items() for k, x in vars(fit).items()}
            self.scalars(step, values)
        self._charted = step
        return fits

    def close(self) -> None:
        with _as_os_error():
            self._writer.close()


@contextlib.contextmanager
def _as_os_error() -> Iterator[None]:
    """TensorFlow has its own type for a full disk, which callers should not need to know."""
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from error


def _layout(names: Iterable[str]) -> layout_pb2.Layout:
    """A category for each layer, and a chart for each range: its ends are the lines, and the
    tensor's extremes the shaded band."""
    charts = defaultdict(list)
    for name in names:
        band = {"lower": f"{name}/observed_min", "upper": f"{name}/observed_max"}
        series = [
            layout_pb2.MarginChartContent.Series(value=f"{name}/{end}", **band)
            for end in ("min", "max")
        ]
        margin = layout_pb2.MarginChartContent(series=series)
        charts[name.rpartition(".")[0] or name].append(layout_pb2.Chart(title=name, margin=margin))
    groups = [
        layout_pb2.Category(title=layer, chart=each, closed=place >= OPEN_GROUPS)
        for place, (layer, each) in enumerate(charts.items())
    ]
    return layout_pb2.Layout(category=groups)


def _image(name: str, picture: Image.Image) -> Summary.Value:
    picture.save(file := io.BytesIO(), "PNG")
    size = {"width": picture.width, "height": picture.height}
    image = Summary.Image(encoded_image_string=file.getvalue(), **size)
    return Summary.Value(tag=f"{OVERVIEW}/{name}", image=image)


def _histogram(tag: str, values: NDArray[np.float32]) -> Summary.Value:
    flat = values.ravel()
    # A stride of one more than a multiple of the channels visits all of them.
    channels = values.shape[-1]
    sample = flat[:: flat.size // HISTOGRAM_SAMPLE // channels * channels + 1].astype(np.float64)
    sample = np.nan_to_num(sample, posinf=0, neginf=0)
    counts, edges = np.histogram(sample, HISTOGRAM_BINS)
    entry = Summary.Value(tag=tag)
    entry.histo.min, entry.histo.max, entry.histo.num = edges[0], edges[-1], sample.size
    entry.histo.sum, entry.histo.sum_squares = sample.sum(), np.square(sample).sum()
    entry.histo.bucket_limit.extend(edges[1:])
    entry.histo.bucket.extend(counts)
    return entry


def _plain_text(text: str) -> str:
    """Keep Markdown and HTML from reading anything into a table cell."""
    escaped = html.escape(text, quote=False)
    return re.sub(r"[|*_`\[\]\\\n]", lambda match: f"&#{ord(match[0])};", escaped)
