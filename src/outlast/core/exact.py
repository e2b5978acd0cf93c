"""The exact form of a value: JSON from which it comes back equal, and of the same class.

JSON's own values stand for themselves, and anything else is an object with a `$` field. This is
a stored format. It is read only from our own database, and it rebuilds only models, dataclasses,
named tuples, enums and the standard types, without running their constructors or validators.
"""

import contextlib
import enum
import importlib
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import pydantic
from pydantic import BaseModel

from outlast.core import records
from outlast.core.classes import class_at, path_of
from outlast.core.hints import digest_of, fields_of
from outlast.core.secrets import Secret
from outlast.core.standard_types import STANDARD_TYPES

MAX_DEPTH = 100

_JSON = (str, int, float, bool, type(None))
_NAMES = {each.kind: name for name, each in STANDARD_TYPES.items()}
_shapes = weakref.WeakKeyDictionary[type, str]()


class Unstorable(ValueError):
    """A value has no exact form. The message names the part that cannot be stored."""

    def __init__(self, what: str) -> None:
        self.what, self.path = what, list[object]()

    def __str__(self) -> str:
        return f"{'.'.join(map(str, self.path[::-1])) or 'it'} is {self.what}"


class Writer:
    """Converts a value to its exact form."""

    def write(self, value: Any, depth: int = 0) -> Any:
        kind = type(value)
        if kind in _JSON:
            return value
        if depth > MAX_DEPTH:
            raise Unstorable(f"nested deeper than {MAX_DEPTH} levels")
        if kind is list:
            return [self._part(n, item, depth) for n, item in enumerate(value)]
        if kind is dict and "$" not in value and all(type(key) is str for key in value):
            return self._parts(value, depth)
        if name := _NAMES.get(kind):
            try:
                parts = STANDARD_TYPES[name].parts(value)
            except ValueError as error:
                raise Unstorable(str(error)) from None
            return {"$": name, "parts": [self._part(n, p, depth) for n, p in enumerate(parts)]}
        if isinstance(value, enum.Enum):
            member = {"name": value.name, "value": value.value}
            if not isinstance(value.value, _JSON):
                del member["value"]
            return {"$": "enum", "class": path_of(kind), **member}
        return self._record(value, depth) if records.is_record(kind) else self.other(value)

    def other(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, Secret):
            raise value.refusal()
        if hasattr(kind, "get_secret_value"):
            raise Unstorable(f"a {kind.__name__}. Read it in the step that uses it")
        if kind.__module__ == "pydantic.networks" and hasattr(pydantic, kind.__name__):
            return {"$": "address", "name": kind.__name__, "text": str(value)}
        if type(number := python_number(value)) in (int, float, bool):
            return {"$": "numpy", "type": value.dtype.name, "value": number}
        raise Unstorable(f"a {kind.__name__}")

    def _record(self, record: Any, depth: int) -> Any:
        kind, values = type(record), records.values_of(record)
        form = {"$": "record", "class": path_of(kind), "shape": _shape_of(kind)}
        more: dict[str, Any] = {"fields": self._parts(values, depth)}
        for name, value in records.attributes_of(record).items():
            is_optional = records.is_made_anew(kind, name)
            with contextlib.suppress(*[Unstorable] * is_optional):
                written = self._part(name, value, depth)
                more.setdefault("attributes", {})[name] = written
        if isinstance(record, BaseModel):
            if unset := sorted(values.keys() - record.model_fields_set):
                more["unset"] = unset
            if record.model_extra:
                more["extra"] = self._parts(record.model_extra, depth)
        return form | more

    def _parts(self, values: Mapping[str, object], depth: int) -> dict[str, Any]:
        return {name: self._part(name, value, depth) for name, value in values.items()}

    def _part(self, name: object, value: object, depth: int) -> Any:
        try:
            return self.write(value, depth + 1)
        except Unstorable as error:
            error.path += [name] * (len(error.path) < 10)
            raise


class Reader:
    """Rebuilds a value from its exact form.

    Raises ValueError if a class has changed so that the stored value no longer fits it.
    """

    def __init__(
        self, known: Callable[[str], type | None], conform: Callable[[object, object], object]
    ) -> None:
        """`known` finds the classes that a hint names. `conform` fits a value to a new hint."""
        self._known, self._conform = known, conform
        self._classes: dict[str, type | None] = {}
        self.lacks_a_class = False
        """Whether a stored class was not found.

        Instances of that class are then read as dicts of their fields, or as plain enum values.
        """

    def read(self, form: Any) -> Any:
        if type(form) is list:
            return [*map(self.read, form)]
        if type(form) is not dict:
            return form
        if (name := form.get("$")) is None:
            return self._each(form)
        if name in STANDARD_TYPES:
            return STANDARD_TYPES[name].build(*map(self.read, form["parts"]))
        if name == "record":
            return self._record(form)
        return self._member(form) if name == "enum" else self.other(form)

    def other(self, form: dict[str, Any]) -> object:
        if form["$"] == "numpy":
            return importlib.import_module("numpy").dtype(form["type"]).type(form["value"])
        return pydantic.TypeAdapter(getattr(pydantic, form["name"])).validate_python(form["text"])

    def _each(self, forms: Mapping[str, object]) -> dict[str, Any]:
        return {name: self.read(form) for name, form in forms.items()}

    def _class(self, path: str) -> type | None:
        if path not in self._classes:
            generic, _, _ = path.partition("[")  # A fresh process may not have `Page[Order]` yet.
            found = self._known(path) or class_at(path)
            self._classes[path] = found or (self._class(generic) if generic != path else None)
        return self._classes[path]

    def _member(self, form: dict[str, Any]) -> object:
        if (kind := self._class(form["class"])) is None or not issubclass(kind, enum.Enum):
            self.lacks_a_class = True
            return form.get("value", form["name"])
        if form["name"] in kind.__members__:
            return kind[form["name"]]
        return kind(form.get("value", form["name"]))

    def _record(self, form: dict[str, Any]) -> object:
        values, extra = self._each(form["fields"]), self._each(form.get("extra", {}))
        if (kind := self._class(form["class"])) is None or not records.is_record(kind):
            self.lacks_a_class = True
            return values | extra
        given = {*values, *extra} - {*form.get("unset", ())}
        if form["shape"] != _shape_of(kind):
            values = self._updated(kind, values)
            given &= {*values, *extra}
        attributes = self._each(form.get("attributes", {}))
        return records.assembled(kind, values, attributes, given, extra)

    def _updated(self, kind: type, stored: dict[str, object]) -> dict[str, object]:
        """Fit stored fields to a class that was edited after they were stored."""
        hints = fields_of(kind)
        values = {n: self._conform(hint, stored[n]) for n, hint in hints.items() if n in stored}
        values |= records.defaults_of(kind, values)
        for name in [name for name, value in values.items() if value is records.ABSENT]:
            field = getattr(kind, "__dataclass_fields__", {}).get(name)
            if field is None or field.init:
                raise ValueError(f"{name}: Field required")
            del values[name]
        return {name: values[name] for name in hints if name in values}


def is_standard(value: object) -> bool:
    return type(value) in _NAMES


def python_number(value: Any) -> object:
    """Convert a NumPy scalar to a Python number. Any other value is returned unchanged."""
    is_scalar = type(value).__module__ == "numpy" and getattr(value, "shape", None) == ()
    return value.item() if is_scalar else value


def _shape_of(kind: type) -> str:
    if kind not in _shapes:
        _shapes[kind] = digest_of(fields_of(kind))
    return _shapes[kind]
