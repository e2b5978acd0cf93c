"""The messages between a process and its child that runs an old release.

Both are the same installation of Outlast and the pipe is theirs alone, so a message is a pickle.
None is ever stored.
"""

import logging
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from outlast.engine.lease_watch import LeaseWatch

HEADER = 8
"""The bytes that give a message's length."""


@dataclass(frozen=True)
class Setup:
    home: Path
    code: Path
    env: dict[str, str]
    log_level: int
    log_format: logging.Formatter | None


@dataclass(frozen=True)
class Request:
    number: int
    method: str
    arguments: tuple[Any, ...]
    lease: LeaseWatch


@dataclass(frozen=True)
class Reply:
    number: int
    value: Any = None
    error: Exception | None = None


def framed(message: Request | Reply) -> bytes:
    body = pickle.dumps(message)
    return len(body).to_bytes(HEADER) + body
