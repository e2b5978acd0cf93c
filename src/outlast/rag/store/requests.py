"""The order of the requests that change a collection: of two for one document, the later wins.

A request takes a ticket when it is made, and may be applied much later, after a crash or a retry.
So a stored document keeps its ticket, and these rows keep what else a late request must know:

- `labels`: the metadata of an ingest under way, for a later ingest that gives none.
- `deleted`: the document was deleted.
- `filter`: every document that passes this filter was deleted.
- `synced`: a sync has taken over every file whose origin begins like this.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

import sqlalchemy as sa

from outlast.core.codec import Json
from outlast.core.ids import digest
from outlast.db import markers
from outlast.db.transaction import Tx
from outlast.rag.store import collections
from outlast.rag.store.collections import CollectionRow
from outlast.rag.store.filters import Filter
from outlast.rag.tables import requests

Labels = dict[str, Json]

REMEMBERED = timedelta(days=90)
"""For how long a step that is tried again gets the ticket of its first attempt."""

_MANY = ""
_OF_KEYS = (
    requests.select()
    .where(
        requests.c.collection == sa.bindparam("corpus"),
        (requests.c.key == sa.bindparam("own"))
        | ((requests.c.key == _MANY) & (requests.c.ticket > sa.bindparam("after"))),
    )
    .order_by(requests.c.ticket)
)


@dataclass(frozen=True)
class Occasion:
    """When a request is made, and for a step, a key that all its attempts share."""

    now: datetime
    key: str | None = None


@dataclass(frozen=True)
class Known:
    """What other requests mean for an ingest."""

    is_superseded: bool
    labels: Labels | None
    later_filters: list[Filter]
    has_rows: bool


def take_ticket(tx: Tx, corpus: CollectionRow, occasion: Occasion) -> int:
    """The caller holds the collection's lock."""
    marker = occasion.key and f"ticket {occasion.key}"
    if marker and (earlier := markers.get(tx, marker)):
        return int(earlier)
    ticket = (corpus.last_ticket or 0) + 1
    collections.revise(tx, corpus, 0, last_ticket=ticket)
    if marker:
        markers.put(tx, marker, ticket, occasion.now + REMEMBERED)
    return ticket


def begin_ingest(tx: Tx, name: str, labels: Mapping[str, Labels | None], occasion: Occasion) -> int:
    """Take the ticket for ingesting these documents, each with the metadata that is given."""
    corpus = collections.take(tx, name)
    note_labels(tx, corpus, ticket := take_ticket(tx, corpus, occasion), labels)
    return ticket


def note_labels(
    tx: Tx, corpus: CollectionRow, ticket: int, labels: Mapping[str, Labels | None]
) -> None:
    _add(tx, corpus, ticket, "labels", {digest(id): v for id, v in labels.items() if v is not None})


def withdraw(tx: Tx, name: str, ticket: int, ids: Iterable[str]) -> None:
    """These ingests have failed for good, so their metadata must not apply."""
    corpus = collections.take(tx, name)
    these = requests.delete().filter_by(collection=corpus.number, kind="labels", ticket=ticket)
    for id in ids:
        tx.execute(these.filter_by(key=digest(id)))


def note_deleted(tx: Tx, corpus: CollectionRow, ticket: int, ids: Iterable[str]) -> None:
    listed = [*ids]
    for id in listed:
        settle(tx, corpus, ticket, id)
    _add(tx, corpus, ticket, "deleted", dict.fromkeys(map(digest, listed)))


def note_filter(tx: Tx, corpus: CollectionRow, ticket: int, filter: Filter) -> None:
    if not filter:  # Everything was deleted, so nothing earlier matters.
        earlier = requests.delete().filter_by(collection=corpus.number)
        tx.execute(earlier.where(requests.c.ticket <= ticket))
    _add(tx, corpus, ticket, "filter", {_MANY: dict(filter)})


def note_synced(tx: Tx, corpus: CollectionRow, ticket: int, prefix: str) -> None:
    same = {"collection": corpus.number, "key": _MANY, "kind": "synced", "value": prefix}
    tx.execute(requests.delete().filter_by(**same))
    _add(tx, corpus, ticket, "synced", {_MANY: prefix})


def settle(tx: Tx, corpus: CollectionRow, ticket: int, id: str) -> None:
    """A request for the document has been applied, so the rows of earlier ones can go."""
    own = requests.delete().filter_by(collection=corpus.number, key=digest(id))
    tx.execute(own.where(requests.c.ticket <= ticket))


def about(tx: Tx, corpus: CollectionRow, ticket: int, id: str, origin: str | None) -> Known:
    rows = tx.execute(_OF_KEYS, {"corpus": corpus.number, "own": digest(id), "after": ticket}).all()
    later = [row for row in rows if row.ticket > ticket]
    labels = [row.value for row in rows if row.kind == "labels" and row.ticket < ticket]
    return Known(
        is_superseded=any(
            row.kind == "deleted" or (row.kind == "synced" and (origin or "").startswith(row.value))
            for row in later
        ),
        labels=labels[-1] if labels else None,
        later_filters=[row.value for row in later if row.kind == "filter"],
        has_rows=bool(rows),
    )


def being_relabelled(tx: Tx, corpus: CollectionRow, ids: Iterable[str]) -> set[str]:
    pending = sa.select(requests.c.key).filter_by(collection=corpus.number, kind="labels")
    keys = set(tx.scalars(pending))
    return {id for id in ids if digest(id) in keys} if keys else set()


def _add(tx: Tx, corpus: CollectionRow, ticket: int, kind: str, values: Mapping[str, Json]) -> None:
    shared = {"collection": corpus.number, "ticket": ticket, "kind": kind}
    if values:
        tx.execute(requests.insert(), [{**shared, "key": k, "value": v} for k, v in values.items()])
