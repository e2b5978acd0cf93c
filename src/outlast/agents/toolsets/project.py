"""Tools on a project: the folder in which a host has started the agent, or a blueprint's."""

import asyncio
import contextlib
import fnmatch
import itertools
import re
import weakref
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from outlast.agents.built_in import files, results
from outlast.agents.built_in.contents import content_of, text_in
from outlast.agents.records import Hosting
from outlast.agents.tool_context import require_areas
from outlast.agents.tools import Tool, tool
from outlast.core.codec import Json
from outlast.core.errors import OutlastError, UsageError
from outlast.core.events import Checkpointed
from outlast.core.files import File
from outlast.core.secrets import masked
from outlast.durable.scope import require_step
from outlast.services.scope import step_platform

if TYPE_CHECKING:
    from outlast.projects.folder import ProjectFile, ProjectFolder

MAX_MATCHES = 200
MAX_LINES = 2_000
INSTRUCTIONS = "AGENTS.md"
MAX_INSTRUCTIONS = 40_000

_STREAMS = ("stdout", "stderr")
_KEYS = re.compile(r"\.env(\.(?!example$|sample$|template$).*)?", re.IGNORECASE)
_CREDENTIALS = re.compile(
    r"\.(envrc|npmrc|pypirc|netrc|pgpass)|id_(rsa|ecdsa|ed25519)|.+\.(env|pem|key|p12|pfx)",
    re.IGNORECASE,
)
"""File names that need approval before reading, even in a folder that has no `.gitignore`."""
_editing = weakref.WeakValueDictionary[Path, asyncio.Lock]()
"""A lock for each file. Tool calls run in parallel, and two edits must not undo each other."""


def project_tools() -> list[Tool[..., Any]]:
    """Return tools that read, search and edit files and run commands in a host's project folder.

    Only runs that a host has started get these tools, and blueprints that have a `project`. They
    take the place of the file tools.
    """
    return [*_READING, *_EDITING, run_command, *files.BESIDE_A_PROJECT]


@tool(effect="read")
async def list_project_files(glob: str = "*") -> str:
    """List the project's files that match, such as 'src/*.py'. A * also matches a /."""
    return _capped([file.path for file in await _matching(glob)], MAX_LINES, "files")


@tool(effect="read")
async def read_project_file(path: str, from_line: Annotated[int, Field(ge=1)] = 1) -> str | File:
    """Read a file of the project, up to 2,000 lines at a time, or see an image."""
    if isinstance(text := await content_of(path, await _folder(path)._bytes(path)), File):
        return text
    return _capped(text.split("\n")[from_line - 1 :], MAX_LINES, "lines")


@tool(effect="read")
async def search_project(text: Annotated[str, Field(min_length=1)], glob: str = "*") -> str:
    """Find the lines that contain a text, in any letter case. It is no regular expression."""
    from outlast.projects.folder import MAX_TEXT_BYTES

    folder, found, skipped = _folder(), list[str](), list[str]()
    ignored = await asyncio.to_thread(folder.ignored)
    for file in await _matching(glob):
        if _is_secret(folder.root, path := file.path, ignored):  # It may be a link to one.
            continue
        skipped += [f"{path} (over 1 MiB)"] * (file.size > MAX_TEXT_BYTES)
        with contextlib.suppress(OutlastError):  # It is too large, closed, or not text.
            lines = enumerate((await _folder(path).read(path)).split("\n"), 1)
            hits = (
                f"{path}:{n}: {line[:300]}" for n, line in lines if text.lower() in line.lower()
            )
            found += itertools.islice(hits, MAX_MATCHES + 1)
        if len(found) > MAX_MATCHES:
            found = [*found[:MAX_MATCHES], "[There are more. Narrow the search.]"]
            break
    told = "\n".join(found) or f"Nothing in {folder.root.name} matches."
    return told + files.not_searched(skipped)


@tool(effect="idempotent")
async def write_project_file(path: str, content: str) -> str:
    """Make or replace a text file of the project."""
    async with _changing(path, "write_project_file") as folder:
        await folder.write(path, content)
    return f"Wrote {path}."


@tool
async def edit_project_file(path: str, old: Annotated[str, Field(min_length=1)], new: str) -> str:
    """Replace a piece of text that occurs exactly once in a file of the project."""
    async with _changing(path, "edit_project_file") as folder:
        text = await folder.read(path)
        if old not in text and "\r\n" in text:
            old, new = (each.replace("\r\n", "\n").replace("\n", "\r\n") for each in (old, new))
        if (count := text.count(old)) != 1:
            problem = f"That text is in {path} {count} times. Quote a piece that occurs once."
            raise OutlastError("project_invalid", problem)
        await folder.write(path, text.replace(old, new))
    return f"Edited {path}."


@tool(effect="idempotent")
async def remove_project_file(path: str) -> str:
    """Remove a file of the project."""
    async with _changing(path, "remove_project_file") as folder:
        return f"Removed {path}." if await folder.remove(path) else f"There is no {path}."


