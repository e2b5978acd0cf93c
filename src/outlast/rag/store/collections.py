"""The row of a collection, which records its model, and the lock that every change takes."""

from dataclasses import dataclass

import sqlalchemy as sa

from outlast.core.codec import Json
from outlast.core.documents import Collection
from outlast.core.errors import OutlastError
from outlast.db.database import Tx, lock
from outlast.rag.tables import SPAN, collections, documents


@dataclass(frozen=True)
class CollectionRow:
    number: int
    name: str
    binding: Json
    """The binding of the model that embedded the collection."""
    space: str | None
    """The vector space that searches use. See `Embedder.space`."""
    revision: int
    last_ticket: int | None

    @property
    def model(self) -> str | None:
        return self.binding["model"] if self.binding else None

    def spans(self, number: sa.ColumnElement[int]) -> sa.ColumnElement[bool]:
        """Return the SQL condition that a chunk number belongs to this collection."""
        return number.between(self.number * SPAN, (self.number + 1) * SPAN - 1)


def find(tx: Tx, name: str) -> CollectionRow | None:
    row = tx.execute(collections.select().filter_by(name=name)).mappings().first()
    return None if row is None else CollectionRow(**row)


def get(tx: Tx, name: str) -> CollectionRow:
    """Return a collection. Raises `collection_not_found` if it is missing or empty."""
    if (corpus := find(tx, name)) and not is_empty(tx, corpus):
        return corpus
    known = ", ".join(each.name for each in every(tx)[:20]) or "none yet"
    raise OutlastError(
        "collection_not_found",
        f"The collection {name!r:.100} has no documents. Add some with `outlast rag ingest PATH "
        f"--collection {name:.100}`. The collections are: {known}.",
    )


def take(tx: Tx, name: str) -> CollectionRow:
    """Lock a collection until the transaction ends, and create it if it does not exist."""
    lock(tx, [f"collection {name}"])
    if (corpus := find(tx, name)) is None:
        tx.execute(collections.insert().values(name=name, revision=0))
    return corpus or take(tx, name)


def is_empty(tx: Tx, corpus: CollectionRow) -> bool:
    return not tx.scalar(sa.select(sa.exists().where(documents.c.collection == corpus.number)))


def revise(tx: Tx, corpus: CollectionRow, steps: int = 1, **changes: Json) -> None:
    this = collections.update().filter_by(number=corpus.number)
    tx.execute(this.values(revision=collections.c.revision + steps, **changes))


def every(tx: Tx) -> list[Collection]:
    sizes = sa.func.count(), sa.func.sum(documents.c.chunks)
    rows = sa.select(collections.c.name, collections.c.binding, *sizes).join(documents)
    return [
        Collection(name=name, documents=count, chunks=chunks, model=binding and binding["model"])
        for name, binding, count, chunks in tx.execute(
            rows.group_by(collections.c.number).order_by(collections.c.name)
        )
    ]
