"""Reading files in child processes, so that no file can stall or kill the server.

A few threads each keep one child. A job is a line of JSON to the child, and a line back.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from outlast.core.codec import Json, dumps, loads
from outlast.core.documents import Parsed
from outlast.core.errors import error_in
from outlast.documents import formats
from outlast.documents.files import DocumentFile

MAX_SECONDS = 300.0
MAX_MEMORY = 2 * 2**30
IDLE = 60.0
"""A child that has had no job for this many seconds ends."""
CHILDREN = 2

_PASSED = ("PATH", "PYTHONPATH", "PYTHONHOME", "HOME", "TMPDIR", "SYSTEMROOT", "LD_LIBRARY_PATH")
"""The only variables that a child gets. It reads what strangers wrote, so it holds no secret."""
_threads = ThreadPoolExecutor(CHILDREN, "outlast-documents")
_own = threading.local()


@dataclass(frozen=True)
class SavedFile:
    file: DocumentFile
    path: Path


@contextlib.contextmanager
def saved(file: DocumentFile) -> Iterator[SavedFile]:
    formats.admit(file.name, len(file.data))
    with tempfile.TemporaryDirectory(prefix="outlast-") as folder:
        yield SavedFile(file, Path(folder, "file"))


def parse(saved: SavedFile) -> Future[Parsed]:
    """The first job for a file."""

    def work() -> Parsed:
        saved.path.write_bytes(saved.file.data)
        return Parsed.model_validate(_ask(saved, {"job": "read"}))

    return _threads.submit(work)


def on_page(job: Literal["recognise", "picture"], saved: SavedFile, page: int) -> Future[str]:
    """A PDF page's text by OCR, or its picture as a `data:` URL."""
    return _threads.submit(_ask, saved, {"job": job, "page": page})


def _ask(saved: SavedFile, job: dict[str, Json]) -> Json:
    file, child, began = saved.file, _child(), time.monotonic()
    assert child.stdin
    assert child.stdout
    job |= {"name": file.name, "encoding": file.encoding, "include_hidden": file.include_hidden}
    job |= {"path": str(saved.path), "seconds": MAX_SECONDS, "memory": MAX_MEMORY, "idle": IDLE}
    with contextlib.suppress(BrokenPipeError):
        child.stdin.write(f"{dumps(job)}\n".encode())
        child.stdin.flush()
    line, _own.used_at = child.stdout.readline(), time.monotonic()
    if not line.endswith(b"\n"):
        _end(child)
        if _own.used_at - began >= MAX_SECONDS:
            raise file.too_large(f"{MAX_SECONDS:g} seconds to read it")
        raise file.fault("document_unreadable", "its reader crashed, or ran out of memory")
    if "error" in (reply := loads(line)):
        raise error_in(reply)
    return reply["value"]


def _child() -> "subprocess.Popen[bytes]":
    child: subprocess.Popen[bytes] | None = getattr(_own, "child", None)
    if child and child.poll() is None and time.monotonic() - _own.used_at < IDLE * 0.8:
        return child
    if child:
        _end(child)
    _own.child = child = subprocess.Popen(
        [sys.executable, "-P", "-m", "outlast.documents.child"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={name: os.environ[name] for name in _PASSED if name in os.environ},
        start_new_session=True,  # Ctrl-C is for the server, which lets its steps finish.
    )
    return child


def _end(child: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(OSError), child:
        child.kill()
