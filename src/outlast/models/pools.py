"""The HTTP connections to providers, which bindings share where they can."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from outlast.models.config import ModelBinding

if TYPE_CHECKING:
    from httpx2 import AsyncClient, Request

CONNECT_WITHIN = 10
_SDK_HEADERS = ("ANTHROPIC_CUSTOM_HEADERS", "OPENAI_CUSTOM_HEADERS")
"""Variables from which the SDKs add headers to every request, wherever it goes."""


class Pools:
    """The HTTP clients for providers. Bindings with the same settings share a client."""

    def __init__(self) -> None:
        self._clients: dict[object, AsyncClient] = {}

    def client(self, binding: ModelBinding, headers: Mapping[str, str]) -> "AsyncClient":
        import httpx2

        # On a redirect to another host the client drops `authorization`, and no other header.
        may_redirect = not (binding.provider or headers)
        withheld = (
            _sdk_headers() - {(n.lower(), v) for n, v in headers.items()}
            if binding.base_url
            else frozenset()
        )

        async def withhold(request: "Request") -> None:
            for name, value in withheld:
                if request.headers.get(name) == value:
                    del request.headers[name]

        if (key := (binding.silence, may_redirect, withheld)) not in self._clients:
            self._clients[key] = httpx2.AsyncClient(
                timeout=httpx2.Timeout(binding.silence, connect=CONNECT_WITHIN),
                limits=httpx2.Limits(max_connections=1_000, max_keepalive_connections=100),
                follow_redirects=may_redirect,
                event_hooks={"request": [withhold]},
            )
        return self._clients[key]

    async def close(self) -> None:
        for client in self._clients.values():
            await client.aclose()


def _sdk_headers() -> frozenset[tuple[str, str]]:
    lines = (line for name in _SDK_HEADERS for line in os.environ.get(name, "").splitlines())
    pairs = (line.partition(":") for line in lines if ":" in line)
    return frozenset((name.strip().lower(), value.strip()) for name, _, value in pairs)
