"""`runtime.waits`: the inbox, and the other ways in which a run is resumed."""

from collections.abc import Collection
from typing import Literal

from outlast.core.errors import OutlastError
from outlast.core.pages import Page
from outlast.core.runs import Audience, Wait, WaitKind, WaitStatus
from outlast.db.paging import PAGE
from outlast.engine import wait_resolver
from outlast.engine.engine import Engine
from outlast.engine.store import waits


class Waits:
    def __init__(self, engine: Engine) -> None:
        self._context = engine.context

    async def get(self, wait_id: str) -> Wait:
        return await self._context.database.read(waits.get, wait_id)

    async def list(
        self,
        *,
        status: WaitStatus | Literal["closed"] | None = None,
        kinds: Collection[WaitKind] = (),
        run_id: str | None = None,
        topic: str | None = None,
        token: str | None = None,
        audience: Audience = "operator",
        cursor: str | None = None,
        limit: int = PAGE,
    ) -> Page[Wait]:
        """The newest first. `run_id` includes that run's children. Operators see every wait."""
        closed = status == "closed"
        equal = {"status": None if closed else status, "topic": topic, "token": token}
        return await self._context.database.read(
            waits.search,
            equal,
            kinds=kinds,
            family=run_id,
            only_closed=closed,
            audience=audience,
            cursor=cursor,
            limit=limit,
        )

    async def answer(self, wait_id: str, answer: object, *, by: str | None = None) -> Wait:
        """Close a wait of any kind. The first valid answer wins."""
        return await wait_resolver.answer(self._context, await self.get(wait_id), answer, by)

    async def approve(
        self,
        wait_id: str,
        *,
        payload: object = None,
        reason: str | None = None,
        by: str | None = None,
    ) -> Wait:
        """Approve, perhaps with an edited payload."""
        return await self._decide(
            wait_id, {"approved": True, "payload": payload, "reason": reason}, by
        )

    async def reject(
        self, wait_id: str, *, reason: str | None = None, by: str | None = None
    ) -> Wait:
        return await self._decide(wait_id, {"approved": False, "reason": reason}, by)

    async def resume_hook(
        self,
        token: str,
        value: object,
        *,
        by: str | None = None,
        idempotency_key: str | None = None,
    ) -> Wait | None:
        """Give a hook its value. The result is None if it is kept for later, or is a duplicate."""
        return (await wait_resolver.resume_hook(self._context, token, value, by, idempotency_key))[
            1
        ]

    async def _decide(self, wait_id: str, answer: object, by: str | None) -> Wait:
        wait = await self.get(wait_id)
        if wait.kind != "approval":
            problem = f"The wait {wait_id} is a {wait.kind}, not an approval. Answer it instead."
            raise OutlastError("answer_invalid", problem)
        return await wait_resolver.answer(self._context, wait, answer, by)
