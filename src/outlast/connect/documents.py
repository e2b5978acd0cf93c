"""Reading an OpenAPI document, in JSON or YAML, and following its references."""

import re

import yaml

from outlast.core.codec import MAX_DEPTH, Json, loads
from outlast.core.errors import OutlastError
from outlast.core.schemas import target

MAX_CHARACTERS = 16 * 2**20
MAX_NODES = 2_000_000
"""The most values that a document may have after its YAML aliases are expanded."""


def invalid(problem: str, faults: dict[str, str] | None = None) -> OutlastError:
    message = f"The connection cannot be installed: {problem}."
    return OutlastError("connection_invalid", message, faults=faults)


class _YamlLoader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Reads YAML 1.2, as OpenAPI requires: `no`, `2024-01-01`, `007` and `1:30` are strings."""

    yaml_implicit_resolvers: dict[object, object] = {}


for _tag, _pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": r"-?(0|[1-9]\d{0,30})",
    "float": r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?",
    "merge": "<<",
}.items():
    _YamlLoader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None
    )


def read(text: str) -> dict[str, Json]:
    if len(text) > MAX_CHARACTERS:
        raise invalid(f"its document is over {MAX_CHARACTERS // 2**20} MiB")
    if re.fullmatch(r"\S{1,500}\.(json|ya?ml)", text):
        raise invalid("give the text of its document, and not the name of a file")
    text = text.removeprefix("\ufeff")
    try:
        document = _as_json(loads(text) if text.lstrip().startswith("{") else _from_yaml(text))
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise invalid(f"its document is neither JSON nor YAML ({error!s:.300})") from None
    match document:
        case {"openapi": version} if str(version).startswith("3"):
            return dict(document)
        case {"swagger": _}:
            raise invalid("its document is Swagger 2. Convert it to OpenAPI 3")
    raise invalid("its document does not say `openapi: 3.x`")


def _from_yaml(text: str) -> object:
    depth = 0
    # Check the depth first, because deep nesting would overflow the loader's C stack.
    for event in yaml.parse(text, _YamlLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise invalid(f"its document nests deeper than {MAX_DEPTH} levels")
    return yaml.load(text, _YamlLoader)


def _as_json(loaded: object) -> Json:
    nodes = 0

    def convert(value: object, depth: int) -> Json:
        nonlocal nodes
        if (nodes := nodes + 1) > MAX_NODES or depth > MAX_DEPTH:
            raise invalid(f"its document has over {MAX_NODES:,} values or {MAX_DEPTH} levels")
        if isinstance(value, dict):
            return {str(key): convert(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [convert(item, depth + 1) for item in value]
        return value if isinstance(value, str | int | float | None) else str(value)

    return convert(loaded, 0)


def followed(document: Json, node: Json) -> Json:
    """Return the node that a `$ref` points to, or the node itself if it is not a reference."""
    for _ in range(MAX_DEPTH):
        if not isinstance(node, dict) or "$ref" not in node:
            return node
        node = target(document, node["$ref"]) | {k: v for k, v in node.items() if k != "$ref"}
    raise LookupError(f"{node['$ref']} refers to itself")
