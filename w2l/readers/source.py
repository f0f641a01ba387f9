"""What every reader offers: a model's inputs, its translation, and the model itself to run."""

import abc
import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from w2l.errors import InputError, first_line
from w2l.graph.draft import Draft
from w2l.graph.recording import Unsupported, Value
from w2l.graph.records import Tensor, has_batch
from w2l.graph.sizes import WrongLength

Row = tuple[np.ndarray, ...]  # one example: an array for each input, with no batch axis in front

LOOP = "a loop of your own; w2l takes an LSTM, a GRU or a plain RNN"
LOST = object()  # stands for a value after an op that could not be read


class Refused(InputError):
    """The model itself does not run on this input."""


def in_form(form: Any, values: Sequence[Any]) -> Any:
    """`form` holds the number of each value, in lists or dicts. None is a lone one, or a list."""
    if form is None:
        return values[0] if len(values) == 1 else list(values)
    if isinstance(form, Mapping):
        return {key: in_form(each, values) for key, each in form.items()}
    return values[form] if isinstance(form, int) else type(form)(in_form(x, values) for x in form)


class Port(NamedTuple):
    """An input. A name in its shape stands for a free axis, and equal names for equal lengths."""

    name: str
    shape: tuple[int | str, ...]

    @property
    def row_shape(self) -> tuple[int | str, ...]:
        return self.shape[has_batch(self.shape) :]

    def whole(self, x: np.ndarray) -> np.ndarray:
        return x[None] if has_batch(self.shape) else x


class Reading:
    """One walk over a model. It goes on past a fault, so that one message can name them all."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.values: dict[Any, Value] = {}  # by the model's own name for each
        self.ops: dict[Any, str] = {}  # for each of those, the op that gives it
        self._faults: dict[str, list[str]] = defaultdict(list)  # the ops, by what is wrong

    @contextlib.contextmanager
    def op(self, name: str, kind: str, outputs: Sequence[Any]) -> Iterator[None]:
        """The block is to set `values` for the outputs."""
        self.ops |= dict.fromkeys(outputs, f"{name} ({kind})")
        try:
            yield
        except Unsupported as fault:
            self._faults[": ".join(filter(None, [kind, str(fault)]))].append(name)
        except WrongLength as error:
            raise WrongLength(f"{name} ({kind}): {error}", error.axis) from error
        except InputError:
            raise
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
            self._faults[f"{kind}: {first_line(error)}"].append(name)
        for output in outputs:
            self.values.setdefault(output, LOST)

    def check(self, way_out: str) -> None:
        if self._faults:
            more = [f" and {len({*x}) - 1} more" * (len({*x}) > 1) for x in self._faults.values()]
            faults = zip(self._faults.items(), more, strict=True)
            raise refusal(
                [f"{names[0]}{rest} ({cause})" for (cause, names), rest in faults], way_out
            )


def refusal(faults: Sequence[str], way_out: str = "move them out of the model") -> InputError:
    listed = list(dict.fromkeys(faults))
    more = f" and {len(listed) - 20} more" if len(listed) > 20 else ""
    return InputError(
        f"cannot quantize {', '.join(listed[:20])}{more}; replace those with ops that "
        f"docs/your-model.md lists, or {way_out}"
    )


class Source(abc.ABC):
    name: str
    ports: list[Port]
    in_half: bool = False  # it computes in 16 bits, and so is less exact than its file
    inputs_as: Any = None  # how it takes its inputs, for `in_form`
    outputs_as: Any = None

    @abc.abstractmethod
    def read(self, reading: Reading, inputs: Sequence[Tensor]) -> dict[str, Value]:
        """Translate it for these inputs, and return its outputs by name."""

    @abc.abstractmethod
    def run(self, row: Row, tensors: Sequence[Any] = ()) -> list[np.ndarray]:
        """Its outputs, or else these keys of `Reading.values`, in the library it was made for."""

    def close(self) -> None:  # noqa: B027 (most sources hold nothing)
        """Free what `run` holds."""
