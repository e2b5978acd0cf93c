"""Ingesting many files in one run: uploaded files, a folder, or part of a bucket."""

import asyncio
import contextlib
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from outlast.core.codec import Codec, Json
from outlast.core.documents import (
    MAX_FILES,
    UPLOADS,
    IngestReport,
    Skipped,
    SourceFile,
    SyncPlan,
    checked_document_id,
)
from outlast.core.errors import OutlastError
from outlast.core.ids import new_id
from outlast.core.runs import RAG_INGEST
from outlast.db.paging import MAX_PAGE
from outlast.documents import folders
from outlast.rag import sources
from outlast.rag.indexing import checked_collection, occasion, stored_name
from outlast.rag.ingest_run import Files, StoredFile
from outlast.rag.options import IngestOptions
from outlast.rag.store import plans, requests
from outlast.rag.store.requests import Occasion
from outlast.services.scope import Scope
from outlast.services.storage import Bucket
from outlast.services.workflows import Workflows, output_of

FILES = Codec[list[StoredFile]](Files, "The list of files")


@dataclass(frozen=True)
class Upload:
    id: str
    content: IO[bytes]
    source: SourceFile | None = None


@dataclass(frozen=True)
class Batch:
    """Starts the runs that ingest files into one collection."""

    scope: Scope
    collection: str
    options: IngestOptions

    def __post_init__(self) -> None:
        checked_collection(self.collection)

    @property
    def name(self) -> str:
        """The collection's name as it is stored."""
        return stored_name(self.scope, self.collection)

    async def input(
        self, files: Sequence[StoredFile], *, ticket: int | None = None, **more: Json
    ) -> dict[str, Json]:
        """The input of the run. It takes its place among the requests now, unless it has one."""
        if ticket is None:
            labels, platform = {file.id: file.metadata for file in files}, self.scope.platform
            when = occasion(platform, self.name, *labels)
            ticket = await platform.store.write(requests.begin_ingest, self.name, labels, when)
        return {
            "collection": self.collection,
            "files": [file.model_dump(exclude_defaults=True) for file in files],
            "owner": self.scope.owner,
            "size": self.options.size,
            "overlap": self.options.overlap,
            "ticket": ticket,
            **({"partition": names.path} if (names := self.scope.names) else {}),
            **more,
        }

    async def start(self, files: Sequence[StoredFile], **more: Json) -> str:
        input = await self.input(FILES.decode(files), **more)
        return (await Workflows(self.scope).start(RAG_INGEST, input)).unwrap()

    async def run(self, files: Sequence[StoredFile], **more: Json) -> IngestReport:
        input = await self.input(files, **more)
        return IngestReport(
            **(await Workflows(self.scope).start_and_wait(RAG_INGEST, input)).unwrap()
        )

    @contextlib.asynccontextmanager
    async def storing(self, uploads: AsyncIterable[Upload]) -> AsyncIterator[list[StoredFile]]:
        """Store files for a run that the block starts. If the block fails, they are removed."""
        bucket, files = Bucket(self.scope, UPLOADS, shared=False), list[StoredFile]()
        async with contextlib.AsyncExitStack() as undo:
            async for upload in uploads:
                _require_room(len(files) + 1)
                suffix = PurePosixPath(checked_document_id(upload.id)).suffix[:20]
                key = new_id("upload") + suffix.replace("\\", "")
                (await bucket.upload_stream(key, upload.content)).unwrap()
                undo.push_async_callback(bucket.remove, key)
                files.append(self._stored(upload.id, f"{UPLOADS}/{key}", upload.source))
            yield files
            undo.pop_all()

    async def plan(self, prefix: str, files: Sequence[SourceFile], *, dry_run: bool) -> SyncPlan:
        _require_room(len(files))
        if not prefix.endswith("/") or not all(file.origin.startswith(prefix) for file in files):
            raise OutlastError("request_invalid", "A source ends in /, and begins each origin.")
        store, asked = self.scope.platform.store, (self.name, prefix, files, self.options)
        if dry_run:
            return await store.read(plans.plan, *asked)
        # Each attempt of a step lists the source again, so it is a new request.
        return await store.write(
            plans.begin_sync, *asked, Occasion(self.scope.platform.clock.now())
        )

    async def sync_folder(self, folder: Path, *, dry_run: bool) -> IngestReport:
        root = self.scope.platform.root
        found = await asyncio.to_thread(folders.listing, root / folder, root=root, whole=True)
        plan = await self.plan(found.prefix, found.files, dry_run=dry_run)

        async def uploads() -> AsyncIterator[Upload]:
            for file in plan.changed:
                with found.opened(file) as content:
                    yield Upload(file.id, content, file)

        if dry_run or not (plan.changed or plan.gone):
            return plan.report.model_copy(update={"skipped": found.skipped})
        async with self.storing(uploads()) as files:
            run_id = await self.start(files, ticket=plan.ticket, gone=plan.gone)
        return await self._report(run_id, plan, found.skipped)

    async def sync_bucket(self, storage_prefix: str, *, dry_run: bool) -> IngestReport:
        name, _, folder = storage_prefix.strip("/").partition("/")
        bucket, folder = Bucket(self.scope, name, shared=False), folder and f"{folder}/"
        home = f"bucket:{self.scope.owner}{':' * bool(self.scope.owner)}{name}/"
        files, skipped, cursor = list[SourceFile](), list[Skipped](), None
        while cursor != "":
            page = (await bucket.list(folder, cursor=cursor, limit=MAX_PAGE)).unwrap()
            for each in page.data:
                refusal = folders.refusal(each.key, each.size)
                skipped += filter(None, [refusal])
                sha256 = None if refusal else each.sha256
                files.append(SourceFile(id=each.key, origin=home + each.key, sha256=sha256))
            _require_room(len(files))
            cursor = page.next_cursor or ""
        plan = await self.plan(home + folder, files, dry_run=dry_run)
        if dry_run or not (plan.changed or plan.gone):
            return plan.report.model_copy(update={"skipped": skipped})
        stored = [
            self._stored(f.id, f"{name}/{f.origin.removeprefix(home)}", f) for f in plan.changed
        ]
        run_id = await self.start(stored, ticket=plan.ticket, gone=plan.gone)
        return await self._report(run_id, plan, skipped)

    async def _report(self, run_id: str, plan: SyncPlan, skipped: list[Skipped]) -> IngestReport:
        done = IngestReport(**await output_of(self.scope.platform, run_id))
        more = {"ingested": plan.unchanged + done.ingested, "skipped": skipped + done.skipped}
        return done.model_copy(update=more)

    def _stored(self, id: str, storage_key: str, source: SourceFile | None) -> StoredFile:
        changed_at = source.modified_at if source else None
        return StoredFile(
            id=id,
            storage_key=storage_key,
            metadata=self.options.metadata,
            encoding=self.options.encoding,
            include_hidden=self.options.include_hidden,
            origin=source.origin if source else None,
            described={"file.date": sources.as_date(changed_at)} if changed_at else {},
        )


def _require_room(count: int) -> None:
    if count > MAX_FILES:
        raise OutlastError("request_invalid", f"One ingest takes {MAX_FILES:,} files at most.")
