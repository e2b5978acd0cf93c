"""The schemas of a connection's results as Python types, for its stub file."""

from collections.abc import Iterator

from outlast.core.codec import Json
from outlast.core.connections import python_name

SCALARS = {"string": "b.str", "integer": "b.int", "number": "b.float", "boolean": "b.bool"}
SCALARS |= {"null": "None"}
MAX_DEPTH = 12

_ANY = "t.Any"


class ResultTypes:
    """An object with known fields becomes a `TypedDict`, so that a wrong key is an error."""

    def __init__(self, prefix: str, definitions: dict[str, Json]) -> None:
        self._prefix, self._shared, self._definitions = prefix, definitions, definitions
        self._names: dict[int, str] = {}
        self._objects: list[tuple[str, Json, dict[str, Json]]] = []

    def of(self, schema: Json, name: str) -> str:
        self._definitions = (
            _field(schema, "$defs", dict) or self._shared
        )  # An MCP tool has its own.
        return self._type(schema, name, 0)

    def declarations(self) -> Iterator[str]:
        for name, schema, definitions in self._objects:  # It grows meanwhile, so nothing recurses.
            self._definitions = definitions
            members, required = self._members(schema, 0)
            fields = (
                f"{key!a}: {kind if key in required else f't.NotRequired[{kind}]'!a}"
                for key, member in members.items()
                for kind in [self._type(member, key, 0)]
            )
            yield f"{name} = t.TypedDict({name!r}, {{{', '.join(fields)}}})"

    def _type(self, schema: Json, name: str, depth: int) -> str:
        if depth > MAX_DEPTH:
            return _ANY
        match schema:
            case {"$ref": str(reference)} if "properties" not in schema:
                name = reference.rpartition("/")[2]
                return self._type(self._definitions.get(name), name, depth + 1)
            case {"allOf": [only]} if "properties" not in schema:
                return self._type(only, name, depth + 1)
            case {"anyOf": [_, *_] as options} if "properties" not in schema:
                return self._union([self._type(each, name, depth + 3) for each in options])
            case {"type": [_, *_] as kinds}:
                return self._union([self._of_kind(schema, kind, name, depth) for kind in kinds])
            case dict():
                return self._of_kind(schema, schema.get("type", "object"), name, depth)
        return _ANY

    def _of_kind(self, schema: Json, kind: Json, name: str, depth: int) -> str:
        if kind == "array":
            return f"b.list[{self._type(schema.get('items'), name, depth + 1)}]"
        if kind != "object":
            return SCALARS.get(str(kind), _ANY)
        is_open = schema.get("additionalProperties", False) is not False or "anyOf" in schema
        if is_open or not self._members(schema, 0)[0]:
            return "b.dict[b.str, t.Any]" if "type" in schema else _ANY
        if id(schema) not in self._names:
            self._names[id(schema)] = f"{self._prefix}_{len(self._names)}_{python_name(name)}"
            self._objects.append((self._names[id(schema)], schema, self._definitions))
        return self._names[id(schema)]

    def _union(self, kinds: list[str]) -> str:
        """Of several objects, no field could be read without a cast."""
        distinct = [*dict.fromkeys(kinds)]
        is_mixed = len([kind for kind in distinct if kind != "None"]) > 1
        is_plain = all(kind in SCALARS.values() for kind in distinct)
        return _ANY if _ANY in distinct or (is_mixed and not is_plain) else " | ".join(distinct)

    def _members(self, schema: Json, depth: int) -> tuple[dict[str, Json], set[str]]:
        if not isinstance(schema, dict) or depth > MAX_DEPTH:
            return {}, set()
        referred = self._definitions.get(str(schema.get("$ref")).rpartition("/")[2])
        members, required = dict[str, Json](), set[str]()
        for part in (referred, *_field(schema, "allOf", list)):
            more, needed = self._members(part, depth + 2)
            members, required = members | more, required | needed
        needed = {*map(str, _field(schema, "required", list))}
        return members | _field(schema, "properties", dict), required | needed


def _field(schema: Json, key: str, kind: type) -> Json:
    """An MCP server's schemas are as it has sent them, with any mistakes."""
    found = schema.get(key) if isinstance(schema, dict) else None
    return found if isinstance(found, kind) else kind()
