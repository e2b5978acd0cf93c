"""Holding a sandbox's folder to its quota. No kernel does that without privileges, so we look."""

import asyncio
import contextlib
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ByteSize

from outlast.core.errors import OutlastError

INTERVAL = 0.2
_BLOCK = 4_096
"""The least that an entry counts for, so that the quota also bounds their number."""


def entries(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """Yield all that is below a folder. No link is followed."""
    for parent, folders, names in os.walk(folder):
        for path in (Path(parent, name) for name in folders + names):
            with contextlib.suppress(OSError):
                yield path, path.lstat()


def _size(entry: os.stat_result) -> int:
    return max(entry.st_size, _BLOCK)


@dataclass
class Quota:
    """It serves one command."""

    folder: Path
    limit: ByteSize
    _began: float = field(default_factory=lambda: time.time() - 0.02)  # Files' times are coarse.

    async def exceeded(self) -> None:
        while not await asyncio.to_thread(self._surplus):  # noqa: ASYNC110
            await asyncio.sleep(INTERVAL)

    def enforce(self) -> None:
        """Remove the largest files that the command has written, if the folder is too large."""
        if not (surplus := self._surplus()):
            return
        for path in surplus:
            with contextlib.suppress(OSError):
                path.unlink()
        names = ", ".join(repr(str(path.relative_to(self.folder))) for path in surplus[:5])
        problem = f"The sandbox went over its quota of {self.limit.human_readable()}."
        raise OutlastError("value_too_large", f"{problem} It was stopped, and lost {names:.500}.")

    def _surplus(self) -> list[Path]:
        every, surplus = [*entries(self.folder)], []
        excess = sum(_size(entry) for _, entry in every) - self.limit
        for path, entry in sorted(every, key=lambda each: -each[1].st_size) if excess > 0 else ():
            if excess > 0 and entry.st_ctime >= self._began:
                surplus.append(path)
                excess -= _size(entry)
        return surplus
