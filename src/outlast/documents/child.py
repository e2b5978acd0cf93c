"""The process that reads files for `isolation.py`, within its limits of memory and time."""

import contextlib
import faulthandler
import os
import sys
from pathlib import Path

from outlast.core.codec import Json, dumps, loads
from outlast.core.errors import OutlastError
from outlast.core.extras import needing
from outlast.documents import formats
from outlast.documents.files import DocumentFile


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What a library prints must not get among the replies.
    for line in sys.stdin:
        job = loads(line)
        # This ends the process from a thread of its own, even while C code holds the interpreter.
        faulthandler.dump_traceback_later(job["seconds"], exit=True)
        _limit_memory(job["memory"])
        print(dumps(_reply(job)), file=replies, flush=True)
        faulthandler.dump_traceback_later(job["idle"], exit=True)


def _reply(job: Json) -> Json:
    file = DocumentFile(
        job["name"], Path(job["path"]).read_bytes(), job["encoding"], job["include_hidden"]
    )
    try:
        if job["job"] == "read":
            return {"value": formats.read(file)}
        with needing("rag" if job["job"] == "picture" else "ocr", "Reading a scan"):
            from outlast.documents import pdf_scans

            return {"value": getattr(pdf_scans, job["job"])(file, job["page"])}
    except MemoryError:
        error = file.too_large(f"{job['memory'] // 2**20:,} MiB of memory to read it")
    except OutlastError as refusal:
        error = refusal
    return {"error": {"code": error.code, "message": error.message}}


def _limit_memory(size: int) -> None:
    if sys.platform != "win32":
        import resource

        with contextlib.suppress(ValueError):  # The system's own limit is lower already.
            resource.setrlimit(
                resource.RLIMIT_DATA, (size, resource.getrlimit(resource.RLIMIT_DATA)[1])
            )


if __name__ == "__main__":
    main()
