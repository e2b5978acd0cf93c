"""Anthropic's Messages, with a model that binds each thinking block to its prefix."""

import base64
import json
import re

from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming

from tests.kit.provider import Plain
from tests.kit.stand_ins.server import (
    CACHED,
    INPUT,
    OUTPUT,
    THOUGHT,
    Seen,
    StandIn,
    check_tool,
    events,
    require,
    signed,
    uncached,
)

_KINDS = {400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error"}


def check_claude_tool(name, schema):
    check_tool(name, schema)
    for key in schema["properties"]:
        require(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key), "Property keys should match pattern")


def blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class Anthropic(StandIn):
    PROVIDER, MODEL, CALL = "anthropic", "claude-opus-5-5", "toolu_"

    def key_in(self, headers):
        return headers.get("x-api-key") or headers.get("authorization", "")

    def read(self, request, path, headers):
        require(path.partition("?")[0] == "/v1/messages", "no such route", 404)
        require("anthropic-version" in headers and "max_tokens" in request, "a field is required")
        unknown = request.keys() - MessageCreateParamsStreaming.__annotations__.keys()
        require(not unknown, f"{unknown}: Extra inputs are not permitted")
        require(
            json.dumps(request).count('"cache_control"') <= 4,
            "A maximum of 4 blocks with cache_control",
        )
        seen = Seen(
            system="\n".join(block["text"] for block in blocks_of(request.get("system", [])))
        )
        seen.is_forced = request.get("tool_choice", {}).get("type") in ("any", "tool")
        require(not seen.is_forced, "Thinking may not be enabled when tool_choice forces tool use.")
        seen.schema = request.get("output_config", {}).get("format", {}).get("schema")
        for tool in request.get("tools", []):
            check_claude_tool(tool["name"], tool["input_schema"])
            seen.tools[tool["name"]] = tool["input_schema"]
        owed = []
        for position, message in enumerate(request["messages"]):
            blocks = blocks_of(message["content"])
            require(
                blocks and all(block.get("text") != "" for block in blocks),
                "content must be non-empty",
            )
            answered = [block.get("tool_use_id") for block in blocks[: len(owed)]]
            require(
                answered == owed,
                "tool_use ids were found without tool_result blocks immediately after",
            )
            owed = [block["id"] for block in blocks if block["type"] == "tool_use"]
            require(
                all(re.fullmatch(r"[a-zA-Z0-9_-]+", id) for id in owed),
                "tool_use.id should match pattern",
            )
            if message["role"] == "user":
                self._note(seen, blocks)
                continue
            given = [(b["thinking"], b["signature"]) for b in blocks if b["type"] == "thinking"]
            require(
                not given or blocks[0]["type"] == "thinking", "the first block must be thinking"
            )
            seen.thoughts += self.check_thought(given, self.signature(request, position), owed)
        require(request["messages"][-1]["role"] == "user", "This model does not support prefill")
        return seen

    def _note(self, seen, blocks):
        for block in blocks:
            if block["type"] == "tool_result":
                seen.results.append("".join(part["text"] for part in blocks_of(block["content"])))
            elif source := block.get("source"):
                seen.media.append(
                    (source["media_type"], base64.b64decode(source["data"], validate=True))
                )
            else:
                seen.said.append(block["text"])

    def signature(self, request, position=None):
        messages = [blocks_of(message["content"]) for message in request["messages"][:position]]
        return signed(
            uncached([blocks_of(request.get("system", [])), request.get("tools"), messages])
        )

    def write(self, request, signature, text, calls):
        thinking = [{"type": "thinking_delta", "thinking": part} for part in THOUGHT]
        blocks = [
            (
                {"type": "thinking", "thinking": "", "signature": ""},
                [*thinking, {"type": "signature_delta", "signature": signature}],
            )
        ]
        if text:
            blocks.append(
                (
                    {"type": "text", "text": ""},
                    [{"type": "text_delta", "text": part} for part in self.pieces(text)],
                )
            )
        for id, name, given in calls:
            written = {"type": "input_json_delta", "partial_json": json.dumps(given)}
            blocks.append(({"type": "tool_use", "id": id, "name": name, "input": {}}, [written]))
        cached = CACHED if "cache_control" in json.dumps(request) else 0
        usage = {
            "input_tokens": INPUT - cached,
            "cache_read_input_tokens": cached,
            "output_tokens": 1,
        }
        head = {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": request["model"],
            "content": [],
        }
        chunks = [{"type": "message_start", "message": head | {"usage": usage}}]
        for index, (block, deltas) in enumerate(blocks):
            chunks.append({"type": "content_block_start", "index": index, "content_block": block})
            chunks += [
                {"type": "content_block_delta", "index": index, "delta": each} for each in deltas
            ]
            chunks.append({"type": "content_block_stop", "index": index})
        ending = {
            "delta": {"stop_reason": "tool_use" if calls else "end_turn"},
            "usage": {"output_tokens": OUTPUT},
        }
        return events([*chunks, {"type": "message_delta", **ending}, {"type": "message_stop"}])

    def error(self, refusal):
        error = {"type": _KINDS.get(refusal.status, "api_error"), "message": refusal.message}
        return Plain(refusal.status, {"type": "error", "error": error})
