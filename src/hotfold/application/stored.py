"""Dataclasses as versioned JSON files. Their annotations say what a file must hold."""

import json
import math
from dataclasses import MISSING, asdict, fields, is_dataclass
from types import UnionType
from typing import Any, TypeVar, cast, get_args, get_origin

from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath, read_input

T = TypeVar("T")
_MAX_BYTES = 64 << 20
_NAMES = {str: "text", int: "a whole number", float: "a number", bool: "true or false", list: "a list"}


class DamageError(ValueError):
    """The message is a clause. A dataclass raises this to refuse its values."""


def encode(value: Any, version: int) -> bytes:
    return f"{json.dumps({'version': version, **asdict(value)}, indent=2)}\n".encode()


def load(path: StrPath, kind: type[T], version: int, remedy: str) -> T:
    """Keys that `kind` lacks are ignored, so that adding one needs no new version."""
    try:
        document = _typed(json.loads(read_input(path, _MAX_BYTES)), dict[str, object], "the file")
        found = _typed(document.get("version"), int, "version")
        if found > version:
            raise HotfoldError(f"{path} has format version {found}, and this hotfold reads {version}; upgrade hotfold.")
        if found < 1:
            raise DamageError(f"there is no version {found}")
        return cast(T, _typed(document, kind, ""))
    except json.JSONDecodeError as error:
        problem = f"line {error.lineno} is not valid JSON"
    except DamageError as error:
        problem = str(error)
    except (ValueError, OverflowError, RecursionError):
        problem = "it is not valid JSON"
    raise HotfoldError(f"{path} is damaged: {problem}; {remedy}.")


def _typed(value: Any, kind: Any, place: str) -> Any:
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if origin is object:
        return value
    if origin is UnionType:  # Always `X | None`.
        return None if value is None else _typed(value, arguments[0], place)
    if origin is float and type(value) is int:
        value = float(value)
    is_infinite = isinstance(value, float) and not math.isfinite(value)
    if is_infinite or type(value) is not (dict if is_dataclass(kind) else origin):
        raise DamageError(f"{place} is not {_NAMES.get(origin, 'an object')}")
    if origin is list:
        return [_typed(item, arguments[0], f"{place}[{index}]") for index, item in enumerate(value)]
    if origin is dict:
        return {key: _typed(item, arguments[1], f"{place}[{key!r}]") for key, item in value.items()}
    return _instance(value, kind, place) if is_dataclass(kind) else value


def _instance(document: dict[str, Any], kind: Any, place: str) -> Any:
    values = {}
    for field in fields(kind):
        inner = f"{place}.{field.name}".removeprefix(".")
        if field.name in document:
            values[field.name] = _typed(document[field.name], field.type, inner)
        elif field.default is MISSING and field.default_factory is MISSING:
            raise DamageError(f"{inner} is missing")
    return kind(**values)
