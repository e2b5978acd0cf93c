"""Decides which reasoning in a message history is sent back to a model.

Signed reasoning is useful only to the model that wrote it, on the same protocol. Claude also binds
a block to everything before it: the system text, the tools, the messages and their reasoning. So
such a reply keeps a digest of that prefix, and its blocks are left out once the prefix differs.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import replace

from outlast.core.codec import Json, dumps
from outlast.core.messages import Message
from outlast.models.interface import ModelRequest

_TEXT_OF = {"reasoning.text": "text", "reasoning.summary": "summary", "thinking": "thinking"}
"""The kinds of block that are streamed in fragments, and the field that holds their text."""


def joined(fragments: Iterable[Json]) -> list[Json]:
    """Whole blocks, from the pieces of `reasoning_details` or `thinking_blocks`."""
    groups: list[list[Json]] = []
    for fragment in fragments:
        if groups and _continues(groups[-1][-1], fragment):
            groups[-1].append(fragment)
        else:
            groups.append([fragment])
    return [_whole(group) if group[1:] else group[0] for group in groups]


def _continues(last: Json, fragment: Json) -> bool:
    if not isinstance(last, dict) or not isinstance(fragment, dict):
        return False
    is_alike = all(last.get(member) == fragment.get(member) for member in ("type", "index"))
    return is_alike and str(last.get("type")) in _TEXT_OF and not last.get("signature")


def _whole(fragments: list[dict[str, Json]]) -> dict[str, Json]:
    member = _TEXT_OF[fragments[0]["type"]]
    *earlier, last = (str(fragment.get(member) or "") for fragment in fragments)
    text = "".join(earlier)
    repeats_all = fragments[-1].get("signature") and last == text  # LiteLLM repeats the text.
    given = {k: v for fragment in fragments for k, v in fragment.items() if v not in (None, "")}
    return given | {member: text if repeats_all else text + last}


def without_reasoning(message: Message) -> Message:
    if not (message.blocks or message.opaque or any(call.opaque for call in message.tool_calls)):
        return message
    calls = [call.model_copy(update={"opaque": {}}) for call in message.tool_calls]
    return message.model_copy(update={"blocks": [], "opaque": {}, "tool_calls": calls})


def without_stale(request: ModelRequest) -> ModelRequest:
    if not any(bound_signatures(m) for m in request.messages if m.blocks or m.opaque):
        return request
    prefix, messages = _Prefix(request), list(request.messages)
    kept: list[int] = []
    for position, message in enumerate(request.messages):
        if signatures := bound_signatures(message):
            if kept and message.prefix == prefix.digest(with_reasoning=False):
                # This reply was written after the provider had refused all earlier reasoning.
                for earlier in kept:
                    messages[earlier] = without_reasoning(messages[earlier])
                kept, prefix.signatures = [], []
            if message.prefix in (None, prefix.digest()):
                kept.append(position)
                prefix.signatures += signatures
            else:
                messages[position] = without_reasoning(message)
        prefix.add(message)
    return replace(request, messages=messages)


def prefix_of(sent: ModelRequest) -> str:
    prefix = _Prefix(sent)
    for message in sent.messages:
        prefix.add(message)
        prefix.signatures += bound_signatures(message)
    return prefix.digest()


def bound_signatures(message: Message) -> list[str]:
    """Return the signatures of the reasoning blocks that Claude wrote."""
    if message.blocks:
        is_claude = message.protocol == "anthropic" or "claude" in (message.model or "").lower()
        return [block.signature for block in message.blocks if is_claude and block.signature]
    found = []
    for member in ("reasoning_details", "thinking_blocks"):
        blocks = message.opaque.get(member)
        for block in filter(_is_claude_s, blocks if isinstance(blocks, list) else []):
            found.append(str(block.get("signature") or block.get("data")))
    return found


def _is_claude_s(block: Json) -> bool:
    if not isinstance(block, dict) or not (block.get("signature") or block.get("data")):
        return False
    if format := block.get("format"):
        return str(format).startswith("anthropic")
    return block.get("type") != "reasoning.encrypted"


class _Prefix:
    """A running digest of everything that comes before a reply."""

    def __init__(self, request: ModelRequest) -> None:
        self._content = hashlib.sha256(dumps([request.system, *map(dict, request.tools)]).encode())
        self.signatures: list[str] = []

    def add(self, message: Message) -> None:
        calls = [(call.id, call.name, call.arguments) for call in message.tool_calls]
        files = [file.sha256 for file in message.files]
        self._content.update(
            dumps([message.role, message.text, message.images, files, calls]).encode()
        )

    def digest(self, *, with_reasoning: bool = True) -> str:
        both = self._content.copy()
        both.update(dumps(self.signatures if with_reasoning else []).encode())
        return both.hexdigest()[:32]
