"""What a runtime promises its clients."""

from typing import Literal, get_args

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

SERVED: tuple[Capability, ...] = get_args(Capability)

VERSION = 1
"""The contract version that this release uses, as a runtime and as a client."""
OLDEST = 1
"""The oldest contract version that this release supports, as a runtime and as a client."""


def release() -> str:
    """The version of this package."""
    from importlib.metadata import version  # Slow to import, and seldom needed.

    return version("outlast")


class Build(Record):
    name: str
    version: str


class Contract(Record):
    """The contract versions and the capabilities that a runtime supports."""

    version: StrictInt
    min_supported: StrictInt
    capabilities: list[str]
    build: Build

    @classmethod
    def offering(cls, capabilities: list[Capability]) -> "Contract":
        build = Build(name="outlast", version=release())
        return cls(version=VERSION, min_supported=OLDEST, capabilities=[*capabilities], build=build)
