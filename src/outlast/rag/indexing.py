"""Adding a document to a collection.

The vectors are stored first, in batches. Then all the chunks are stored in one transaction.
"""

import asyncio
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from outlast.core.codec import Json
from outlast.core.documents import Chunk, Ingested
from outlast.core.errors import OutlastError
from outlast.core.ids import digest
from outlast.core.secrets import refuse_revealed
from outlast.db.transaction import Tx
from outlast.durable.scope import current_step
from outlast.rag import terms
from outlast.rag.embedding import Embedder
from outlast.rag.store import collections, documents, vectors
from outlast.rag.store.collections import CollectionRow
from outlast.rag.store.documents import DocumentDraft, IndexedChunk, Provenance
from outlast.rag.store.requests import Labels, Occasion
from outlast.services.platform import Platform
from outlast.services.scope import Scope

BATCH = 64

_COLLECTION = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")

Progress = Callable[[int, int], None]
"""A callback that receives the number of chunks that have a vector, and the total number."""


def checked_collection(name: str) -> str:
    if not isinstance(name, str) or not _COLLECTION.fullmatch(name):
        problem = f"{name!r:.100} cannot name a collection. Use up to 63 letters, digits and '_.-'."
        raise OutlastError("request_invalid", problem)
    return name


def stored_name(scope: Scope, collection: str) -> str:
    """The name is checked first, so that it cannot be another partition's."""
    return scope.stored(checked_collection(collection))


def occasion(platform: Platform, *request: object) -> Occasion:
    """A step that is tried again makes the same request, and not a later one."""
    step = current_step()
    return Occasion(platform.clock.now(), step.key_for("rag", *request) if step else None)


def draft_of(
    id: str, chunks: Sequence[Chunk], labels: Labels | None, provenance: Provenance
) -> DocumentDraft:
    texts = [_in_context(chunk) for chunk in chunks]
    refuse_revealed([id, texts, labels, provenance.described], "The document")
    entries = [
        IndexedChunk(chunk, _hash(text), terms.indexed(text))
        for chunk, text in zip(chunks, texts, strict=True)
    ]
    whole = digest(*((entry.hash, entry.chunk.page) for entry in entries))
    return DocumentDraft(id, labels, provenance, entries, whole)


def _in_context(chunk: Chunk) -> str:
    """Return the text to index. A chunk is also found by its sheet and the headings above it."""
    return "\n".join(filter(None, (chunk.sheet, chunk.heading, chunk.content)))


def _hash(text: str) -> str:
    return digest(text)[:32]


@dataclass(frozen=True)
class Index:
    """Writes documents to one collection, using the embedding model that is configured now."""

    platform: Platform
    name: str
    embedder: Embedder | None

    @classmethod
    async def of(cls, platform: Platform, name: str) -> "Index":
        return cls(platform, name, await Embedder.configured(platform))

    async def unembedded(self, draft: DocumentDraft) -> list[Chunk]:
        return await self.platform.store.read(self._unembedded, draft)

    async def put(
        self,
        draft: DocumentDraft,
        ticket: int,
        progress: Progress = lambda done, of: None,
        *,
        may_replace: bool = True,
    ) -> Ingested:
        """Embed and store a document. Retries if a concurrent deletion removes a needed vector."""
        embedded, count = 0, len(draft.entries)
        while True:
            lacking = await self.unembedded(draft) if self.embedder else []
            for start in range(0, len(lacking), BATCH):
                progress(count - len(lacking) + start, count)
                embedded += await self._embed(lacking[start : start + BATCH])
            if outcome := await self.platform.store.write(
                self._commit, draft, ticket, embedded, may_replace
            ):
                return outcome

    async def reembed(self, progress: Progress) -> None:
        """Embed all chunks with the configured model. Searches use the old vectors until done."""
        store, done, after = self.platform.store, 0, 0
        if (embedder := self.embedder) is None:
            problem = "There is no embedding model. Set OUTLAST_EMBEDDING_MODEL."
            raise OutlastError("model_not_configured", problem)
        corpus = await store.read(collections.get, self.name)
        listed = await store.read(collections.every, corpus.partition)
        sizes = {each.name: each.chunks for each in listed}
        while True:
            batch = await store.read(vectors.unembedded, corpus, embedder.space, after, BATCH)
            if batch:
                progress(done, max(sizes.get(self.name, 0), done))
                await self._embed([*batch.values()])
            elif await store.write(self._change_over, embedder):
                return
            done, after = done + len(batch), max(batch, default=0)

    async def _embed(self, chunks: Sequence[Chunk]) -> int:
        assert self.embedder
        texts, space = list(dict.fromkeys(map(_in_context, chunks))), self.embedder.space
        embedded = dict(zip(map(_hash, texts), await self.embedder.embed(texts), strict=True))
        await asyncio.shield(  # The vectors are paid for, so store them even if cancelled.
            self.platform.store.write(
                lambda tx: vectors.put(tx, collections.take(tx, self.name), space, embedded)
            )
        )
        return len(texts)

    def _unembedded(self, tx: Tx, draft: DocumentDraft) -> list[Chunk]:
        corpus, by_hash = collections.find(tx, self.name), {e.hash: e.chunk for e in draft.entries}
        space = self.embedder and self.embedder.space
        if corpus and corpus.space != space and not collections.is_empty(tx, corpus):
            raise mismatch(corpus, self.embedder)
        if not space or not corpus:
            return [*by_hash.values()] if space else []
        lacking = vectors.lacking(tx, corpus, space, by_hash)
        return [chunk for hash, chunk in by_hash.items() if hash in lacking]

    def _commit(
        self, tx: Tx, draft: DocumentDraft, ticket: int, embedded: int, may_replace: bool
    ) -> Ingested | None:
        corpus = collections.take(tx, self.name)
        if self._unembedded(tx, draft):
            return None
        origin = draft.provenance.origin
        earlier = documents.find(tx, corpus, draft.id) if origin and not may_replace else None
        if earlier and earlier.origin not in (None, origin):
            raise OutlastError(
                "document_exists",
                f"{draft.id} was not replaced, because it was read from {earlier.origin} and this "
                f"is {origin}. Ingest from a folder above both, or give --replace.",
            )
        status = documents.store(tx, corpus, draft, ticket, self.platform.clock.now())
        if corpus.binding != (model := self._model())["binding"]:
            collections.revise(tx, corpus, **model)
        return Ingested(id=draft.id, status=status, chunks=len(draft.entries), embedded=embedded)

    def _change_over(self, tx: Tx, embedder: Embedder) -> bool:
        corpus = collections.take(tx, self.name)
        if vectors.unembedded(tx, corpus, embedder.space, 0, 1):
            return False
        collections.revise(tx, corpus, **self._model())
        vectors.keep_only(tx, corpus, embedder.space)
        return True

    def _model(self) -> dict[str, Json]:
        if self.embedder is None:
            return {"binding": None, "space": None}
        binding = self.embedder.binding.model_dump(exclude_defaults=True)
        return {"binding": binding, "space": self.embedder.space}


def mismatch(corpus: CollectionRow, configured: Embedder | None, cause: str = "") -> OutlastError:
    now = configured.binding.model if configured else "none"
    now += ", with other options" if now == corpus.model else ""
    onward = f"Run `outlast rag reembed {corpus.options}`, or set" if configured else "Set"
    return OutlastError(
        "embedding_model_mismatch",
        f"The embedding model of the collection '{corpus.label}' is {corpus.model or 'none'}, and "
        f"the configured one is {now}. {onward} OUTLAST_EMBEDDING_MODEL back. {cause}".strip(),
    )
