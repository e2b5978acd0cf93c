"""Converting OpenAPI schemas to the JSON Schema that validates a request."""

import contextlib
import re
from collections.abc import Set

from outlast.connect.documents import followed
from outlast.core.codec import Json, dumps
from outlast.core.ids import digest
from outlast.core.schemas import target

MAX_DESCRIPTION = 1_000

_ONE = ("items", "not", "additionalProperties")
_MANY = ("allOf", "anyOf", "oneOf", "prefixItems")
_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
_NUMBERS = ("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems", *_BOUNDS)
_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")


class Schemas:
    """Converts one document's schemas. Keeps only reliable keywords, as many have mistakes."""

    def __init__(self, document: Json, *, for_results: bool = False) -> None:
        self._document, self._left_out = document, "writeOnly" if for_results else "readOnly"
        self._waiting: dict[str, str] = {}
        self._definitions: dict[str, Json] = {}

    def definitions(self) -> dict[str, Json]:
        while self._waiting:
            name, reference = self._waiting.popitem()
            self._definitions[name] = {}  # A schema in another file accepts any value.
            with contextlib.suppress(LookupError):
                self._definitions[name] = self.converted(target(self._document, reference))
        return self._definitions

    def converted(self, schema: Json, read_only: Set[str] = frozenset()) -> Json:
        """Convert a schema, leaving out its read-only fields or, for a result, its write-only ones.

        Args:
            read_only: Fields that another schema in the same `allOf` marks as read-only.
        """
        if not isinstance(schema, dict):
            return schema if isinstance(schema, bool) else {}
        new, read_only = _constraints(schema), read_only | self._read_only(schema, 0)
        new |= {key: self.converted(schema[key]) for key in _ONE if key in schema}
        for key in (key for key in _MANY if isinstance(schema.get(key), list) and schema[key]):
            # Alternatives overlap so often that "exactly one" would refuse good calls.
            new["anyOf" if key == "oneOf" else key] = [
                self.converted(s, read_only) for s in schema[key]
            ]
        members = schema["properties"] if isinstance(schema.get("properties"), dict) else {}
        if writable := {name: s for name, s in members.items() if name not in read_only}:
            new["properties"] = {name: self.converted(s) for name, s in writable.items()}
        if isinstance(required := schema.get("required"), list):
            new["required"] = [name for name in map(str, required) if name not in read_only]
        if isinstance(reference := schema.get("$ref"), str):
            new["$ref"] = f"#/$defs/{self._named(reference)}"
        return {"anyOf": [new, {"type": "null"}]} if schema.get("nullable") is True else new

    def members(self, schema: Json, depth: int = 0) -> tuple[dict[str, Json], list[str]] | None:
        """Return a plain object's fields and the required names, or None for any other schema."""
        try:
            schema = followed(self._document, schema)
        except LookupError:
            return None
        is_open = (
            isinstance(schema, dict) and schema.get("additionalProperties", False) is not False
        )
        if not isinstance(schema, dict) or is_open or {"oneOf", "anyOf"} & {*schema} or depth > 10:
            return None
        own = self.converted({key: schema.get(key) for key in ("properties", "required")})
        members, required = own.get("properties", {}), own.get("required", [])
        for part in schema.get("allOf") or ():
            if (more := self.members(part, depth + 1)) is None:
                return None
            members, required = more[0] | members, more[1] + required
        read_only = self._read_only(schema, 0)
        required = [name for name in required if name not in read_only]
        return {name: {} for name in required if not depth} | members, required

    def is_binary(self, converted: Json) -> bool:
        text = dumps(converted)
        names = re.findall(r'"#/\$defs/([\w.-]+)"', text)
        return '"binary"' in text + dumps([self.definitions().get(name) for name in names])

    def _read_only(self, schema: Json, depth: int) -> set[str]:
        with contextlib.suppress(LookupError, AttributeError, TypeError):
            schema = followed(self._document, schema) if depth else schema
            own = {
                name for name, s in schema.get("properties", {}).items() if self._is_read_only(s)
            }
            parts = schema.get("allOf", ()) if depth < 5 else ()
            return own.union(*(self._read_only(part, depth + 1) for part in parts))
        return set()

    def _is_read_only(self, schema: Json) -> bool:
        with contextlib.suppress(LookupError, AttributeError, TypeError):
            return followed(self._document, schema).get(self._left_out) is True
        return False

    def _named(self, reference: str) -> str:
        name = reference.removeprefix("#/components/schemas/")
        name = name if re.fullmatch(r"[\w.-]+", name, re.ASCII) else digest(reference)[:12]
        if name not in self._definitions:
            self._waiting[name] = reference
        return name


def _constraints(schema: dict[str, Json]) -> dict[str, Json]:
    new = {key: schema[key] for key in _NUMBERS if type(schema.get(key)) in (int, float)}
    for strict, bound in _BOUNDS.items():
        if schema.get(strict) is True and bound in new:  # As OpenAPI 3.0 spells it.
            new[strict] = new.pop(bound)
    kind = schema.get("type")
    if kind and all(each in _TYPES for each in (kind if isinstance(kind, list) else [kind])):
        new["type"] = kind
    if isinstance(options := schema.get("enum"), list) and options:
        new["enum"] = [o if o is None or kind != "string" else _text(o) for o in options]
    new |= {key: schema[key] for key in ("const", "default", "format") if key in schema}
    if description := schema.get("description"):
        new["description"] = str(description)[:MAX_DESCRIPTION]
    return new


def _text(value: Json) -> str:
    return value if isinstance(value, str) else dumps(value)


def standing_alone(schema: Json, definitions: dict[str, Json]) -> Json:
    """Return the schema with `$defs` that hold only the definitions that it uses."""
    needed: dict[str, Json] = {}
    unread = [schema]
    while unread:
        names = re.findall(r'"\$ref":"#/\$defs/([\w.-]+)"', dumps(unread.pop()))
        new = {
            name: definitions[name] for name in names if name in definitions and name not in needed
        }
        needed |= new
        unread += new.values()
    return {**schema, "$defs": needed} if needed else schema
