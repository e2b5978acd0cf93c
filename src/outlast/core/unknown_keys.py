"""Explaining why a model has refused its input, with a hint for each unknown key."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import get_args

from pydantic import BaseModel, ValidationError

from outlast.core.errors import faults_in

_UNKNOWN = "Extra inputs are not permitted"


def explain_with_hints(error: ValidationError, model: type[BaseModel]) -> str:
    faults = (
        (at, f"unknown key{_hint(at, model)}" if fault == _UNKNOWN else fault)
        for at, fault in faults_in(error)
    )
    return "; ".join(f"{at}: {fault}" if at else fault for at, fault in faults)


def _hint(path: str, model: type[BaseModel]) -> str:
    parent, _, key = path.rpartition(".")
    if not parent:
        return f" (the keys are {', '.join(_keys_of(model)) or 'none'})"
    others = {name for nested in _models_in(model, set()) for name in _keys_of(nested)} - {key}
    close = get_close_matches(key[:100], others, n=1, cutoff=0.8)
    return f" (did you mean {close[0]}?)" if close else ""


def _keys_of(model: type[BaseModel]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def _models_in(hint: object, seen: set[type]) -> Iterator[type[BaseModel]]:
    parts = get_args(hint)
    if isinstance(hint, type) and issubclass(hint, BaseModel) and hint not in seen:
        seen.add(hint)
        yield hint
        parts = tuple(field.annotation for field in hint.model_fields.values())
    for part in parts:
        yield from _models_in(part, seen)
