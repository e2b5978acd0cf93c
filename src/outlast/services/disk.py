"""Writing a file so that a crash leaves either the old content or the new."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from outlast.core.ids import new_id


@contextlib.contextmanager
def replacing(file: Path, *, private: bool = False) -> Iterator[Path]:
    """Give a draft to write to. If the block succeeds, the draft takes the file's place.

    Args:
        private: Let only this user read it. Otherwise it keeps the mode that the file had.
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
    """Make a file's content, or a folder's list of names, outlast a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
