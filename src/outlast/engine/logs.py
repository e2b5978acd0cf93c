"""Python's logging, made aware of runs."""

import logging
import re
from datetime import UTC, datetime
from typing import Any, Literal

from outlast.core.codec import dumps
from outlast.core.events import Notice
from outlast.core.failures import MAX_TEXT
from outlast.core.redaction import redacted
from outlast.core.secrets import MASK, Secret
from outlast.durable import scope

_LEVELS: tuple[Literal["debug", "info", "warning", "error"], ...]
_LEVELS = ("debug", "info", "warning", "error")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_SILENT = -1
"""Below the level of every handler."""


class _RunAware:
    """Attaches a line to the run that logs it, masks secrets, and silences a replay's lines."""

    def __init__(self) -> None:
        self._make = logging.getLogRecordFactory()

    def __call__(self, *args: Any, **kwargs: Any) -> logging.LogRecord:
        record = self._make(*args, **kwargs)
        _mask(record)
        where = scope.current.get()
        record.outlast_origin = where.origin if where else None
        if isinstance(where, scope.StepScope):
            where.emit(_notice(record, where.step.step_id))
        elif where and where.muted:
            record.levelno = _SILENT
        elif where:
            where.emit(_notice(record, None))
        return record


class JsonLines(logging.Formatter):
    """One object on each line, with the run that the line comes from or is about."""

    def format(self, record: logging.LogRecord) -> str:
        origin = getattr(record, "outlast_origin", None)
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _text(record, with_traceback=False).rstrip(),
            "run_id": origin.run_id if origin else getattr(record, "run_id", None),
            "exception": self.formatException(record.exc_info)
            if record.exc_info
            else record.exc_text,
        }
        return dumps({name: value for name, value in line.items() if value is not None})


class TextLines(logging.Formatter):
    """Escapes control characters, so that a message cannot control a terminal or forge a line."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return super().formatMessage(record).replace("\n", "\\n")

    def format(self, record: logging.LogRecord) -> str:
        text = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], super().format(record))
        return text.replace("\n", "\n    ")  # Indent the lines of a traceback.


def install() -> None:
    if not isinstance(logging.getLogRecordFactory(), _RunAware):
        logging.setLogRecordFactory(_RunAware())


def _mask(record: logging.LogRecord) -> None:
    if isinstance(record.args, tuple) and any(isinstance(arg, Secret) for arg in record.args):
        record.args = tuple(MASK if isinstance(arg, Secret) else arg for arg in record.args)
    record.msg = MASK if isinstance(record.msg, Secret) else record.msg
    text = _text(record, with_traceback=False)
    if (safe := redacted(text)) != text:
        record.msg, record.args = safe, None
    if record.exc_info and record.exc_info[1]:
        trace = logging.Formatter().formatException(record.exc_info)
        if (safe := redacted(trace)) != trace:
            record.exc_info, record.exc_text = None, safe


def _text(record: logging.LogRecord, *, with_traceback: bool) -> str:
    try:
        return logging.Formatter().format(record) if with_traceback else record.getMessage()
    except Exception:  # A faulty log call must not fail its step.
        return f"{record.msg} {record.args}"


def _notice(record: logging.LogRecord, step_id: str | None) -> Notice:
    level = _LEVELS[min(max(record.levelno // 10, 1), 4) - 1]
    return Notice(
        level=level, message=_text(record, with_traceback=True)[:MAX_TEXT], step_id=step_id
    )
