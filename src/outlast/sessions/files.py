"""A conversation's files, including attachments. They are objects in its agent's bucket `fs`."""

import contextlib
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field
from datetime import datetime

from outlast.core.files import Attachment
from outlast.core.ids import new_id
from outlast.core.key_prefixes import FILES
from outlast.db.transaction import Tx
from outlast.services.objects import store as objects
from outlast.services.objects.store import BucketKey, StoredObject
from outlast.services.platform import Platform
from outlast.services.scope import PlatformSource, Scope
from outlast.services.storage import Bucket


@dataclass
class Upload:
    """Bytes that are already in the object store, but belong to no file until `keep` is called."""

    bucket_key: BucketKey
    staged: dict[str, tuple[StoredObject, str]] = field(default_factory=dict)
    """Each object and its blob id, by the file's path."""

    def keep(self, tx: Tx, files: Iterable[Attachment]) -> None:
        for path in {file.path for file in files} & self.staged.keys():
            if not _is_stored(tx, self.bucket_key, self.staged[path][0]):
                objects.put(tx, self.bucket_key, *self.staged[path])

    def unused(self, tx: Tx) -> list[str]:
        named = (
            objects.find(tx, self.bucket_key, stored.key) for stored, _ in self.staged.values()
        )
        return [
            *{blob for _, blob in self.staged.values()} - {found[1] for found in named if found}
        ]


@dataclass(frozen=True)
class SessionFiles:
    agent: str
    area: str

    @property
    def bucket(self) -> BucketKey:
        return BucketKey(self.agent, FILES)

    def every(self, tx: Tx) -> list[StoredObject]:
        return objects.in_folder(tx, self.bucket, self.area)

    def created_after(self, tx: Tx, moment: datetime) -> set[str]:
        return objects.created_after(tx, self.bucket, self.area, moment)

    def erase(self, tx: Tx) -> list[str]:
        """Delete the files' rows. Returns their blob ids, to discard after the commit."""
        return objects.remove_folder(tx, self.bucket, self.area)

    async def copy_to(
        self, platform: Platform, target: "SessionFiles", files: Iterable[StoredObject]
    ) -> None:
        bucket = files_of(platform, self.agent)
        for file in files:
            content = (await bucket.download_stream(file.key)).unwrap()
            key = target.area + file.key.removeprefix(self.area)
            kept = file.model_dump(include={"content_type", "metadata"})
            (await bucket.upload_stream(key, content, **kept)).unwrap()

    @contextlib.asynccontextmanager
    async def uploading(
        self, platform: Platform, files: Iterable[Attachment]
    ) -> AsyncIterator[Upload]:
        """Upload the bytes first, so that one transaction can store a message and its files."""
        upload = Upload(self.bucket)
        try:
            for file in {file.path: file for file in files if file.data is not None}.values():
                stored = self._described(file, platform.clock.now())
                if not await platform.store.read(_is_stored, upload.bucket_key, stored):
                    upload.staged[file.path] = stored, (blob_id := new_id("blob"))
                    await platform.blobs.write(blob_id, _as_chunks(file.data or b""))
            yield upload
        finally:
            for blob_id in await platform.store.read(upload.unused) if upload.staged else ():
                await platform.blobs.discard(blob_id)

    async def save(self, platform: Platform, files: list[Attachment]) -> None:
        async with self.uploading(platform, files) as upload:
            await platform.store.write(upload.keep, files)

    async def loaded(self, platform: Platform, file: Attachment) -> Attachment:
        """Return the attachment with its bytes, unless they were deleted or overwritten."""
        key = (file.area or self.area) + file.path
        found = await platform.store.read(
            objects.find, BucketKey(file.owner or self.agent, FILES), key
        )
        if not found or found[0].sha256 != file.sha256:
            return file
        chunks = await platform.blobs.open(found[1])
        return file.model_copy(update={"data": chunks and b"".join([c async for c in chunks])})

    def _described(self, file: Attachment, now: datetime) -> StoredObject:
        return StoredObject(
            key=self.area + file.path,
            size=file.size,
            content_type=file.media_type,
            metadata={},
            sha256=file.sha256,
            updated_at=now,
        )


class _OwnersScope(Scope):
    """It also serves in the steps of another agent, to which the owner has lent its files."""

    @property
    def owner(self) -> str:
        return self._agent or ""


def files_of(platform: Platform, agent: str) -> Bucket:
    return Bucket(_OwnersScope(PlatformSource({}, platform), agent), FILES, shared=False)


def _is_stored(tx: Tx, bucket_key: BucketKey, wanted: StoredObject) -> bool:
    found = objects.find(tx, bucket_key, wanted.key)
    return found is not None and found[0].sha256 == wanted.sha256


async def _as_chunks(data: bytes) -> AsyncIterator[bytes]:
    yield data
