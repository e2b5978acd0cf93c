"""Holding every model call to the budgets of its run, its ancestors, its tenant and its user.

A call reserves the most that it could cost, and settles what it did cost. It begins only if the
budget would not be used up even by all the calls in flight, so only the last call can pass a limit.
"""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from weakref import WeakValueDictionary

from outlast.core.budgets import Allowance, Limits, Period
from outlast.core.callers import Partition, Per
from outlast.core.clock import Clock
from outlast.core.errors import OutlastError
from outlast.core.events import Usage
from outlast.core.ids import new_id
from outlast.core.journal import Origin
from outlast.core.messages import Cost, Tokens
from outlast.core.runs import RunKind
from outlast.core.trials import Trial
from outlast.db.database import Database
from outlast.db.transaction import Tx
from outlast.durable.scope import current_step
from outlast.engine.context import wait_or_timeout
from outlast.engine.store import runs
from outlast.models import metering, spending
from outlast.models.route import Route
from outlast.models.spending import Budget, Reservation, Spent

Size = Callable[[], Tokens]

USUAL_MOST = Tokens(input=100_000, output=32_000)
"""What a call is taken to use at most, where neither it nor its binding says."""
ANYTHING = 1e30
RECHECK = 0.25
"""Seconds between a waiting call's looks at the calls of other processes."""

EVAL = "The eval"


@dataclass(frozen=True)
class Declared:
    """The budgets in a workspace's code and in its `outlast.toml`."""

    of_programs: Mapping[tuple[RunKind, str], Limits]
    of_people: Mapping[Per, Mapping[Period, Allowance]]
    has_subtasks: bool

    def concerns(self, origin: Origin) -> bool:
        """Whether a run or one of its ancestors may have a budget."""
        own = self.of_programs.get((origin.kind, origin.name))
        if origin.parent_id is None:
            return bool(own and (own.tokens or own.cost))
        return self.has_subtasks or any(
            each.tokens or each.cost for each in self.of_programs.values()
        )


class Budgets:
    def __init__(
        self, database: Database, clock: Clock, worker_id: Callable[[], str | None]
    ) -> None:
        self.declared = Declared({}, {}, False)
        self._database, self._clock, self._worker_id = database, clock, worker_id
        self._turns = WeakValueDictionary[object, asyncio.Lock]()
        self._waiters: set[Callable[[], object]] = set()

    @contextlib.asynccontextmanager
    async def reserving(
        self, route: Route, size: Size | None, charged: list[Usage]
    ) -> AsyncIterator[None]:
        """`charged` gets what the block's call has cost, whether or not it succeeds."""
        step = current_step()
        partition = step.origin.payer if step else metering.payer.get()
        run_id = step.origin.run_id if step and self.declared.concerns(step.origin) else None
        budgets = []
        if run_id or partition:
            async with self._turns.setdefault(id(step), asyncio.Lock()):  # Keep a step's order.
                budgets = await self._database.read(self._find, run_id, partition)
        if step and step.origin.trial:
            budgets += _of_trial(step.origin.trial)
        if not budgets:
            yield
            return
        call = new_id("call")
        try:
            await self._reserve(route, size, budgets, call)
            yield
        finally:
            _learn(route, charged)
            await asyncio.shield(self._settle(budgets, call, charged))
        limited = next((budget for budget in budgets if budget.allowance.cost), None)
        if step and limited and any(each.cost.usd is None for each in charged):
            step.block(_no_price(route, limited), False)

    def of_partition(self, tx: Tx, partition: Partition) -> list[Budget]:
        """A person spends from their own budgets, and from those of their tenant."""
        owners: dict[Per, Partition] = {"user": partition} if partition.user else {}
        owners |= {"tenant": partition.shared} if partition.tenant else {}
        own, now = spending.allowances_of(tx, [*owners.values()]), self._clock.now().astimezone(UTC)
        today = datetime(now.year, now.month, now.day, tzinfo=UTC)
        starts: dict[Period, datetime] = {"day": today, "month": today.replace(day=1)}
        return [
            Budget(
                name=f"{owner.path}{period} {since:%Y-%m-%d}",
                owner=f"T{str(owner)[1:]}",
                allowance=allowance,
                period=period,
                partition=owner,
                since=since,
            )
            for per, owner in owners.items()
            for period, since in starts.items()
            if (
                allowance := own.get(
                    (owner.path, period), self.declared.of_people.get(per, {}).get(period)
                )
            )
            if allowance != Allowance()
        ]

    def _find(self, tx: Tx, run_id: str | None, partition: Partition | None) -> list[Budget]:
        found = self.of_partition(tx, partition) if partition else []
        for run in runs.lineage(tx, run_id) if run_id else ():
            declared = [self.declared.of_programs.get((run.kind, run.name))]
            if run.kind == "agent" and run.parent_id and self.declared.has_subtasks:
                own = runs.row_of(tx, run.id, only=["input"])["input"].get("task", {}).get("limits")
                declared.append(own and Limits(**own))
            tokens = min(
                (int(each.tokens) for each in declared if each and each.tokens), default=None
            )
            cost = min((each.cost for each in declared if each and each.cost), default=None)
            if tokens or cost:
                owner, allowance = (
                    f"The {run.kind} '{run.name}'",
                    Allowance(tokens=tokens, cost=cost),
                )
                found.append(
                    Budget(name=f"run {run.id}", owner=owner, allowance=allowance, run_id=run.id)
                )
        return found

    async def _require_price(self, route: Route, budgets: list[Budget]) -> None:
        """Only a reply shows whether a provider reports costs, so the first call is always made."""
        model = route.binding.model
        for budget in (budget for budget in budgets if budget.allowance.cost):
            if (
                tokens := (await self._database.read(spending.unpriced, budget)).get(model)
            ) is None:
                continue
            if await route.price_of(Tokens(input=1)) is None:
                if step := current_step():
                    step.block(_no_price(route, budget), True)
                raise _no_price(route, budget)
            await self._database.write(
                spending.price, budget, model, await route.price_of(tokens) or 0
            )

    async def _reserve(
        self, route: Route, size: Size | None, budgets: list[Budget], call: str
    ) -> None:
        """The calls that wait for one budget do so in order, and only the first of them looks."""
        loop, settled = asyncio.get_running_loop(), asyncio.Event()
        wake = functools.partial(loop.call_soon_threadsafe, settled.set)
        async with self._turns.setdefault((id(loop), *(b.name for b in budgets)), asyncio.Lock()):
            self._waiters.add(wake)
            try:
                while True:
                    await self._require_price(route, budgets)
                    reservation = Reservation(call, *await _bound(route, size), self._worker_id())
                    asked = (budgets, reservation, self._clock.now())
                    if spent := await self._database.write(spending.reserve, *asked):
                        _require_some_left(budgets, spent)
                        await wait_or_timeout(settled, RECHECK)
                    elif reservation.usd < ANYTHING:
                        return None
                    elif await _bound(route, size) == (reservation.tokens, ANYTHING):
                        return await self._require_price(route, budgets)
                    else:  # A call has just ended and shown its size, so reserve less.
                        await self._database.write(spending.settle, budgets, call, [])
            finally:
                self._waiters.discard(wake)

    async def _settle(self, budgets: list[Budget], call: str, charged: list[Usage]) -> None:
        await self._database.write(spending.settle, budgets, call, charged)
        for wake in [*self._waiters]:
            wake()


