"""`ambient.storage`: buckets of objects. Each agent has its own, and the workspace has its own."""

import hashlib
import mimetypes
import re
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Mapping
from dataclasses import dataclass
from secrets import token_hex
from typing import Literal

from pydantic import ByteSize

from outlast.core.callers import Per
from outlast.core.codec import Codec, dumps
from outlast.core.durations import Duration
from outlast.core.errors import OutlastError, UsageError
from outlast.core.ids import new_id
from outlast.core.pages import Page
from outlast.core.secrets import refuse_revealed
from outlast.db import audit
from outlast.db.paging import PAGE
from outlast.db.transaction import Tx
from outlast.services.objects import store as objects
from outlast.services.objects.blobs import CHUNK
from outlast.services.objects.store import BucketKey, StoredObject
from outlast.services.scope import Scope
from outlast.services.service import Service, operation, write_operation
from outlast.services.versions import WORKSPACE

MAX_WHOLE_BYTES = 256 * 2**20
MAX_KEY_BYTES = 1_024
MAX_METADATA_BYTES = 8 * 2**10
SIGNED_PATH = "/api/signed/object"

_BUCKET = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")
_KEY = re.compile(r"[^\x00-\x1f\x7f\ud800-\udfff]+")
_CONTENT_TYPE = re.compile(r"[\w.+-]{1,100}/[\w.+-]{1,100}(;[ -~]{0,200})?", re.ASCII)
_METADATA = Codec[dict[str, str]](dict[str, str], "An object's metadata")


@dataclass(frozen=True)
class Download:
    """An open download. `object` describes it, and `async for` yields its bytes."""

    object: StoredObject
    _chunks: AsyncIterator[bytes]

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._chunks


class Storage(Service):
    """Object storage. Each agent has its own buckets, and so does the workspace."""

    capability = "storage.objects"

    def bucket(self, name: str, *, shared: bool = False, per: Per | None = None) -> "Bucket":
        """Return one of the caller's buckets. A bucket does not need to be created first.

        Args:
            name: Up to 63 letters, digits, `_`, `.` and `-`, starting with a letter or a digit.
            shared: Use the workspace's bucket, which every agent can read and write.
            per: With `"tenant"` or `"user"`, each has a bucket of its own under this name. In a
                run that has none, every call gives `caller_required`.
        """
        return Bucket(self._scope.per(per), name, shared)

    @operation
    async def list_buckets(self) -> list[str]:
        """List the names of the caller's own buckets that are not empty."""
        return await self._store.read(objects.buckets, self._scope.stored(self._scope.owner))


