"""Taking a model, a dataclass or a named tuple apart, and remaking it with no validation."""

import copy
import dataclasses
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeGuard

from pydantic import BaseModel
from pydantic_core import PydanticUndefined

if TYPE_CHECKING:
    from pydantic import RootModel

ABSENT: Any = object()


def is_record(kind: type) -> bool:
    is_named_tuple = issubclass(kind, tuple) and hasattr(kind, "_fields")
    return is_named_tuple or issubclass(kind, BaseModel) or dataclasses.is_dataclass(kind)


def is_root_model(value: object) -> "TypeGuard[RootModel[Any]]":
    """Importing `RootModel` would build a schema, and so load Pydantic's plugins."""
    return isinstance(value, BaseModel) and value.__pydantic_root_model__


def values_of(record: Any) -> dict[str, Any]:
    """Return the record's fields that have a value, by name."""
    kind = type(record)
    if isinstance(record, BaseModel):
        state = record.__dict__
        return {name: state[name] for name in kind.__pydantic_fields__ if name in state}
    if isinstance(record, tuple):
        return dict(zip(kind._fields, record, strict=True))
    found = (
        (field.name, getattr(record, field.name, ABSENT)) for field in dataclasses.fields(kind)
    )
    return {name: value for name, value in found if value is not ABSENT}


def attributes_of(record: Any) -> dict[str, Any]:
    """Return what is not a field: private attributes, or those that `__post_init__` has added."""
    if isinstance(record, BaseModel):
        return dict(record.__pydantic_private__ or {})
    kind, fields = type(record), getattr(record, "__dataclass_fields__", ())
    return {
        name: value
        for name, value in getattr(record, "__dict__", {}).items()
        if name not in fields
        and not name.startswith("__")
        and not isinstance(getattr(kind, name, None), functools.cached_property)
    }


def is_made_anew(kind: type, attribute: str) -> bool:
    """Whether a model's private attribute, such as a lock, has a factory that can recreate it."""
    private = getattr(kind, "__private_attributes__", {}).get(attribute)
    return private is not None and private.default_factory is not None


def defaults_of(kind: Any, given: Mapping[str, object]) -> dict[str, Any]:
    """Return the defaults of the fields that are not given. A required field gets `ABSENT`."""
    if issubclass(kind, tuple):
        return {n: kind._field_defaults.get(n, ABSENT) for n in kind._fields if n not in given}
    if infos := getattr(kind, "__pydantic_fields__", None):
        return {
            name: ABSENT
            if info.is_required()
            else info.get_default(call_default_factory=True, validated_data=dict(given))
            for name, info in infos.items()
            if name not in given
        }
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return {f.name: _default(f) for f in fields if f.name not in given}


def _default(field: "dataclasses.Field[object]") -> object:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    return ABSENT if field.default is dataclasses.MISSING else copy.copy(field.default)


def assembled(
    kind: Any,
    values: dict[str, Any],
    attributes: dict[str, Any],
    given: set[str],
    extra: dict[str, Any] | None,
) -> object:
    """Build a record without validating it.

    For a Pydantic model, `given` names the fields that were set explicitly, and `extra` holds the
    undeclared fields.
    """
    if issubclass(kind, tuple):
        return tuple.__new__(kind, [values[name] for name in kind._fields])
    record = object.__new__(kind)
    state = values | attributes
    if issubclass(kind, BaseModel):
        state = {"__dict__": values, "__pydantic_fields_set__": given}
        if not kind.__pydantic_root_model__:
            allows_extra = kind.model_config.get("extra") == "allow"
            state["__pydantic_extra__"] = extra or ({} if allows_extra else None)
            state["__pydantic_private__"] = None
        if kind.__private_attributes__:
            state["__pydantic_private__"] = _private_defaults(kind, attributes) | attributes
    for name, value in state.items():
        object.__setattr__(record, name, value)
    return record


def _private_defaults(kind: type[BaseModel], stored: Mapping[str, object]) -> dict[str, object]:
    defaults = {
        name: private.get_default(call_default_factory=True, validated_data={})
        for name, private in kind.__private_attributes__.items()
        if name not in stored
    }
    return {name: value for name, value in defaults.items() if value is not PydanticUndefined}
