"""What a runtime promises its clients."""

from importlib.metadata import version
from typing import Literal

from pydantic import StrictInt

from outlast.core.codec import Record

DEFAULT_PORT = 4242

Capability = Literal[
    "ai.provider",
    "analytics.events",
    "approval.inbox",
    "browser.provider",
    "config.read_write",
    "connect.broker",
    "database.direct",
    "prompts.basic",
    "queues.jobs",
    "rag.basic",
    "sandbox.pools",
    "secrets.read_write",
    "storage.objects",
]

SERVED: tuple[Capability, ...] = (
    "ai.provider",
    "analytics.events",
    "approval.inbox",
    "browser.provider",
    "config.read_write",
    "connect.broker",
    "database.direct",
    "prompts.basic",
    "queues.jobs",
    "rag.basic",
    "sandbox.pools",
    "secrets.read_write",
    "storage.objects",
)

VERSION = 1
"""The contract that this release speaks, as a runtime and as a client."""
OLDEST = 1
"""The oldest contract that it works with, on either side."""


class Build(Record):
    name: str
    version: str


class Contract(Record):
    version: StrictInt
    min_supported: StrictInt
    capabilities: list[str]
    build: Build

    @classmethod
    def offering(cls, capabilities: list[Capability]) -> "Contract":
        build = Build(name="outlast", version=version("outlast"))
        return cls(version=VERSION, min_supported=OLDEST, capabilities=[*capabilities], build=build)
