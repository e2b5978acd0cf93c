"""What the stand-ins share."""

import base64
import hashlib
import json
import re
from collections import deque
from dataclasses import dataclass, field

from tests.kit.provider import Plain, Provider

THOUGHT = ("Let me", " look.")
INPUT, OUTPUT, CACHED = 100, 20, 60


@dataclass
class Says:
    text: str = ""
    calls: list = field(default_factory=list)
    """Each a name and its arguments."""


@dataclass
class Seen:
    system: str = ""
    tools: dict = field(default_factory=dict)
    said: list = field(default_factory=list)
    """The user's texts."""
    results: list = field(default_factory=list)
    media: list = field(default_factory=list)
    """Each a media type and its bytes."""
    thoughts: int = 0
    """How many signed blocks came back."""
    is_forced: bool = False
    schema: object = None


class Refused(Exception):
    def __init__(self, message, status=400):
        self.message, self.status = message, status


def require(condition, message, status=400):
    if not condition:
        raise Refused(message, status)


def signed(*what):
    return base64.b64encode(
        hashlib.sha256(json.dumps(what, sort_keys=True).encode()).digest()
    ).decode()


def uncached(value):
    """Where a request marks the cache is no part of what a signature covers."""
    if isinstance(value, list):
        return [
            uncached(item)
            for item in value
            if not (isinstance(item, dict) and "cachePoint" in item)
        ]
    if isinstance(value, dict):
        return {key: uncached(item) for key, item in value.items() if key != "cache_control"}
    return value


def media_in(url):
    kind, _, data = url.removeprefix("data:").partition(";base64,")
    return kind, base64.b64decode(data, validate=True)


def events(chunks, *, named=True):
    lines = (f"event: {c.get('type')}\n" * named + f"data: {json.dumps(c)}\n\n" for c in chunks)
    return Plain(200, "".join(lines).encode(), {"content-type": "text/event-stream"})


def check_tool(name, schema):
    require(
        re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name), f"tool name {name} does not match the pattern"
    )
    require(schema.get("type") == "object", "a tool's schema must be of type object")
    require("properties" in schema, "object schema missing properties")
    require(
        not schema.keys() & {"anyOf", "oneOf", "allOf"}, "no anyOf, oneOf or allOf at the top level"
    )


class StandIn(Provider):
    PROVIDER = MODEL = None
    PATH = ""
    trust = {}
    """What another process needs in its environment, to accept this one's certificate."""
    KEY = "sk-of-the-stand-in"

    def __init__(self, tls=None):
        super().__init__(tls)
        self.seen, self.refusals, self.brain = [], [], None
        self.issued = {}
        """For each call that it has made, the signature of the thought before it."""
        self._turns = deque()

    def script(self, *turns):
        """Each a `Says`, a text, a `Refused` or a `Plain` response."""
        self._turns += [Says(turn) if isinstance(turn, str) else turn for turn in turns]

    def binding(self, name="default", more=""):
        provider = f'provider = "{self.PROVIDER}"' if self.PROVIDER else ""
        return (
            f'[models.{name}]\n{provider}\nmodel = "{self.MODEL}"\nbase_url = '
            f'"{self.url}{self.PATH}"\n'
            f'api_key_env = "STAND_IN_KEY"\n{more}\n'
        )

    def _reply(self, request, path, headers):
        self.requests.append(request)
        try:
            require(self.KEY in self.key_in(headers), "invalid key", 401)
            self.seen.append(seen := self.read(request, path, headers))
        except Refused as refusal:
            self.refusals.append(refusal.message)
            return self.error(refusal)
        turn = self._turns.popleft() if self._turns else self.brain(seen)
        if not isinstance(turn, Says):
            return self.error(turn) if isinstance(turn, Refused) else turn
        signature = self.signature(request)
        calls = [(f"{self.CALL}{len(self.issued) + n}", *call) for n, call in enumerate(turn.calls)]
        self.issued |= {id: signature for id, *_ in calls}
        return self.write(request, signature, turn.text, calls)

    def pieces(self, text):
        """How a reply is streamed."""
        return text[:2], text[2:]

    def key_in(self, headers):
        return headers.get("authorization", "")

    def check_thought(self, given, valid, call_ids):
        """`given` has the text and signature of each block. `valid` is the one for its prefix."""
        for text, signature in given:
            require(
                (text, signature) == ("".join(THOUGHT), valid),
                "Invalid `signature` in `thinking` block",
            )
        is_owed = any(self.issued.get(id) == valid for id in call_ids)
        require(given or not is_owed, "Expected `thinking`, but found `tool_use`")
        return len(given)
