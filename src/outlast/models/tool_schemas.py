"""Tools as every provider accepts them: legal names, and schemas without what some refuse.

Only the model sees this form. Its calls are mapped back, and checked against the real schema.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import replace

from outlast.core.codec import Json
from outlast.core.derived import derived
from outlast.core.ids import digest
from outlast.core.messages import Message, ToolCall, ToolSpec
from outlast.models.interface import ModelRequest

_TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_ARGUMENT_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_COMBINATORS = ("allOf", "anyOf", "oneOf")
_WITH_SCHEMAS = (
    *_COMBINATORS,
    "items",
    "prefixItems",
    "additionalProperties",
    "not",
    "if",
    "then",
    "else",
)
_WITH_NAMED_SCHEMAS = ("$defs", "definitions", "patternProperties")


class LegalTools:
    """Rewrites one request's tools so that providers accept them, and maps the calls back."""

    def __init__(self, request: ModelRequest) -> None:
        legal = [derived(tool, _LegalTool) for tool in request.tools]
        self._arguments = {name: new for tool in legal for name, new in tool.arguments.items()}
        """The legal name of each argument that needs one."""
        tools = [tool.spec for tool in legal]
        self._tools = {new.name: old.name for new, old in zip(tools, request.tools, strict=True)}
        messages = [self._with_legal_calls(m) if m.tool_calls else m for m in request.messages]
        self.request = replace(request, tools=tools, messages=messages)

    def restored(self, reply: Message) -> Message:
        real = {legal: name for name, legal in self._arguments.items()}
        calls = [_renamed(c, self._tools.get(c.name, c.name), real) for c in reply.tool_calls]
        return reply.model_copy(update={"tool_calls": calls})

    def _with_legal_calls(self, message: Message) -> Message:
        if not self._arguments and derived(message, _has_legal_names):
            return message
        calls = [
            _renamed(c, _legal(c.name, _TOOL_NAME), self._arguments) for c in message.tool_calls
        ]
        return (
            message
            if calls == message.tool_calls
            else message.model_copy(update={"tool_calls": calls})
        )


class _LegalTool:
    def __init__(self, tool: ToolSpec) -> None:
        self.arguments: dict[str, str] = {}
        self.spec = ToolSpec.model_construct(
            name=_legal(tool.name, _TOOL_NAME),
            description=tool.description,
            parameters=self._schema(_plain_object(tool.parameters)),
        )

    def _schema(self, schema: Json) -> Json:
        if isinstance(schema, list):
            return [self._schema(each) for each in schema]
        if not isinstance(schema, dict):
            return schema
        legal = dict(schema)
        for keyword, value in schema.items():
            if keyword in _WITH_SCHEMAS:
                legal[keyword] = self._schema(value)
            elif keyword in _WITH_NAMED_SCHEMAS and isinstance(value, dict):
                legal[keyword] = {name: self._schema(each) for name, each in value.items()}
            elif keyword == "properties" and isinstance(value, dict):
                legal[keyword] = dict(self._property(*pair) for pair in value.items())
            elif keyword == "required" and isinstance(value, list):
                legal[keyword] = [_legal(str(name), _ARGUMENT_NAME) for name in value]
        return {"items": {}} | legal if schema.get("type") == "array" else legal

    def _property(self, name: str, schema: Json) -> tuple[str, Json]:
        schema = self._schema(schema)
        if (legal := _legal(name, _ARGUMENT_NAME)) != name:
            self.arguments[name] = legal
            if isinstance(schema, dict):
                schema["description"] = (
                    f"Stands for `{name}`. {schema.get('description', '')}".strip()
                )
        return legal, schema


def _has_legal_names(message: Message) -> bool:
    return all(_TOOL_NAME.fullmatch(call.name) for call in message.tool_calls)


def with_legal_ids(message: Message) -> Message:
    """Replace call ids that another provider may refuse for their length or their characters."""
    if message.tool_call_id:
        legal = _legal_id(message.tool_call_id)
        return message.model_copy(update={"tool_call_id": legal})
    calls = [call.model_copy(update={"id": _legal_id(call.id)}) for call in message.tool_calls]
    return message.model_copy(update={"tool_calls": calls})


def _legal_id(id: str) -> str:
    return id if _CALL_ID.fullmatch(id) else f"call_{digest(id)[:24]}"


def _legal(name: str, pattern: re.Pattern[str]) -> str:
    """Return a name that fits the pattern. A digest keeps `DateSent<` and `DateSent>` distinct."""
    if pattern.fullmatch(name):
        return name
    stem = re.sub(r"[^A-Za-z0-9_]+", "_", name).strip("_")[:55]
    return f"{stem if stem[:1].isalpha() else '_' + stem}_{digest(name)[:6]}"


def _plain_object(schema: Json) -> dict[str, Json]:
    """Flatten the top of a schema into one object with `properties`, as providers require."""
    plain: dict[str, Json] = {"type": "object", "properties": {}} | (
        schema if isinstance(schema, dict) else {}
    )
    parts: list[Json] = [{"$ref": plain.pop("$ref")}] if "$ref" in plain else []
    parts += plain.pop("allOf", [])
    choices = [*plain.pop("anyOf", []), *plain.pop("oneOf", [])]
    properties, required = dict(plain["properties"] or {}), [*(plain.get("required") or [])]
    for part in [*parts, *choices]:
        resolved = _resolved(part, plain)
        for name, member in resolved.get("properties", {}).items():
            known = properties.setdefault(name, member)
            if part in choices and known != member:
                properties[name] = {"anyOf": [known, member]}
        required += resolved.get("required", []) if part in parts else []
    plain.pop("required", None)
    listed = {"required": [*dict.fromkeys(required)]} if required else {}
    return plain | {"type": "object", "properties": properties} | listed


def _resolved(schema: Json, root: Mapping[str, Json]) -> Mapping[str, Json]:
    if isinstance(schema, dict) and len(path := str(schema.get("$ref")).split("/")) == 3:
        schema = root.get(path[1], {}).get(path[2])
    return schema if isinstance(schema, dict) else {}


def _renamed(call: ToolCall, name: str, arguments: Mapping[str, str]) -> ToolCall:
    text = call.arguments
    if arguments:
        try:
            given = json.loads(text)
            mapped = json.loads(
                text, object_pairs_hook=lambda pairs: {arguments.get(k, k): v for k, v in pairs}
            )
        except (ValueError, RecursionError):
            pass  # The model gets an error for this when the call is validated.
        else:
            text = text if mapped == given else json.dumps(mapped, ensure_ascii=False)
    is_same = (name, text) == (call.name, call.arguments)
    return call if is_same else call.model_copy(update={"name": name, "arguments": text})
