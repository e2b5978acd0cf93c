"""Gemini's generateContent, which wants a signature on the first call of each step of a turn."""

import base64
import json

from tests.kit.provider import Plain
from tests.kit.stand_ins.server import (
    CACHED,
    INPUT,
    OUTPUT,
    THOUGHT,
    Seen,
    StandIn,
    events,
    require,
    signed,
)

_UNSIGNED = (b"skip_thought_signature_validator", b"context_engineering_is_the_way_to_go")
_STATUSES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 429: "RESOURCE_EXHAUSTED"}


def _member(value, name):
    """Its JSON may spell a member in either way."""
    return next(
        (v for key, v in value.items() if key.replace("_", "").lower() == name.lower()), None
    )


def _bytes(text):
    return base64.urlsafe_b64decode(text)


class Gemini(StandIn):
    PROVIDER, MODEL, CALL = "google", "gemini-3-pro-preview", "gem"

    def key_in(self, headers):
        return headers.get("x-goog-api-key", "")

    def read(self, request, path, headers):
        require(
            path == f"/v1beta/models/{self.MODEL}:streamGenerateContent?alt=sse",
            "no such route",
            404,
        )
        system = request.get("systemInstruction", {"parts": []})["parts"]
        seen = Seen(system="\n".join(part["text"] for part in system))
        seen.is_forced = '"ANY"' in json.dumps(request.get("toolConfig"))
        seen.schema = _member(request.get("generationConfig", {}), "responseJsonSchema")
        for tool in (
            each for group in request.get("tools", []) for each in group["functionDeclarations"]
        ):
            require(not tool["name"][0].isdigit(), "Invalid function name")
            seen.tools[tool["name"]] = _member(tool, "parametersJsonSchema")
        owed = []
        for content in request["contents"]:
            parts = content["parts"]
            require(parts, "contents.parts must not be empty")
            results = [part["functionResponse"] for part in parts if "functionResponse" in part]
            require(
                [r["name"] for r in results] == owed,
                "the function responses do not match the calls",
            )
            seen.results += [str(*result["response"].values()) for result in results]
            calls = [part for part in parts if "functionCall" in part]
            owed = [part["functionCall"]["name"] for part in calls]
            if calls:
                seen.thoughts += self._check(calls[0])
            for part in parts if content["role"] == "user" else ():
                if inline := part.get("inlineData"):
                    seen.media.append((_member(inline, "mimeType"), _bytes(inline["data"])))
                seen.said += [part["text"]] if "text" in part else []
        return seen

    def _check(self, part):
        require("thoughtSignature" in part, "Function call is missing a thought_signature")
        issued = self.issued.get(part["functionCall"].get("id"))
        valid = [_bytes(issued)] if issued else _UNSIGNED
        require(_bytes(part["thoughtSignature"]) in valid, "Corrupted thought signature")
        return bool(issued)

    def signature(self, request):
        return signed(len(self.requests))

    def write(self, request, signature, text, calls):
        chunks = [[{"text": part, "thought": True}] for part in THOUGHT]
        chunks += [[{"text": part}] for part in self.pieces(text) if part]
        made = [
            {"functionCall": {"id": id, "name": name, "args": given}} for id, name, given in calls
        ]
        chunks.append(last := made or [{"text": ""}])
        last[0]["thoughtSignature"] = signature
        replies = [
            {
                "candidates": [{"content": {"role": "model", "parts": parts}}],
                "modelVersion": self.MODEL,
            }
            for parts in chunks
        ]
        replies[-1]["candidates"][0]["finishReason"] = "STOP"
        replies[-1]["usageMetadata"] = {
            "promptTokenCount": INPUT,
            "cachedContentTokenCount": CACHED,
            "candidatesTokenCount": 5,
            "thoughtsTokenCount": OUTPUT - 5,
            "totalTokenCount": INPUT + OUTPUT,
        }
        return events(replies, named=False)

    def error(self, refusal):
        status = _STATUSES.get(refusal.status, "UNAVAILABLE")
        return Plain(
            refusal.status,
            {"error": {"code": refusal.status, "message": refusal.message, "status": status}},
        )
