"""Python's logging, made aware of runs."""

import logging
from typing import Any, Literal

from outlast.core.events import Notice
from outlast.core.failures import MAX_TEXT
from outlast.durable import scope

_LEVELS: tuple[Literal["debug", "info", "warning", "error"], ...]
_LEVELS = ("debug", "info", "warning", "error")
_SILENT = -1
"""Below the level of every handler."""


class _RunAware:
    """Attaches a line to the run that logs it, and silences one that a replay repeats."""

    def __init__(self) -> None:
        self._make = logging.getLogRecordFactory()

    def __call__(self, *args: Any, **kwargs: Any) -> logging.LogRecord:
        record = self._make(*args, **kwargs)
        where = scope.current.get()
        if isinstance(where, scope.StepScope):
            where.emit(_notice(record, where.step.step_id))
        elif where and where.muted:
            record.levelno = _SILENT
        elif where:
            where.emit(_notice(record, None))
        return record


def install() -> None:
    if not isinstance(logging.getLogRecordFactory(), _RunAware):
        logging.setLogRecordFactory(_RunAware())


def _notice(record: logging.LogRecord, step_id: str | None) -> Notice:
    try:
        text = logging.Formatter().format(record)
    except (TypeError, ValueError, KeyError):  # A faulty log call must not fail its step.
        text = str(record.msg)
    level = _LEVELS[min(max(record.levelno // 10, 1), 4) - 1]
    return Notice(level=level, message=text[:MAX_TEXT], step_id=step_id)