@tool
async def run_command(
    command: Annotated[list[str], Field(min_length=1)],
    timeout: Annotated[int, Field(gt=0, le=300)] = 60,
) -> dict[str, Any]:
    """Run a program in the project's folder, such as ["pytest", "-q"]. There is no shell."""
    await _checkpoint("run_command")
    done = dict(await _folder().run(command, timeout=timeout, on_output=results.output_events()))
    return done | {name: await results.command_output(name, done[name]) for name in _STREAMS}


async def briefing(hosting: Hosting, mode: str) -> str:
    """Return what a model is told of its project, with the project's own instructions."""
    told = f"You work on the project in {hosting.folder}. Give paths relative to that folder."
    told += f" The permission mode is {mode}." * hosting.is_attended
    told += " You may only read, so say your plan." * (mode == "plan")
    if text := await asyncio.to_thread(_instructions, Path(hosting.folder)):
        told += f" A folder may have its own {INSTRUCTIONS}. The project's says:\n\n{text}"
    return told


def _instructions(root: Path) -> str | None:
    """It may be a link, but only to other Markdown of the project, and so not to a secret."""
    with contextlib.suppress(OSError, RuntimeError):
        file = (root / INSTRUCTIONS).resolve()
        if file.is_relative_to(root) and file.suffix.lower() == ".md" and file.is_file():
            with file.open("rb") as opened:
                text = text_in(INSTRUCTIONS, opened.read(2**20)) or ""
            return results.ends_of(masked(text), MAX_INSTRUCTIONS)
    return None


def _reads_a_secret(hosting: Hosting, arguments: Json) -> bool:
    folder = _folder_of(hosting)
    return _is_secret(folder.root, arguments["path"], folder.ignored())


def _is_secret(root: Path, path: str, ignored: set[str]) -> bool:
    from outlast.projects.folder import is_private, is_within

    with contextlib.suppress(OSError, ValueError, RuntimeError):  # Such a path cannot be read.
        file = (root / path).resolve()
        inside = file.relative_to(root).as_posix()
        is_closed = _KEYS.fullmatch(file.name) or is_private(inside)
        return not is_closed and bool(
            _CREDENTIALS.fullmatch(file.name) or is_within(inside, ignored)
        )
    return False


def _changes_what_is_ignored(hosting: Hosting, arguments: Json) -> bool:
    return Path(arguments["path"]).name == ".gitignore"


_READING: list[Tool[..., Any]] = [list_project_files, read_project_file, search_project]
_EDITING: list[Tool[..., Any]] = [write_project_file, edit_project_file, remove_project_file]
for _each in _READING:
    _each.access = "read"
for _each in _EDITING:
    _each.access, _each.is_sensitive = "edit", _changes_what_is_ignored
read_project_file.is_sensitive = _reads_a_secret
run_command.access = "command"


def _hosting() -> Hosting:
    if (hosting := require_areas("A project tool").hosting) is None:
        raise UsageError(
            "There is no project. A blueprint gets one from `project` in outlast.toml."
        )
    return hosting


def _folder_of(hosting: Hosting) -> "ProjectFolder":
    from outlast.projects.folder import ProjectFolder

    return ProjectFolder(Path(hosting.folder))


def _folder(path: str = ".") -> "ProjectFolder":
    """Return the project folder, or raise if the tools may not access `path`.

    Editing a git hook would run a command that nobody approved, and `.env` holds secret keys.
    """
    from outlast.projects.folder import is_private

    folder = _folder_of(_hosting())
    file = (folder.root / path).resolve()
    inside = file.relative_to(folder.root).as_posix() if file.is_relative_to(folder.root) else ""
    if is_private(inside) or _KEYS.fullmatch(file.name):
        raise OutlastError("project_invalid", f"{path!r:.300} is closed to these tools.")
    return folder


async def _matching(glob: str) -> list["ProjectFile"]:
    from outlast.projects.folder import MAX_HOSTED_FILES

    every = await asyncio.to_thread(_folder().files, MAX_HOSTED_FILES)
    return [file for file in every if fnmatch.fnmatch(file.path, glob.replace("**/", "*"))]


@contextlib.asynccontextmanager
async def _changing(path: str, by: str) -> AsyncIterator["ProjectFolder"]:
    from outlast.projects.folder import is_within

    folder = _folder(path)
    file = (folder.root / path).resolve()
    async with _editing.setdefault(file, asyncio.Lock()):
        inside = file.as_posix().removeprefix(f"{folder.root}/")
        if file.exists() and is_within(inside, await asyncio.to_thread(folder.ignored)):
            problem = f"Git passes over {path!r:.300}, so no checkpoint could bring it back."
            raise OutlastError("project_invalid", problem)
        await _checkpoint(by)
        yield folder


async def _checkpoint(by: str) -> None:
    from outlast.projects.checkpoints import Checkpoints

    step, hosting = require_step(), _hosting()
    saved = Checkpoints(step_platform().environment.data_dir, Path(hosting.folder))
    if await asyncio.to_thread(
        saved.create, f"Before {by} in {hosting.session}", hosting.checkpoint
    ):
        step.emit(Checkpointed(id=hosting.checkpoint, tool=by))


def _capped(lines: list[str], limit: int, what: str) -> str:
    rest = [f"[and {len(lines) - limit:,} more {what}]"] if len(lines) > limit else []
    return "\n".join([*lines[:limit], *rest])
