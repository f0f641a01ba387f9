"""The inputs that a model is calibrated and checked on, from whatever form the user has them in."""

import dataclasses
import itertools
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from w2l.errors import InputError, Notice
from w2l.graph.records import Graph, has_batch
from w2l.graph.sizes import Size, with_none
from w2l.quant.layers import tracing
from w2l.readers.source import Row

BATCH_VALUES = 12_000_000  # in all the tensors of a batch, which Keras holds at once
KEPT_VALUES = 100_000_000  # in all the tensors of an example, when they are kept for gradients
WILD = 8  # values that stand so many times above all the others


@dataclass(frozen=True)
class Examples:
    specs: Any  # the model's argument, with a `tf.TensorSpec` for each tensor
    rows: Sequence[Row]
    growth: float = 100.0  # values inside the model for each value of its input
    places: Mapping[int, int] = dataclasses.field(default_factory=dict)  # of each row, by its id

    @classmethod
    def of(cls, given: Any, specs: Any, names: Sequence[str] = ()) -> "Examples":
        """`given` is an array, a list of them, a `tf.data` set, or a function that yields them.

        With several inputs, an example is a tuple or a dict. Each may come with a batch axis, or
        without. The labels of `(x, y)` pairs are dropped.
        """
        if isinstance(given, cls):
            return given
        shapes = [spec.shape for spec in tf.nest.flatten(specs)]
        names = sorted(specs) if isinstance(specs, dict) else names
        rows: list[Row] = []
        for item in items_of(given, len(shapes)):
            arrays = arrays_of(item, len(shapes), names)
            batched = all(a.ndim == s.rank for a, s in zip(arrays, shapes, strict=True))
            for row in zip(*arrays, strict=False) if batched else _unbatched(arrays, shapes):
                for array, shape in zip(row, shapes, strict=True):
                    _check(array, shape[1:], len(rows))
                rows.append(row)
        if not rows:
            raise InputError("there are no examples; pass some real inputs")
        return cls(specs, rows, places={id(row): number for number, row in enumerate(rows)})

    def having(self, rows: Sequence[Row]) -> "Examples":
        return dataclasses.replace(self, rows=rows)

    @property
    def numbers(self) -> list[int]:
        """What the user calls each row."""
        return [self.places.get(id(row), number) for number, row in enumerate(self.rows)]

    @property
    def length(self) -> int:
        """Of the first example, along its first free axis."""
        return self.rows[0][0].shape[tf.nest.flatten(self.specs)[0].shape[1:].as_list().index(None)]

    def spread(self, count: int) -> "Examples":
        """Up to `count` examples, evenly spaced."""
        return self.having(self.rows[:: max(-(-len(self.rows) // count), 1)])

    def few_batches(self, count: int) -> "Examples":
        """Evenly spaced examples that make about `count` batches at most."""
        few = self.spread(count * self._batch_size(self.rows[0]))
        return few.spread(count) if len(set(map(_shapes, few.rows))) > count else few

    def mixed(self) -> "Examples":
        """In a random order, so that the first few stand for all."""
        return self.having(
            [self.rows[n] for n in np.random.default_rng(0).permutation(len(self.rows))]
        )

    def idle_inputs(self, names: Sequence[str]) -> list[str]:
        """Those that hold one value throughout, as a stream's state does at its start."""
        columns = zip(names, zip(*self.rows, strict=True), strict=True)
        return [name for name, xs in columns if not any((x != xs[0].flat[0]).any() for x in xs)]

    def in_graph(self, graph: Graph) -> "Examples":
        """With the shapes that the graph takes. An example that it cannot take is named."""
        inputs = [x.shape[has_batch(x.shape) :] for x in graph.inputs.values()]
        for shapes, number in dict(
            zip(map(_shapes, self.rows[::-1]), self.numbers[::-1], strict=True)
        ).items():
            for size, given in zip(itertools.chain(*inputs), itertools.chain(*shapes), strict=True):
                if isinstance(size, Size) and not size.least <= given <= size.most:
                    limit = (
                        f"at least {size.least}" if given < size.least else f"at most {size.most}"
                    )
                    raise InputError(
                        f"example {number}, of shape {shapes[0]}, is too "
                        f"{'short' if given < size.least else 'long'} for the model, which takes "
                        f"{limit}; leave it out"
                    )
        specs = [tf.TensorSpec([None, *with_none(shape)]) for shape in inputs]
        sizes = [
            sum(math.prod(map(int, x.shape)) for x in each)
            for each in (graph.tensors, graph.inputs.values())
        ]
        specs = tf.nest.pack_sequence_as(self.specs, specs)
        return dataclasses.replace(self, specs=specs, growth=max(2 * sizes[0] / sizes[1], 2))

    def a_little_shorter(self) -> list[Row]:
        """If all have one length: a few cut by up to three frames, which a model pads otherwise."""
        shapes = [spec.shape[1:] for spec in tf.nest.flatten(self.specs)]
        if len({*map(_shapes, self.rows)}) > 1 or all(x.is_fully_defined() for x in shapes):
            return []

        def cut(row: Row, frames: int) -> Row:
            parts = (tuple(slice(None if n else -frames) for n in shape) for shape in shapes)
            return tuple(x[part] for x, part in zip(row, parts, strict=True))

        rows = [cut(row, n % 3 + 1) for n, row in enumerate(self.rows[:6])]
        return [row for row in rows if all(x.size for x in row)]

    def _batch_size(self, row: Row) -> int:
        return max(int(BATCH_VALUES / self.growth / _size(row)), 1)

    def shortened(self) -> "Examples":
        """Cut along time, where a backward pass over a whole one would need too much memory."""
        (spec, *others), most = tf.nest.flatten(self.specs), int(KEPT_VALUES / self.growth)
        if others or spec.shape.rank < 2 or spec.shape[1] is not None:
            return self
        return self.having([(x[: max(most // x[0].size, 200)],) for (x,) in self.rows])

    def split(self) -> tuple["Examples", "Examples | None"]:
        """Those to fit on, and a quarter, up to 128, to hold back. A lone example is fitted on."""
        places = range(len(self.rows))
        held = set(places[min(3, len(places) - 1) or 1 :: max(4, -(-len(places) // 128))])
        seen, unseen = ([self.rows[n] for n in places if (n in held) == x] for x in (False, True))
        return self.having(seen), self.having(unseen) if unseen else None

    def batch(self, rows: Sequence[Row]) -> Any:
        stacks = [tf.constant(np.stack(arrays)) for arrays in zip(*rows, strict=True)]
        return tf.nest.pack_sequence_as(self.specs, stacks)

    def __iter__(self) -> Iterator[Any]:
        """Batches. Examples of one shape go together."""
        groups: dict[Any, list[Row]] = {}
        for row in self.rows:
            groups.setdefault(_shapes(row), []).append(row)
        for rows in groups.values():
            size = self._batch_size(rows[0])
            yield from (self.batch(rows[n : n + size]) for n in range(0, len(rows), size))

    def sized_for(self, model: Any) -> "Examples":
        """Run the smallest example, to see that it is long enough and how much room it takes."""
        number = min(range(len(self.rows)), key=lambda n: _size(self.rows[n]))
        row, sizes, outputs = self.rows[number], [1], []
        try:
            with tracing.watching(lambda call: sizes.append(np.prod(call.output.shape))):
                outputs = tf.nest.flatten(model(self.batch([row])))
        except (ValueError, tf.errors.InvalidArgumentError) as error:
            if isinstance(error, InputError):
                raise
        if not (outputs and all(np.size(y) for y in outputs)):
            raise InputError(
                f"example {number}, of shape {row[0].shape}, is too short for the model or does "
                "not fit it; leave it out"
            )
        return dataclasses.replace(self, growth=max(sum(sizes) / _size(row), 2))

    def without_wild_values(self) -> "Examples":
        """A glitch in a few examples would stretch every range, and leave the rest no codes."""
        rows = list(self.rows)
        for place in range(len(rows[0])):
            peaks = np.array([np.abs(row[place]).max() for row in rows])
            limit = _below_the_gap(peaks, len(rows) // 10 + (len(rows) > 3))
            if limit is None:
                few = max(sum(row[place].size for row in rows) // 1000, 1) // len(rows) + 1
                tops = [np.sort(np.abs(row[place]), axis=None)[-few - 1 :] for row in rows]
                long_enough = rows[0][place].size >= 100  # or one large feature would look wild
                limit = _below_the_gap(np.concatenate(tops), few * len(rows) * long_enough)
            if limit is None:
                continue
            wild = np.flatnonzero(peaks > limit)
            drop = 2 * len(wild) <= len(rows)
            warnings.warn(
                f"example {', '.join(map(str, wild[:5]))}{' and others' * (len(wild) > 5)} "
                f"reaches {peaks.max():.4g}, where all else stays within {limit:.4g}, so it is "
                f"{'left out of' if drop else 'clipped for'} calibration; if such inputs are real, "
                "pass more of them",
                Notice,
                stacklevel=3,
            )
            for n in wild:
                rows[n] = (
                    *rows[n][:place],
                    rows[n][place].clip(-limit, limit),
                    *rows[n][place + 1 :],
                )
            rows = [row for n, row in enumerate(rows) if not (drop and n in wild)]
        return self.having(rows)


def _below_the_gap(values: np.ndarray, most: int) -> float | None:
    """The largest ordinary value, if at most `most` values stand far above it."""
    top = np.sort(values)[::-1][: most + 1]
    gaps = np.flatnonzero((top[:-1] > WILD * top[1:]) & (top[1:] > 0))
    return float(top[gaps[-1] + 1]) if len(gaps) else None


def _shapes(row: Row) -> tuple[tuple[int, ...], ...]:
    return tuple(array.shape for array in row)


def _size(row: Row) -> int:
    return sum(array.size for array in row)


def _holds_arrays(item: Any) -> bool:
    if not isinstance(item, list | tuple) or not item:
        return False
    return hasattr(item[0], "shape") or isinstance(item[0], dict) or _holds_arrays(item[0])


def items_of(given: Any, count: int) -> Any:
    """The examples, or batches of them, one by one. `count` is of the model's inputs."""
    if callable(given):
        given = given()
    if isinstance(given, str) or not hasattr(given, "__iter__"):
        raise InputError(f"{given!r:.60} holds no examples; pass an array, or a list of arrays")
    if isinstance(given, tf.data.Dataset) and given.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InputError("the examples never end; pass dataset.take(100)")
    if hasattr(given, "__len__") and hasattr(given, "on_epoch_end"):  # Keras's PyDataset
        return (given[index] for index in range(len(given)))
    each_input = isinstance(given, list | tuple) and count > 1 and hasattr(given[0], "shape")
    return [given] if isinstance(given, dict) or each_input else given


def arrays_of(item: Any, count: int, names: Sequence[str]) -> Row:
    while _holds_arrays(item):
        wraps_inputs = not hasattr(item[0], "shape") and (count > 1 or isinstance(item[0], dict))
        labelled = count == 1 and np.ndim(item[0]) and (len(item) == 1 or isinstance(item, tuple))
        if not (wraps_inputs or labelled):
            break
        item = item[0]
    if isinstance(item, dict):
        if count > 1 and set(names) - set(item):
            raise InputError(f"an example has {sorted(item)}; give it the keys {list(names)}")
        item = (
            [item[name] for name in names]
            if set(names) <= set(item) and names
            else [*item.values()]
        )
    elif count == 1:
        item = [item]
    if len(item) != count:
        raise InputError(f"the model has {count} input(s); pass a tuple or a dict of that many")
    try:
        return tuple(np.asarray(part, np.float32) for part in item)
    except (ValueError, TypeError) as error:
        raise InputError(
            "an example is not an array of numbers; pass the model's inputs"
        ) from error


def _unbatched(arrays: Row, shapes: Sequence[tf.TensorShape]) -> Iterator[Row]:
    """An axis of size 1 may be left out, or may hold a batch, as in [time, batch, features]."""
    columns = []
    for x, shape in zip(arrays, shapes, strict=True):
        ones = [axis for axis, size in enumerate(shape[1:]) if size == 1]
        x = np.expand_dims(x, ones) if x.ndim + len(ones) == shape.rank - 1 else x
        is_time_major = ones[:1] == [1] and x.ndim == shape.rank - 1 == 3 and shape[1] is None
        columns.append(np.split(x, x.shape[1], 1) if is_time_major and x.size else [x])
    return zip(*columns, strict=False)


def _check(array: np.ndarray, shape: tf.TensorShape, number: int) -> None:
    if not shape.is_compatible_with(array.shape):
        raise InputError(
            f"an example has the shape {array.shape}, and the model takes "
            f"{tuple(shape)}; pass its inputs alone, without labels"
        )
    if not array.size:
        raise InputError(f"example {number} is empty; leave it out")
    if not np.isfinite(array).all():
        raise InputError(f"example {number} holds NaN or infinite values; leave it out")


def shapes_of(given: Any, rank: int | None) -> tuple[Any, Any]:
    """For a subclassed model, which does not say what it takes: specs with the sizes that the
    examples have in common, and the examples in a form that can be read again."""
    batched = callable(given) or isinstance(given, dict | tuple | tf.data.Dataset)
    items = [given] if isinstance(given, dict | tuple) else list(items_of(given, 1))
    if not items:
        raise InputError("there are no examples; pass some real inputs")
    if isinstance(given, tf.data.Dataset) and isinstance(items[0], tuple):
        items = [item[0] for item in items]
    items = [x[0] if _holds_arrays(x) and len(x) == 1 else x for x in items]
    items = [x if _holds_arrays(x) or isinstance(x, dict) else np.asarray(x) for x in items]
    if rank:
        batched = np.ndim(tf.nest.flatten(items[0])[0]) == rank

    def spec(*arrays: Any) -> tf.TensorSpec:
        sizes = zip(*(np.shape(array)[batched:] for array in arrays), strict=False)
        return tf.TensorSpec([None, *(each[0] if len(set(each)) == 1 else None for each in sizes)])

    return tf.nest.map_structure(spec, *items), items
