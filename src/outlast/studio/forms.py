"""Builds a form from a JSON Schema and reads its value back. The called operation validates it."""

import functools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from outlast.core.codec import Json, check_depth
from outlast.core.errors import OutlastError
from outlast.studio.formatting import label, pretty

Kind = Literal["text", "number", "integer", "date", "moment", "choice", "lines", "json"]

MAX_NESTING = 3
"""How many levels of nested objects get form fields. Deeper objects are entered as JSON."""
MAX_MEMBERS = 30
WHOLE = "$value"
"""The name of a field that holds the whole value."""

_BLANK = object()
_EXAMPLES = {
    "date-time": "Such as 2027-01-31 09:30+01:00, with the offset from UTC.",
    "duration": "Such as 01:30:00, or P2D for two days.",
    "time": "Such as 09:30.",
}


@dataclass(frozen=True)
class Field:
    """One input of a form, for the value at `path`."""

    path: tuple[str, ...]
    kind: Kind
    help: str
    is_required: bool
    is_nullable: bool
    options: Sequence[Json]
    value: Json

    @property
    def name(self) -> str:
        return ".".join(self.path) or WHOLE

    @property
    def control(self) -> str:
        """The HTML name. The prefix stops a name such as `reset` from hiding the form's method."""
        return f":{self.name}"

    @property
    def label(self) -> str:
        return " · ".join(map(label, self.path)) or "Value"

    @property
    def text(self) -> str:
        if self.value is _BLANK or self.value is None:
            return ""
        if self.kind == "lines":
            return "\n".join(self.value)
        return pretty(self.value) if self.kind in ("json", "choice") else str(self.value)

    @property
    def choices(self) -> list[tuple[str, str]]:
        def shown(option: Json) -> str:
            return ("Yes" if option else "No") if isinstance(option, bool) else str(option)

        return [(pretty(option), shown(option)) for option in self.options]

    def is_untouched(self, text: str) -> bool:
        return text == self.text.replace("\r\n", "\n").replace("\r", "\n")

    def read(self, text: str) -> Json:
        """Parse the entered text, or raise ValueError. Unchanged text keeps its exact value."""
        if self.is_untouched(text) and self.value is not _BLANK:
            return self.value
        if not text.strip():
            return self._blank()
        match self.kind:
            case "text" | "date":
                return text
            case "moment":
                return _moment(text)
            case "lines":
                return [line.strip() for line in text.splitlines() if line.strip()]
            case "number" | "integer":
                return _number(text)
        return _json(text)

    def _blank(self) -> Json:
        was_cleared = self.value is not _BLANK
        if self.is_nullable:
            return None
        if self.kind == "lines" and (was_cleared or self.is_required):
            return []
        if self.kind == "text" and was_cleared:
            return ""
        if self.is_required and was_cleared:
            raise ValueError("This needs a value.")
        return _BLANK


def schema_like(value: Json) -> Json:
    """Infer a schema from a value. An object that does not fit a form is entered as JSON."""
    if isinstance(value, dict) and 0 < len(value) <= MAX_MEMBERS and all(map(_is_name, value)):
        return {
            "properties": {k: schema_like(v) for k, v in value.items()},
            "required": list(value),
        }
    if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
        return {"type": "array", "items": {"type": "string"}}
    return {
        "type": {str: "string", int: "number", float: "number", bool: "boolean"}.get(type(value))
    }


def _is_name(key: str) -> bool:
    return key.replace(" ", "_").replace("-", "_").isidentifier()


def fields_of(schema: Json, values: Json = None) -> list[Field]:
    return list(_members(schema, _resolved(schema, schema)[0], (), values, MAX_NESTING))


def whole(schema: Json, value: Json = None) -> Field:
    """The single field for a value that has no members, or whose members do not fit a form."""
    described, is_nullable = _resolved(schema, schema)
    return _field((), described, _BLANK if value is None else value, True, is_nullable)


def _members(
    root: Json, schema: Json, path: tuple[str, ...], values: Json, nesting: int
) -> Iterator[Field]:
    for name, declared in schema.get("properties", {}).items():
        member, is_nullable = _resolved(root, declared)
        given = values if isinstance(values, dict) else {}
        value = given.get(name, member.get("default", _BLANK))
        is_required = name in schema.get("required", ())
        is_whole = member.get("properties") and not member.get("additionalProperties")
        if is_whole and nesting and not is_nullable and (is_required or value is not _BLANK):
            yield from _members(root, member, (*path, name), value, nesting - 1)
            continue
        yield _field((*path, name), member, value, is_required, is_nullable)