async def _bound(route: Route, size: Size | None) -> tuple[float, float]:
    """The most tokens and dollars that a call can take. A model's first call here goes alone."""
    if (largest := route.largest) is None:
        return ANYTHING, ANYTHING
    options, most = route.binding.options, size() if size else None
    stated = (
        options.get(name) for name in ("max_tokens", "max_completion_tokens", "max_output_tokens")
    )
    output = (most and most.output) or next(filter(None, stated), USUAL_MOST.output)
    bound = Tokens(
        input=max(2 * most.input if most else USUAL_MOST.input, largest.tokens.input),
        output=max(output, largest.tokens.output),
    )
    tokens = bound.input + bound.output
    if (usd := await route.price_of(bound)) is None:
        # The provider reports its costs. An output token can cost several times the average.
        seen = largest.tokens.input + largest.tokens.output
        usd = ANYTHING if largest.usd is None else largest.usd * (5 * tokens / seen if seen else 5)
    return tokens, max(usd, largest.usd or 0)


def _of_trial(trial: Trial) -> list[Budget]:
    if trial.max_cost is None:
        return []
    allowance = Allowance(cost=trial.max_cost)
    return [Budget(name=f"run {trial.budget}", owner=EVAL, allowance=allowance)]


def _learn(route: Route, charged: list[Usage]) -> None:
    for cost in (each.cost for each in charged):
        known = route.largest or cost
        tokens = Tokens(
            input=max(known.tokens.input, cost.tokens.input),
            output=max(known.tokens.output, cost.tokens.output),
        )
        prices = [usd for usd in (known.usd, cost.usd) if usd is not None]
        route.largest = Cost(tokens=tokens, usd=max(prices, default=None))


def _require_some_left(budgets: list[Budget], spent: list[Spent]) -> None:
    for budget, used in zip(budgets, spent, strict=True):
        if which := spending.is_used_up(allowance := budget.allowance, used.tokens, used.usd):
            what = f"${allowance.cost:g}" if which == "cost" else f"{allowance.tokens:,} tokens"
            when = f" for this {budget.period}" if budget.period else ""
            raise OutlastError(
                "cost_limit_exceeded" if which == "cost" else "token_limit_exceeded",
                f"{budget.owner} has used up its {what}{when}. "
                "The work so far is kept: raise the limit, and retry the run.",
            )


def _no_price(route: Route, budget: Budget) -> OutlastError:
    return OutlastError(
        "model_not_configured",
        f"{budget.owner} has a limit on cost, and the price of {route.label} is unknown. Give its "
        "binding in outlast.toml `price = { input = …, output = … }`, in dollars for a million "
        "tokens, or limit tokens instead.",
    )
