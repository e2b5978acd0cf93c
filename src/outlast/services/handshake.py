"""Checking that the runtime and this client are compatible."""

import asyncio
import contextvars
import sys
import time
from collections.abc import Callable, Coroutine
from typing import Any

from outlast.client.api import AsyncApi
from outlast.core.contract import OLDEST, VERSION, Capability, Contract
from outlast.core.errors import OutlastError
from outlast.services.environment import Environment


class Handshake:
    """Fetches and caches the runtime's contract, and checks its version and capabilities."""

    def __init__(
        self, environment: Environment, fetch: Callable[[], Coroutine[Any, Any, Contract]]
    ) -> None:
        self.latest: Contract | None = None
        self._environment = environment
        self._fetch = fetch
        self._good_until = 0.0
        self._fetching: asyncio.Task[Contract] | None = None
        self._has_warned = False

    def forget(self) -> None:
        self._good_until = 0.0

    async def require(self, capability: Capability) -> None:
        if (objection := self._objection(await self._contract(), capability)) is None:
            return
        if self._environment.require_contract:
            raise objection
        if not self._has_warned:
            self._has_warned = True
            print(f"outlast: warning: {objection.message} Going on regardless.", file=sys.stderr)

    async def _contract(self) -> Contract:
        if self.latest and time.monotonic() < self._good_until:
            return self.latest
        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.create_task(self._refresh(), context=contextvars.Context())
        # Other callers share this task, so cancelling one caller must not cancel it.
        return await asyncio.shield(self._fetching)

    async def _refresh(self) -> Contract:
        self.latest = contract = await self._fetch()
        ttl = self._environment.contract_ttl_ms
        self._good_until = float("inf") if ttl is None else time.monotonic() + ttl / 1000
        if self._environment.debug:
            build, offered = contract.build, ", ".join(contract.capabilities)
            line = f"contract {contract.version} from {build.name} {build.version}: {offered}"
            print(f"outlast: {line}", file=sys.stderr)
        return contract

    def _objection(self, contract: Contract, capability: Capability) -> OutlastError | None:
        floor = max(OLDEST, self._environment.min_contract)
        if contract.version < floor:
            problem = f"The runtime has contract {contract.version}, and {floor} is needed."
            return OutlastError("contract_version_unsupported", f"{problem} Upgrade the runtime.")
        if contract.min_supported > VERSION:
            problem = (
                f"The runtime needs contract {contract.min_supported}; this SDK has {VERSION}."
            )
            return OutlastError("contract_version_unsupported", f"{problem} Upgrade the SDK.")
        if capability not in contract.capabilities:
            problem = (
                f"The runtime does not offer {capability}. See [capabilities] in outlast.toml."
            )
            return OutlastError("capability_unavailable", problem)
        return None


async def fetch_contract(runtime: AsyncApi) -> Contract:
    try:
        async with runtime.open("GET", "/api/contract", timeout=30) as response:
            content = await response.aread()
    except OutlastError as error:
        raise OutlastError("contract_unreachable", error.message) from None
    try:
        return Contract.model_validate_json(content)
    except ValueError:
        problem = f"What {runtime.url}/api/contract answered is not a contract. Check OUTLAST_URL."
        raise OutlastError("contract_malformed", problem) from None