class Bucket(Service):
    """A named set of objects, each stored under a key. Get it from `ambient.storage.bucket`."""

    capability = "storage.objects"

    def __init__(self, scope: Scope, name: str, shared: bool) -> None:
        super().__init__(scope)
        self.name = name
        self._shared = shared

    @write_operation
    async def upload(
        self,
        key: str,
        data: bytes | str,
        *,
        content_type: str | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> StoredObject:
        """Add an object, or replace the object with the same key.

        Args:
            key: The object's path in the bucket, such as `2025/march.csv`, up to 1,024 bytes.
            data: The content. Text is stored as UTF-8.
            content_type: The media type. By default it is guessed from the key's extension.
            metadata: Your own labels for the object, up to 8 KiB.

        Example:
            reports = ambient.storage.bucket("reports")
            stored = (await reports.upload("2025/march.txt", "Sales rose.")).unwrap()
        """
        if not isinstance(data, bytes | bytearray | str):
            raise UsageError("upload takes bytes or text. For a file or chunks, use upload_stream.")
        try:
            content = data.encode() if isinstance(data, str) else bytes(data)
        except UnicodeEncodeError as error:
            raise OutlastError("value_invalid", f"The text has no UTF-8 form: {error}") from None
        return await self._write(key, [content], content_type, metadata)

    @write_operation
    async def upload_stream(
        self,
        key: str,
        chunks: AsyncIterable[bytes] | Iterable[bytes],
        *,
        content_type: str | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> StoredObject:
        """Like `upload`, but read the content in pieces. The object appears whole or not at all.

        Args:
            chunks: A sync or async iterable of bytes, or a file opened in binary mode.
            content_type: The media type. By default it is guessed from the key's extension.
            metadata: Your own labels for the object, up to 8 KiB.
        """
        if read := getattr(chunks, "read", None):
            chunks = iter(lambda: read(CHUNK), b"") if isinstance(chunks, Iterable) else chunks
        return await self._write(key, chunks, content_type, metadata)

    @operation
    async def download(self, key: str) -> bytes:
        """Return an object's bytes. For an object over 256 MiB, use `download_stream`."""
        opened = await self._open(key)
        if opened.object.size > MAX_WHOLE_BYTES:
            problem = f"{key!r} is over {MAX_WHOLE_BYTES // 2**20} MiB. Use download_stream."
            raise OutlastError("value_too_large", problem)
        return b"".join([chunk async for chunk in opened])

    @operation
    async def download_stream(self, key: str) -> Download:
        """Open an object of any size. Read its bytes with `async for`."""
        return await self._open(key)

    @operation
    async def stat(self, key: str) -> StoredObject:
        """Return an object's size, content type and metadata, without its bytes."""
        return (await self._find(key))[0]

    @operation
    async def list(
        self, prefix: str = "", *, cursor: str | None = None, limit: int = PAGE
    ) -> Page[StoredObject]:
        """Return a page of the bucket's objects, ordered by key.

        Args:
            prefix: List only the keys that start with this text.
            cursor: The `next_cursor` of the previous page.
        """
        return await self._store.read(objects.search, self._bucket_key, prefix or "", cursor, limit)

    @write_operation
    async def remove(self, key: str) -> bool:
        """Delete an object, and return whether it existed."""
        bucket_key = self._bucket_key

        def remove(tx: Tx) -> str | None:
            removed = objects.remove(tx, bucket_key, _checked_key(key))
            if removed and not audit.is_by_code(tx):
                audit.record_owned(tx, "object.removed", bucket_key.owner, f"{self.name}/{key}")
            return removed

        if blob_id := await self._store.write(remove):
            await self._platform.blobs.discard(blob_id)
        return blob_id is not None

    @operation
    async def signed_download_url(self, key: str, *, expires_in: Duration = "1h") -> str:
        """Return a URL from which anyone can GET the object, with no API key.

        Args:
            expires_in: How long the URL works, in seconds or as a duration such as `"15m"`.
        """
        await self._find(key)
        return self._signed("GET", key, expires_in)

    @operation
    async def signed_upload_url(self, key: str, *, expires_in: Duration = "1h") -> str:
        """Return a URL to which anyone can PUT the object once, with no API key.

        Args:
            expires_in: How long the URL works, in seconds or as a duration such as `"15m"`.
        """
        return self._signed("PUT", _checked_key(key), expires_in)

    @property
    def _bucket_key(self) -> BucketKey:
        if not isinstance(self.name, str) or not _BUCKET.fullmatch(self.name):
            problem = (
                f"{self.name!r:.100} cannot name a bucket. Use up to 63 letters, digits and '_.-'."
            )
            raise OutlastError("storage_key_invalid", problem)
        owner = WORKSPACE if self._shared else self._scope.owner
        return BucketKey(self._scope.stored(owner), self.name)

    def _signed(self, method: Literal["GET", "PUT"], key: str, lifetime: Duration) -> str:
        bucket_key, expires_at = self._bucket_key, self._after(lifetime)
        query = {"agent": bucket_key.owner, "bucket": bucket_key.bucket, "key": key}
        if method == "PUT":  # An upload URL works once, so two URLs for one key must differ.
            query["nonce"] = token_hex(8)
        return self._platform.links.sign(
            SIGNED_PATH, [method, *query.values()], expires_at, **query
        )

    async def _find(self, key: str) -> tuple[StoredObject, str]:
        if found := await self._store.read(objects.find, self._bucket_key, _checked_key(key)):
            return found
        raise OutlastError("storage_not_found", f"The bucket '{self.name}' has no object {key!r}.")

    async def _open(self, key: str) -> Download:
        missing = None
        while (found := await self._find(key))[1] != missing:
            # If the object was just replaced, its old blob is gone, so look it up again.
            stored, missing = found
            if chunks := await self._platform.blobs.open(missing):
                return Download(stored, chunks)
        problem = f"The bytes of {key!r} are not in the object store. Check OUTLAST_STORAGE_URL."
        raise OutlastError("storage_not_found", problem)

    async def _write(
        self,
        key: str,
        chunks: AsyncIterable[bytes] | Iterable[bytes],
        content_type: str | None,
        metadata: Mapping[str, str] | None,
    ) -> StoredObject:
        bucket_key, blobs, blob_id = self._bucket_key, self._platform.blobs, new_id("blob")
        described = _described(_checked_key(key), content_type, metadata or {})
        meter = _Meter(self._platform.environment.max_upload)
        await blobs.write(blob_id, meter.measure(chunks))
        measured = {"size": meter.size, "sha256": meter.hash.hexdigest(), "updated_at": self._now}
        stored = StoredObject.model_validate(described | measured)

        def put(tx: Tx) -> str | None:
            old = objects.put(tx, bucket_key, stored, blob_id)
            if old and not audit.is_by_code(tx):
                audit.record_owned(tx, "object.replaced", bucket_key.owner, f"{self.name}/{key}")
            return old

        if replaced := await self._store.write(put):
            await blobs.discard(replaced)
        return stored


class _Meter:
    """Counts and hashes the bytes of an upload, and enforces the size limit."""

    def __init__(self, limit: ByteSize) -> None:
        self._limit = limit
        self.size = 0
        self.hash = hashlib.sha256()

    async def measure(self, chunks: AsyncIterable[bytes] | Iterable[bytes]) -> AsyncIterator[bytes]:
        if isinstance(chunks, AsyncIterable):
            async for chunk in chunks:
                yield self._count(chunk)
        else:
            for chunk in chunks:
                yield self._count(chunk)

    def _count(self, chunk: bytes) -> bytes:
        if not isinstance(chunk, bytes | bytearray | memoryview):
            raise UsageError("upload_stream takes chunks of bytes. Open a file with 'rb'.")
        self.size += len(chunk)
        if self.size > self._limit:
            problem = f"An object may have {self._limit.human_readable()} at most."
            raise OutlastError("value_too_large", problem)
        self.hash.update(chunk)
        return bytes(chunk)


def _checked_key(key: str) -> str:
    is_text = isinstance(key, str) and _KEY.fullmatch(key) and len(key.encode()) <= MAX_KEY_BYTES
    if not is_text or {"", ".", ".."} & {*re.split(r"[/\\]", key)}:
        raise OutlastError(
            "storage_key_invalid",
            f"{key!r:.200} cannot be a key. Use up to {MAX_KEY_BYTES:,} bytes, in parts that are "
            "joined by '/', none of which is empty, '.' or '..'.",
        )
    return key


def _described(key: str, content_type: str | None, metadata: object) -> dict[str, object]:
    kind = content_type or mimetypes.guess_type(key)[0] or "application/octet-stream"
    if not _CONTENT_TYPE.fullmatch(kind):
        raise OutlastError("request_invalid", f"{kind!r:.200} is not a content type.")
    labels = _METADATA.encode(metadata)
    if len(dumps(labels)) > MAX_METADATA_BYTES:
        raise OutlastError("value_too_large", "An object's metadata may have 8 KiB at most.")
    described = {"key": key, "content_type": kind, "metadata": labels}
    refuse_revealed(described, "An object's key or metadata")
    return described
