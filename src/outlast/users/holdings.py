"""Where the data of a person or a tenant is. Counting, exporting and erasing all begin here."""

from dataclasses import dataclass

import sqlalchemy as sa

from outlast.blueprints.tables import artifacts, records
from outlast.core import key_prefixes
from outlast.core.callers import Partition
from outlast.core.codec import Record
from outlast.db.partitions import Condition, names_of, rows_of
from outlast.db.transaction import Tx
from outlast.engine.store.runs import unfinished
from outlast.engine.tables import hook_values, runs, schedules
from outlast.evals.tables import results
from outlast.memory.tables import memories
from outlast.models.tables import allowances, spending
from outlast.rag.tables import collections, documents
from outlast.services.tables import analytics, objects, secrets, versions
from outlast.sessions.session import SessionData
from outlast.sessions.tables import sessions


class Holdings(Record):
    """How much is held of a person or a tenant."""

    sessions: int = 0
    runs: int = 0
    unfinished_runs: int = 0
    files: int = 0
    documents: int = 0
    memories: int = 0
    analytics: int = 0
    schedules: int = 0
    hook_values: int = 0
    artifacts: int = 0
    records: int = 0
    eval_results: int = 0
    limits: int = 0
    spending: int = 0
    config: int = 0
    secrets: int = 0


@dataclass(frozen=True)
class Plain:
    """Rows that are exported as they are, and that one statement deletes."""

    name: str
    table: sa.Table
    owned_by: str | None = None
    """The column that begins with a partition's path, if the table has no `tenant` column."""
    never_shown: tuple[str, ...] = ()

    def of(self, partition: Partition) -> Condition:
        if self.owned_by:
            return names_of(self.table.c[self.owned_by], partition)
        return rows_of(self.table, partition)


PLAIN = (
    Plain("memories", memories),
    Plain("analytics", analytics),
    Plain("schedules", schedules, never_shown=("exact_input",)),
    Plain("hook_values", hook_values, never_shown=("exact",)),
    Plain("artifacts", artifacts),
    Plain("records", records),
    Plain("eval_results", results),
    Plain("limits", allowances, "owner"),
    Plain("spending", spending, "name"),
    Plain("config", versions, "owner"),
    Plain("secrets", secrets, "owner", never_shown=("ciphertext", "key_id")),
)


def sessions_of(tx: Tx, partition: Partition) -> list[SessionData]:
    """A session has no row until its first message is stored, but may have files before that."""
    begun = sa.select(runs.c.name, runs.c.session_id).where(
        rows_of(runs, partition), runs.c.session_id.is_not(None), runs.c.parent_id.is_(None)
    )
    stored = sa.select(sessions.c.agent, sessions.c.id).where(rows_of(sessions, partition))
    return [SessionData.named(*row) for row in sorted(tx.execute(begun.union(stored)))]


def areas_outside_sessions(tx: Tx, partition: Partition) -> list[SessionData]:
    """Where runs that have no session keep files, facts and state: each its own, or its root's."""
    shown = runs.c["id", "name", "parent_id"]
    found = tx.execute(sa.select(*shown).where(rows_of(runs, partition)).order_by(runs.c.number))
    roots: dict[str | None, str] = {}
    areas: dict[SessionData, None] = {}
    for id, name, parent_id in found:
        roots[id] = roots.get(parent_id, id)
        areas |= {SessionData.of_run(name, owner, None): None for owner in (id, roots[id])}
    return [*areas]


def own_objects(partition: Partition) -> Condition:
    """Match the objects of its own buckets, and of the folder that only its runs share."""
    in_buckets = names_of(objects.c.owner, partition)
    if partition.shared != partition:
        return in_buckets
    folder = f"{key_prefixes.of_workflows(partition)}/"
    in_folder = sa.func.substr(objects.c.key, 1, len(folder)) == folder
    return in_buckets | ((objects.c.bucket == key_prefixes.FILES) & in_folder)


def collections_of(tx: Tx, partition: Partition) -> list[str]:
    own = names_of(collections.c.name, partition)
    return [*tx.scalars(sa.select(collections.c.name).where(own).order_by(collections.c.name))]


def count(tx: Tx, partition: Partition) -> Holdings:
    def rows(table: sa.FromClause, *which: Condition) -> int:
        return tx.execute(sa.select(sa.func.count()).select_from(table).where(*which)).scalar_one()

    named = sessions_of(tx, partition)
    areas = [*named, *areas_outside_sessions(tx, partition)]
    return Holdings(
        sessions=len(named),
        runs=rows(runs, rows_of(runs, partition)),
        unfinished_runs=rows(runs, rows_of(runs, partition), unfinished),
        files=rows(objects, own_objects(partition)) + sum(len(a.files.every(tx)) for a in areas),
        documents=rows(documents.join(collections), names_of(collections.c.name, partition)),
        **{plain.name: rows(plain.table, plain.of(partition)) for plain in PLAIN},
    )


def tenants_of(tx: Tx, user: str) -> list[str]:
    """The tenants in which a user of that id has runs or sessions."""
    found = (sa.select(t.c.tenant).where(t.c.user_id == user) for t in (runs, sessions))
    return sorted(filter(None, tx.scalars(sa.union(*found))))
