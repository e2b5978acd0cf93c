"""The row of a collection, which records its model, and the lock that every change takes."""

import shlex
from dataclasses import dataclass

import sqlalchemy as sa

from outlast.core.callers import Partition
from outlast.core.codec import Json
from outlast.core.documents import Collection
from outlast.core.errors import OutlastError
from outlast.db.database import lock
from outlast.db.transaction import Tx
from outlast.rag.tables import SPAN, collections, documents


@dataclass(frozen=True)
class CollectionRow:
    number: int
    name: str
    """As it is stored: that of a tenant's or a user's collection begins with their path."""
    binding: Json
    """The binding of the model that embedded the collection."""
    space: str | None
    """The vector space that searches use. See `Embedder.space`."""
    revision: int
    last_ticket: int | None

    @property
    def partition(self) -> Partition | None:
        return Partition.split(self.name)[0]

    @property
    def label(self) -> str:
        return Partition.split(self.name)[1]

    @property
    def options(self) -> str:
        return _options(self.name)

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
    partition, label = Partition.split(name)
    known = ", ".join(each.name for each in every(tx, partition)[:20]) or "none yet"
    raise OutlastError(
        "collection_not_found",
        f"The collection {label!r:.100} has no documents. Add some with `outlast rag ingest PATH "
        f"{_options(name)}`. The collections are: {known}.",
    )


def _options(name: str) -> str:
    """How a command names the collection."""
    partition, label = Partition.split(name)
    given = {"collection": label, **(vars(partition) if partition else {})}
    return " ".join(f"--{option} {shlex.quote(id)}" for option, id in given.items() if id)


def take(tx: Tx, name: str) -> CollectionRow:
    """Lock a collection until the transaction ends, and create it if it does not exist."""
    lock(tx, [f"collection {name}"])
    if (corpus := find(tx, name)) is None:
        tx.execute(collections.insert().values(name=name, revision=0))
    return corpus or take(tx, name)


def remove(tx: Tx, corpus: CollectionRow) -> None:
    tx.execute(collections.delete().filter_by(number=corpus.number))


def is_empty(tx: Tx, corpus: CollectionRow) -> bool:
    return not tx.scalar(sa.select(sa.exists().where(documents.c.collection == corpus.number)))


def revise(tx: Tx, corpus: CollectionRow, steps: int = 1, **changes: Json) -> None:
    this = collections.update().filter_by(number=corpus.number)
    tx.execute(this.values(revision=collections.c.revision + steps, **changes))


def every(tx: Tx, partition: Partition | None) -> list[Collection]:
    """A partition's own collections. A tenant's do not include those of its people."""
    path = partition.path if partition else ""
    own = ~sa.func.substr(collections.c.name, len(path) + 1).contains("/")
    own &= collections.c.name.between(path, f"{path}~")
    sizes = sa.func.count(), sa.func.sum(documents.c.chunks)
    rows = sa.select(collections.c.name, collections.c.binding, *sizes).join(documents).where(own)
    return [
        Collection(
            name=name.removeprefix(path),
            documents=count,
            chunks=chunks,
            model=binding and binding["model"],
        )
        for name, binding, count, chunks in tx.execute(
            rows.group_by(collections.c.number).order_by(collections.c.name)
        )
    ]
