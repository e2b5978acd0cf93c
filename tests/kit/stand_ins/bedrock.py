"""Bedrock's ConverseStream with a thinking Claude, in Amazon's binary event stream."""

import base64
import contextlib
import json
import os
import ssl
import struct
import zlib
from unittest import mock

import trustme

from tests.kit.provider import Plain
from tests.kit.stand_ins.anthropic import check_claude_tool
from tests.kit.stand_ins.server import (
    CACHED,
    INPUT,
    OUTPUT,
    THOUGHT,
    Seen,
    StandIn,
    require,
    signed,
    uncached,
)

_KINDS = {400: "ValidationException", 401: "AccessDeniedException", 429: "ThrottlingException"}


def _frame(kind, body):
    named = {":event-type": kind, ":message-type": "event", ":content-type": "application/json"}
    headers = b"".join(
        struct.pack("!B", len(name))
        + name.encode()
        + struct.pack("!BH", 7, len(value))
        + value.encode()
        for name, value in named.items()
    )
    payload = json.dumps(body).encode()
    prelude = struct.pack("!II", 16 + len(headers) + len(payload), len(headers))
    message = prelude + struct.pack("!I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack("!I", zlib.crc32(message))


class Bedrock(StandIn):
    PROVIDER, MODEL, CALL = "bedrock", "us.anthropic.claude-opus-5-5", "tooluse_"

    def __init__(self):
        """Amazon's SDK sends a key only over TLS."""
        authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(tls)
        self._exits = contextlib.ExitStack()
        bundle = self._exits.enter_context(authority.cert_pem.tempfile())
        self.trust = {"AWS_CA_BUNDLE": bundle}
        self._exits.enter_context(mock.patch.dict(os.environ, self.trust))
        super().__init__(tls)

    def close(self):
        self._exits.close()
        super().close()

    def read(self, request, path, headers):
        require(path == f"/model/{self.MODEL}/converse-stream", "no such route", 404)
        request, seen = uncached(request), Seen()
        seen.system = "\n".join(block["text"] for block in request.get("system", []))
        tools = request.get("toolConfig", {})
        require(
            "any" not in tools.get("toolChoice", {}),
            "Thinking may not be enabled when tool_choice forces tool use.",
        )
        seen.schema = request.get("outputConfig", {}).get("textFormat")
        for tool in (each["toolSpec"] for each in tools.get("tools", [])):
            check_claude_tool(tool["name"], tool["inputSchema"]["json"])
            seen.tools[tool["name"]] = tool["inputSchema"]["json"]
        owed = []
        for position, message in enumerate(request["messages"]):
            require(message["role"] == ("user", "assistant")[position % 2], "roles must alternate")
            blocks = message["content"]
            results = [block["toolResult"] for block in blocks if "toolResult" in block]
            require(
                [result["toolUseId"] for result in results] == owed, "Expected toolResult blocks"
            )
            seen.results += [result["content"][0]["text"] for result in results]
            owed = [block["toolUse"]["toolUseId"] for block in blocks if "toolUse" in block]
            require(tools or not owed, "The toolConfig field must be defined when using toolUse")
            if message["role"] == "assistant":
                thoughts = [
                    b["reasoningContent"]["reasoningText"]
                    for b in blocks
                    if "reasoningContent" in b
                ]
                given = [(thought["text"], thought.get("signature")) for thought in thoughts]
                seen.thoughts += self.check_thought(given, self.signature(request, position), owed)
                continue
            seen.said += [block["text"] for block in blocks if "text" in block]
            for kind, family in (("image", "image"), ("document", "application")):
                for media in (block[kind] for block in blocks if kind in block):
                    seen.media.append(
                        (f"{family}/{media['format']}", base64.b64decode(media["source"]["bytes"]))
                    )
        return seen

    def signature(self, request, position=None):
        return signed(
            uncached(
                [request.get("system"), request.get("toolConfig"), request["messages"][:position]]
            )
        )

    def write(self, request, signature, text, calls):
        thinking = [*({"text": part} for part in THOUGHT), {"signature": signature}]
        blocks = [(None, [{"reasoningContent": each} for each in thinking])]
        blocks += [(None, [{"text": part} for part in self.pieces(text)])] if text else []
        for id, name, given in calls:
            blocks.append(
                (
                    {"toolUse": {"toolUseId": id, "name": name}},
                    [{"toolUse": {"input": json.dumps(given)}}],
                )
            )
        frames = [_frame("messageStart", {"role": "assistant"})]
        for index, (start, deltas) in enumerate(blocks):
            at = {"contentBlockIndex": index}
            frames += [_frame("contentBlockStart", at | {"start": start})] if start else []
            frames += [_frame("contentBlockDelta", at | {"delta": each}) for each in deltas]
            frames.append(_frame("contentBlockStop", at))
        cached = CACHED if "cachePoint" in json.dumps(request) else 0
        usage = {
            "inputTokens": INPUT - cached,
            "cacheReadInputTokens": cached,
            "outputTokens": OUTPUT,
        }
        frames.append(_frame("messageStop", {"stopReason": "tool_use" if calls else "end_turn"}))
        frames.append(
            _frame(
                "metadata",
                {"usage": usage | {"totalTokens": INPUT + OUTPUT}, "metrics": {"latencyMs": 1}},
            )
        )
        return Plain(200, b"".join(frames), {"content-type": "application/vnd.amazon.eventstream"})

    def error(self, refusal):
        kind = _KINDS.get(refusal.status, "ServiceUnavailableException")
        return Plain(refusal.status, {"message": refusal.message}, {"x-amzn-errortype": kind})
