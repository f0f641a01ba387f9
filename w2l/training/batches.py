"""Batches in a few fixed shapes. Each depends only on the seed and step, so resuming is exact."""

import contextlib
import copy
import multiprocessing
import signal
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from w2l.config import RunConfig
from w2l.model.front_ends import band_centres_hz
from w2l.quant.examples import Examples
from w2l.runs.archives import Blueprint
from w2l.runs.examples import EXAMPLE_CLIPS, examples_of
from w2l.runtime.alphabet import frames_needed
from w2l.runtime.audio.features import Frames
from w2l.training.augment import Augmenter, Rng, stretch
from w2l.training.dataset import Dataset, EnergyStore, Example

WORTH_A_BUCKET = 0.4  # the share of an epoch that one more shape, and its compiling, must save
MOST_LETTERS_A_SECOND = 25
JOIN_TRIES = 6
NON_SPEECH_SECONDS = 2  # at most
HEADROOM = 1.1  # lets the longest clip of a bucket be slowed down


class Batch(NamedTuple):
    features: Any  # [rows, frames, features], zero after each row's end
    frames: Any  # [rows], flush frames included
    labels: Any  # [rows, letters], -1 after each row's end

    @property
    def valid(self) -> tf.Tensor:
        return tf.sequence_mask(self.frames, tf.shape(self.features)[1])


def batch_spec(features: int) -> Batch:
    return Batch(
        tf.TensorSpec([None, None, features], tf.float32),
        tf.TensorSpec([None], tf.int32),
        tf.TensorSpec([None, None], tf.int32),
    )


@dataclass(frozen=True)
class Bucket:
    members: NDArray[np.intp]  # indices into the training set
    frames: int  # room for audio in a row, before the flush frames
    rows: int


def bucket_limits(lengths: NDArray[np.intp], count: int) -> NDArray[np.intp]:
    """The longest clip of each bucket: `count` equal groups, and more where a few long clips
    would otherwise pad many short ones."""

    def padded(limits: NDArray[np.intp]) -> int:
        return int(limits[np.searchsorted(limits, lengths)].sum())

    shares = np.linspace(0, 1, count + 1)[1:]
    limits = np.unique(np.quantile(lengths, shares, method="higher")).astype(np.intp)
    candidates = np.unique(np.quantile(lengths, 1 - np.geomspace(1e-5, 1, 200), method="lower"))
    while True:
        best = min(
            (np.union1d(limits, [limit]).astype(np.intp) for limit in candidates), key=padded
        )
        if padded(best) > (1 - WORTH_A_BUCKET) * padded(limits):
            return limits
        limits = best


