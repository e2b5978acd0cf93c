"""The bytes of objects, under opaque ids: in a local folder, or on S3."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Iterator
from datetime import datetime, timedelta
from pathlib import Path
from urllib.parse import unquote, urlsplit

import obstore
from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store

from outlast.core.errors import OutlastError
from outlast.services.disk import flush_to_disk
from outlast.services.environment import Environment

CHUNK = 2**20
SMALLEST_PART = 5 * 2**20


class Blobs:
    """Reads and writes the bytes of objects by blob id."""

    def __init__(self, environment: Environment) -> None:
        url = urlsplit(environment.storage_url or "")
        self._folder: Path | None = None
        self._store: LocalStore | S3Store
        with _failures():
            if url.scheme == "s3" and url.netloc:
                self._store = _s3(environment, url.netloc, url.path.strip("/"))
            elif url.scheme == "file" or not environment.storage_url:
                self._folder = Path(unquote(url.path) or environment.data_dir / "objects")
                self._store = LocalStore(self._folder, mkdir=True)
            else:
                problem = (
                    "OUTLAST_STORAGE_URL must be s3://bucket/prefix or file:///path/to/folder."
                )
                raise OutlastError("configuration_invalid", problem)

    async def write(self, blob_id: str, chunks: AsyncIterator[bytes]) -> None:
        """Store a blob. An exception that `chunks` raises reaches the caller unchanged."""
        raised: list[Exception] = []

        async def watched() -> AsyncIterator[bytes]:
            try:
                async for chunk in chunks:
                    yield chunk
            except Exception as error:
                raised.append(error)
                raise

        try:
            with _failures():
                content = await _whole_if_small(watched())
                await obstore.put_async(self._store, blob_path(blob_id), content, max_concurrency=2)
                # The bytes must be safe from a power cut before a database row refers to them.
                if self._folder:
                    file = self._folder / blob_path(blob_id)
                    for path in (file, file.parent, self._folder):
                        await asyncio.to_thread(flush_to_disk, path)
        except Exception as error:
            raise (raised[0] if raised else error) from None

    async def open(self, blob_id: str) -> AsyncIterator[bytes] | None:
        with _failures():
            try:
                found = await obstore.get_async(self._store, blob_path(blob_id))
            except FileNotFoundError:
                return None

        async def chunks() -> AsyncIterator[bytes]:
            with _failures():
                async for chunk in found.stream(min_chunk_size=CHUNK):
                    yield bytes(chunk)

        return chunks()

    async def exists(self, blob_id: str) -> bool:
        with _failures(), contextlib.suppress(FileNotFoundError):
            return bool(await obstore.head_async(self._store, blob_path(blob_id)))
        return False

    async def remove_partial(self, before: datetime) -> None:
        """Delete local uploads that a killed process left unfinished. S3 needs a lifecycle rule."""

        def remove(folder: Path) -> None:
            for file in folder.glob("*/*#*"):  # obstore puts `#` in the name of an unfinished file.
                with contextlib.suppress(FileNotFoundError):
                    if file.stat().st_mtime < before.timestamp():
                        file.unlink()

        if self._folder:
            with _failures():
                await asyncio.to_thread(remove, self._folder)

    async def discard(self, blob_id: str) -> bool:
        """Delete a blob that no row refers to, and return whether it is gone."""
        try:
            await obstore.delete_async(self._store, blob_path(blob_id))
        except FileNotFoundError:
            pass
        except (BaseError, OSError) as error:
            logging.getLogger("outlast").warning(
                "%s was not deleted: %s", blob_path(blob_id), error
            )
            return False
        return True


async def _whole_if_small(chunks: AsyncIterator[bytes]) -> bytes | AsyncIterator[bytes]:
    """A stream is always uploaded in parts, which takes three requests where bytes take one."""
    head = bytearray()

    async def with_head() -> AsyncIterator[bytes]:
        yield bytes(head)
        async for chunk in chunks:
            yield chunk

    async for chunk in chunks:
        head += chunk
        if len(head) > SMALLEST_PART:
            return with_head()
    return bytes(head)


def _s3(environment: Environment, bucket: str, prefix: str) -> S3Store:
    given = {
        "endpoint": environment.s3_endpoint,
        "region": environment.s3_region,
        "access_key_id": environment.s3_key_id,
        "secret_access_key": environment.s3_key and environment.s3_key.get_secret_value(),
        "session_token": environment.s3_token and environment.s3_token.get_secret_value(),
    }
    if environment.s3_endpoint and not (environment.s3_key_id and environment.s3_key):
        problem = "With OUTLAST_S3_ENDPOINT, set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        raise OutlastError("configuration_invalid", problem)
    return S3Store(
        bucket,
        prefix=prefix or None,
        config={name: value for name, value in given.items() if value},  # type: ignore[arg-type]
        # The default timeout covers a whole download, however large.
        client_options={"allow_http": True, "timeout": timedelta(hours=1)},
        retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=20)},
    )


def blob_path(blob_id: str) -> str:
    return f"{blob_id[-2:]}/{blob_id}"


@contextlib.contextmanager
def _failures() -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise OutlastError(
            "storage_unavailable", f"The object store failed: {cause:.500}"
        ) from None
