"""Applying a person's edit of a value's JSON to the value. Only what was edited is validated."""

import copy
import functools
from collections.abc import Callable
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, TypeAdapter

from outlast.core import records
from outlast.core.codec import Json, in_full, name_shown
from outlast.core.hints import fields_of


def revised(value: Any, edited: Json, validate: Callable[[Json], Any]) -> Any:
    """Return the value with an edit applied.

    `edited` is `in_full(value)` after the edit. `validate` checks data as if it were new.
    """
    if edited == (shown := in_full(value)):
        return value
    if _has_fields(value) and isinstance(edited, dict) and _is_same_kind(value, shown, edited):
        return _revised_record(value, shown, edited)
    if isinstance(value, list | tuple) and isinstance(edited, list):
        kept = _kept_items(value, shown, edited)
        fresh = validate([kept.get(n, item) for n, item in enumerate(edited)])
        if type(fresh) in (list, tuple) and len(fresh) == len(edited):
            return type(fresh)(kept.get(n, item) for n, item in enumerate(fresh))
        return fresh
    if isinstance(value, dict) and isinstance(edited, dict):
        same = {
            key: item
            for (name, before), (key, item) in zip(shown.items(), value.items(), strict=True)
            if name in edited and edited[name] == before
        }
        inner = {
            name: _revised_record(value[name], shown[name], item)
            for name, item in edited.items()
            if _is_edited_record(value.get(name), shown.get(name), item)
        }
        fresh = validate(edited | {k: v for k, v in same.items() if k in edited} | inner)
        return fresh | {key: item for key, item in (same | inner).items() if key in fresh}
    return validate(edited)


def _kept_items(items: Any, shown: list[Json], edited: list[Json]) -> dict[int, object]:
    """Return the items that can be reused, by their index in the edited list."""
    kept: dict[int, object] = {}
    for place, item in enumerate(edited):
        if place < len(shown) and shown[place] == item:
            kept[place] = items[place]
        elif len(shown) != len(edited) and item in shown:
            kept[place] = items[shown.index(item)]
        elif place < len(shown) and _is_edited_record(items[place], shown[place], item):
            kept[place] = _revised_record(items[place], shown[place], item)
    return kept


def _has_fields(value: object) -> bool:
    return records.is_record(type(value)) and not (
        isinstance(value, tuple) or records.is_root_model(value)
    )


def _is_edited_record(value: object, shown: Json, edited: Json) -> bool:
    is_record = _has_fields(value) and isinstance(edited, dict)
    return is_record and shown != edited and _is_same_kind(value, shown, edited)


def _is_same_kind(record: Any, shown: Json, edited: Json) -> bool:
    """Whether the edit keeps the class. New keys or a new tag may mean another type in a union."""
    kind = type(record)
    tags = [
        name_shown(kind, name)
        for name, hint in fields_of(kind).items()
        if get_origin(hint) is Literal and len(get_args(hint)) == 1
    ]
    fields = {name_shown(kind, name) for name in fields_of(kind)}
    return edited.keys() <= fields and all(edited.get(t, shown[t]) == shown[t] for t in tags)


def _revised_record(record: Any, shown: Json, edited: Json) -> object:
    """A field that the edit leaves out stays as it was."""
    kind, values, changed = type(record), records.values_of(record), set[str]()
    for name, value in values.items():
        if edited.get(key := name_shown(kind, name), shown[key]) != shown[key]:
            check = functools.partial(_checked_field, record, values, name)
            values[name] = revised(value, edited[key], check)
            changed.add(name)
    return _like(record, kind, values, changed)


def _checked_field(record: Any, values: dict[str, Any], name: str, data: Json) -> object:
    """Validate one field by assigning it on a copy, so that rules across fields also run."""
    kind: Any = type(record)
    if isinstance(record, BaseModel) and record.model_config.get("frozen"):
        kind = type(kind.__name__, (kind,), {"model_config": {"frozen": False}})
    trial = _like(record, kind, copy.deepcopy(values), set())
    if isinstance(record, BaseModel):
        kind.__pydantic_validator__.validate_assignment(trial, name, data)
        return getattr(trial, name)
    value = TypeAdapter(fields_of(kind)[name]).validate_python(data)
    object.__setattr__(trial, name, value)
    if len(kind.__dataclass_fields__) == len(values):  # Otherwise it may need an InitVar.
        getattr(trial, "__post_init__", lambda: None)()
    return getattr(trial, name)


def _like(record: Any, kind: type, values: dict[str, Any], changed: set[str]) -> object:
    given = {*getattr(record, "model_fields_set", ()), *changed}
    extra = getattr(record, "model_extra", None)
    return records.assembled(kind, values, records.attributes_of(record), given, extra)
