"""One sandbox. Files are read and written from inside it, so that no symlink can lead outside."""

import asyncio
import contextlib
import functools
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import IO

from outlast.core import key_prefixes
from outlast.core.durations import Duration
from outlast.core.errors import OutlastError
from outlast.core.key_prefixes import SANDBOX_HOME
from outlast.core.secrets import masked
from outlast.db.transaction import Tx
from outlast.engine.run_hooks import Cleanup
from outlast.engine.store import runs
from outlast.sandboxes import store as sandboxes
from outlast.sandboxes.isolation import confined, unavailable
from outlast.sandboxes.packages import Packages
from outlast.sandboxes.quota import Quota
from outlast.services import processes
from outlast.services.platform import Platform
from outlast.services.processes import CommandResult, Listener
from outlast.services.scope import Scope
from outlast.services.service import Service, operation, write_operation
from outlast.services.workspace_file import PoolBinding

MAX_SECONDS = 3_600
MAX_FILE_BYTES = 32 * 2**20
SYNCED = ".synced"
"""The suffix of a file beside the folder, which says what was last copied in and out."""

_WRITE = 'mkdir -p -- "$(dirname -- "$1")" && cat > "$1"'


def folder_of(platform: Platform, name: str) -> Path:
    return platform.environment.data_dir / "sandboxes" / name


async def discard(platform: Platform, folders: Iterable[str]) -> None:
    for name in folders:
        await asyncio.to_thread(_remove, folder := folder_of(platform, name))
        folder.with_suffix(SYNCED).unlink(missing_ok=True)


def erase_session(platform: Platform, tx: Tx, agent: str, session_id: str) -> Cleanup:
    """The delete hook for a session."""
    session = key_prefixes.name_of(key_prefixes.of_session(session_id))
    return functools.partial(discard, platform, sandboxes.remove(tx, agent=agent, session=session))


def erase_runs(platform: Platform, tx: Tx, root_id: str) -> Cleanup:
    """The delete hook for runs. Outside a session, a sandbox is named after its run."""
    family = runs.names_in_family(tx, root_id)
    folders = [f for id, name in family for f in sandboxes.remove(tx, agent=name, session=id)]
    return functools.partial(discard, platform, folders)


def _remove(folder: Path) -> None:
    for parent, inner, _ in os.walk(folder):  # A program may have locked its own folders.
        for path in (Path(parent, name) for name in inner):
            with contextlib.suppress(OSError):
                if not path.is_symlink():
                    path.chmod(0o700)
    with contextlib.suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)


