"""Choosing which due runs get a worker's free slots, when there are too many for all.

Chat goes first, then answers and cancels, then each priority. Within those, tenants take turns, and
so do each tenant's programs. Some slots are kept from batch work, and more from any one tenant.
"""

import itertools
import math
import time
from collections import Counter
from collections.abc import Collection
from datetime import datetime, timedelta

from outlast.db.transaction import Tx
from outlast.engine.context import EngineContext
from outlast.engine.store import claims
from outlast.engine.store.claims import Claim, Eligibility, Queue
from outlast.engine.store.runs import URGENT

AT_ONCE = claims.MANY - 1
"""So that the other workers get their share of a large batch."""
PASSED_OVER = 20
"""A rank that has had to wait for this many claims gets the next slot, so that none starves."""
LATE = timedelta(seconds=0.25)
"""A run may be committed this long after its wake time. A full search finds any later one."""


class FairClaims:
    def __init__(self, context: EngineContext, worker_id: str) -> None:
        self._context, self._worker_id = context, worker_id
        self._queues: set[Queue] = set()
        """Those that had due runs when they were last tried."""
        self._searched_to: datetime | None = None
        self._next_full_search = 0.0
        self._served: dict[object, int] = {}
        """When each tenant and each queue last got a slot."""
        self._passed_over: Counter[int] = Counter()
        self._clock = itertools.count(1)

    def has_room(self, active: int) -> bool:
        """Whether one more run fits, whoever's it is and whoever's the others are."""
        size = self._context.options.concurrency
        return active < size - _kept(size)

    async def claim(
        self, eligible: Eligibility, claimable: int, active: Collection[Claim], reserved: int
    ) -> tuple[list[Claim], bool]:
        """Return the new claims, and whether to look for more. `reserved` slots are not free."""
        context, slots = self._context, _Slots(self._context.options.concurrency, active)
        slots.free -= reserved
        if slots.free <= 0:
            return [], False
        if claimable <= min(slots.free_for_anybody, AT_ONCE):
            self._queues.clear()
            plan: dict[Queue | None, int] = {None: claimable}
        else:
            await self._search(eligible)
            plan = dict(self._plan(slots).items())

        def claim(tx: Tx, now: datetime) -> dict[Queue | None, list[Claim]]:
            return {
                q: claims.claim(tx, self._worker_id, eligible, n, now, q) for q, n in plan.items()
            }

        got = await context.database.write(claim, context.clock.now()) if plan else {}
        for queue, claimed in got.items():
            if queue:
                self._note(queue, len(claimed), is_empty=len(claimed) < plan[queue])
        return [*itertools.chain(*got.values())], bool(plan and self._queues)

    async def _search(self, eligible: Eligibility) -> None:
        began, now = time.monotonic(), self._context.clock.now()
        is_full = not self._queues or began >= self._next_full_search
        since = None if is_full or self._searched_to is None else self._searched_to - LATE
        found = await self._context.database.read(claims.due_queues, eligible, since, now)
        self._queues, self._searched_to = {*found, *(self._queues if since else ())}, now
        if since is None:  # It reads every due run, so it gets a twentieth of the time at most.
            self._next_full_search = began + max(20 * (time.monotonic() - began), 1)
            known = {*self._queues, *(queue.tenant for queue in self._queues)}
            self._served = {key: at for key, at in self._served.items() if key in known}

    def _plan(self, slots: "_Slots") -> Counter[Queue]:
        plan, served = Counter[Queue](), self._served
        starved = {rank for rank, count in self._passed_over.items() if count >= PASSED_OVER}

        def turn(queue: Queue) -> tuple[int, ...]:
            rank = -1 if queue.rank in starved else queue.rank
            of_tenant = slots.of_tenant[queue.tenant], served.get(queue.tenant, 0)
            return rank, *of_tenant, slots.of_program[queue[1:]], served.get(queue, 0)

        while plan.total() < AT_ONCE and (fitting := [*filter(slots.fit, self._queues)]):
            plan[queue := min(fitting, key=turn)] += 1
            slots.take(queue.tenant, queue.name, is_batch=queue.rank > URGENT)
            starved.discard(queue.rank)
        return plan

    def _note(self, queue: Queue, count: int, *, is_empty: bool) -> None:
        if is_empty:
            self._queues.discard(queue)
        if count:
            self._served[queue] = self._served[queue.tenant] = next(self._clock)
            self._passed_over.update(dict.fromkeys({each.rank for each in self._queues}, count))
            del self._passed_over[queue.rank]


def _kept(size: int) -> int:
    return math.ceil(size / 10) if size > 2 else 0


class _Slots:
    """Who has a worker's slots."""

    def __init__(self, size: int, active: Collection[Claim]) -> None:
        kept = _kept(size)
        self.free, self._for_batch, self._for_one = size, size - math.ceil(kept / 2), size - kept
        self.of_tenant, self.of_program = Counter[str | None](), Counter[object]()
        self._batch = Counter[str | None]()
        for claim in active:
            self.take(claim.tenant, claim.name, is_batch=claim.priority != "chat")

    @property
    def free_for_anybody(self) -> int:
        return min(self.free, self._for_one - self._batch.total())

    def fit(self, queue: Queue) -> bool:
        has_room = (
            self._batch.total() < self._for_batch and self._batch[queue.tenant] < self._for_one
        )
        return self.free > 0 and (has_room or queue.rank <= URGENT)

    def take(self, tenant: str | None, name: str, *, is_batch: bool) -> None:
        self.free -= 1
        self.of_tenant[tenant] += 1
        self.of_program[tenant, name] += 1
        self._batch[tenant] += is_batch
