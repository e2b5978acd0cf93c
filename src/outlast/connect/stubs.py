"""Generates the stub file that describes each connection's operations to type checkers."""

from collections.abc import Iterator, Mapping

from outlast.connect.result_types import SCALARS, ResultTypes
from outlast.core.codec import Json
from outlast.core.connections import Connector, Operation, by_python_name

FILE = "outlast_connections.pyi"

_HEAD = """\
# Written by `outlast dev` from the installed connections. Commit it, and do not edit it.
# ruff: noqa
# fmt: off
import builtins as b
import collections.abc as c
import typing as t

class _Any:
    def __getattr__(self, name: b.str) -> c.Callable[..., c.Coroutine[t.Any, t.Any, t.Any]]: ...
"""
_CALL = "    async def call(self, operation: b.str, arguments: c.Mapping[b.str, b.object] | None = ...) -> t.Any: ..."  # noqa: E501
_TYPES = SCALARS | {"object": "c.Mapping[b.str, t.Any]"}


def stub_for(connectors: Mapping[str, Connector]) -> str:
    lines, overloads = [_HEAD], []
    for number, (id, connector) in enumerate(connectors.items()):
        results = ResultTypes(f"_Of{number}", connector.result_definitions)
        lines += [f"class _Connection{number}:", _CALL]
        for name, own in by_python_name(connector.operations).items():
            operation = connector.operations[own]
            result = results.of(operation.result, name)
            lines += _method(name, operation, connector.definitions, result)
        lines += results.declarations()
        overloads.append((f"t.Literal[{id!r}]", f"_Connection{number}"))
    lines.append("class Connections:")
    for id, kind in [*overloads, ("b.str", "_Any")]:
        lines += ["    @t.overload"] if overloads else []
        lines.append(f"    def __call__(self, id: {id}) -> {kind}: ...")
    # The last overload overlaps the others on purpose.
    return '# mypy: disable-error-code="overload-overlap"\n' + "\n".join(lines) + "\n"


def _method(
    name: str, operation: Operation, definitions: dict[str, Json], result: str
) -> Iterator[str]:
    members, required = (operation.arguments.get(key) or {} for key in ("properties", "required"))
    parameters = [
        f"{spelled}: {_type(members[own], definitions)}{'' if own in required else ' = ...'}"
        for spelled, own in reversed(by_python_name(members).items())
    ]
    listed = ", ".join(["self", "*", *parameters] if parameters else ["self"])
    yield f"    async def {name}({listed}) -> {result}:"
    yield f"        {(operation.description or operation.name)!a}"


def _type(schema: Json, definitions: dict[str, Json], depth: int = 0) -> str:
    def of(inner: Json) -> str:
        return _type(inner, definitions, depth + 1) if depth < 5 else "t.Any"

    match schema:
        case {"$ref": str(reference)}:
            return of(definitions.get(reference.rpartition("/")[2]))
        case {"enum": [*options]} if options and all(isinstance(o, str | int) for o in options):
            return f"t.Literal[{', '.join(map(ascii, options))}]"
        case {"anyOf": [_, *_] as options}:
            return " | ".join(dict.fromkeys(map(of, options)))
        case {"type": [_, *_] as kinds}:
            return of({"anyOf": [schema | {"type": kind} for kind in kinds]})
        case {"type": "array"}:
            return f"b.list[{of(schema.get('items'))}]"
        case {"type": str(kind)} if kind in _TYPES:
            return _TYPES[kind]
    return "t.Any"