class Sandbox(Service):
    """A session's folder, in which commands run isolated. Get it from `Pool.create_sandbox`."""

    capability = "sandbox.pools"

    def __init__(
        self, scope: Scope, pool: PoolBinding, id: str, *, was_reset: bool = False
    ) -> None:
        super().__init__(scope)
        self._pool = pool
        self.id = id
        self.was_reset = was_reset
        """Whether the sandbox was rebuilt from its last image, as its files were not here."""

    @write_operation
    async def exec(
        self,
        command: Sequence[str],
        *,
        timeout: Duration = 60,
        env: Mapping[str, str] | None = None,
        stdin: str | bytes = b"",
        on_output: Listener | None = None,
    ) -> CommandResult:
        """Run a program in /workspace. A non-zero exit code is a normal result, not an error.

        Args:
            command: The program and its arguments, such as `["ls", "-l"]`. No shell is used.
            timeout: Seconds, or a duration such as `"5m"`, up to an hour or the pool's `timeout`.
                After this time the program is killed, and the result's `timed_out` is true.
            env: The program's environment variables. It inherits none from this process.
            on_output: Is given the program's lines as it writes them.
        """
        command = processes.checked_command(command)
        limit = processes.checked_timeout(timeout, max(MAX_SECONDS, self._pool.timeout))
        with _holding(stdin) as given:
            async with self._within_quota() as quota:
                done = await self._run(command, limit, env, quota, on_output, stdin=given)
        return CommandResult(**masked(dict(done) | {"command": command}))

    @operation
    async def read_file(self, path: str) -> bytes:
        """Return the content of a file of up to 32 MiB. `path` must be inside /workspace."""
        with tempfile.TemporaryFile() as content:
            read = ["head", "-c", str(MAX_FILE_BYTES + 1), "--", _relative(path)]
            await self._require(f"Reading {path}", read, 60, stdout=content)
            content.seek(0)
            return _limited(await asyncio.to_thread(content.read))

    @write_operation
    async def write_file(self, path: str, content: str | bytes) -> None:
        """Create or replace a file inside /workspace, and create any missing parent folders."""
        with _holding(content) as given:
            write = ["sh", "-c", _WRITE, "sh", _relative(path)]
            async with self._within_quota():
                await self._require(f"Writing {path}", write, 60, stdin=given)

    @write_operation
    async def delete(self) -> None:
        """Delete the sandbox and its files. Its images are kept."""
        await self._store.write(sandboxes.remove, folder=self.id)
        await discard(self._platform, [self.id])

    @property
    def _is_here(self) -> bool:
        return self._folder.is_dir()

    @property
    def _folder(self) -> Path:
        return folder_of(self._platform, self.id)

    @contextlib.asynccontextmanager
    async def _within_quota(self) -> AsyncIterator[Quota]:
        yield (quota := Quota(self._folder, self._pool.quota))
        await asyncio.to_thread(quota.enforce)

    async def _require(
        self, what: str, command: Sequence[str], timeout: float, **streams: IO[bytes]
    ) -> None:
        """Run a command that has to succeed."""
        if (done := await self._run(command, timeout, None, None, None, **streams)).exit_code:
            cause = "it took too long" if done.timed_out else done.output.strip()[-2_000:]
            raise OutlastError("sandbox_failed", f"{what:.300} failed ({done.exit_code}): {cause}")

    async def _run(
        self,
        command: Sequence[str],
        timeout: float,
        env: Mapping[str, str] | None = None,
        quota: Quota | None = None,
        on_output: Listener | None = None,
        *,
        stdin: IO[bytes] | None = None,
        stdout: IO[bytes] | None = None,
    ) -> CommandResult:
        if not self._is_here:
            raise OutlastError("sandbox_not_found", f"The sandbox {self.id} has been deleted.")
        wanted, installed = self._pool.packages, self._platform.resource(Packages)
        packages = await installed.folder_with(wanted) if wanted else None
        try:
            return await processes.run(
                confined(command, env or {}, self._folder, self._pool, packages),
                cwd=self._folder,
                env={},
                timeout=timeout,
                stdin=stdin,
                stdout=stdout,
                on_output=on_output,
                until=quota.exceeded if quota else None,
            )
        except (OSError, UnicodeError) as error:
            raise OutlastError(
                "sandbox_failed", f"The command cannot be started: {error}"
            ) from None

    async def _require_working(self) -> None:
        """Check that commands can run. Many containers forbid what bubblewrap needs."""
        if (done := await self._run(["true"], 30)).exit_code:
            raise unavailable(f"it does not work here ({done.stderr.strip()[:500]})")


def _relative(path: str) -> str:
    given = PurePosixPath(path)
    inside = given.relative_to(SANDBOX_HOME) if given.is_relative_to(SANDBOX_HOME) else given
    if inside.is_absolute() or ".." in inside.parts or "\0" in path:
        raise OutlastError("request_invalid", f"{path!r:.200} is not a path within {SANDBOX_HOME}.")
    return f"./{inside}"


def _limited(content: bytes) -> bytes:
    if len(content) > MAX_FILE_BYTES:
        raise OutlastError("value_too_large", f"A file may have {MAX_FILE_BYTES // 2**20} MiB.")
    return content


def _holding(content: str | bytes) -> IO[bytes]:
    data = _limited(content.encode(errors="replace") if isinstance(content, str) else content)
    file = tempfile.TemporaryFile()  # noqa: SIM115
    file.write(data)
    file.seek(0)
    return file
