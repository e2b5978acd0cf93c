"""Lets the writes that queue for SQLite's one writer share a commit, and so one sync to disk."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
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
        writer: Executor,
        transact: Callable[[Callable[[Tx], None], str], None],
        explain: Callable[[BaseException], BaseException],
    ) -> None:
        self._writer, self._transact, self._explain = writer, transact, explain
        self._queue = deque[QueuedWrite]()
        self._is_scheduled = False
        """Whether the writer's thread has yet to begin a pass through the queue."""

    def submit(self, write: QueuedWrite) -> Future[Any]:
        self._queue.append(write)
        if not self._is_scheduled:
            self._is_scheduled = True
            try:
                self._writer.submit(self._write_all)
            except RuntimeError:  # The database is closed, and the next write must learn that too.
                self._is_scheduled = False
                raise
        return write.result

    def _write_all(self) -> None:
        self._is_scheduled = False
        for _ in range(len(self._queue)):  # Any later write has scheduled another pass.
            if first := self._next():
                self._write_group(first)

    def _write_group(self, first: QueuedWrite) -> None:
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
        while self._queue:
            if (write := self._queue.popleft()).result.set_running_or_notify_cancel():
                return write
        return None

    def _in_savepoint(self, tx: Tx, write: QueuedWrite) -> Callable[[], None]:
        """Return how to answer the write, once the transaction has been committed."""
        tx.actor = write.actor
        tx.exec_driver_sql("SAVEPOINT queued_write")
        try:
            answer = partial(write.result.set_result, write.query(tx))
        except BaseException as error:
            if not tx.connection.driver_connection.in_transaction:  # type: ignore[union-attr]
                raise  # After a full disk, SQLite has taken back the whole transaction.
            tx.exec_driver_sql("ROLLBACK TO queued_write")
            answer = partial(write.result.set_exception, self._explain(error))
        tx.exec_driver_sql("RELEASE queued_write")
        return answer
