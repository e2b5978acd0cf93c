"""Lets the writes that queue for SQLite's one writer share a commit, and so one sync to disk."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from outlast.db.transaction import Tx

OPEN_FOR = 0.005
"""Seconds after which a transaction takes no further write, so that the first is not kept long."""


@dataclass(frozen=True)
class QueuedWrite:
    query: Callable[[Tx], Any]
    actor: str
    result: Future[Any] = field(default_factory=Future)


class GroupCommit:
    """No write waits for another to arrive. One that raises takes back only its own changes."""

    def __init__(
        self,
        transact: Callable[[Callable[[Tx], None], str], None],
        explain: Callable[[Exception], Exception],
    ) -> None:
        self.queue = deque[QueuedWrite]()
        self._transact, self._explain = transact, explain

    def write_next(self) -> None:
        """Call this on the writer's thread, once for each write that is queued."""
        if (first := self._next()) is None:
            return
        group, answers = [first], list[Callable[[], None]]()

        def write(tx: Tx) -> None:
            closes_at = time.monotonic() + OPEN_FOR
            answers.append(partial(first.result.set_result, first.query(tx)))
            while time.monotonic() < closes_at and (other := self._next()):
                group.append(other)
                answers.append(self._in_savepoint(tx, other))

        try:
            self._transact(write, first.actor)
        except BaseException as error:
            answers = [partial(each.result.set_exception, error) for each in group]
        for answer in answers:
            answer()

    def _next(self) -> QueuedWrite | None:
        while self.queue:
            if (write := self.queue.popleft()).result.set_running_or_notify_cancel():
                return write
        return None

    def _in_savepoint(self, tx: Tx, write: QueuedWrite) -> Callable[[], None]:
        """Return how to answer the write, once the transaction has been committed."""
        tx.actor = write.actor
        tx.exec_driver_sql("SAVEPOINT queued_write")
        try:
            answer = partial(write.result.set_result, write.query(tx))
        except Exception as error:
            if not tx.connection.driver_connection.in_transaction:  # type: ignore[union-attr]
                raise  # After a full disk, SQLite has taken back the whole transaction.
            tx.exec_driver_sql("ROLLBACK TO queued_write")
            answer = partial(write.result.set_exception, self._explain(error))
        tx.exec_driver_sql("RELEASE queued_write")
        return answer
