"""A project folder that a host has granted. This is trusted access, and not a sandbox."""

import asyncio
import contextlib
import itertools
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from outlast.core.codec import Record
from outlast.core.durations import Duration
from outlast.core.errors import OutlastError
from outlast.core.secrets import masked
from outlast.services import processes
from outlast.services.disk import replace_file
from outlast.services.processes import CommandResult, Listener

MAX_TEXT_BYTES = 2**20
MAX_FILES = 10_000
MAX_HOSTED_FILES = 100_000
MAX_SECONDS = 300

_PASSED_OVER = (".git", ".outlast")
_INHERITED = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|TERM|TZ|TMPDIR|LANG|LANGUAGE|LC_\w+|XDG_\w+_(HOME|DIRS?)|CI"
    r"|SSL_CERT_(FILE|DIR)|VIRTUAL_ENV|CONDA_PREFIX|PYENV_(ROOT|VERSION)|PYTHONPATH|NODE_PATH"
    r"|NVM_DIR|JAVA_HOME|GOPATH|GOROOT|CARGO_HOME|RUSTUP_HOME"
)
"""What a command needs to find its tools. Any other variable may be a credential."""


class ProjectFile(Record):
    path: str
    size: int


class ProjectFolder:
    """Reads and writes files under one root. No path can leave the root, even through a link."""

    def __init__(self, root: Path, guard: Callable[[], None] = lambda: None) -> None:
        self.root, self._guard = root.resolve(), guard

    async def snapshot(self) -> list[ProjectFile]:
        """List the project's files, except those that git ignores."""
        self._guard()
        return await asyncio.to_thread(self.files)

    async def read(self, path: str) -> str:
        """Return the content of a UTF-8 text file of at most 1 MiB."""
        with self._file(path):
            return (await self._bytes(path)).decode()

    async def _bytes(self, path: str) -> bytes:
        with self._file(path) as file:
            if not file.is_file():
                raise _invalid(path, "there is no such file")
            _require_size(path, file.stat().st_size)
            return await asyncio.to_thread(file.read_bytes)

    async def write(self, path: str, text: str) -> None:
        """Create or replace a file atomically, and create any missing parent folders."""
        with self._file(path) as file:
            _require_size(path, len(content := text.encode()))
            await asyncio.to_thread(replace_file, file, content)

    async def remove(self, path: str) -> bool:
        """Remove a file, and return whether it existed. For a link, only the link is removed."""
        with self._file(str(Path(path).parent), may_be_root=True) as folder:
            if Path(path).name in ("", ".."):
                raise _invalid(path, "it is no file")
            with contextlib.suppress(FileNotFoundError):
                (folder / Path(path).name).unlink()
                return True
        return False

    async def run(
        self, command: Sequence[str], *, timeout: Duration = 60, on_output: Listener | None = None
    ) -> CommandResult:
        """Run a program in the root folder. An exit code other than 0 is returned, not raised.

        Args:
            on_output: Is given the program's lines as it writes them.
        """
        command = processes.checked_command(command)
        limit = processes.checked_timeout(timeout, MAX_SECONDS)
        env = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
        with self._file(".", may_be_root=True, label=command[0]):
            done = await processes.run(
                command, cwd=self.root, env=env, timeout=limit, on_output=on_output
            )
        return CommandResult(**masked(dict(done)))

    @contextlib.contextmanager
    def _file(self, path: str, *, may_be_root: bool = False, label: str = "") -> Iterator[Path]:
        self._guard()
        try:
            file = (self.root / path).resolve()
            if not file.is_relative_to(self.root) or (file == self.root and not may_be_root):
                raise _invalid(path, "it is not within the project")
            yield file
        except UnicodeError:
            raise _invalid(path, "it is not UTF-8 text") from None
        except (OSError, ValueError, RuntimeError) as error:
            raise _invalid(label or path, getattr(error, "strerror", None) or str(error)) from None

    def files(self, limit: int | None = None) -> list[ProjectFile]:
        """List the files that git does not ignore. A link counts as a file, and is not followed."""
        limit = limit or MAX_FILES
        listed = (p for p in self._listed() if self._is_file(p))
        files = (ProjectFile(path=p, size=(self.root / p).lstat().st_size) for p in listed)
        if len(found := list(itertools.islice(files, limit + 1))) > limit:
            raise _invalid(str(self.root), f"it has over {limit:,} files that are not ignored")
        return sorted(found, key=lambda file: file.path)

    def ignored(self) -> set[str]:
        """Return the files and whole folders that git ignores, and any nested repositories."""
        found = {p.rstrip("/") for p in self._by_git("--others", "--ignored", "--directory") or ()}
        # Git also lists a folder that is not ignored itself, if it holds only ignored files.
        found -= {str(up) for path in found for up in PurePosixPath(path).parents}
        return found | {p.rstrip("/") for p in self._listed() if (self.root / p / ".git").exists()}

    def _listed(self) -> Iterable[str]:
        paths = self._by_git("--cached", "--others")
        if paths is None or self._git("check-ignore", ".") is not None:
            return self._by_walking()
        return paths

    def _is_file(self, path: str) -> bool:
        file = self.root / path
        is_direct = not is_private(path) and file.parent.resolve() == file.parent
        return is_direct and (file.is_symlink() or file.is_file())

    def _by_git(self, *which: str) -> Iterable[str] | None:
        """Run `git ls-files`. Outside a repository, use a temporary one so `.gitignore` applies."""
        listing = ["ls-files", "-z", "--exclude-standard", *which]
        listed = self._git(*listing)
        if listed is None and (self.root / ".gitignore").is_file():
            with tempfile.TemporaryDirectory() as lent:
                self._git("init", "--bare", lent)
                listed = self._git(f"--git-dir={lent}", "--work-tree=.", *listing)
        return None if listed is None else dict.fromkeys(listed.split("\0")[:-1])

    def _git(self, *arguments: str) -> str | None:
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            done = subprocess.run(
                ["git", *arguments], cwd=self.root, capture_output=True, check=True, timeout=60
            )
            return os.fsdecode(done.stdout)
        return None

    def _by_walking(self) -> Iterator[str]:
        for folder, folders, names in os.walk(self.root):
            folders[:] = (name for name in folders if name not in _PASSED_OVER)
            yield from (Path(folder, n).relative_to(self.root).as_posix() for n in names + folders)


def is_within(path: str, places: set[str]) -> bool:
    return path in places or any(str(up) in places for up in PurePosixPath(path).parents[:-1])


def is_private(path: str) -> bool:
    """Whether the path is `.git` or `.outlast`, or is inside such a folder."""
    return not {*path.lower().split("/")}.isdisjoint(_PASSED_OVER)


def _require_size(path: str, size: int) -> None:
    if size > MAX_TEXT_BYTES:
        raise _invalid(path, "it is over 1 MiB")


def _invalid(path: str, cause: str) -> OutlastError:
    return OutlastError("project_invalid", f"{path!r:.300} cannot be used: {cause}.")
