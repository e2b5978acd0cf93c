"""Writing a file so that a crash leaves either the old content or the new."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from outlast.core.ids import new_id
from outlast.services.system import IS_POSIX


@contextlib.contextmanager
def replacing(file: Path, *, private: bool = False) -> Iterator[Path]:
    """Yield a temporary file to write to. If the block succeeds, it replaces `file`.

    Args:
        private: Let only this user read the file. Otherwise the file keeps its mode.
    """
    draft = file.with_name(f".{new_id('draft')}")
    try:
        draft.touch(0o600 if private else 0o666)
        yield draft
        if file.exists() and not private:
            shutil.copymode(file, draft)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def replace_file(file: Path, content: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with replacing(file) as draft:
        draft.write_bytes(content)


def flush_to_disk(path: Path) -> None:
    """Flush a file's content, or a folder's list of names, so that it survives a power cut."""
    if not IS_POSIX and path.is_dir():
        return  # Windows cannot open a folder, and NTFS journals the names itself.
    descriptor = os.open(path, os.O_RDONLY if IS_POSIX else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
