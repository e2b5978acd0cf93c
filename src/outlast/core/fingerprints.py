"""Fingerprints of arguments, equal in every process and under every hash seed."""

import dataclasses
import json
from collections import deque
from collections.abc import Iterator, Mapping
from types import SimpleNamespace

from pydantic import BaseModel

from outlast.core.codec import MAX_DEPTH, Json, in_full
from outlast.core.ids import digest

_sorted_json = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def fingerprint(value: object) -> str:
    return digest(_sorted_json(canonical(value)))[:12]


def canonical(value: object, depth: int = 0) -> Json:
    """A value as JSON, with sets sorted and defaults left out.

    Defaults are left out so that adding an optional field to a model changes no fingerprint.
    Raises ValueError for a value that has no JSON form.
    """
    if value is None or type(value) in (str, int, float, bool):
        return value
    if depth > MAX_DEPTH:
        raise ValueError(f"it nests deeper than {MAX_DEPTH} levels")
    if isinstance(value, BaseModel):
        value = {name: field for name, field in value if name in value.model_fields_set}
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {
            field.name: getattr(value, field.name)
            for field in dataclasses.fields(value)
            if hasattr(value, field.name) and not _is_default(field, getattr(value, field.name))
        }
    match value:
        case Mapping():
            return {_key(key): canonical(item, depth + 1) for key, item in value.items()}
        case list() | tuple():
            return [canonical(item, depth + 1) for item in value]
        case set() | frozenset():
            return sorted((canonical(item, depth + 1) for item in value), key=_sorted_json)
        case SimpleNamespace():
            return canonical(vars(value), depth + 1)
        case range() | deque():
            return [canonical(item, depth + 1) for item in value]
        case Iterator():
            raise ValueError("an iterator can be read only once, so pass a list")
        case _:
            return in_full(value)


def _key(key: object) -> str:
    data = canonical(key)
    return data if isinstance(data, str) else _sorted_json(data)


def _is_default(field: dataclasses.Field[object], value: object) -> bool:
    if field.default_factory in (list, dict, set):
        return not value
    return type(value) is type(field.default) and value == field.default
