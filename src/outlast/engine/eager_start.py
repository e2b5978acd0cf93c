"""Claiming a run in the transaction that admits it, which saves a commit and a search for work."""

import asyncio
from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar

from outlast.db.transaction import Tx
from outlast.engine.context import EngineContext
from outlast.engine.dispatcher import Admit
from outlast.engine.store.claims import Claim

T = TypeVar("T")


class EagerStarts:
    def __init__(self, context: EngineContext, launch: Callable[[Claim], None]) -> None:
        self.leased: set[str] = set()
        """The runs that have been claimed, until they have their executors."""
        self.in_flight = 0
        """How many admissions are under way. Each keeps one of the worker's slots."""
        self._context, self._launch = context, launch
        self._tasks: set[asyncio.Task[Any]] = set()

    async def admit(self, admit: Admit[T], claim_one: Admit[list[Claim]], run_id: str) -> T:
        """`claim_one` takes the run that has been due for longest, so no run is overtaken."""
        own = set[str]()

        def write(tx: Tx, now: datetime) -> tuple[T, list[Claim]]:
            if answer.cancelled():
                raise asyncio.CancelledError
            result, claimed = admit(tx, now), claim_one(tx, now)
            own.update(claim.id for claim in claimed)
            self.leased.update(own)
            return result, claimed

        async def start() -> T:
            context = self._context
            try:
                result, claimed = await context.database.write(write, context.clock.now())
                for claim in claimed:
                    self._launch(claim)
            finally:
                self.in_flight -= 1
                self.leased.difference_update(own)
            if [claim.id for claim in claimed] != [run_id]:
                context.announce()
            return result

        self.in_flight += 1
        self._tasks.add(task := asyncio.create_task(start()))
        task.add_done_callback(self._tasks.discard)
        answer = asyncio.shield(task)  # What is claimed must be launched, whoever still waits.
        return await answer

    async def finish(self) -> None:
        await asyncio.gather(*self._tasks, return_exceptions=True)
