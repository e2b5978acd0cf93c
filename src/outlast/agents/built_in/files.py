"""The file tools: what a model can do with its conversation's files."""

import asyncio
import fnmatch
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated

from pydantic import Field

from outlast.agents import tool_context
from outlast.agents.built_in.contents import content_of, text_in
from outlast.agents.tool_context import current_folder
from outlast.agents.tools import tool
from outlast.core.files import File

MAX_SHOWN = 20_000
"""The most characters that one of these tools returns."""
ROW = 2_000
"""A line with more characters is split into rows, so that paging can reach all of it."""

Count = Annotated[int, Field(ge=1)]


@tool(effect="read")
async def ls(path: str = "/") -> str:
    """List a folder of your files, which last for this conversation."""
    path = (folder := current_folder()).path_of(path)
    parent, entries = path.rstrip("/") + "/", dict[str, None]()
    for name, stored in (await folder.files(path)).items():
        first, slash, _ = name.removeprefix(parent).partition("/")
        is_folder = slash and name != path
        entries[f"{parent}{first}/" if is_folder else f"{name} ({stored.size:,} bytes)"] = None
    return _capped(entries) or "There are no files here."


@tool(effect="read")
async def read_file(path: str, start: Count = 1, lines: Count = 500) -> str | File:
    """Read a page of a text or document, or see an image. Line numbers are added."""
    path = (folder := current_folder()).path_of(path)
    if isinstance(content := await content_of(path, await folder.read(path)), File):
        return content
    rows = [row for line in _lines(content) for row in _rows(line)]
    numbered = enumerate(rows[start - 1 : start - 1 + lines], start)
    page = _fitting(f"{number}\t{row}" for number, row in numbered)
    if (following := start + len(page)) <= len(rows):
        page.append(f"[There are {len(rows):,} lines. Go on with start={following}.]")
    return "\n".join(page) or f"[There are {len(rows):,} lines.]"


@tool(effect="idempotent")
async def write_file(path: str, content: str) -> str:
    """Create or replace a file."""
    path = (folder := current_folder()).path_of(path)
    async with folder.lock(path):
        await folder.write(path, [content.encode()])
    return f"Wrote {path}."


@tool
async def edit_file(path: str, old: str, new: str, replace_all: bool = False) -> str:
    """Replace exact text in a file. It must occur once, unless replace_all."""
    from outlast.sessions.folder import require_size

    path = (folder := current_folder()).path_of(path)
    async with folder.lock(path):
        try:
            text = (await folder.read(path)).decode()
        except UnicodeDecodeError:
            raise ValueError(f"{path} is not UTF-8 text.") from None
        count = text.count(old) if old else 0
        if count == 0 or (count > 1 and not replace_all):
            raise ValueError(f"Nothing was changed, because the text occurs {count} times.")
        require_size(path, len(text) + count * (len(new) - len(old)))
        stored = await folder.find(path)
        await folder.write(
            path, [text.replace(old, new).encode()], stored.metadata if stored else None
        )
    return f"Edited {path} in {count} {'place' if count == 1 else 'places'}."


@tool(effect="read")
async def glob(pattern: str) -> str:
    """Find files by a pattern such as **/*.md."""
    parts = (folder := current_folder()).path_of(pattern).split("/")
    found = [name for name in await folder.files() if _matches(name.split("/"), parts)]
    return _capped(found) or "No file matches."


@tool(effect="read")
async def grep(text: Annotated[str, Field(min_length=1)], path: str = "/") -> str:
    """Find lines with this literal text, in any case, in a file or folder."""
    folder, hits, skipped = current_folder(), list[str](), list[str]()
    for name in await folder.files(folder.path_of(path)):
        try:
            content = await asyncio.to_thread(text_in, name, await folder.read(name))
        except ValueError:
            skipped.append(f"{name} (over 32 MiB)")
            continue
        skipped += [f"{name} (not text)"] * (content is None)
        hits += await asyncio.to_thread(_fitting, _hits(name, content or "", text), 2 * MAX_SHOWN)
        if len(_fitting(hits)) < len(hits):
            break
    return (_capped(hits) or "No line matches.") + not_searched(skipped)


@tool(effect="idempotent")
async def send_file(path: str) -> str:
    """Give the user a file. A link is added to your answer."""
    path = (folder := current_folder()).path_of(path)
    tool_context.sent.get().append(await folder.snapshot(path))
    return f"Sent {path}."


@tool(effect="read")
async def read_result(path: str, start: Count = 1, lines: Count = 500) -> str | File:
    """Read a page of a long result or of an attachment. These are not in the project."""
    return await read_file(path, start, lines)


@tool(effect="read")
async def search_result(text: Annotated[str, Field(min_length=1)], path: str = "/") -> str:
    """Find lines with this literal text, in any case, in a long result or an attachment."""
    return await grep(text, path)


TOOLS = (ls, read_file, write_file, edit_file, glob, grep)
BESIDE_A_PROJECT = (read_result, search_result)
for _each in BESIDE_A_PROJECT:
    _each.access = "read"


def not_searched(names: Sequence[str]) -> str:
    more = f", and {len(names) - 10:,} more" if names[10:] else ""
    return f"\n[Not searched: {', '.join(names[:10])}{more}.]" if names else ""


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _rows(line: str) -> list[str]:
    return [line[start : start + ROW] for start in range(0, len(line) or 1, ROW)]


def _hits(name: str, text: str, needle: str) -> Iterator[str]:
    """A long line gives a hit for each match that the excerpt before it does not show."""
    number, pattern = 1, re.compile(re.escape(needle), re.IGNORECASE)
    for line in _lines(text):
        shown = 0
        for found in pattern.finditer(line):
            if found.end() > shown:
                at, shown = found.start(), found.start() + 200
                yield f"{name}:{number + at // ROW}: {line[max(at - 100, 0) : shown]}"
        number += len(_rows(line))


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


def _fitting(lines: Iterable[str], room: int = MAX_SHOWN) -> list[str]:
    kept = []
    for line in lines:
        if (room := room - len(line) - 1) < 0:
            break
        kept.append(line)
    return kept


def _capped(lines: Iterable[str]) -> str:
    kept = _fitting(every := list(lines))
    return "\n".join(kept if kept == every else [*kept, "[There are more. Narrow the search.]"])