def _field(
    path: tuple[str, ...], schema: Json, value: Json, is_required: bool, is_nullable: bool
) -> Field:
    options = [True, False] if schema.get("type") == "boolean" else schema.get("enum", [])
    names = ", ".join(schema.get("properties", ()))
    notes = schema.get("description"), _EXAMPLES.get(schema.get("format"))
    help = " ".join(filter(None, (*notes, names and f"Its members: {names}.")))
    kind = "choice" if options else _kind(schema, value)
    return Field(path, kind, help, is_required and not is_nullable, is_nullable, options, value)


def _resolved(root: Json, schema: Json) -> tuple[Json, bool]:
    """Return the schema with `$ref` resolved and null removed, and whether null was allowed."""
    if not isinstance(schema, dict):
        return {}, False
    others = [option for option in schema.get("anyOf", ()) if option != {"type": "null"}]
    is_nullable = len(others) < len(schema.get("anyOf", ()))
    if len(others) == 1 and isinstance(others[0], dict):
        schema = others[0] | schema
    target = root.get("$defs", {}).get(schema.get("$ref", "").removeprefix("#/$defs/"))
    return (target if isinstance(target, dict) else {}) | schema, is_nullable


def _kind(schema: Json, value: Json) -> Kind:
    match schema:
        case {"type": "string", "format": "date"}:
            return "date"
        case {"type": "string", "format": "date-time"}:
            return "moment"
        case {"type": "string"} | {"anyOf": [{"type": "number"}, {"type": "string"}, *_]}:
            return "text"  # This includes Decimal, because a float would change its digits.
        case {"type": "number"}:
            return "number"
        case {"type": "integer"}:
            return "integer"
        case {"type": "array", "items": {"type": "string"}}:
            items = value if isinstance(value, list) else []
            is_plain = all(isinstance(i, str) and i.strip().splitlines() == [i] for i in items)
            return "lines" if is_plain else "json"
    return "json"


def value_of(fields: Sequence[Field], form: Mapping[str, str]) -> Json:
    values, faults = {}, {}
    for field in fields:
        try:
            values[field.path] = field.read(form.get(field.control, ""))
        except ValueError as error:
            faults[field.name] = str(error)
    if values.get(()) is _BLANK:
        faults[WHOLE] = "This needs a value."
    if faults:
        raise OutlastError("request_invalid", " ".join(faults.values()), faults=faults)
    return values[()] if () in values else _nested(values)


def is_changed(fields: Sequence[Field], form: Mapping[str, str]) -> bool:
    return any(not f.is_untouched(form[f.control]) for f in fields if f.control in form)


def version_in(form: Mapping[str, str]) -> int | None:
    """The version of the stored value that the form began with, if it has one."""
    text = form.get("$version", "")
    return int(text) if text.isdecimal() and len(text) < 10 else None


def sample(fields: Sequence[Field]) -> Json:
    """Return the initial value for the raw JSON editor."""
    return _nested(
        {f.path: None if f.value is _BLANK and f.is_required else f.value for f in fields}
    )


def _nested(values: Mapping[tuple[str, ...], Json]) -> Json:
    whole: dict[str, Json] = {}
    for (*parents, name), value in values.items():
        place = functools.reduce(lambda outer, key: outer.setdefault(key, {}), parents, whole)
        if value is not _BLANK:
            place[name] = value
    return whole


def _moment(text: str) -> str:
    try:
        return datetime.fromisoformat(text.strip()).isoformat()
    except ValueError:
        raise ValueError("Write it as year-month-day, and then the time.") from None


def _number(text: str) -> float:
    try:
        return int(text) if text.strip().lstrip("+-").isdecimal() else _finite(text)
    except ValueError:
        raise ValueError("This is not a number.") from None


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text:.20} is no number that can be stored")
    return number


def _json(text: str) -> Json:
    try:
        value = json.loads(text, parse_constant=_finite, parse_float=_finite)
        check_depth(value, "The value")
    except (ValueError, RecursionError) as error:
        raise ValueError(f'This is not JSON ({error}). Text needs "quotes".') from None
    return value
