"""Chat completions, as OpenRouter serves a thinking Claude."""

import json

from tests.kit.provider import Plain, delta, fault_in
from tests.kit.stand_ins.anthropic import check_claude_tool
from tests.kit.stand_ins.server import (
    CACHED,
    INPUT,
    OUTPUT,
    THOUGHT,
    Seen,
    StandIn,
    media_in,
    require,
    signed,
)


class OpenRouter(StandIn):
    MODEL, PATH, CALL = "anthropic/claude-opus-5.5", "/api/v1", "toolu_or_"

    def read(self, request, path, headers):
        require(path == "/api/v1/chat/completions", "no such route", 404)
        require(not (fault := fault_in(request["messages"])), fault)
        seen = Seen(is_forced=request.get("tool_choice") == "required")
        seen.schema = request.get("response_format", {}).get("json_schema", {}).get("schema")
        require(not seen.is_forced, "Thinking may not be enabled when tool_choice forces tool use.")
        for tool in request.get("tools", []):
            check_claude_tool(name := tool["function"]["name"], tool["function"]["parameters"])
            seen.tools[name] = tool["function"]["parameters"]
        for position, message in enumerate(request["messages"]):
            content = message["content"]
            if message["role"] == "system":
                seen.system = content
            elif message["role"] == "tool":
                require(isinstance(content, str), "a tool's result must be text")
                seen.results.append(content)
            elif message["role"] == "user":
                for part in [{"text": content}] if isinstance(content, str) else content:
                    url = part.get("image_url", {}).get("url") or part.get("file", {}).get(
                        "file_data"
                    )
                    seen.media.append(media_in(url)) if url else seen.said.append(part["text"])
            else:
                given = [
                    (b.get("text"), b.get("signature"))
                    for b in message.get("reasoning_details", [])
                ]
                ids = [call["id"] for call in message.get("tool_calls", [])]
                seen.thoughts += self.check_thought(given, self.signature(request, position), ids)
        return seen

    def signature(self, request, position=None):
        return signed(request.get("tools"), request["messages"][:position])

    def write(self, request, signature, text, calls):
        block = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
        pieces = [
            {
                "index": n,
                "id": id,
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(given)},
            }
            for n, (id, name, given) in enumerate(calls)
        ]
        cached = {"cached_tokens": CACHED if "cache_control" in request else 0}
        usage = {
            "prompt_tokens": INPUT,
            "completion_tokens": OUTPUT,
            "prompt_tokens_details": cached,
        }
        finish = "tool_calls" if calls else "stop"
        if not request.get("stream"):
            whole = [block | {"text": "".join(THOUGHT), "signature": signature}]
            message = {"role": "assistant", "content": text or None, "reasoning_details": whole}
            message |= {"tool_calls": pieces} if calls else {}
            return Plain(
                200,
                {
                    "choices": [{"index": 0, "message": message, "finish_reason": finish}],
                    "usage": usage,
                },
            )
        return [
            *(
                delta(reasoning=part, reasoning_details=[block | {"text": part}])
                for part in THOUGHT
            ),
            delta(reasoning_details=[block | {"signature": signature}]),
            *(delta(content=part) for part in self.pieces(text) if part),
            *(delta(tool_calls=[piece]) for piece in pieces),
            delta(finish),
            {"choices": [], "usage": usage},
        ]

    def error(self, refusal):
        raw = json.dumps({"type": "error", "error": {"message": refusal.message}})
        wrapped = {"message": "Provider returned error", "code": refusal.status}
        return Plain(
            refusal.status,
            {"error": wrapped | {"metadata": {"raw": raw, "provider_name": "Anthropic"}}},
        )
