"""Recognising, validating and parsing the events of the host protocol."""

import contextlib
from typing import Any, Literal, TypeGuard, get_args

from pydantic import ValidationError, create_model
from pydantic.json_schema import models_json_schema

from outlast.core.errors import OutlastError, explain
from outlast.core.host_protocol.events import AgentEvent

MODELS = {
    name: model
    for model in AgentEvent.__subclasses__()
    for name in get_args(model.__annotations__["type"])
}

_HOOK: dict[str, Any] = {"schema_version": Literal[1], "hook_event": str}
_NEVER_SENT: dict[str, dict[str, Any]] = {
    "hook_started": _HOOK,
    "hook_progress": _HOOK,
    "hook_response": _HOOK,
    "compaction-degraded": {"reason": str},
    "recovery_degraded": {"component": str, "error": str},
    "remote_control": {"subtype": str},
}
"""The event types that Outlast never sends, with their required fields, for `validate_event`."""
for _name, _fields in _NEVER_SENT.items():
    _fields = {**_fields, "type": Literal[_name]}
    MODELS[_name] = create_model(_name, __base__=AgentEvent, **_fields)


def is_agent_event(value: object) -> TypeGuard[dict[str, Any]]:
    """Return whether a value is a dict with a string `type`, even if that type is unknown."""
    return isinstance(value, dict) and isinstance(value.get("type"), str)


def is_known_agent_event(value: object) -> TypeGuard[dict[str, Any]]:
    """Return whether a value is an event whose type this release knows. Fields are not checked."""
    return is_agent_event(value) and value["type"] in MODELS


def validate_event(value: object) -> AgentEvent:
    """Parse an event strictly. Raises `OutlastError` for an unknown type or an invalid field."""
    if not is_known_agent_event(value):
        raise OutlastError("value_invalid", f"{value!r:.200} is no event of a known type.")
    try:
        return MODELS[value["type"]].model_validate(value, strict=True)
    except ValidationError as error:
        problem = f"The {value['type']} event is invalid: {explain(error)}"
        raise OutlastError("value_invalid", problem) from None


def parse_event(value: dict[str, Any]) -> AgentEvent:
    """Parse an event leniently. An unknown or invalid event becomes a plain `AgentEvent`.

    No field is lost.
    """
    with contextlib.suppress(OutlastError):
        return validate_event(value)
    return AgentEvent.model_construct(**value)


def event_schema() -> dict[str, Any]:
    """The JSON Schema of what `validate_event` accepts."""
    each, schema = models_json_schema([(m, "validation") for m in dict.fromkeys(MODELS.values())])
    return {**schema, "type": "object", "required": ["type"], "oneOf": [*each.values()]}
