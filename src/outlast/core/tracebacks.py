"""Tracebacks that show the author's code, and not the machinery that called it."""

import sysconfig
import traceback
from pathlib import Path

_OURS = f"{Path(__file__).parents[1]}/"
_PYTHON = sysconfig.get_path("stdlib")


def _is_machinery(file: str) -> bool:
    is_plumbing = file.startswith((f"{_PYTHON}/asyncio", f"{_PYTHON}/contextlib"))
    return is_plumbing or file.startswith(_OURS)


def format_traceback(error: BaseException) -> str:
    shown = [traceback.TracebackException.from_exception(error)]
    for part in shown:
        part.stack[:] = [frame for frame in part.stack if not _is_machinery(frame.filename)]
        shown += filter(None, (part.__cause__, part.__context__, *(part.exceptions or ())))
    return "".join(shown[0].format())


def author_s_line() -> str | None:
    """The innermost line of the running code that belongs to no library."""
    for frame, line in traceback.walk_stack(None):
        file = frame.f_code.co_filename
        if file.endswith("durable/loop.py") and frame.f_code.co_name == "_run_ready":
            break
        if not file.startswith((_OURS, _PYTHON, "<")) and "site-packages" not in file:
            return f"{Path(file).name}:{line}"
    return None
