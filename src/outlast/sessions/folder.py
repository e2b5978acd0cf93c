"""A conversation's files by their paths, as every tool sees them."""

import asyncio
import hashlib
import itertools
import posixpath
from collections.abc import AsyncIterable, Iterable, Mapping
from dataclasses import dataclass
from io import BufferedIOBase
from weakref import WeakValueDictionary

from outlast.core.files import Attachment, plain_name
from outlast.core.key_prefixes import (
    ATTACHMENTS,
    DOWNLOADS,
    FILES,
    RUN_RESULTS,
    SANDBOX_HOME,
    SCREENSHOTS,
)
from outlast.services.objects import store as objects
from outlast.services.objects.store import BucketKey, StoredObject
from outlast.services.platform import Platform
from outlast.services.storage import Bucket, Download
from outlast.sessions.files import files_of

MAX_WHOLE_BYTES = 32 * 2**20

_NEVER_SHARED = (ATTACHMENTS, RUN_RESULTS, SCREENSHOTS)
_LOCKS = WeakValueDictionary[tuple[str, str], asyncio.Lock]()


def is_below(path: str, *folders: str) -> bool:
    return any(f"{path}/".startswith(folder.rstrip("/") + "/") for folder in folders)


@dataclass(frozen=True)
class Folder:
    """The objects under a prefix of an agent's bucket `fs`."""

    platform: Platform
    agent: str
    area: str
    private: str
    """The prefix for attachments and results. It differs if other runs share `area`."""
    has_sandbox: bool = False
    """If so, a path may also be given as the sandbox has it."""

    def path_of(self, given: str) -> str:
        """Normalise a path to start at the root. `..` cannot lead above the root."""
        path = posixpath.normpath(f"/{given.strip().lstrip('/')}")
        is_inside = self.has_sandbox and is_below(path, SANDBOX_HOME)
        return (path.removeprefix(SANDBOX_HOME) or "/") if is_inside else path

    def key_of(self, path: str) -> str:
        return (self.private if is_below(path, *_NEVER_SHARED) else self.area) + path

    def lock(self, path: str) -> asyncio.Lock:
        """Tools run in parallel, and two changes of one file must not undo each other."""
        return _LOCKS.setdefault((self.agent, self.key_of(path)), asyncio.Lock())

    async def files(self, path: str = "/") -> dict[str, StoredObject]:
        """Return a file, or each file below a folder, by its path."""
        if path != "/" and (found := await self.find(path)):
            return {path: found}
        files = {}
        for area in dict.fromkeys([self.area, self.private]):
            below = self._bucket_key, area + path.rstrip("/")
            for stored in await self.platform.store.read(objects.in_folder, *below):
                if self.key_of(name := stored.key.removeprefix(area)) == stored.key:
                    files[name] = stored
        return files

    async def find(self, path: str) -> StoredObject | None:
        found = await self.platform.store.read(objects.find, self._bucket_key, self.key_of(path))
        return found[0] if found else None

    async def open(self, path: str) -> Download:
        if await self.find(path) is None:
            raise FileNotFoundError(f"There is no file {path}.")
        return (await self.bucket.download_stream(self.key_of(path))).unwrap()

    async def read(self, path: str) -> bytes:
        if (found := await self.find(path)) is None:
            raise FileNotFoundError(f"There is no file {path}.")
        require_size(path, found.size)
        return (await self.bucket.download(found.key)).unwrap()

    async def write(
        self,
        path: str,
        chunks: AsyncIterable[bytes] | Iterable[bytes],
        metadata: Mapping[str, str] | None = None,
    ) -> StoredObject:
        written = await self.bucket.upload_stream(self.key_of(path), chunks, metadata=metadata)
        return written.unwrap()

    async def remove(self, path: str) -> None:
        (await self.bucket.remove(self.key_of(path))).unwrap()

    async def add_download(self, name: str, content: BufferedIOBase) -> str:
        """Store a file from outside under a name that no other content has, and return its path."""
        content.seek(0)
        sha256 = (await asyncio.to_thread(hashlib.file_digest, content, "sha256")).hexdigest()
        stem, suffix = posixpath.splitext(f"{DOWNLOADS}/{plain_name(name)}")
        content.seek(0)
        async with self.lock(DOWNLOADS):
            taken = await self.files(DOWNLOADS)
            paths = (stem + f"-{n}" * (n > 1) + suffix for n in itertools.count(1))
            path = next(p for p in paths if p not in taken or taken[p].sha256 == sha256)
            await self.write(path, content)
        return path

    async def snapshot(self, path: str) -> Attachment:
        """Copy a file to where later changes do not reach it."""
        stored = (download := await self.open(path)).object
        copy = Attachment(
            name=plain_name(path),
            media_type=stored.content_type,
            size=stored.size,
            sha256=stored.sha256,
        )
        await self.write(copy.path, download)
        return copy

    @property
    def bucket(self) -> Bucket:
        return files_of(self.platform, self.agent)

    @property
    def _bucket_key(self) -> BucketKey:
        return BucketKey(self.agent, FILES)


def require_size(path: str, size: int) -> None:
    if size > MAX_WHOLE_BYTES:
        raise ValueError(f"{path} is too large: the limit is 32 MiB.")
