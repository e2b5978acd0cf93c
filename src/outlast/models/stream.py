"""Assembling one assistant message from the chunks of a chat completion.

Providers differ in what they leave out and what they repeat, so this code assumes little.
"""

import json
from dataclasses import dataclass, field

from outlast.core.codec import MAX_VALUE_BYTES, Json
from outlast.core.messages import Completion, Message, ToolCall
from outlast.models.errors import ModelError, too_large
from outlast.models.interface import Stream
from outlast.models.provider import MALFORMED_CALL
from outlast.models.reasoning import joined

ECHOED = ("reasoning_content", "reasoning_details", "thinking_blocks", "extra_content")
"""Fields that must be sent back unchanged, or the provider refuses the next request."""
IN_CONTENT = "thinking"
"""The key in `Message.opaque` for reasoning that came inside the content, as Mistral's does."""

_CUT_SHORT: dict[str, Completion] = {"length": "length", "content_filter": "filtered"}


@dataclass
class _Call:
    index: object
    id: str = ""
    name: str = ""
    arguments: str = ""
    opaque: dict[str, list[Json]] = field(default_factory=dict)


class StreamAssembler:
    def __init__(self, stream: Stream) -> None:
        self.usage: dict[str, Json] = {}
        self.logprobs: list[Json] = []
        self._stream = stream
        self._parts: dict[str, list[str]] = {"text": [], "reasoning": [], "refusal": []}
        self._calls: list[_Call] = []
        self._opaque: dict[str, list[Json]] = {}
        self._finish_reason: str | None = None
        self._size = 0

    def add(self, chunk: Json) -> None:
        self.usage = chunk.get("usage") or self.usage
        for choice in (chunk.get("choices") or [])[:1]:
            delta = choice.get("delta") or choice.get("message") or {}
            if len(delta) == 1 and "content" in delta:  # Nearly every chunk.
                self._write("text", delta["content"])
            else:
                self._add_delta(delta)
            self.logprobs += (choice.get("logprobs") or {}).get("content") or []
            self._finish_reason = choice.get("finish_reason") or self._finish_reason

    def message(self) -> Message:
        if self._finish_reason in (None, "error"):
            raise ModelError("model_unavailable", "The model's reply broke off before its end.")
        text, reasoning, refusal = ("".join(parts) for parts in self._parts.values())
        calls = [
            ToolCall(
                id=c.id, name=c.name or "unnamed", arguments=c.arguments, opaque=_whole(c.opaque)
            )
            for c in self._calls
        ]
        if "MALFORMED_FUNCTION_CALL" in str(self._finish_reason).upper():
            calls.append(MALFORMED_CALL)
        opaque = _whole(self._opaque)
        if opaque.keys() & ECHOED:  # `reasoning` is then only a readable copy.
            opaque.pop("reasoning", None)
        return Message(
            role="assistant",
            content=text,
            tool_calls=calls,
            completion=_CUT_SHORT.get(
                self._finish_reason or "", "tool_calls" if calls else "complete"
            ),
            refusal=refusal or None,
            reasoning_content=reasoning or None,
            opaque=opaque,
        )

    def _add_delta(self, delta: Json) -> None:
        self._write("reasoning", delta.get("reasoning_content") or delta.get("reasoning"))
        self._write("text", delta.get("content"))
        self._write("refusal", delta.get("refusal"))
        for piece in delta.get("tool_calls") or []:
            self._add_to_call(piece)
        _gather(self._opaque, delta, (*ECHOED, "reasoning"))

    def _write(self, kind: str, content: Json) -> None:
        if isinstance(content, list):
            for part in content:
                self._write(kind, part)
        elif isinstance(content, dict):
            known = len(self._parts["reasoning"])
            self._write("reasoning", content.get("thinking"))
            if thoughts := self._parts["reasoning"][known:]:
                self._opaque.setdefault(IN_CONTENT, []).extend(thoughts)
            self._write(kind, content.get("text"))
        elif content:
            self._count(text := str(content))
            self._parts[kind].append(text)
            self._stream("reasoning" if kind == "reasoning" else "text", text)

    def _add_to_call(self, piece: Json) -> None:
        function = piece.get("function") or {}
        id, name = str(piece.get("id") or ""), function.get("name") or ""
        arguments = function.get("arguments") or ""
        call = self._continued(piece.get("index"), id, name, arguments)
        if call is None:
            call = _Call(piece.get("index"))
            self._calls.append(call)
        call.id = call.id or id
        call.name += "" if name == call.name else name
        self._count(text := arguments if isinstance(arguments, str) else json.dumps(arguments))
        call.arguments += text
        _gather(call.opaque, piece, ECHOED)

    def _continued(self, index: object, id: str, name: str, arguments: Json) -> _Call | None:
        """The call that a piece belongs to, or None if it begins another."""
        peers = [call for call in self._calls if index is None or call.index == index]
        call = next((c for c in reversed(peers) if id and c.id == id), peers[-1] if peers else None)
        if call is None or not name or not call.name:
            return call
        is_other = id and call.id and id != call.id
        return None if is_other or (arguments and _is_whole(call.arguments)) else call

    def _count(self, text: str) -> None:
        self._size += len(text)
        if self._size > MAX_VALUE_BYTES:
            raise too_large()


def _gather(pieces: dict[str, list[Json]], delta: Json, members: tuple[str, ...]) -> None:
    for member in members:
        if value := delta.get(member):
            pieces.setdefault(member, []).append(value)


def _whole(pieces: dict[str, list[Json]]) -> dict[str, Json]:
    whole: dict[str, Json] = {}
    for member, values in pieces.items():
        if all(isinstance(value, str) for value in values):
            whole[member] = "".join(values)
        elif all(isinstance(value, list) for value in values):
            whole[member] = joined(fragment for value in values for fragment in value)
        else:
            whole[member] = values[-1]
    return whole


def _is_whole(arguments: str) -> bool:
    try:
        return isinstance(json.loads(arguments), dict)
    except ValueError:
        return False
