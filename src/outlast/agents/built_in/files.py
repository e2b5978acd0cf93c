"""A filesystem for the model: the objects under its conversation's prefix."""

import asyncio
import fnmatch
import posixpath
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import TYPE_CHECKING, Annotated
from weakref import WeakValueDictionary

from pydantic import Field

from outlast.agents.tool_context import require_areas
from outlast.agents.tools import tool
from outlast.ambient_client.client import ambient
from outlast.core.key_prefixes import FILES

if TYPE_CHECKING:
    from outlast.services.storage import Bucket

MAX_FILE_BYTES = 32 * 2**20
MAX_SHOWN = 20_000
"""The most characters that one of these tools returns."""
ROW = 2_000
"""A line with more characters is split into rows, so that paging can reach all of it."""
SPILL_OVER = 40_000
PREVIEW = 2_000
OWN_RESULTS = "/run-results"
"""Where a run finds its large results, if its other files are in a shared folder."""

_editing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


@tool(effect="read")
async def ls(path: str = "/") -> str:
    """List a folder of your files, which last for this conversation."""
    folder = _absolute(path).rstrip("/") + "/"
    entries: dict[str, None] = {}
    async for name, size in _files(path):
        first, slash, _ = name.removeprefix(folder).partition("/")
        entries[f"{folder}{first}/" if slash else f"{name} ({size:,} bytes)"] = None
    return _capped(entries) or "There are no files here."


@tool(effect="read")
async def read_file(
    path: str, start: Annotated[int, Field(ge=1)] = 1, lines: Annotated[int, Field(ge=1)] = 500
) -> str:
    """Read a page of a file. The line numbers are not part of it."""
    text = await _text(path)
    rows = [row for line in _lines(text) for row in _rows(line)]
    numbered = enumerate(rows[start - 1 : start - 1 + lines], start)
    page = _fitting(f"{number}\t{row}" for number, row in numbered)
    if (following := start + len(page)) <= len(rows):
        page.append(f"[There are {len(rows):,} lines. Go on with start={following}.]")
    return "\n".join(page) or f"[There are {len(rows):,} lines.]"


@tool(effect="idempotent")
async def write_file(path: str, content: str) -> str:
    """Create or replace a file."""
    async with _editing.setdefault(_key(path), asyncio.Lock()):
        await _save(path, content)
    return f"Wrote {_absolute(path)}."


@tool
async def edit_file(path: str, old: str, new: str, replace_all: bool = False) -> str:
    """Replace exact text in a file. It must occur once, unless replace_all."""
    async with _editing.setdefault(_key(path), asyncio.Lock()):
        text = await _text(path)
        count = text.count(old) if old else 0
        if count == 0 or (count > 1 and not replace_all):
            raise ValueError(f"Nothing was changed, because the text occurs {count} times.")
        _require_size(path, len(text) + count * (len(new) - len(old)))
        await _save(path, text.replace(old, new))
    return f"Edited {_absolute(path)} in {count} {'place' if count == 1 else 'places'}."


@tool(effect="read")
async def glob(pattern: str) -> str:
    """Find files by a pattern such as **/*.md."""
    parts = _absolute(pattern).split("/")
    found = [name async for name, _ in _files("/") if _matches(name.split("/"), parts)]
    return _capped(found) or "No file matches."


@tool(effect="read")
async def grep(text: str, path: str = "/") -> str:
    """Find lines with this literal text, in any case, in a file or folder."""
    hits: list[str] = []
    async for name, _ in _files(path):
        try:
            hits += await asyncio.to_thread(_hits, name, await _text(name), text.lower())
        except ValueError as error:
            hits.append(f"[{error}]")
        if len(_fitting(hits)) < len(hits):
            break
    return _capped(hits) or "No line matches."


TOOLS = (ls, read_file, write_file, edit_file, glob, grep)


async def spill(name: str, result: str) -> str:
    """Write a large result to a file, and return the text that the model gets instead."""
    home = require_areas("A result")
    path = f"{'/results' if home.results == home.files else OWN_RESULTS}/{name}.txt"
    await _save(path, result.encode(errors="replace").decode())
    return (
        f"[The result has {len(result):,} characters, so it is in {path}. Use read_file or grep. "
        f"It begins:]\n{result[:PREVIEW]}"
    )


def _bucket() -> "Bucket":
    return ambient.storage.bucket(FILES)


def _absolute(path: str) -> str:
    """Normalise a path to start at the root. `..` cannot lead above the root."""
    return posixpath.normpath(f"/{path.strip().lstrip('/')}")


def _key(path: str) -> str:
    home, path = require_areas("A file tool"), _absolute(path)
    return (home.results if f"{path}/".startswith(f"{OWN_RESULTS}/") else home.files) + path


async def _files(path: str) -> AsyncIterator[tuple[str, int]]:
    """The path and size of a file, or of each file below a folder."""
    home, path = require_areas("A file tool"), _absolute(path)
    for area in dict.fromkeys([home.files, home.results]):
        cursor: str | None = ""
        while cursor is not None:
            page = (await _bucket().list(area + path, cursor=cursor, limit=1_000)).unwrap()
            for item in page.data:
                name = item.key.removeprefix(area)
                if f"{name}/".startswith(path.rstrip("/") + "/") and _key(name) == item.key:
                    yield name, item.size
            cursor = page.next_cursor


async def _text(path: str) -> str:
    found = (await _bucket().list(_key(path), limit=1)).unwrap().data
    if not found or found[0].key != _key(path):
        raise FileNotFoundError(f"There is no file {_absolute(path)}.")
    _require_size(path, found[0].size)
    try:
        return (await _bucket().download(_key(path))).unwrap().decode()
    except UnicodeDecodeError:
        raise ValueError(f"{_absolute(path)} is not UTF-8 text.") from None


async def _save(path: str, text: str) -> None:
    (await _bucket().upload(_key(path), text)).unwrap()


def _require_size(path: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ValueError(f"{_absolute(path)} is too large: the limit is 32 MiB.")


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _rows(line: str) -> list[str]:
    return [line[start : start + ROW] for start in range(0, len(line) or 1, ROW)]


def _hits(name: str, text: str, needle: str) -> list[str]:
    hits, number = [], 1
    for line in _lines(text):
        if (at := line.lower().find(needle)) >= 0:
            hits.append(f"{name}:{number + at // ROW}: {line[max(at - 100, 0) : at + 200]}")
        number += len(_rows(line))
    return hits


def _matches(path: Sequence[str], pattern: Sequence[str]) -> bool:
    """`*` stays within one part of a path, and `**` stands for any number of parts."""
    reached = {0}
    for part in pattern:
        if part == "**":
            reached = set(range(min(reached, default=len(path) + 1), len(path) + 1))
        else:
            reached = {
                n + 1 for n in reached if n < len(path) and fnmatch.fnmatchcase(path[n], part)
            }
    return len(path) in reached


def _fitting(lines: Iterable[str]) -> list[str]:
    kept, room = [], MAX_SHOWN
    for line in lines:
        if (room := room - len(line) - 1) < 0:
            break
        kept.append(line)
    return kept


def _capped(lines: Iterable[str]) -> str:
    kept = _fitting(every := list(lines))
    return "\n".join(kept if kept == every else [*kept, "[There are more. Narrow the search.]"])
