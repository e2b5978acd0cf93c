"""What became of each message of a session: the outcome of the run that handled it."""

import bisect
import itertools
from collections.abc import Sequence

import sqlalchemy as sa

from outlast.core.codec import Record
from outlast.core.messages import Message
from outlast.core.outcomes import RunOutcome
from outlast.core.runs import Run, RunError
from outlast.db.transaction import Tx
from outlast.engine.store import concurrency, runs
from outlast.engine.tables import runs as runs_table
from outlast.sessions.message_history import StoredMessage
from outlast.sessions.tables import messages


class Exchange(Record):
    """One run of a session, with its messages and its outcome."""

    run_id: str
    outcome: RunOutcome
    error: RunError | None = None
    is_pruned: bool = False
    """Whether the run has been deleted since."""
    message_ids: list[str] = []
    left_out: list[Message] = []
    """What was sent, if the branch lacks it: it is queued, or was cancelled or refused."""


class SessionRuns:
    """Read this before the messages, so that a run which has ended has all of its messages."""

    def __init__(self, tx: Tx, agent: str, session: str) -> None:
        table, own = runs_table, (messages.c.agent == agent) & (messages.c.session_id == session)
        is_own = table.c.concurrency_key == concurrency.session_key(agent, session)
        # A fork's first messages are those of another session's runs.
        ids = sa.union(sa.select(table.c.id).where(is_own), sa.select(messages.c.run_id).where(own))
        listed = table.c.id.in_(ids)
        numbered = tx.execute(sa.select(table.c.id, table.c.number).where(listed))
        self._numbers: dict[str, int] = {row.id: row.number for row in numbered}
        others = table.select().where(listed, table.c.status != "completed")
        self._incomplete = {r["id"]: Run.model_validate(r) for r in tx.execute(others).mappings()}
        self._session = session

    def exchanges(self, branch: Sequence[StoredMessage], *, with_left_out: bool) -> list[Exchange]:
        grouped = itertools.groupby(branch, lambda item: item.run_id)
        found = [self._exchange(id, [*items]) for id, items in grouped]
        listed = {item.run_id for item in branch} | {item.message.steered_by for item in branch}
        for run in self._incomplete.values() if with_left_out else ():
            if run.id not in listed and run.session_id == self._session:
                sent = [Message(**last) for last in run.input["messages"][-1:]]
                new = Exchange(run_id=run.id, outcome=run.outcome, error=run.error, left_out=sent)
                bisect.insort(found, new, key=lambda each: self._numbers.get(each.run_id, 0))
        return found

    def _exchange(self, run_id: str, said: Sequence[StoredMessage]) -> Exchange:
        run = self._incomplete.get(run_id)
        ending = _ending(run) if run else said[0].run_ending
        return Exchange.model_validate(
            {
                "run_id": run_id,
                "is_pruned": run_id not in self._numbers,
                "message_ids": [item.message.id for item in said],
                **(ending or {"outcome": _of_reply(said[-1].message)}),
            }
        )


def keep_ending(tx: Tx, root_id: str) -> None:
    """Copy how a run ended to its messages, which outlive it. Call this before deleting it."""
    if (run := runs.get(tx, root_id)).status != "completed":
        error = run.error and run.error.for_client
        ending = _ending(run.model_copy(update={"error": error}))
        tx.execute(messages.update().where(messages.c.run_id == run.id).values(run_ending=ending))


def _ending(run: Run) -> dict[str, object]:
    return {"outcome": run.outcome, "error": run.error}


def _of_reply(last: Message) -> RunOutcome:
    if last.refusal:
        return "refused"
    return "cut off" if last.completion in ("length", "filtered") else "completed"
