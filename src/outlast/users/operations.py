"""`runtime.users`: what people and tenants have used, and what is held of them."""

from collections.abc import AsyncIterator, Collection
from datetime import datetime
from typing import Literal, get_args
from zoneinfo import ZoneInfo

from outlast.core.budgets import Allowance, Limits, Period
from outlast.core.callers import Caller, Partition
from outlast.core.codec import Record
from outlast.core.errors import OutlastError
from outlast.core.pages import Page
from outlast.core.runs import Run
from outlast.db.paging import PAGE
from outlast.db.transaction import Tx
from outlast.engine.engine import Engine
from outlast.engine.store import stop_conditions
from outlast.memory.store import Note, Notes
from outlast.models import metering, spending
from outlast.models.metering import Dimension, UsageQuery, UsageRow
from outlast.models.spending import Budget, Spent
from outlast.services.platform import Platform
from outlast.services.settings import read_settings
from outlast.users import erasure, holdings
from outlast.users.export import Export
from outlast.users.holdings import Holdings


class Erasure(Holdings):
    """What an erasure has removed, or what it would remove."""

    status: Literal["erased", "running", "dry run"]
    run_id: str | None = None


class BudgetUse(Record):
    """A budget of a person or a tenant, and how much of it is spent."""

    tenant: str | None
    user: str | None
    per: Period | None
    tokens: int | None
    cost: float | None
    spent_tokens: int
    spent_cost: float

    @classmethod
    def of(cls, budget: Budget, spent: Spent) -> "BudgetUse":
        used = {"spent_tokens": spent.tokens, "spent_cost": round(spent.usd, 10)}
        limits = {"per": budget.period, **dict(budget.allowance)}
        return cls.model_validate(vars(budget.partition) | limits | used)


class Users:
    """The accounts of people and tenants. Where `user` is None, a method means the whole tenant."""

    def __init__(self, platform: Platform, engine: Engine) -> None:
        self._platform, self._engine, self._store = platform, engine, platform.store

    async def usage(
        self,
        by: Dimension = "tenant",
        *,
        tenant: str | None = None,
        user: str | None = None,
        agent: str | None = None,
        model: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> list[UsageRow]:
        """Add up the model calls that match the filters. Deleting a run does not change this.

        Args:
            by: `tenant`, `user`, `agent`, `model`, or `day` in the workspace's time zone.
            agent: The agent, or the workflow, that made the call.
        """
        if by not in get_args(Dimension):
            raise OutlastError("request_invalid", "by must be tenant, user, agent, model or day.")
        zone = ZoneInfo((await read_settings(self._platform)).timezone)
        equal = {"tenant": tenant, "user_id": user, "agent": agent, "model": model}
        query = UsageQuery(by=by, zone=zone, equal=equal, since=since, until=until)
        return await self._store.read(metering.totals, query)

    async def limits(
        self, user: str | None = None, *, tenant: str | None = None
    ) -> list[BudgetUse]:
        """Return the budgets that a person or a tenant spends from now, with what is spent."""
        budgets, partition = self._platform.models.budgets, Partition(tenant, user)

        def read(tx: Tx) -> list[BudgetUse]:
            found = budgets.of_partition(tx, partition) if budgets else []
            return [BudgetUse.of(budget, spending.recorded(tx, budget)) for budget in found]

        return await self._store.read(read)

    async def set_limits(
        self,
        user: str | None = None,
        *,
        tenant: str | None = None,
        per: Period,
        limits: Limits | None,
    ) -> list[BudgetUse]:
        """Give one person or tenant a budget, in place of that in `outlast.toml`.

        Args:
            per: `"day"` or `"month"`. Both begin at midnight in UTC.
            limits: `tokens` and `cost`. `Limits()` is no limit, and None is that of `outlast.toml`.
        """
        if per not in get_args(Period) or (limits and (limits.as_chosen.turns or limits.time)):
            problem = "A person's or a tenant's limits are on tokens and cost, per day or month."
            raise OutlastError("request_invalid", problem)
        allowance = Allowance(tokens=limits.tokens, cost=limits.cost) if limits else None
        await self._store.write(spending.allow, Partition(tenant, user), per, allowance)
        return await self.limits(user, tenant=tenant)

    async def memories(
        self,
        user: str,
        *,
        tenant: str | None = None,
        agents: Collection[str] | None = None,
        cursor: str | None = None,
        limit: int = PAGE,
    ) -> Page[Note]:
        """List what agents remember about a person, the newest first.

        Args:
            agents: Only the notes of these agents.
        """
        notes = Notes(Caller(user, tenant).partition, agents)
        return await self._store.read(notes.newest, cursor, limit)

    async def forget(
        self,
        user: str,
        note_id: str,
        *,
        tenant: str | None = None,
        agents: Collection[str] | None = None,
    ) -> Note:
        """Delete one note about a person, and return it. Raises `memory_not_found`."""
        notes = Notes(Caller(user, tenant).partition, agents)
        return await self._store.write(notes.remove, note_id)

    async def holdings(self, user: str | None = None, *, tenant: str | None = None) -> Holdings:
        """Count what is held, which is what `erase` would remove."""
        return await self._store.read(holdings.count, await self._meant(user, tenant))

    def export(self, user: str | None = None, *, tenant: str | None = None) -> AsyncIterator[bytes]:
        """Iterate over all that is held, as JSON lines. The values of secrets are left out."""
        return Export(self._platform, Partition(tenant, user)).encoded()

    async def erase(self, user: str | None = None, *, tenant: str | None = None) -> Erasure:
        """Cancel their unfinished runs, delete their data, and wait until that is done.

        The audit log and the usage keep their entries, made anonymous. This cannot be undone.
        """
        return await self.erasure((await self.start_erasing(user, tenant=tenant)).id)

    async def start_erasing(self, user: str | None = None, *, tenant: str | None = None) -> Run:
        """Like `erase`, but return the run that does it, without waiting."""
        partition, context = await self._meant(user, tenant), self._engine.context
        run = await self._store.write(erasure.admit, partition, context.clock.now())
        context.announce()
        return run

    async def erasure(self, run_id: str) -> Erasure:
        """Wait for the run that `start_erasing` returned."""
        counted = (await self._engine.until(stop_conditions.stopped, run_id)).result()
        return Erasure(**counted, status="erased", run_id=run_id)

    async def _meant(self, user: str | None, tenant: str | None) -> Partition:
        """Refuse a forgotten tenant: erasing nothing would pass for erasing the person."""
        partition = Partition(tenant, user)
        if user is not None and tenant is None:
            tenants = await self._store.read(holdings.tenants_of, user)
            if tenants and await self._store.read(holdings.count, partition) == Holdings():
                raise OutlastError(
                    "request_invalid",
                    f"{user!r} has no data without a tenant. Give the tenant: "
                    f"{', '.join(tenants[:10])}.",
                )
        return partition