class Batches:
    def __init__(
        self, dataset: Dataset, blueprint: Blueprint, config: RunConfig, replicas: int = 1
    ) -> None:
        self._dataset = dataset
        self._front_end = blueprint.front_end
        self._blueprint, self._alphabet = blueprint, blueprint.spelling
        self._stride, self._look_ahead = blueprint.model.stride, blueprint.model.look_ahead
        self._config, self._seed = config.train, config.seed
        centres = band_centres_hz(blueprint.features)
        self._augmenter = Augmenter(config.train.augment, self._front_end, centres)
        self.buckets = self._make_buckets(replicas)
        self.per_epoch = sum(-(-len(bucket.members) // bucket.rows) for bucket in self.buckets)
        self._plan: tuple[int, list[tuple[Bucket, NDArray[np.intp]]]] = (-1, [])
        self._pool: tuple[ProcessPoolExecutor | None, int] = None, 0

    def _make_buckets(self, replicas: int) -> list[Bucket]:
        lengths = np.array([example.frames for example in self._dataset.train])
        limits = bucket_limits(lengths, self._config.buckets)
        buckets = []
        for index, limit in enumerate(limits):
            members = np.flatnonzero(np.searchsorted(limits, lengths) == index)
            frames = int(np.ceil(limit * HEADROOM / self._stride)) * self._stride
            seconds = (frames + self._look_ahead) * self._front_end.frame_seconds
            rows = min(max(round(self._config.batch_seconds / seconds), 1), len(members))
            buckets.append(Bucket(members, frames, -(-rows // replicas) * replicas))
        return buckets

    def _epoch_plan(self, epoch: int) -> list[tuple[Bucket, NDArray[np.intp]]]:
        planned, plan = self._plan
        if planned != epoch:
            rng, plan = np.random.default_rng([self._seed, 0, epoch]), []
            for bucket in self.buckets:
                shape = (-(-len(bucket.members) // bucket.rows), bucket.rows)
                plan += [(bucket, row) for row in np.resize(rng.permutation(bucket.members), shape)]
            plan = [plan[index] for index in rng.permutation(len(plan))]
            self._plan = epoch, plan
        return plan

    def at(self, step: int, replica: int = 0, replicas: int = 1) -> Batch:
        """One replica's rows of the global batch for update number `step`, counted from 0."""
        epoch, position = divmod(step, self.per_epoch)
        bucket, members = self._epoch_plan(epoch)[position]
        rows = [
            self._row(
                members[row], bucket.frames, np.random.default_rng([self._seed, 1, step, row])
            )
            for row in range(replica, bucket.rows, replicas)
        ]
        return _pad(rows, bucket.frames, self._blueprint)

    def _row(self, index: int, room: int, rng: Rng) -> tuple[Frames, str]:
        augmenter, examples = self._augmenter, self._dataset.train
        first = self._draw(examples[index], rng)
        first = stretch(first, room) if len(first) > room else first
        parts = [(augmenter.speech_features(first, rng), examples[index].text)]
        room -= len(first)
        if room and rng.random() < augmenter.config.silence:
            frames = int(
                rng.integers(
                    1, min(room, int(NON_SPEECH_SECONDS / self._front_end.frame_seconds)) + 1
                )
            )
            parts.insert(rng.integers(2), (augmenter.non_speech_features(frames, first, rng), ""))
            room -= frames
        for _ in range(JOIN_TRIES if augmenter.config.join else 0):
            other = examples[rng.integers(len(examples))]
            energies = self._draw(other, rng)
            # Two more output frames than it needs on its own leave room for the space between.
            if (self._frames_for(other) + 2) * self._stride <= len(energies) <= room:
                part = augmenter.speech_features(energies, rng), other.text
                parts.insert(rng.integers(len(parts) + 1), part)
                room -= len(energies)
        return np.concatenate([part[0] for part in parts]), " ".join(t for _, t in parts if t)

    def _frames_for(self, example: Example) -> int:
        return frames_needed(self._alphabet.encode(example.text))

    def _draw(self, example: Example, rng: Rng) -> Frames:
        energies = self._dataset.store.read(example, int(rng.integers(len(example.versions))))
        energies = self._augmenter.retime(energies, rng)
        # Speeding up must not leave fewer frames than the text needs.
        needed = self._frames_for(example) * self._stride + self._blueprint.model.trim
        return stretch(energies, needed) if len(energies) < needed else energies

    def examples(self, count: int = EXAMPLE_CLIPS) -> Examples:
        """Training clips from all over the corpus, as they were recorded, to calibrate on."""
        some = self._dataset.train[:: -(-len(self._dataset.train) // count)]
        return examples_of(map(self._dataset.store.read, some), self._blueprint)

    def dev(self) -> Iterator[tuple[Batch, list[str]]]:
        dataset, seconds = self._dataset, self._config.batch_seconds
        return evaluation_batches(dataset.store, dataset.dev, self._blueprint, seconds)

    @contextlib.contextmanager
    def in_workers(self, count: int) -> Iterator[None]:
        """While it lasts, `stream` has its batches built by that many processes."""
        if not count:
            yield
            return
        context = multiprocessing.get_context("spawn")  # TensorFlow does not survive a fork
        with ProcessPoolExecutor(count, context, _adopt, (copy.copy(self),)) as pool:
            self._pool = pool, count
            yield

    def stream(self, start: int, stop: int, context: tf.distribute.InputContext) -> tf.data.Dataset:
        """This worker's batches for those steps, replica by replica, prepared in the background."""
        replicas = context.num_replicas_in_sync
        local = replicas // context.num_input_pipelines
        spec, (pool, workers) = batch_spec(self._front_end.size), self._pool

        def load(index: int) -> Batch:
            step, replica = divmod(int(index), local)
            share = step, context.input_pipeline_id * local + replica, replicas
            return pool.submit(_build, *share).result() if pool else self.at(*share)

        def load_tensors(index: tf.Tensor) -> Batch:
            arrays = tf.numpy_function(load, [index], [part.dtype for part in spec])
            return Batch(*map(tf.ensure_shape, arrays, (part.shape for part in spec)))

        steps = tf.data.Dataset.range(start * local, stop * local)
        return steps.map(load_tensors, 2 * workers or None).prefetch(4)

    @property
    def has_transcripts(self) -> bool:
        return any(not x.utterance or x.utterance.transcribed for x in self._dataset.dev)

    @property
    def dev_examples(self) -> list[Example]:
        """In the order that `dev` gives them."""
        return _longest_first(self._dataset.dev)


_adopted: list[Batches] = []  # in a worker process


def _adopt(batches: Batches) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent finishes its step first
    _adopted.append(batches)


def _build(step: int, replica: int, replicas: int) -> Batch:
    return _adopted[0].at(step, replica, replicas)


def _longest_first(examples: list[Example]) -> list[Example]:
    return sorted(examples, key=lambda example: example.frames, reverse=True)


def evaluation_batches(
    store: EnergyStore, examples: list[Example], blueprint: Blueprint, batch_seconds: float
) -> Iterator[tuple[Batch, list[str]]]:
    """Clips as they were recorded, longest first, with their transcripts."""
    front_end = blueprint.front_end
    examples = _longest_first(examples)
    while examples:
        seconds = (examples[0].frames + blueprint.model.look_ahead) * front_end.frame_seconds
        # A user's model may look ahead, into the padding that a batch would give it.
        count = 1 if blueprint.is_a_users else max(int(batch_seconds / seconds), 1)
        part, examples = examples[:count], examples[count:]
        rows = [(front_end.from_energies(store.read(example)), example.text) for example in part]
        yield _pad(rows, part[0].frames, blueprint), [example.text for example in part]


def _pad(rows: Sequence[tuple[Frames, str]], room: int, blueprint: Blueprint) -> Batch:
    alphabet, flush = blueprint.spelling, blueprint.model.look_ahead
    features = np.zeros((len(rows), room + flush, blueprint.front_end.size), np.float32)
    # XLA compiles each shape, so the width is a multiple of more letters than speech has.
    letters = int(room * blueprint.front_end.frame_seconds * MOST_LETTERS_A_SECOND) + 1
    width = -(-max(len(text) + bool(alphabet.pieces) for _, text in rows) // letters) * letters
    labels = np.full((len(rows), max(width, letters)), -1, np.int32)
    for row, (frames, text) in enumerate(rows):
        features[row, : len(frames)] = frames
        classes = alphabet.encode(text)
        labels[row, : len(classes)] = classes
    return Batch(features, np.array([len(frames) + flush for frames, _ in rows], np.int32), labels)
