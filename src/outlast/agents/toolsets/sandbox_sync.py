"""Keeping a sandbox's folder the same as the conversation's files, which are what lasts.

Changes are copied in before a command and out after it. The copying is done from inside the
sandbox, with tar, so that no link leads out of it.
"""

import asyncio
import contextlib
import json
import stat
import tarfile
import tempfile
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field
from typing import IO, NamedTuple

from outlast.core.errors import OutlastError
from outlast.sandboxes.quota import entries
from outlast.sandboxes.sandbox import MAX_SECONDS, SYNCED, Sandbox
from outlast.services.disk import replace_file
from outlast.services.objects.store import StoredObject
from outlast.sessions.folder import Folder

MAX_FILES = 10_000

_EXECUTABLE = {"mode": "755"}

Stamp = list[int]
"""A local file's size, its inode and the time of its last change."""


class _Synced(NamedTuple):
    sha256: str
    stamp: Stamp


@dataclass
class Changes:
    not_copied: list[str]
    saved: list[str] = field(default_factory=list)
    not_saved: list[str] = field(default_factory=list)


@contextlib.asynccontextmanager
async def synced(sandbox: Sandbox, folder: Folder) -> AsyncIterator[Changes]:
    """If the block raises, nothing is copied out, and no stored file is lost."""
    async with folder.lock(f"/{sandbox.id}"):
        sync = _Sync(sandbox, folder)
        changes = Changes(not_copied=await sync.copy_in())
        try:
            yield changes
        except BaseException:
            sync.forget_missing()
            raise
        await sync.copy_out(changes)


class _Sync:
    def __init__(self, sandbox: Sandbox, folder: Folder) -> None:
        self._sandbox, self._folder = sandbox, folder
        self._record = sandbox._folder.with_suffix(SYNCED)
        known = json.loads(self._record.read_bytes()) if self._record.exists() else {}
        self._known = {path: _Synced(*each) for path, each in known.items()}

    async def copy_in(self) -> list[str]:
        """Return what could not be copied. If both sides have changed, the stored file counts."""
        stored, known = await self._folder.files(), dict(self._known)
        parents = {path[:n] for path in stored for n, c in enumerate(path) if c == "/"}
        if gone := known.keys() - (stored.keys() - parents):
            with _listing(gone) as names:
                await self._try(["xargs", "-0", "rm", "-rf", "--"], names)
        new = [p for p in stored if p not in parents and known.get(p, ("",))[0] != stored[p].sha256]
        if not (new or gone):
            return []
        before = await asyncio.to_thread(self._local)
        with tempfile.TemporaryFile() as archive:
            packed = {path: await self._pack(path, archive) for path in new}
            archive.write(bytes(2 * tarfile.BLOCKSIZE))
            archive.seek(0)
            await self._try(["tar", "-xmf", "-", "--recursive-unlink"], archive)
        local = await asyncio.to_thread(self._local)
        failed = [path for path in new if local.get(path) in (None, before.get(path))]
        known |= {
            p: _Synced(f.sha256 * (p not in failed), local.get(p, [])) for p, f in packed.items()
        }
        self._keep({p: each for p, each in known.items() if p not in gone and each.stamp})
        return failed

    async def copy_out(self, changes: Changes) -> None:
        local, known = await asyncio.to_thread(self._local), dict(self._known)
        for path in known.keys() - local.keys():
            stored = await self._folder.find(path)
            if known.pop(path).sha256 == (stored and stored.sha256):  # Or it is newer, and stays.
                await self._folder.remove(path)
        touched = sorted(
            path for path in local if path in known and known[path].stamp != local[path]
        )
        added, room = sorted(local.keys() - known.keys()), max(MAX_FILES - len(known), 0)
        if wanted := touched + added[:room]:
            async for path, file in self._stored_from_sandbox(wanted):
                changes.saved += [path] * (path not in known or known[path].sha256 != file.sha256)
                known[path] = _Synced(file.sha256, local[path])
        changes.not_saved = [
            p for p in touched + added if p not in known or known[p].stamp != local[p]
        ]
        self._keep(known)

    def forget_missing(self) -> None:
        """Have the files that the sandbox has lost copied in again."""
        self._keep({p: self._known[p] for p in self._known.keys() & self._local().keys()})

    async def _pack(self, path: str, archive: IO[bytes]) -> StoredObject:
        file = (download := await self._folder.open(path)).object
        member = tarfile.TarInfo(f".{path}")
        member.size, member.mode = file.size, 0o755 if file.metadata == _EXECUTABLE else 0o644
        archive.write(member.tobuf())
        async for chunk in download:
            await asyncio.to_thread(archive.write, chunk)
        archive.write(bytes(-file.size % tarfile.BLOCKSIZE))
        return file

    async def _stored_from_sandbox(
        self, paths: list[str]
    ) -> AsyncIterator[tuple[str, StoredObject]]:
        pack = "tar -cf - --hard-dereference --ignore-failed-read --no-recursion --null -T -"
        with tempfile.TemporaryFile() as archive, _listing(paths) as names:
            streams = {"stdin": names, "stdout": archive}
            await self._sandbox._require("Saving files", pack.split(), MAX_SECONDS, **streams)
            archive.seek(0)
            with tarfile.open(fileobj=archive, mode="r:") as members:
                for member in members:
                    if member.isfile() and (content := members.extractfile(member)):
                        path, mode = member.name[1:], _EXECUTABLE if member.mode & 0o100 else None
                        try:
                            yield path, await self._folder.write(path, content, mode)
                        except OutlastError as error:
                            if error.code not in ("storage_key_invalid", "value_too_large"):
                                raise

    def _local(self) -> dict[str, Stamp]:
        root = self._sandbox._folder
        return {
            f"/{path.relative_to(root).as_posix()}": [
                entry.st_size,
                entry.st_ino,
                entry.st_ctime_ns,
            ]
            for path, entry in entries(root)
            if stat.S_ISREG(entry.st_mode) and path.parent.name != "__pycache__"
        }

    def _keep(self, known: dict[str, _Synced]) -> None:
        if known != self._known:
            replace_file(self._record, json.dumps(known).encode())
            self._known = known

    async def _try(self, command: list[str], stdin: IO[bytes]) -> None:
        """A failure must not end the call, because only a command could mend its cause."""
        await self._sandbox._run(command, MAX_SECONDS, stdin=stdin)


def _listing(paths: Iterable[str]) -> IO[bytes]:
    file = tempfile.TemporaryFile()  # noqa: SIM115
    file.writelines(f".{path}\0".encode(errors="surrogateescape") for path in paths)
    file.seek(0)
    return file
