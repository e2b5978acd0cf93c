"""`runtime.waits`: answering waits, and the other ways in which a run is resumed."""

from collections.abc import Collection
from typing import Literal

from outlast.core.callers import Caller
from outlast.core.credentials import ANONYMOUS, Credential
from outlast.core.errors import OutlastError
from outlast.core.pages import Page
from outlast.core.runs import Audience, Wait, WaitKind, WaitStatus
from outlast.db.paging import PAGE
from outlast.engine import wait_resolver
from outlast.engine.engine import Engine
from outlast.engine.store import waits


class Waits:
    """Lists and answers waits: approvals, questions, confirmations, hooks and sleeps."""

    def __init__(self, engine: Engine) -> None:
        self._context = engine.context

    async def get(self, wait_id: str) -> Wait:
        """Return a wait. Raises OutlastError with the code `wait_not_found` if there is none."""
        return await self._context.database.read(waits.get, wait_id)

    async def list(
        self,
        *,
        status: WaitStatus | Literal["closed"] | None = None,
        kinds: Collection[WaitKind] = (),
        run_id: str | None = None,
        topic: str | None = None,
        token: str | None = None,
        tenant: str | None = None,
        audience: Audience = "operator",
        caller: Caller | None = None,
        cursor: str | None = None,
        limit: int = PAGE,
    ) -> Page[Wait]:
        """Return one page of the waits that match all the given filters, newest first.

        Args:
            status: A wait's status, or `"closed"` for every status except `"pending"`. Closed
                waits are ordered by when they closed.
            kinds: Only waits of these kinds. By default, all kinds.
            run_id: Only the waits of this run and its descendants.
            topic: The topic of an approval.
            token: The token of an approval or a hook.
            tenant: Only the waits of this tenant's runs.
            audience: `"operator"` lists every wait. `"caller"` leaves out the waits that are
                addressed only to operators.
            caller: Only the approvals for this person's roles, in their tenant.
            cursor: The `next_cursor` of the previous page.
            limit: The page size, from 1 to 1,000.
        """
        closed = status == "closed"
        equal = {"status": None if closed else status, "topic": topic, "token": token}
        return await self._context.database.read(
            waits.search,
            equal | {"tenant": tenant},
            kinds=kinds,
            family=run_id,
            only_closed=closed,
            audience=audience,
            for_roles=(caller.roles, caller.tenant) if caller else None,
            cursor=cursor,
            limit=limit,
        )

    async def answer(
        self,
        wait_id: str,
        answer: object,
        *,
        by: str | Credential | None = None,
        caller: Caller | None = None,
    ) -> Wait:
        """Answer a wait, and return the closed wait. The first valid answer wins.

        Args:
            answer: `{"approved": True}` for an approval, `{"confirmed": True}` for a confirmation,
                `{"answers": {id: text}}` for questions, or the value for a hook.
            by: Who answered. It is stored as the wait's `answered_by`.
            caller: The person who answers, in place of `by`. An approval with a role needs one.

        Raises:
            OutlastError: With the code `answer_invalid`, in which case the wait stays open, or
                `wait_closed` if the wait has already closed.
        """
        return await self._answer(await self.get(wait_id), answer, by, caller)

    async def approve(
        self,
        wait_id: str,
        *,
        payload: object = None,
        reason: str | None = None,
        by: str | None = None,
        caller: Caller | None = None,
    ) -> Wait:
        """Approve a pending approval, and return it. It stays pending if it needs more people.

        Args:
            payload: An edited payload, if the approval is editable. If `editable` is a list of
                keys, the changed keys are enough.
            reason: A comment, which the workflow receives as `decision.reason`.
            by: Who approved. It is stored as the wait's `answered_by`.
            caller: The person who approves, in place of `by`. An approval with a role needs one.
        """
        return await self._decide(
            wait_id, {"approved": True, "payload": payload, "reason": reason}, by, caller
        )

    async def reject(
        self,
        wait_id: str,
        *,
        reason: str | None = None,
        by: str | None = None,
        caller: Caller | None = None,
    ) -> Wait:
        """Reject a pending approval, and return the closed wait.

        Args:
            reason: A comment, which the workflow receives as `decision.reason`.
            by: Who rejected. It is stored as the wait's `answered_by`.
            caller: The person who rejects, in place of `by`. An approval with a role needs one.
        """
        return await self._decide(wait_id, {"approved": False, "reason": reason}, by, caller)

    async def resume_hook(
        self,
        token: str,
        value: object,
        *,
        by: str | None = None,
        idempotency_key: str | None = None,
        tenant: str | None = None,
    ) -> Wait | None:
        """Send a value to the run that waits on a hook, or keep it for the next wait on the hook.

        Args:
            token: The token that the workflow passes to `wait_for_hook`.
            by: Who sent the value. It is stored as the wait's `answered_by`.
            idempotency_key: A repeat with the same key and value is dropped as a duplicate.
            tenant: The tenant of the run. Each tenant has its own tokens.

        Returns:
            The closed wait, or None if the value was kept for later or was a duplicate.
        """
        _, wait = await wait_resolver.resume_hook(
            self._context, token, value, by, idempotency_key, tenant=tenant
        )
        return wait

    async def _decide(
        self, wait_id: str, answer: object, by: str | None, caller: Caller | None
    ) -> Wait:
        wait = await self.get(wait_id)
        if wait.kind != "approval":
            problem = f"The wait {wait_id} is a {wait.kind}, not an approval. Answer it instead."
            raise OutlastError("answer_invalid", problem)
        return await self._answer(wait, answer, by, caller)

    async def _answer(
        self, wait: Wait, answer: object, by: str | Credential | None, caller: Caller | None
    ) -> Wait:
        if caller and not (by := ANONYMOUS.acting_for(caller, (), ())).is_in_tenant_of(wait):
            raise OutlastError("wait_not_found", f"There is no wait {wait.id!r}.")
        return await wait_resolver.answer(self._context, wait, answer, by)
