"""Comparing a collection with the files of a folder or a bucket."""

from collections.abc import Sequence

import sqlalchemy as sa

from outlast.core.documents import READER, Ingested, IngestReport, SourceFile, SyncPlan
from outlast.core.errors import OutlastError
from outlast.db.transaction import Tx
from outlast.rag.options import IngestOptions
from outlast.rag.store import collections, requests
from outlast.rag.store.documents import labels_in
from outlast.rag.store.requests import Occasion
from outlast.rag.tables import documents

_SEEN = documents.c["id", "origin", "reading", "reader", "metadata", "chunks"]


def plan(
    tx: Tx, name: str, prefix: str, files: Sequence[SourceFile], options: IngestOptions
) -> SyncPlan:
    """`prefix` is how the origins of all the source's files begin."""
    corpus, is_own = collections.find(tx, name), sa.func.substr(documents.c.origin, 1, len(prefix))
    own = sa.select(*_SEEN).where(is_own == prefix).order_by(documents.c.id)
    rows = tx.execute(own.filter_by(collection=corpus.number)).all() if corpus else []
    relabelled = requests.being_relabelled(tx, corpus, (r.id for r in rows)) if corpus else set()
    by_origin, kept = {row.origin: row for row in rows}, set[str]()
    changed, unchanged, expected = [], [], []
    for file in files:
        row = by_origin.get(file.origin)
        kept.add(id := row.id if row else file.id)
        if file.sha256 is None:
            continue
        is_same = row and (row.reader, row.reading) == (READER, options.reading(file.sha256))
        if (
            row
            and is_same
            and id not in relabelled
            and options.metadata in (None, labels_in(row.metadata))
        ):
            unchanged.append(Ingested(id=id, status="unchanged", chunks=row.chunks, embedded=0))
        else:
            changed.append(file.model_copy(update={"id": id}))
            expected.append(
                Ingested(id=id, status="replaced" if row else "added", chunks=0, embedded=0)
            )
    gone = [row.id for row in rows if row.id not in kept]
    report = IngestReport(ingested=unchanged + expected, deleted=gone)
    return SyncPlan(changed=changed, unchanged=unchanged, gone=gone, report=report)


def begin_sync(
    tx: Tx,
    name: str,
    prefix: str,
    files: Sequence[SourceFile],
    options: IngestOptions,
    occasion: Occasion,
) -> SyncPlan:
    """Plan under the collection's lock. No earlier request for these files is applied after it."""
    corpus = collections.take(tx, name)
    found = plan(tx, name, prefix, files, options)
    if found.gone and not any(file.sha256 for file in files):
        raise OutlastError(
            "request_invalid",
            f"{prefix} has no file to read, so its {len(found.gone):,} documents were kept. If "
            "they are meant to go, use `outlast rag delete`.",
        )
    ticket = requests.take_ticket(tx, corpus, occasion)
    requests.note_synced(tx, corpus, ticket, prefix)
    requests.note_labels(tx, corpus, ticket, {file.id: options.metadata for file in found.changed})
    return found.model_copy(update={"ticket": ticket})
