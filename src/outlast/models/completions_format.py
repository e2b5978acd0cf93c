"""Converts chat completion requests and replies, for `ambient.ai` on a provider's own protocol."""

import time
from collections.abc import Mapping
from typing import Any

from outlast.core.codec import Json
from outlast.core.errors import OutlastError
from outlast.core.files import File, sent_files
from outlast.core.ids import new_id
from outlast.core.messages import Message, ToolCall, ToolSpec
from outlast.models.interface import ModelReply, ModelRequest

STATE = "provider_state"
"""The field of a reply's message that carries its signed reasoning to the next request."""

_KEPT = {"model", "protocol", "blocks", "prefix"}
_FINISH_REASONS = {"tool_calls": "tool_calls", "length": "length", "filtered": "content_filter"}
_JSON_OBJECT = "Your final answer must be only a JSON object."


def request_from(members: Mapping[str, Any]) -> ModelRequest:
    try:
        return _request(dict(members))
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        problem = (
            "This provider has its own protocol, and the request cannot be put into it: "
            f"{error!r:.300}"
        )
        raise OutlastError("request_invalid", problem) from None


def _request(options: dict[str, Any]) -> ModelRequest:
    if (options.pop("n", None) or 1) != 1:
        raise ValueError("n must be 1")
    if options.pop("extra_query", None):
        raise ValueError("extra_query cannot be sent")
    given, choice = options.pop("messages"), options.pop("tool_choice", None)
    system = [
        _message({**m, "role": "user"}).text for m in given if m["role"] in ("system", "developer")
    ]
    tools = [_tool(tool["function"]) for tool in options.pop("tools", None) or ()]
    if isinstance(choice, dict):
        tools = [tool for tool in tools if tool.name == choice["function"]["name"]]
    elif choice == "none":
        options["tool_choice"] = choice
    shape = options.pop("response_format", None) or {}
    system += [_JSON_OBJECT] if shape.get("type") == "json_object" else []
    logprobs = bool(options.pop("logprobs", False))
    for member in ("stream", "top_logprobs"):
        options.pop(member, None)
    return ModelRequest(
        system="\n\n".join(system),
        messages=[_message(m) for m in given if m["role"] not in ("system", "developer")],
        tools=tools,
        must_call=choice == "required" or isinstance(choice, dict),
        answer_schema=shape["json_schema"]["schema"] if "json_schema" in shape else None,
        logprobs=logprobs,
        options=options,
    )


def _tool(function: Mapping[str, Json]) -> ToolSpec:
    about = function.get("description") or ""
    return ToolSpec(name=function["name"], description=about, parameters=function.get("parameters"))


def _message(given: Mapping[str, Json]) -> Message:
    content = given.get("content") or []
    parts: list[Json] = (
        [{"type": "text", "text": content}] if isinstance(content, str) else list(content)
    )
    if unknown := {part["type"] for part in parts} - {"text", "image_url", "file"}:
        raise ValueError(f"a message has a part of the type {min(unknown)}")
    files = [part["file"] for part in parts if part["type"] == "file"]
    state = {name: value for name, value in (given.get(STATE) or {}).items() if name in _KEPT}
    return Message(
        role=given["role"],
        content="\n".join(part["text"] for part in parts if part["type"] == "text"),
        images=[part["image_url"]["url"] for part in parts if part["type"] == "image_url"],
        files=sent_files(
            [File.from_base64(file.get("filename"), file["file_data"]) for file in files]
        ),
        tool_calls=[
            ToolCall(
                id=call["id"],
                name=call["function"]["name"],
                arguments=call["function"]["arguments"],
            )
            for call in given.get("tool_calls") or ()
        ],
        tool_call_id=given.get("tool_call_id"),
        **state,
    )


class Completion:
    """Formats one reply as a chat completion, whole or in chunks."""

    def __init__(self) -> None:
        self._head = {"id": new_id("chatcmpl"), "created": int(time.time())}

    def whole(self, reply: ModelReply) -> Json:
        said = reply.message
        text = {"content": said.content or None, "reasoning_content": said.reasoning_content}
        choice = _ending(reply) | {"message": {"role": "assistant", **text, **_rest(said)}}
        return self._head | {
            "object": "chat.completion",
            "model": said.model,
            "choices": [choice],
            "usage": _usage(reply),
        }

    def chunk(self, model: str, kind: str, text: str) -> Json:
        delta = {"role": "assistant", "content" if kind == "text" else "reasoning_content": text}
        return self._chunk(model, [{"index": 0, "delta": delta, "finish_reason": None}])

    def last_chunks(self, reply: ModelReply) -> list[Json]:
        model, delta = reply.message.model or "", _rest(reply.message)
        for index, call in enumerate(delta.get("tool_calls", ())):
            call["index"] = index
        ending = self._chunk(model, [_ending(reply) | {"delta": delta}])
        return [ending, self._chunk(model, []) | {"usage": _usage(reply)}]

    def _chunk(self, model: str, choices: list[Json]) -> Json:
        return self._head | {"object": "chat.completion.chunk", "model": model, "choices": choices}


def _rest(message: Message) -> dict[str, Json]:
    if fault := next((call.fault for call in message.tool_calls if call.fault), None):
        raise OutlastError(
            "model_reply_invalid", f"The provider rejected its model's call. {fault}"
        )
    calls = [
        {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
        for c in message.tool_calls
    ]
    state = message.model_dump(include=_KEPT, exclude_defaults=True) if message.blocks else None
    members = {"tool_calls": calls, "refusal": message.refusal, STATE: state}
    return {name: value for name, value in members.items() if value}


def _ending(reply: ModelReply) -> dict[str, Json]:
    reason = _FINISH_REASONS.get(reply.message.completion or "", "stop")
    logprobs = {"content": list(reply.logprobs)} if reply.logprobs else None
    return {"index": 0, "finish_reason": reason, "logprobs": logprobs}


def _usage(reply: ModelReply) -> Json:
    tokens = reply.cost.tokens
    return {
        "prompt_tokens": tokens.input,
        "completion_tokens": tokens.output,
        "total_tokens": tokens.input + tokens.output,
        "prompt_tokens_details": {"cached_tokens": tokens.cached},
    }
