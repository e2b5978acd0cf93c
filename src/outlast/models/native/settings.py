"""Converts a binding's options, which may use chat completion names, to Pydantic AI's settings."""

from collections.abc import Mapping
from typing import Any

from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from outlast.core.codec import Json
from outlast.core.errors import OutlastError

_RENAMED = {
    "max_completion_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    "stop": "stop_sequences",
}
_AT_OPENAI = {
    "reasoning_effort": "openai_reasoning_effort",
    "verbosity": "openai_text_verbosity",
    "logprobs": "openai_logprobs",
    "top_logprobs": "openai_top_logprobs",
    "store": "openai_store",
    "user": "openai_user",
}
_NOTES_FOR_OPENAI = ("user", "store", "metadata", "safety_identifier", "prompt_cache_key")
"""These options do not change a reply, so they are dropped for other providers."""
_PREFIXES = ("openai_", "anthropic_", "google_", "bedrock_")


def settings_from(options: Mapping[str, Json], model: Model[Any], protocol: str) -> dict[str, Any]:
    """An option that the library has no name for goes into the request's body as it is."""
    settings: dict[str, Any] = {}
    body = dict(options.get("extra_body") or {})
    for option, value in options.items():
        name = _RENAMED.get(option, option)
        if name in ("extra_body", "stream_options") or value is None:
            continue
        if name in _AT_OPENAI and protocol in ("responses", "openai"):
            settings[_AT_OPENAI[name]] = value
        elif name in _NOTES_FOR_OPENAI and protocol not in ("responses", "openai"):
            continue
        elif name == "reasoning_effort":
            settings["thinking"] = value != "none" and value
        elif name == "thinking" and isinstance(value, dict) and protocol == "anthropic":
            settings["anthropic_thinking"] = value
        elif name == "thinking" and isinstance(value, dict):
            body[name] = value
        elif name == "response_format" and protocol == "responses":
            body["text"] = {"format": {"type": value.get("type"), **value.get("json_schema", {})}}
        elif name in ModelSettings.__annotations__ or name.startswith(
            (*_PREFIXES, f"{model.system}_")
        ):
            settings[name] = (
                [value] if name == "stop_sequences" and isinstance(value, str) else value
            )
        else:
            body[name] = value
    if body and "extra_body" in model.unsupported_settings and protocol != "bedrock":
        problem = f"{model.model_name} has no option {min(body)!r}. Use Pydantic AI's name for it."
        raise OutlastError("binding_invalid", problem)
    member = "bedrock_additional_model_requests_fields" if protocol == "bedrock" else "extra_body"
    return settings | ({member: body} if body else {})
