"""Turn parsed YAML or JSON into frozen dataclasses, checking every key, type and bound."""

import dataclasses
import difflib
import reprlib
import types
import typing
from collections.abc import Iterable
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from w2l.errors import InputError

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Between:
    """Inclusive bounds on a number, or on the length of a list, for use in `Annotated`."""

    low: float
    high: float


def parse(kind: type[T], data: Any, key: str = "") -> T:
    """Build `kind` from `data`. `key` is the dotted name that error messages use."""
    return typing.cast(T, _parse(kind, data, key))


def added(default: T, version: int = 2) -> T:
    """The default of a field that came with that format version. It keeps what earlier ones did."""
    return dataclasses.field(default=default, metadata={"added": version})


def to_fields(value: Any) -> Any:
    """The inverse of `parse`. Added fields are left out at their defaults, for older readers."""
    if dataclasses.is_dataclass(value):
        return {
            field.name: to_fields(getattr(value, field.name))
            for field in dataclasses.fields(value)
            if not (field.metadata and getattr(value, field.name) == field.default)
        }
    return [to_fields(item) for item in value] if isinstance(value, tuple) else value


def version_needed(value: Any) -> int:
    """That of the newest field in use."""
    if isinstance(value, tuple):
        return max(map(version_needed, value), default=1)
    if not dataclasses.is_dataclass(value):
        return 1
    pairs = [(field, getattr(value, field.name)) for field in dataclasses.fields(value)]
    own = [f.metadata["added"] for f, held in pairs if f.metadata and held != f.default]
    return max([*own, *(version_needed(held) for _, held in pairs)])


def flatten(value: Any, key: str = "") -> dict[str, Any]:
    """Nested dicts and lists as one dict with dotted keys."""
    if not isinstance(value, dict | tuple | list):
        return {key[1:]: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for name, item in items for k, v in flatten(item, f"{key}.{name}").items()}


def did_you_mean(word: str, options: Iterable[str]) -> str:
    choices = sorted(options)
    close = difflib.get_close_matches(word, choices, n=1)
    if close:
        return f"did you mean {close[0]}?"
    return f"use one of {', '.join(choices[:16])}{', ...' if len(choices) > 16 else ''}"


def _parse(kind: Any, data: Any, key: str) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _check_bounds(_parse(arguments[0], data, key), arguments[1], key)
    if origin in (typing.Union, types.UnionType):
        if data is None and type(None) in arguments:
            return None
        keys = data.keys() if isinstance(data, dict) else set()
        fitting = (each for each in arguments if keys & getattr(each, "__annotations__", {}).keys())
        return _parse(next(fitting, arguments[0]), data, key)
    if origin is Literal:
        if data not in arguments:
            raise _wrong(key, "one of " + ", ".join(map(str, arguments)), data)
        return data
    if origin is tuple:
        if not isinstance(data, list | tuple):
            raise _wrong(key, "a list", data)
        return tuple(_parse(arguments[0], item, f"{key}.{i}") for i, item in enumerate(data))
    if origin is dict or dataclasses.is_dataclass(kind):
        if not isinstance(data, dict):
            raise _wrong(key, "a group of keys", data)
        if origin is dict:
            return {str(k): _parse(arguments[1], v, f"{key}.{k}") for k, v in data.items()}
        return _parse_dataclass(kind, data, f"{key}." if key else "")
    return _parse_scalar(kind, data, key)


def _parse_dataclass(kind: Any, data: dict[str, Any], prefix: str) -> Any:
    hints = typing.get_type_hints(kind, include_extras=True)
    for name in data.keys() - hints.keys():
        raise InputError(f"there is no key {prefix}{name}; {did_you_mean(str(name), hints)}")
    for field in dataclasses.fields(kind):
        required = field.default is field.default_factory is dataclasses.MISSING
        if required and field.name not in data:
            raise InputError(f"{prefix}{field.name} is missing; set it")
    return kind(**{name: _parse(hints[name], data[name], prefix + name) for name in data})


def _parse_scalar(kind: type, data: Any, key: str) -> Any:
    if type(data) is kind:
        return data
    if type(data) is int and kind in (float, str) and abs(data) < 2**63:
        return kind(data)
    names = {int: "a whole number", float: "a number", str: "text", bool: "true or false"}
    raise _wrong(key, names[kind], data)


def _check_bounds(value: Any, bounds: Between, key: str) -> Any:
    sized = isinstance(value, tuple | str)
    size = len(value) if sized else value
    if not bounds.low <= size <= bounds.high:  # also false for NaN
        what = f"the length of {key}" if sized else key
        raise _wrong(what, f"between {bounds.low:,} and {bounds.high:,}", size)
    return value


def _wrong(key: str, expected: str, found: Any) -> InputError:
    return InputError(f"{key or 'the top level'} must be {expected}, not {reprlib.repr(found)}")
